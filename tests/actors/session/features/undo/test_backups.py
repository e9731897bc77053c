"""Real pi: an undo that cannot put something back keeps what may be a backup of it."""

import os
import time
from pathlib import Path

import pytest

from tests.support.lab import eventually
from tests.support.projects import (
    bash,
    command,
    edit,
    lines,
    listed,
    read,
    repository,
    start,
    work,
    write,
)

pytestmark = pytest.mark.full

MINE = lines(5) + "mine\n"


def test_two_undos_in_a_row_keep_an_archive_of_what_cannot_come_back(lab):
    project = repository(lab.project, {".gitignore": "data/\n"})
    lab.write(project / "data/x.csv", "mine\n")
    thread = start(lab)
    work(lab, thread, bash("tar czf data.tgz data"))
    work(lab, thread, bash("rm -rf data"))
    command(thread, "/undo")
    command(thread, "/undo")
    assert (project / "data.tgz").exists()


def test_two_undos_in_a_row_keep_lines_that_cannot_go_back_to_their_file(lab):
    function = "def mine():\n    one()\n    two()\n    three()\n"
    project = repository(lab.project, {"b.py": "b\n"})
    (project / "a.py").write_text(f"head\n{function}tail\n")
    thread = start(lab)
    work(lab, thread, edit("b.py", "b\n", "b\n" + function))
    work(lab, thread, edit("a.py", function, ""))
    (project / "a.py").write_text("head 2\ntail\n")
    command(thread, "/undo")
    command(thread, "/undo")
    assert function in (project / "a.py").read_text() + (project / "b.py").read_text()


@pytest.mark.parametrize("how", ["overwritten", "name-taken", "updated-archive", "written-copy"])
def test_an_undo_keeps_the_backup_of_what_it_cannot_put_back(lab, how):
    project = repository(lab.project, {".gitignore": "data/\n*.db\n", "old.tgz": "old"})
    lab.write(project / "data/x.md", MINE)
    lab.write(project / "notes.txt", lines(3, line1="notes"))
    (project / "dev.db").write_bytes(os.urandom(2 << 20))
    backup, *calls = {
        "overwritten": ("dev.bak", bash("cp dev.db dev.bak"), bash("python3 -c \"open('dev.db', 'w').write('new')\"")),
        "name-taken": ("notes.tgz", bash("tar czf notes.tgz notes.txt && rm notes.txt")),
        "updated-archive": ("old.tgz", bash("tar czf old.tgz data && rm -rf data")),
        "written-copy": ("x.md", read("data/x.md"), write("x.md", MINE), bash("rm -r data")),
    }[how]
    thread = start(lab)
    work(lab, thread, *calls)
    if how == "name-taken":
        (project / "notes.txt").write_text("new notes\n")
    kept = (project / backup).read_bytes()
    command(thread, "/undo")
    assert (project / backup).read_bytes() == kept


@pytest.fixture
def project(lab):
    repository(lab.project, {".gitignore": "data/\n", "docs/all.md": "old\n"})
    lab.write(lab.project / "data/x.md", MINE)
    return lab.project


def test_a_text_file_that_goes_back_is_copied_to_a_folder_that_the_answer_names(lab, project):
    thread = start(lab)
    work(lab, thread, bash("cat data/x.md >> docs/all.md; rm -r data"))
    [folder] = listed(command(thread, "/undo").updates.text, "is kept in")
    assert (project / "docs/all.md").read_text() == "old\n"
    assert Path(folder, "all.md").read_text() == "old\n" + MINE


def test_a_backup_that_the_user_names_is_removed_and_copied(lab, project):
    thread = start(lab)
    work(lab, thread, bash("cp data/x.md x.bak; rm -r data"))
    [folder] = listed(command(thread, "/undo x.bak").updates.text, "is kept in")
    assert not (project / "x.bak").exists()
    assert Path(folder, "x.bak").read_text() == MINE


def test_the_undo_of_a_folder_keeps_a_backup_of_what_a_later_turn_has_deleted(lab, project):
    thread = start(lab)
    work(lab, thread, bash("cp data/x.md docs/x.bak"))
    work(lab, thread, bash("rm -r data"))
    command(thread, "/undo docs")
    assert (project / "docs/x.bak").exists()


