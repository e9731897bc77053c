"""The journal in real repositories of every shape."""

import os
import shutil

import pytest

from acptree.project import budget, planner, restore, scan, versions
from acptree.project.plan import Reason
from acptree.project.scan import TooManyFiles
from acptree.project.undo import NothingChanged
from tests.support.lab import CACHE
from tests.support.projects import contents, git, repository

pytestmark = pytest.mark.usefixtures("size")

COMMIT = "git -c user.name=a -c user.email=a@example.invalid commit -qa"


def tree_of(folder):
    modes = {path: path.lstat().st_mode for path in folder.rglob("*") if ".git" not in path.parts}
    return contents(folder), modes


def assert_undoes(thread, script, top=None):
    before = tree_of(top or thread.folder)
    thread.turn(script)
    assert tree_of(top or thread.folder) != before
    assert thread.undo().left == {}
    assert tree_of(top or thread.folder) == before


@pytest.mark.parametrize(
    "script",
    [
        "echo x > a; echo y >> crlf; rm -r 'sub dir'",
        "rm a; mkdir a; echo x > a/inside; rm -r 'sub dir'; echo x > 'sub dir'",
        "rm a; ln -s crlf a; ln -s nowhere dangling; chmod +x crlf",
        "mv 'sub dir' moved; ln -s moved 'sub dir'",
        "mv a swap; mv crlf a; mv swap crlf",
        "mkdir -p empty/too; chmod 700 'sub dir'",
        r"""for n in '-rf' '*' ':(top)a' 'é 日本' "$(printf 'a\nb')" "$(printf '\377')"; do echo x > "./$n"; done""",
        f"echo x > a; {COMMIT} -m x; echo y > crlf",
        "echo b > a; touch -r crlf a",
        "ln a other; echo x >> other",
        "echo x > small.log",
    ],
)
def test_whatever_a_command_does_is_undone(open_thread, script):
    assert_undoes(open_thread(), script)


def test_a_project_in_a_subfolder_covers_its_repository(open_thread, project):
    assert_undoes(open_thread(project / "sub dir"), "echo x > ../a; echo y > new", top=project)


def test_a_project_in_an_ignored_folder_is_covered(open_thread, project):
    (project / "build/own").mkdir(parents=True)
    assert_undoes(open_thread(project / "build/own"), "echo y > new")


def test_a_linked_worktree_is_covered(open_thread, project, tmp_path):
    git(project, "worktree", "add", "-q", str(tmp_path / "linked"))
    assert_undoes(open_thread(tmp_path / "linked"), "echo x > a; echo y > new")


def test_submodules_and_inner_repositories_are_covered(open_thread, project, tmp_path):
    git(project, "submodule", "add", "-q", str(repository(tmp_path / "library", {"c": "c\n"})), "library")
    repository(project / "nested", {"d": "d\n"})
    assert_undoes(open_thread(), "rm -r library; rm nested/d")


def test_a_tracked_file_in_an_ignored_folder_is_covered(open_thread, project):
    (project / "build").mkdir()
    (project / "build/kept").write_text("old\n")
    git(project, "add", "--force", "build/kept")
    assert_undoes(open_thread(), "echo x > build/kept")


def test_a_file_that_git_is_told_to_overlook_is_covered(open_thread, project):
    git(project, "update-index", "--assume-unchanged", "a")
    (project / "a").write_text("b\n")
    assert_undoes(open_thread(), "echo x > a")


def test_a_clean_filter_in_the_users_attributes_changes_nothing(open_thread, project, tmp_path):
    (tmp_path / "attributes").write_text("a filter=shout\n")
    git(project, "config", "core.attributesFile", str(tmp_path / "attributes"))
    git(project, "config", "filter.shout.clean", "tr a-z A-Z")
    git(project, "add", "--renormalize", ".")
    git(project, "commit", "-qm", "Shout")
    assert_undoes(open_thread(), "echo x > a")


def test_a_borrowed_file_is_copied_before_git_can_lose_it(open_thread):
    thread = open_thread()
    thread.turn("rm -rf .git")
    assert_undoes(thread, "echo x > a")


def test_a_history_that_was_rewritten_between_two_threads_costs_nothing(open_thread, project):
    first = open_thread()
    first.turn("true")
    open_thread.close(first)
    shutil.rmtree(project / ".git")
    repository(project, {})
    assert_undoes(open_thread(), "echo x > a")


