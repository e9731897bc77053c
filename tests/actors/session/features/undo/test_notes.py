"""Real pi: the model is told only what still holds of undos, redos and the user's changes to its edits."""

from tests.support.projects import command, edit, git, lines, next_prompt, repository, start, work


def test_the_model_is_not_told_that_a_renamed_or_formatted_edit_was_rejected(lab):
    project = repository(lab.project, {"a.py": lines(5), "b.py": lines(5)})
    thread = start(lab)
    work(lab, thread, edit("a.py", "line 1.", "x = 'a'"), edit("b.py", "line 1.", "y = 1"))
    (project / "a.py").write_text(lines(5, line1='x = "a"'))
    git(project, "mv", "b.py", "c.py")
    assert "rejected or taken back" not in next_prompt(lab, thread)


def test_the_model_is_not_told_of_a_redo_that_has_been_undone_again(lab):
    file = repository(lab.project, {"a": lines(5)}) / "a"
    thread = start(lab)
    next_prompt(lab, thread)
    work(lab, thread, edit("a", "line 1.", "x"))
    command(thread, "/undo")
    next_prompt(lab, thread)
    command(thread, "/redo")
    command(thread, "/undo 2")
    assert file.read_text() == lines(5)
    assert "are back" not in next_prompt(lab, thread)
