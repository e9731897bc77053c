"""Real pi: an undo tells the agent's lines from the user's copy of them, and follows a move to its other end."""

import stat

import pytest

from tests.support.projects import bash, command, edit, listed, repository, start, texts, work

pytestmark = pytest.mark.full

OLD = "    call(old)\n"
NEW = "    call(new)\n"


def function(name, middle, result="None"):
    return f"def {name}():\n    a = 1\n    b = 2\n    c = 3\n{middle}    d = 4\n    e = 5\n    return {result}\n\n"


@pytest.mark.parametrize("changed", [NEW, ""], ids=["replaced", "deleted"])
def test_a_change_that_cannot_be_told_from_the_users_copy_of_it_stays(lab, changed):
    file = repository(lab.project, {"a.py": function("first", OLD)}) / "a.py"
    thread = start(lab)
    work(lab, thread, edit("a.py", OLD, changed))
    mine = function("copy", changed) + function("first", changed, result="mine")
    file.write_text(mine)
    answer = command(thread, "/undo").text
    assert file.read_text() == mine
    assert listed(answer, "copied") == ["a.py"]


def test_a_change_is_taken_out_of_an_untouched_original_and_stays_in_the_users_copy(lab):
    file = repository(lab.project, {"a.py": function("first", OLD)}) / "a.py"
    thread = start(lab)
    work(lab, thread, edit("a.py", OLD, NEW))
    file.write_text(function("copy", NEW) + function("first", NEW))
    command(thread, "/undo")
    assert file.read_text() == function("copy", NEW) + function("first", OLD)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("size", [9, 9 << 20], ids=["kept", "too large to keep"])
def test_a_file_moves_back_with_the_mode_that_the_user_has_given_it(lab, size):
    lab.write(lab.project / "key", "k" * size).chmod(0o644)
    thread = start(lab)
    work(lab, thread, bash("mv key first"), bash("mv first second"))
    (lab.project / "second").chmod(0o600)
    command(thread, "/undo")
    assert mode_of(lab.project / "key") == 0o600


def test_a_folder_moves_back_with_the_mode_that_the_user_has_given_it(lab):
    project = repository(lab.project, {"keys/a": "a\n"})
    thread = start(lab)
    work(lab, thread, bash("mv keys private"))
    (project / "private").chmod(0o700)
    command(thread, "/undo")
    assert mode_of(project / "keys") == 0o700


def test_a_mode_that_the_agent_gave_a_moved_file_goes_back(lab):
    lab.write(lab.project / "a", "a\n").chmod(0o644)
    thread = start(lab)
    work(lab, thread, bash("mv a b; chmod 700 b"), bash("chmod 755 b"))
    command(thread, "/undo")
    assert mode_of(lab.project / "a") == 0o644


def test_a_folder_that_was_moved_out_of_the_project_is_named_where_it_stays(lab):
    project = repository(lab.project, {"src/a": "a\n"})
    thread = start(lab)
    work(lab, thread, bash("mv src ../attic"))
    answer = command(thread, "/undo").text
    assert texts(project) == {"src/a": "a\n"}
    assert listed(answer, "Not undone") == [str(project.parent / "attic")]
