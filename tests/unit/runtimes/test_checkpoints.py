"""Checkpoints in real repositories of every shape. A turn here is a shell command."""

import os
import subprocess
import time

import pytest

from acptree.runtimes.checkpoints import folders, restore, store, versions
from acptree.runtimes.checkpoints.store import Change
from acptree.runtimes.checkpoints.thread import ThreadCheckpoints
from tests.support.projects import GIT_ENV, contents, git, repository

FILES = {"a": "a\n", "crlf": "a\r\nb\r\n", "sub dir/b": "b\n", ".gitignore": "*.log\n"}


@pytest.fixture
def thread(tmp_path):
    opened = ThreadCheckpoints(tmp_path / "state", GIT_ENV)
    yield opened
    opened.close()


@pytest.fixture
def project(tmp_path):
    return repository(tmp_path / "pröject", FILES)


def turn(thread, folder, script):
    assert thread.recorder.begin([str(folder)]) is None
    subprocess.run(["sh", "-ec", script], cwd=folder, env=GIT_ENV, check=True)
    thread.recorder.end(lambda _: True, time.time())
    return thread.store.turns()[-1]


def steps_back(stored):
    return restore.plan([Change(path, after, before) for path, before, after in stored.changes], set()).steps


def undo(thread, stored):
    thread.put_back(steps_back(stored), [stored], undone=True, at=None, then={})


def assert_undoes(thread, folder, script, top=None):
    before = contents(top or folder)
    stored = turn(thread, folder, script)
    assert contents(top or folder) != before
    undo(thread, stored)
    assert (contents(top or folder), stored.not_covered) == (before, [])


@pytest.mark.parametrize(
    "script",
    [
        "echo x > a; echo y >> crlf; rm -r 'sub dir'",
        "rm a; mkdir a; echo x > a/inside; rm -r 'sub dir'; echo x > 'sub dir'",
        "rm a; ln -s crlf a; ln -s nowhere dangling; chmod +x crlf",
        "mv 'sub dir' moved; ln -s moved 'sub dir'",
        r"""for n in '-rf' '*' ':(top)a' 'é 日本' "$(printf 'a\nb')" "$(printf '\377')"; do echo x > "./$n"; done""",
        "echo x > a; git -c user.name=a -c user.email=a@example.invalid commit -qam x; echo y > crlf",
        "echo b > a; touch -r crlf a",
    ],
)
def test_whatever_a_command_does_is_undone(thread, project, script):
    assert_undoes(thread, project, script)


def test_every_shape_of_repository_is_covered(thread, project, tmp_path):
    assert_undoes(thread, project / "sub dir", "echo x > b; echo y > new", top=project)

    git(project, "worktree", "add", "-q", str(linked := tmp_path / "linked"))
    assert_undoes(thread, linked, "echo x > a; echo y > new")

    git(project, "submodule", "add", "-q", str(repository(tmp_path / "library", {"c": "c\n"})), "library")
    repository(project / "nested", {"d": "d\n"})
    assert_undoes(thread, project, "echo x > library/c; echo y > library/new; rm nested/d")

    (fresh := repository(tmp_path / "fresh", {})).joinpath("untracked").write_text("mine\n")
    assert_undoes(thread, fresh, "echo x > untracked; echo y > new")

    git(project, "update-index", "--assume-unchanged", "a")
    (project / "a").write_text("hidden from git\n")
    assert_undoes(thread, project, "echo x > a")


def test_the_repository_is_only_read_and_none_of_its_programs_run(thread, project, tmp_path):
    (project / ".gitattributes").write_text("a filter=shout\n")
    git(project, "config", "filter.shout.clean", "tr a-z A-Z")
    git(project, "add", "--renormalize", ".")
    ran = tmp_path / "ran"
    for name in ("filter.shout.clean", "filter.shout.smudge", "core.fsmonitor", "diff.external"):
        git(project, "config", name, f"touch '{ran}'; cat")
    inside = contents(project / ".git")
    assert_undoes(thread, project, "echo x > a; touch crlf")
    assert (ran.exists(), contents(project / ".git")) == (False, inside)


def test_ignored_and_huge_files_are_left_as_they_are(thread, project):
    (project / "old.log").write_text("the user's\n")
    stored = turn(thread, project, f"rm .gitignore; head -c {versions.LARGEST_FILE + 1} /dev/zero > huge")
    undo(thread, stored)
    assert stored.not_covered == [str(project / "huge")]
    assert set(contents(project)) == {*FILES, "old.log", "huge"}


def test_an_undo_that_was_killed_is_finished_and_one_that_cannot_finish_changes_nothing(project, tmp_path, monkeypatch):
    before, thread = contents(project), ThreadCheckpoints(tmp_path / "state", GIT_ENV)
    stored = turn(thread, project, "echo x > a; echo y > crlf; echo z > new")
    after, write = contents(project), restore._write
    plan = {
        "steps": steps_back(stored),
        "turns": [stored.id],
        "undone": True,
        "at": None,
        "then": {},
        "folders": [str(project)],
    }

    def second_write_does(act):
        monkeypatch.setattr(restore, "_write", lambda path, data: act() if path.endswith("crlf") else write(path, data))

    thread.store.set(restore.PLAN, plan)
    second_write_does(lambda: open("/dev/null/full"))  # noqa: SIM115 (it raises)
    restore.carry_out(thread.store)
    assert (contents(project), thread.store.turns()) == (after, [stored])

    thread.store.set(restore.PLAN, plan)
    thread.close()
    second_write_does(lambda: os._exit(9))
    if (child := os.fork()) == 0:
        restore.carry_out(store.Store(thread.store.path))
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    assert contents(project) not in (before, after)
    monkeypatch.undo()
    thread = ThreadCheckpoints(tmp_path / "state", GIT_ENV)
    assert (contents(project), thread.store.turns()) == (before, [])
    thread.close()


def test_the_store_is_bounded_in_turns_and_in_age(thread, project, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MOST_TURNS", 2)
    made = [turn(thread, project, f"echo {number} > a") for number in range(4)]
    assert thread.store.turns() == made[2:]

    monkeypatch.setattr(folders, "state_folder", lambda: tmp_path)
    old, recent = (folders.folder_of("pi", name) for name in ("old", "recent"))
    for folder in (old, recent):
        folder.mkdir(parents=True)
    os.utime(old, (0, time.time() - folders.KEPT_SECONDS - 1))
    folders.delete_oldest()
    assert (old.exists(), recent.exists()) == (False, True)
