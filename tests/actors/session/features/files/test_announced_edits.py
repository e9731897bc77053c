"""Real Claude, Codex and OpenCode wait before an edit, until its files have been copied."""

import pytest

from acptree.conformance.model import Call
from tests.support.agents import ACP_AGENTS, Agent, answering
from tests.support.projects import asked, command, listed, repository

pytestmark = [pytest.mark.full, pytest.mark.offline]

MIXED = b"caf\xe9\r\nold\nlast\r\n"


@pytest.fixture(params=ACP_AGENTS)
def agent(lab, request):
    repository(lab.project, {".gitignore": "local/\n"})
    (lab.project / "local").mkdir()
    return Agent(lab, request.param)


def thread_of(agent, *flags):
    thread = agent.editor(*flags).new()
    thread.editor.answer = answering("allow_once")
    if not flags and agent.name != "opencode":
        mode = {"claude": "acceptEdits", "codex": "agent-full-access"}[agent.name]
        thread.request("session/set_mode", modeId=mode).result()
    return thread


def odd_text(agent):
    """Mixed line ends, and Latin-1 for the one agent that edits it."""
    return MIXED if agent.name == "opencode" else MIXED.replace(b"\xe9", b"e")


def editing(agent, name):
    path = str(agent.lab.project / name)
    if agent.name == "codex":
        patch = f"*** Update File: {name}\n@@\n-old\n+new"
        return agent.shell(f"apply_patch <<'END'\n*** Begin Patch\n{patch}\n*** End Patch\nEND")
    if agent.name == "opencode":
        return Call("edit", {"filePath": path, "oldString": "old", "newString": "new"})
    return Call("Edit", {"file_path": path, "old_string": "old", "new_string": "new"})


@pytest.mark.parametrize("flags", [(), ("--permission", "ask")], ids=["unguarded", "guarded"])
def test_an_ignored_file_that_is_overwritten_comes_back_byte_for_byte(agent, flags):
    file = agent.lab.project / "local/a"
    text = odd_text(agent)
    file.write_bytes(text)
    thread = thread_of(agent, *flags)
    agent.work(thread, agent.read("local/a"), agent.write("local/a"))
    assert file.read_bytes() != text
    command(thread, "/undo")
    assert file.read_bytes() == text, asked(thread)
    assert listed(asked(thread), "The agent's edits") == ["local/a"]


def test_an_ignored_file_does_not_get_the_spelling_of_a_diff(agent):
    file = agent.lab.project / "local/a"
    text = odd_text(agent)
    file.write_bytes(text)
    thread = thread_of(agent)
    agent.work(thread, agent.read("local/a"), editing(agent, "local/a"))
    assert file.read_bytes() != text
    command(thread, "/undo")
    assert file.read_bytes() == text, asked(thread)


@pytest.mark.parametrize("name", ["a", "local/a"])
def test_a_file_that_the_user_makes_just_before_an_edit_of_it_comes_back(agent, name):
    file = agent.lab.project / name
    thread = thread_of(agent)
    reading = [agent.read(name)] if agent.name == "claude" else []
    agent.work(thread, lambda: file.write_text("mine\n"), *reading, agent.write(name))
    assert file.read_text() == "new\n"
    command(thread, "/undo")
    assert file.read_text() == "mine\n", asked(thread)


def test_a_new_file_in_an_ignored_folder_is_removed_with_its_new_folder(agent):
    thread = thread_of(agent)
    agent.work(thread, agent.write("local/deep/a"))
    command(thread, "/undo")
    assert not list((agent.lab.project / "local").iterdir()), asked(thread)


@pytest.mark.parametrize("agent", ["claude"], indirect=True)
def test_an_edit_is_undone_although_hooks_are_turned_off(agent):
    agent.lab.write(agent.lab.project / ".claude/settings.json", '{"disableAllHooks": true}')
    file = agent.lab.write(agent.lab.project / "a", "old\n")
    thread = thread_of(agent)
    agent.work(thread, agent.read("a"), editing(agent, "a"))
    assert file.read_text() == "new\n"
    command(thread, "/undo")
    assert file.read_text() == "old\n"
