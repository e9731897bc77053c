"""Real pi: the model is told only what still holds of undos, redos and the user's changes to its edits."""

import pytest

from tests.support.agents import ACP_AGENTS, Agent, answering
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


def thread_with_a_note(lab):
    """Return a thread whose next prompt takes a note of an undo with it."""
    repository(lab.project, {"a": lines(5)})
    thread = start(lab)
    work(lab, thread, edit("a", "line 1.", "x"))
    command(thread, "/undo a")
    lab.script["Go on"] = ["fine"]
    return thread


def last_prompt_after_a_load(editor, thread):
    return editor.load(thread.id).updates().said("user_message")[-1]


@pytest.mark.full
def test_a_load_shows_a_prompt_without_the_note_that_went_with_it(lab):
    thread = thread_with_a_note(lab)
    thread.say("Go on")
    thread.close()
    assert last_prompt_after_a_load(thread.editor, thread) == "Go on"


@pytest.mark.full
def test_a_load_shows_what_was_attached_to_a_prompt_with_a_note(lab):
    thread = thread_with_a_note(lab)
    attached = {"type": "resource", "resource": {"uri": "file:///notes.txt", "text": "attached text"}}
    thread.say([{"type": "text", "text": "Go on"}, attached])
    thread.close()
    assert "attached text" in last_prompt_after_a_load(thread.editor, thread)


@pytest.mark.full
@pytest.mark.offline
@pytest.mark.parametrize("name", ACP_AGENTS)
def test_a_load_of_another_agents_thread_shows_no_note(lab, name):
    repository(lab.project, {"a": lines(5)})
    agent = Agent(lab, name)
    thread = agent.editor().new()
    thread.editor.answer = answering("allow_once")
    agent.work(thread, agent.write("new"))
    command(thread, "/undo")
    lab.script["Go on"] = ["fine"]
    thread.say("Go on")
    thread.editor.close()
    assert last_prompt_after_a_load(agent.editor(), thread) == "Go on"
