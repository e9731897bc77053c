"""Real pi: an undo does not use up the changes that it does not find in their files."""

import pytest

from tests.support.projects import bash, command, edit, git, lines, listed, repository, start, texts, work, write

pytestmark = pytest.mark.full

NOTHING = "There is nothing to undo."


@pytest.fixture
def project(lab):
    return repository(lab.project, {"a.txt": lines(20), "b.txt": "b\n"})


@pytest.mark.parametrize("again", ["/undo", "/undo ."])
@pytest.mark.parametrize("flags", [(), ("--include-untracked",)])
def test_stashed_changes_can_be_undone_once_they_are_back(lab, project, flags, again):
    lab.write(project / "a.txt", lines(20, line18="mine"))
    before = texts(project)
    thread = start(lab)
    work(lab, thread, edit("a.txt", "line 3.", "agent"), write("new/c.txt", "c\n"), bash("rm b.txt"))
    git(project, "stash", *flags)
    assert listed(command(thread, "/undo").text, "git stash") == ["a.txt", "b.txt"]
    assert command(thread, "/undo").text == NOTHING
    git(project, "stash", "pop")
    command(thread, again)
    assert texts(project) == before
    assert not (project / "new").exists()


def test_turns_that_were_undone_together_come_back_one_by_one(lab, project):
    thread = start(lab)
    work(lab, thread, edit("a.txt", "line 3.", "first"))
    work(lab, thread, edit("a.txt", "first", "second"))
    git(project, "stash")
    command(thread, "/undo 2")
    git(project, "stash", "pop")
    command(thread, "/undo")
    assert texts(project)["a.txt"] == lines(20, line3="first")
    command(thread, "/undo")
    assert texts(project)["a.txt"] == lines(20)


def test_changes_that_were_committed_on_another_branch_can_be_undone_there(lab, project):
    thread = start(lab)
    work(lab, thread, edit("a.txt", "line 3.", "agent"))
    git(project, "switch", "-c", "feature")
    git(project, "commit", "-am", "Keep it")
    git(project, "switch", "-")
    command(thread, "/undo")
    git(project, "switch", "feature")
    command(thread, "/undo .")
    assert texts(project)["a.txt"] == lines(20)


def test_a_rejected_edit_that_the_agent_makes_again_counts_once(lab, project):
    thread = start(lab)
    work(lab, thread, edit("a.txt", "line 3.", "agent"))
    git(project, "checkout", ".")
    command(thread, "/undo")
    work(lab, thread, edit("a.txt", "line 3.", "agent"))
    command(thread, "/undo")
    assert command(thread, "/undo").text == NOTHING


def test_an_undo_that_was_stashed_can_be_redone_once_it_is_back(lab, project):
    thread = start(lab)
    work(lab, thread, edit("a.txt", "line 3.", "agent"))
    git(project, "commit", "-am", "Keep it")
    command(thread, "/undo")
    git(project, "stash")
    answer = command(thread, "/redo").text
    assert command(thread, "/redo").text == "There is nothing to redo."
    git(project, "stash", "pop")
    command(thread, "/redo")
    assert texts(project)["a.txt"] == lines(20, line3="agent")
    assert listed(answer, "git stash") == ["a.txt"]
    command(thread, "/undo")
    assert texts(project)["a.txt"] == lines(20)


def test_a_stashed_mode_can_be_undone_and_redone_once_it_is_back(lab, project):
    file = project / "b.txt"
    thread = start(lab)
    work(lab, thread, bash("chmod +x b.txt"))
    for name, is_executable in (("/undo", False), ("/redo", True)):
        git(project, "stash")
        assert listed(command(thread, name).text, "git stash") == ["b.txt"]
        git(project, "stash", "pop")
        git(project, "commit", "-am", "Keep it")
        command(thread, name)
        assert bool(file.stat().st_mode & 0o100) is is_executable