@pytest.mark.parametrize(
    "program",
    [
        "/usr/bin/git",
        *(pytest.param(f"{CACHE}/{name}/bin/git", marks=pytest.mark.full) for name in ("git-2.25", "git-2.30")),
    ],
    ids=["system", "2.25", "2.30"],
)
def test_the_repository_is_only_read_and_none_of_its_programs_run(open_thread, project, tmp_path, program):
    (project / ".gitattributes").write_text("a filter=shout\n")
    (project / "a").write_text("1\n2\n3\n4\n")
    ran = tmp_path / "ran"
    (tmp_path / "home").mkdir()
    (tmp_path / "home/.gitconfig").write_text(f"[core]\nfsmonitor = touch {ran}\n")
    for name in ("filter.shout.clean", "filter.shout.smudge", "diff.external"):
        git(project, "config", name, f"touch '{ran}'; cat")
    inside = contents(project / ".git")
    thread = open_thread(git=program)
    thread.turn("sed -i s/1/agent/ a; rm crlf")
    (project / "a").write_text("agent\n2\n3\nuser\n")
    assert thread.undo().left == {}
    assert (project / "a").read_text() == "1\n2\n3\nuser\n"
    assert thread.journal.git.trouble.complaint is None
    assert not ran.exists()
    assert contents(project / ".git") == inside


def test_a_folder_that_stops_being_ignored_is_not_taken_for_new(open_thread, project):
    (project / "build").mkdir()
    (project / "build/old").write_text("the user's\n")
    assert_undoes(open_thread(), "rm .gitignore")


def test_a_huge_file_is_moved_back_though_it_is_not_kept(open_thread, project):
    (project / "huge").write_bytes(bytes(versions.LARGEST_FILE + 1))
    assert_undoes(open_thread(), "mkdir new; mv huge new/")


def test_a_new_huge_file_and_a_new_ignored_folder_stay_and_are_named(open_thread, project):
    thread = open_thread()
    thread.turn(f"head -c {versions.LARGEST_FILE + 1} /dev/zero > huge; mkdir build; touch build/out")
    assert thread.undo().left == {str(project / "huge"): Reason.NOT_KEPT, str(project / "build"): Reason.IGNORED_FOLDER}


def test_the_budget_goes_to_the_smallest_files_also_when_they_come_later(open_thread, project, monkeypatch):
    monkeypatch.setattr(budget, "MOST_BYTES", 9_500)
    for number in range(13):
        (project / f"big{number}").write_bytes(os.urandom(1000))
    thread = open_thread()
    thread.turn("true")
    assert len(thread.journal.not_kept()) == 4
    for number in range(20):
        (project / f"draft{number}.md").write_bytes(os.urandom(300))
    assert_undoes(thread, "rm draft*.md")


def test_a_tree_with_too_many_files_is_refused(open_thread, monkeypatch):
    monkeypatch.setattr(scan, "MOST_FILES", 3)
    with pytest.raises(TooManyFiles, match="over 3 files"):
        open_thread().begin()


def test_an_undo_that_cannot_finish_changes_nothing(open_thread, project, monkeypatch):
    thread = open_thread()
    thread.turn("echo x > a; echo y > crlf; echo z > new")
    after = tree_of(project)
    replace = os.replace

    def full_at_the_second_file(source, target):
        if target.endswith("crlf"):
            raise OSError(28, "No space left on device")
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(NothingChanged, match="No space left"):
        patch.setattr(restore.os, "replace", full_at_the_second_file)
        thread.undo()
    assert tree_of(project) == after
    assert len(thread.plan().steps) == 3


def test_a_file_that_git_has_pruned_in_an_earlier_turn_comes_back(open_thread, project):
    thread = open_thread()
    amend = f"git rm -q --cached a; {COMMIT} --amend -m x"
    thread.turn(f"{amend}; git reflog expire --expire=now --all; git gc -q --prune=now")
    thread.turn("rm a")
    thread.undo()
    assert (project / "a").read_text() == "a\n"


@pytest.mark.full
def test_an_undo_of_many_files_is_all_or_nothing_too(open_thread, project, monkeypatch):
    thread = open_thread()
    thread.turn("for name in $(seq 150); do echo old $name > $name; done")
    before = contents(project)
    thread.turn("for name in $(seq 150); do echo new $name > $name; done")
    after = contents(project)
    replace = os.replace

    def fail_for_one(source, target):
        if target == str(project / "77"):
            raise OSError("No space left on device")
        replace(source, target)

    with monkeypatch.context() as patched, pytest.raises(NothingChanged):
        patched.setattr(os, "replace", fail_for_one)
        thread.undo()
    assert contents(project) == after
    thread.undo()
    assert contents(project) == before


def test_a_file_that_is_saved_while_an_undo_is_planned_is_not_said_to_have_no_copy(open_thread, project, monkeypatch):
    thread = open_thread()
    thread.turn("echo agent >> a")
    (project / "a").write_text("mine\na\nagent\n")
    find_moves = planner.moves

    def save_meanwhile(changes):
        (project / "a").write_text("mine too\na\nagent\n")
        return find_moves(changes)

    monkeypatch.setattr(planner, "moves", save_meanwhile)
    assert thread.plan().left == {str(project / "a"): Reason.CHANGED_JUST_NOW}
