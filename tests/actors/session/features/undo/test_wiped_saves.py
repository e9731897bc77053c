"""Real pi: what somebody did to a file, and the agent then wiped out, comes back with an undo or is named."""

import shutil
from pathlib import Path

import pytest

from tests.support.projects import bash, command, contents, edit, git, lines, listed, repository, start, texts, work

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


def undo_after_reversal(lab, action, script):
    """Edit `a`, let the user act on it, have a command reverse that, and undo both turns.

    Return the thread and the answer.
    """
    thread = start(lab)
    work(lab, thread, edit("a", "line 1.", "one"))
    action()
    work(lab, thread, bash(script))
    return thread, command(thread, "/undo 2").text


STASH = "git -c user.name=Agent -c user.email=agent@example.invalid stash"
REVERSALS = ["git checkout .", STASH, "git reset --hard"]


@pytest.mark.full
@pytest.mark.parametrize("script", REVERSALS)
def test_a_deletion_that_a_command_reversed_comes_back(lab, project, script):
    undo_after_reversal(lab, (project / "a").unlink, script)
    assert texts(project) == {}


@pytest.mark.full
@pytest.mark.parametrize("script", REVERSALS)
def test_a_mode_that_a_command_reversed_comes_back(lab, project, script):
    undo_after_reversal(lab, lambda: (project / "a").chmod(0o755), script)
    assert contents(project) == {"a": (lines(9).encode(), True)}


@pytest.mark.full
@pytest.mark.parametrize("script", ["git checkout HEAD .", f"{STASH} -u", "git reset --hard"])
def test_a_rename_that_a_command_reversed_comes_back(lab, project, script):
    undo_after_reversal(lab, lambda: git(project, "mv", "a", "b"), script)
    assert texts(project) == {"b": lines(9, line1="one")}


@pytest.mark.full
def test_an_undo_names_a_file_that_it_removes_again(lab, project):
    _, answer = undo_after_reversal(lab, lambda: (project / "a").rename(project / "b"), "git checkout .")
    assert listed(answer, "so they go again") == ["a"]


@pytest.mark.full
def test_a_redo_brings_back_a_file_that_the_undo_removed_again(lab, project):
    thread, _ = undo_after_reversal(lab, (project / "a").unlink, "git checkout .")
    command(thread, "/redo")
    assert texts(project) == {"a": lines(9)}


@pytest.mark.full
def test_a_folder_that_a_command_brought_back_in_the_same_turn_goes_again(lab):
    project = repository(lab.project, {"d/a": lines(9), "d/b": "b\n"})
    thread = start(lab)
    work(lab, thread, edit("d/a", "line 1.", "one"), lambda: shutil.rmtree(project / "d"), bash("git checkout ."))
    command(thread, "/undo")
    assert not (project / "d").exists()


@pytest.mark.full
def test_a_copy_of_a_file_that_the_undo_removes_again_stays(lab, project):
    thread = start(lab)
    work(lab, thread, bash("cp a a.bak; echo new > a"), (project / "a").unlink, bash("git checkout ."))
    command(thread, "/undo")
    assert texts(project) == {"a.bak": lines(9)}
