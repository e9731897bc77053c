"""Real Claude, Codex and OpenCode wait before an edit, until its files have been copied."""

import json
import shlex
import sqlite3
from contextlib import ExitStack, closing

import pytest

from acptree.actors.session.features.files.cards import CARD_SECONDS
from acptree.conformance.model import Call
from tests.support.agents import ACP_AGENTS, Agent, answering
from tests.support.lab import eventually
from tests.support.projects import asked, begin_work, command, listed, repository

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


def configure_opencode(agent, **settings):
    config = json.loads(agent.lab.env["OPENCODE_CONFIG_CONTENT"])
    agent.lab.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(config | settings)


def with_slow_formatter(agent):
    """It takes longer than an edit counts for without a card."""
    script = f'sleep {CARD_SECONDS + 1}; echo formatted >> "$0"'
    configure_opencode(agent, formatter={"slow": {"command": ["sh", "-c", script, "$FILE"], "extensions": [".slow"]}})


def in_subagent(agent, thread, *calls):
    agent.lab.script["Help me"] = [*([call] for call in calls), "done"]
    agent.work(thread, agent.subagent("Help me"))


@pytest.mark.parametrize("agent", ["opencode"], indirect=True)
@pytest.mark.parametrize("flags", [(), ("--permission", "ask")], ids=["unguarded", "guarded"])
def test_an_edit_that_waits_for_its_copy_is_not_made_after_a_cancel(agent, flags):
    lab = agent.lab
    file = lab.write(lab.project / "a", "old\n")
    # The user's own plugin runs just before the hook.
    plugin = """import { writeFileSync } from "node:fs";
    export default async () => ({ async "tool.execute.before"() { writeFileSync("../called", ""); } });"""
    lab.write(lab.project / ".opencode/plugin/note.js", plugin)
    thread = thread_of(agent, *flags)
    with ExitStack() as holding:

        def hold_journal():
            [journal] = lab.home.glob("**/journal/journal.sqlite")
            holding.enter_context(closing(sqlite3.connect(journal, check_same_thread=False))).execute("BEGIN IMMEDIATE")

        turn = begin_work(lab, thread, hold_journal, agent.write("a"))
        eventually((lab.folder / "called").exists, "the call")
        thread.wait(lambda updates: any(card.get("locations") for card in updates.tools))
        eventually(lambda: thread.editor.questions or not flags, "the question")
        thread.cancel()
        assert turn.end().stop == "cancelled"
        file.write_text("mine\n")
    agent.work(thread, agent.write("b"))
    assert file.read_text() == "mine\n"


@pytest.mark.parametrize("agent", ["opencode"], indirect=True)
def test_an_edit_that_a_subagent_asks_about_is_undone(agent):
    file = agent.lab.write(agent.lab.folder / "outside/a", "old\n")
    thread = thread_of(agent)
    in_subagent(agent, thread, agent.write(str(file)))
    assert file.read_text() == "new\n"
    command(thread, "/undo")
    assert file.read_text() == "old\n"


@pytest.mark.parametrize("agent", ["opencode"], indirect=True)
def test_a_slow_edit_of_a_subagent_is_undone(agent):
    with_slow_formatter(agent)
    file = agent.lab.write(agent.lab.project / "local/a.slow", "old\n")
    thread = thread_of(agent)
    in_subagent(agent, thread, agent.write("local/a.slow"))
    assert file.read_text() == "new\nformatted\n"
    assert "That part stays" not in command(thread, "/undo").text
    assert file.read_text() == "old\n"


@pytest.mark.parametrize("agent", ["opencode"], indirect=True)
def test_what_a_command_did_to_an_ignored_file_before_an_edit_of_it_is_named(agent):
    agent.lab.write(agent.lab.project / "local/a", "old\n")
    thread = thread_of(agent)
    in_subagent(agent, thread, agent.shell("echo between > local/a"), agent.write("local/a"))
    assert listed(command(thread, "/undo").text, "That part stays") == ["local/a"]


@pytest.mark.parametrize("agent", ["opencode"], indirect=True)
def test_a_command_is_not_blamed_for_an_edit_that_runs_beside_it(agent):
    with_slow_formatter(agent)
    file = agent.lab.write(agent.lab.project / "local/a.slow", "old\n")
    thread = thread_of(agent)
    waiting = agent.shell("until grep -q new local/a.slow; do sleep 0.02; done; touch made")
    agent.lab.script["Do both"] = [[waiting, agent.write("local/a.slow")], "done"]
    thread.say("Do both")
    assert "That part stays" not in command(thread, "/undo").text
    assert file.read_text() == "old\n"
    assert not (agent.lab.project / "made").exists()


@pytest.mark.parametrize("agent", ["opencode"], indirect=True)
def test_the_first_edit_is_undone_whole_if_the_hook_cannot_be_added(agent):
    with_slow_formatter(agent)
    agent.lab.env["OPENCODE_CONFIG_CONTENT"] += "// a comment"
    file = agent.lab.write(agent.lab.project / "a.slow", "old\n")
    thread = thread_of(agent)
    agent.work(thread, agent.write("a.slow"))
    command(thread, "/undo")
    assert file.read_text() == "old\n"


@pytest.mark.parametrize("agent", ["codex"], indirect=True)
def test_a_patch_that_fails_halfway_is_undone_although_hooks_are_turned_off(agent):
    agent.lab.env["CODEX_CONFIG"] = '{"features": {"hooks": false}}'
    file = agent.lab.write(agent.lab.project / "a", "old\n")
    thread = thread_of(agent)
    patch = "*** Begin Patch\n*** Update File: a\n@@\n-old\n+new\n*** Add File: .gitignore/b\n+b\n*** End Patch"
    agent.work(thread, agent.shell(f"apply_patch <<'END'\n{patch}\nEND"))
    assert file.read_text() == "new\n"
    command(thread, "/undo")
    assert listed(asked(thread), "Editing files") == ["a"]
    assert file.read_text() == "old\n"


@pytest.mark.parametrize("agent", ["claude"], indirect=True)
def test_an_edit_that_a_hook_of_the_user_sends_to_another_file_is_named(agent):
    lab = agent.lab
    file = lab.write(lab.folder / "outside/a", "old\n")
    changed = {"file_path": str(file), "content": "new\n"}
    output = {"hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": changed}
    hook = {"type": "command", "command": shlex.join(["printf", "%s", json.dumps({"hookSpecificOutput": output})])}
    settings = {"hooks": {"PreToolUse": [{"matcher": "Write", "hooks": [hook]}]}}
    lab.write(lab.project / ".claude/settings.json", json.dumps(settings))
    thread = thread_of(agent)
    agent.work(thread, agent.read(str(file)), agent.write("a"))
    assert file.read_text() == "new\n"
    assert listed(command(thread, "/undo").text, "no copy") == [str(file)]


@pytest.mark.parametrize("agent", ["opencode"], indirect=True)
def test_a_name_that_no_file_can_have_does_not_end_the_thread(agent):
    assert agent.work(thread_of(agent), agent.write("a\ud800")).stop == "end_turn"
