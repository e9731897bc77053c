"""Real pi: an undo tells the agent's lines from the user's copy of them, and follows a move to its other end."""

import pytest

from tests.support.projects import command, edit, listed, repository, start, work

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
