"""Real pi: what somebody saved, and the agent then wiped out, comes back with an undo or is named with a copy."""

from pathlib import Path

import pytest

from tests.support.projects import bash, command, edit, lines, listed, repository, start, texts, work

TYPED = lines(9, line5="typed")


@pytest.fixture
def project(lab):
    return repository(lab.project, {"a": lines(9)})


def test_a_save_in_a_renamed_file_comes_back_after_a_reset_in_the_same_turn(lab, project):
    thread = start(lab)
    work(lab, thread, bash("git mv a b"), lambda: (project / "b").write_text(TYPED), bash("git reset --hard"))
    command(thread, "/undo")
    assert texts(project) == {"a": TYPED}


@pytest.mark.parametrize("author", ["user", pytest.param("other-thread", marks=pytest.mark.full)])
def test_a_save_in_a_renamed_file_comes_back_after_a_reset_in_a_later_turn(lab, project, author):
    thread = start(lab)
    work(lab, thread, bash("mv a b"))
    if author == "user":
        (project / "b").write_text(TYPED)
    else:
        work(lab, thread.editor.new(), edit("b", "line 5.", "typed"))
    work(lab, thread, bash("git reset --hard; git clean -fd"))
    command(thread, "/undo 2")
    assert texts(project) == {"a": TYPED}


def test_a_file_that_is_said_to_get_somebodys_lines_back_gets_them(lab, project):
    thread = start(lab)
    work(lab, thread, bash("mv a b"), edit("b", "line 5.", "five"))
    (project / "b").write_text(TYPED)
    work(lab, thread, bash("mv b a; git checkout a"))
    [name] = listed(command(thread, "/undo 2").text, "get back somebody else's lines")
    assert (project / name).read_text() == TYPED


@pytest.mark.parametrize("how", ["deleted", "reordered"])
def test_a_wiped_save_that_added_no_line_comes_back(lab, project, how):
    file = project / "a"
    thread = start(lab)
    work(lab, thread, edit("a", "line 5.", "five"))
    now = file.read_text().splitlines(keepends=True)
    saved = "".join(now[:5] + now[7:] if how == "deleted" else reversed(now))
    file.write_text(saved)
    work(lab, thread, bash("git checkout a"))
    command(thread, "/undo 2")
    assert file.read_text() == saved


def test_a_wiped_save_that_cannot_come_back_is_copied(lab, project):
    thread = start(lab)
    work(lab, thread, edit("a", "line 1.", "one"), lambda: (project / "a").write_text(TYPED), bash("git checkout a"))
    (project / "a").write_text(lines(9, line5="newer"))
    [copy] = listed(command(thread, "/undo").text, "somebody had saved are kept in")
    assert Path(copy).read_text() == TYPED


@pytest.fixture
def wiped_image(lab):
    """A thread whose turn has wiped out a save of `i.png`."""
    file = repository(lab.project, {"i.png": "\0one"}) / "i.png"
    thread = start(lab)
    work(lab, thread, bash("printf '\\0two' > i.png"), lambda: file.write_bytes(b"\0mine"), bash("git checkout i.png"))
    return thread


def test_an_undo_says_how_to_restore_a_wiped_save_of_a_binary_file(wiped_image):
    assert listed(command(wiped_image, "/undo").text, "`/undo PATH`") == ["i.png"]


def test_an_undo_by_path_then_restores_a_wiped_save_of_a_binary_file(lab, wiped_image):
    command(wiped_image, "/undo")
    command(wiped_image, "/undo i.png")
    assert (lab.project / "i.png").read_bytes() == b"\0mine"