def test_a_backup_of_an_ignored_file_that_a_script_has_changed_stays(lab, project):
    thread = start(lab)
    work(lab, thread, bash("cp data/x.md x.bak"), bash("eval 'echo new > data/x.md'"), write("new.py", "new\n"))
    command(thread, "/undo")
    assert (project / "x.bak").exists()
    assert not (project / "new.py").exists()


def test_an_archive_of_a_file_whose_change_collides_stays(lab, project):
    thread = start(lab)
    work(lab, thread, bash("tar czf docs.tgz docs"), edit("docs/all.md", "old", "new"))
    (project / "docs/all.md").write_text("newer\n")
    command(thread, "/undo")
    assert (project / "docs.tgz").exists()


def test_deleted_packages_hold_nothing_back(lab, project):
    lab.write(project / "node_modules/a/index.js", "a\n")
    (project / ".gitignore").write_text("node_modules/\n")
    thread = start(lab)
    work(lab, thread, bash("rm -r node_modules; echo lock > lock"))
    command(thread, "/undo")
    assert not (project / "lock").exists()


@pytest.mark.parametrize("how", ["folder", "database", "large-file"])
def test_the_backup_of_what_was_moved_and_then_deleted_stays(lab, how):
    project = repository(lab.project, {".gitignore": "data/\n*.db\n"})
    lab.write(project / "data/x.md", "mine\n")
    (project / "dev.db").write_bytes(os.urandom(2 << 20))
    if how == "large-file":
        (project / "big.csv").write_text("".join(f"{number},{'x' * 26}\n" for number in range(400_000)))
    backup, *commands = {
        "folder": ("data.tgz", "mkdir old; mv data old/", "tar czf data.tgz old && rm -rf old"),
        "database": ("db.tgz", "mv dev.db old.db", "tar czf db.tgz old.db && rm old.db"),
        "large-file": ("part_aa", "mv big.csv b.csv", "split -n 3 b.csv part_; rm b.csv"),
    }[how]
    thread = start(lab)
    work(lab, thread, *map(bash, commands))
    command(thread, "/undo")
    assert (project / backup).exists()


def test_a_backup_stays_in_a_project_that_is_its_own_virtual_environment(lab):
    project = repository(lab.project, {".gitignore": "data/\n"})
    lab.write(project / "data/x.csv", "mine\n")
    lab.write(project / "pyvenv.cfg", "home = /usr/bin\n")  # as `python -m venv .` leaves it
    thread = start(lab)
    work(lab, thread, bash("tar czf data.tgz data && rm -rf data"))
    command(thread, "/undo")
    assert (project / "data.tgz").exists()


def test_a_backup_that_was_moved_into_a_folder_stays(lab):
    project = repository(lab.project, {".gitignore": "data/\n"})
    lab.write(project / "data/x.csv", "mine\n")
    thread = start(lab)
    work(lab, thread, bash("tar czf data.tgz data"), bash("mkdir backups && mv data.tgz backups/"), bash("rm -rf data"))
    command(thread, "/undo")
    assert (project / "backups/data.tgz").exists()


def undo_after_job(lab, job):
    """Return the answer to the undo of a turn that makes `b.tgz`, and whose job runs once the turn is over."""
    project = repository(lab.project, {".gitignore": "data/\n"})
    lab.write(project / "data/x.md", "mine\n")
    lab.write(project / "notes.md", "notes\n")
    thread = start(lab)
    go, done = lab.folder / "go", lab.folder / "done"
    waiting = f"until [ -e {go} ]; do sleep 0.05; done"
    work(lab, thread, bash(f"tar czf b.tgz data notes.md; ({waiting}; {job}; touch {done}) >/dev/null 2>&1 &"))
    time.sleep(1)
    go.touch()
    eventually(done.exists, "the job to end")
    return command(thread, "/undo").text


def test_an_ignored_folder_that_a_job_deletes_is_named(lab):
    assert "data" in listed(undo_after_job(lab, "rm -rf data"), "while no tool ran")


@pytest.mark.parametrize("job", ["rm notes.md", "rm -rf data"])
def test_the_backup_of_what_a_job_deletes_is_copied(lab, job):
    [folder] = listed(undo_after_job(lab, job), "is kept in")
    assert Path(folder, "b.tgz").exists()
