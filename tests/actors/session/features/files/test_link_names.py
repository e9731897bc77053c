"""Real pi: unsaved edits under a link's name count, whichever name of the file the agent uses."""

import pytest

from acptree.project.links import MOST_ENTRIES
from tests.support.projects import bash, command, edit, lines, listed, read, repository, start, work, write

pytestmark = pytest.mark.full

MINE = lines(9, line8="mine")


@pytest.fixture
def file(lab):
    return repository(lab.project, {"docs/a": lines(9)}) / "docs/a"


@pytest.fixture(params=["beside", "elsewhere", "of-its-folder"])
def link(request, lab, file):
    """Another name for the file."""
    if request.param == "of-its-folder":
        (lab.project / "manual").symlink_to("docs")
        return lab.project / "manual/a"
    link = (file.parent if request.param == "beside" else lab.project) / "link"
    link.symlink_to(file)
    return link


def typing_in(lab, link):
    thread = start(lab)
    thread.editor.buffers.held[link] = MINE
    return thread


def test_a_write_is_refused(lab, file, link):
    work(lab, typing_in(lab, link), write("docs/a", "new\n"))
    assert file.read_text() == lines(9)


def test_an_edit_builds_on_them(lab, file, link):
    work(lab, typing_in(lab, link), edit("docs/a", "line 1.", "one"))
    assert file.read_text() == lines(9, line1="one", line8="mine")


def test_a_read_shows_them(lab, link):
    [shown] = work(lab, typing_in(lab, link), read("docs/a"))
    assert "mine" in shown["told"]


def test_a_command_gives_a_notice(lab, link):
    thread = typing_in(lab, link)
    work(lab, thread, bash("echo more >> docs/a"))
    assert "has unsaved edits" in thread.updates().notices[0]


def test_an_undo_of_a_command_leaves_the_file(lab, link):
    thread = start(lab)
    work(lab, thread, bash(f"echo more >> '{link}'"))
    thread.editor.buffers.held[link] = MINE + "more\n"
    assert listed(command(thread, "/undo").text, "unsaved edits") == ["docs/a"]


def test_a_stale_buffer_under_a_link_holds_up_no_edit(lab, file, link):
    thread = start(lab)
    thread.editor.buffers.held[link] = lines(9)
    work(lab, thread, edit("docs/a", "line 1.", "one"), edit("docs/a", "line 5.", "five"))
    assert file.read_text() == lines(9, line1="one", line5="five")


def test_a_link_that_the_user_makes_between_turns_counts(lab, file):
    link = lab.project / "link"
    thread = start(lab)
    work(lab, thread, read("docs/a"))
    link.symlink_to(file)
    thread.editor.buffers.held[link] = MINE
    work(lab, thread, write("docs/a", "new\n"))
    assert file.read_text() == lines(9)


def test_a_link_beside_the_file_is_found_in_a_large_project(lab, file):
    for number in range(MOST_ENTRIES):
        (lab.project / str(number)).touch()
    link = file.with_name("link")
    link.symlink_to("a")
    work(lab, typing_in(lab, link), write("docs/a", "new\n"))
    assert file.read_text() == lines(9)
