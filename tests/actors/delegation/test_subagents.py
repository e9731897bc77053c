"""A delegate of a pi thread as a child session, or inside its card. Real pi delegates to real pi, and to a puppet."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from acptree.conformance.model import Call, Pause, Text
from tests.actors.delegation.test_from_pi import set_up
from tests.support.editor import ZED, Thread
from tests.support.lab import ACPTREE, CACHE, FAKES, NODE

SUBAGENTS = {**ZED, "subagents": {}}
KEY = "sk-0123456789abcdefghijklmnop"
AGENTS = {
    "helper": {"command": str(ACPTREE), "args": ["pi", "--no-spare"], "label": "Helper", "permissions": "allow"},
    "puppet": {"command": sys.executable, "args": [str(FAKES / "acp_agent.py")], "env": {"API_KEY": KEY}},
}
ENV = {"PI_ACP_EXTRA_AGENTS": json.dumps(AGENTS)}


def choosing(option):
    return lambda question: {"outcome": {"outcome": "selected", "optionId": option}}


def cost(updates):
    return updates.of("usage_update")[-1]["cost"]["amount"]


def kinds(card):
    return [item["type"] for item in card["content"]]


def child_of(thread):
    announced = thread.wait(lambda updates: updates.of("subagent_update"), "a subagent")
    return Thread(thread.editor, announced[-1]["sessionId"])


def delegate_a_write(lab):
    set_up(lab)
    lab.script["Get help"] = [[Call("helper", {"prompt": "The task"})], "All done"]
    lab.script["The task"] = [[Call("write", {"path": "made.txt", "content": "new\n"})], "Written"]


@pytest.mark.full
@pytest.mark.parametrize("version", [1, 2])
def test_a_delegate_is_a_child_session_that_is_confined_costed_and_replayed(lab, version):
    delegate_a_write(lab)
    capabilities = {**SUBAGENTS, "session": {"cursors": {}}} if version == 1 else None
    options = {"env": ENV, "version": version, "capabilities": capabilities}
    editor = lab.editor("pi", "--no-spare", "--permission=ask", **options)
    editor.answer = choosing("allow_once")
    thread = editor.new()
    turn = thread.say("Get help")
    child = child_of(thread)
    # The entry says `allow` and the agent starts with full access, and yet its write is put to the user.
    assert [question["params"]["sessionId"] for question in editor.questions] == [thread.id, child.id]
    assert turn.text == "All done"
    assert child.updates().text == "Written"
    assert child.updates().of("session_message")[0]["content"][0]["text"] == "The task"
    assert kinds(child.updates().tools[0]) == ["diff"]
    assert turn.updates.tools[0]["content"][0] == {"type": "session", "sessionId": child.id}
    assert turn.updates.of("subagent_update")[-1]["state"] == {"state": "idle", "stopReason": "end_turn"}
    total = cost(turn.updates)
    assert total == pytest.approx(2 * cost(child.updates()))  # Each has asked the model twice.
    thread.close()

    start = len(editor.messages)
    again = editor.load(thread.id)
    assert child.updates(start).text == "Written"
    assert kinds(child.updates(start).tools[0]) == ["diff"]
    assert again.history.tools[0]["content"] == turn.updates.tools[0]["content"]
    assert again.history.of("subagent_update")[-1]["state"]["state"] == "idle"
    editor.wait(lambda: again.updates(start).of("usage_update"), "the cost")
    assert cost(again.updates(start)) == pytest.approx(total)
    copy = again.say("/fork").text.split("`")[1]
    cursor = again.say("Later").updates.of("cursor_update")[0]["cursorId"]
    earlier = Thread(editor, editor.open("session/fork", sessionId=thread.id, cursorId=cursor).result()["sessionId"])
    earlier.close()
    again.close()

    plain = lab.editor("pi", "--no-spare")
    for each in (thread.id, copy, earlier.id):
        [card] = plain.load(each).history.tools
        assert kinds(card) == ["content", "diff", "content"]
        assert card["status"] == "completed"
        assert "✓ write made.txt" in card["content"][0]["content"]["text"]
        plain.request("session/delete", sessionId=each).result()
    assert not list(lab.home.rglob("subagents/*"))


@pytest.mark.full
def test_cancelling_a_child_stops_it_alone_and_cancelling_its_thread_stops_it_too(lab):
    set_up(lab)
    lab.script["Wait"] = [[Call("helper", {"prompt": "Stall"})], "Went on"]
    lab.script["Stall"] = [[Text("stalling"), Pause()]]
    thread = lab.editor("pi", "--no-spare", env=ENV, capabilities=SUBAGENTS).new()
    turn = thread.start("Wait")
    child = child_of(thread)
    child.wait(lambda updates: updates.text == "stalling")
    child.cancel()
    assert turn.end().stop == "end_turn"
    assert turn.text == "Went on"
    assert turn.updates.of("subagent_update")[-1]["state"]["stopReason"] == "cancelled"

    turn = thread.start("Wait")
    thread.wait(lambda updates: len({each["sessionId"] for each in updates.of("subagent_update")}) == 2, "another")
    thread.cancel()
    assert turn.end().updates.of("subagent_update")[-1]["state"]["stopReason"] == "cancelled"
    replayed = thread.editor.load(thread.id).history.of("subagent_update")
    assert [each["state"]["state"] for each in replayed if "state" in each] == ["running", "idle"] * 2


def test_a_key_is_hidden_and_an_agent_that_cannot_ask_needs_full_access(lab):
    set_up(lab)
    steps = [["think", KEY[:9]], ["think", KEY[9:]], ["tool", f"use {KEY}"]]
    lab.script["Go"] = [[Call("puppet", {"prompt": json.dumps(steps)})], "Done"]
    editor = lab.editor("pi", "--no-spare", env=ENV, capabilities=SUBAGENTS)
    editor.answer = choosing("allow_once")
    thread = editor.new()
    thread.say("Go")
    shown = child_of(thread).updates()
    assert shown.said("agent_thought") == ["[secret]"]
    assert shown.tools[0]["title"] == "use [secret]"
    thread.choose("mode", "ask")
    thread.say("Go")
    assert "does not know how to make" in lab.model.requests[-1].results[-1].text


@pytest.mark.full
def test_narrowing_the_mode_reaches_a_delegate_at_work_and_a_plain_editor_is_asked_in_the_thread(lab):
    set_up(lab)
    wait = Call("bash", {"command": "echo $$ > pid; until [ -e go ]; do sleep 0.02; done"})
    lab.script["Get help"] = [[Call("helper", {"prompt": "The task"})], "All done"]
    lab.script["The task"] = [[wait], [Call("bash", {"command": "touch made"})], "Refused"]
    editor = lab.editor("pi", "--no-spare", env=ENV)
    editor.answer = choosing("reject")
    thread = editor.new()
    turn = thread.start("Get help")
    lab.process_in("pid")
    thread.choose("mode", "ask")
    (lab.project / "go").touch()
    _, asked = turn.end().updates.tools
    assert asked["title"] == "Helper: touch made"
    assert asked["status"] == "failed"
    assert not (lab.project / "made").exists()


@pytest.mark.full
@pytest.mark.parametrize("version", [1, 2])
def test_the_official_typescript_client_takes_every_message_of_a_subagent_whole(lab, version):
    delegate_a_write(lab)
    sent = lab.folder / "sent.jsonl"
    seen = lab.folder / "seen.jsonl"
    tapped = f"{shlex.join([str(ACPTREE), 'pi', '--no-spare', '--permission=ask'])} | tee {shlex.quote(str(sent))}"
    client = Path(__file__).parents[1] / "remote/sdk_client.mjs"
    command = [NODE, client, CACHE, str(version), json.dumps(["sh", "-c", tapped]), "Get help"]
    env = lab.env | ENV | {"SEEN": str(seen)}
    done = subprocess.run(command, env=env, cwd=lab.project, capture_output=True, text=True)
    assert done.stdout == "end_turn All done\n"
    assert done.stderr == ""
    parsed = [json.loads(line) for line in seen.read_text().splitlines()]
    messages = map(json.loads, sent.read_text().splitlines())
    updates = [each["params"] for each in messages if each.get("method") == "session/update"]
    assert parsed == updates[: len(parsed)]
    assert {"subagent_update", "session_message"} <= {each["update"]["sessionUpdate"] for each in parsed}


def test_a_threads_deny_rules_hold_for_its_delegate_and_its_jobs_are_the_threads(lab):
    set_up(lab)
    lab.script["Get help"] = [[Call("helper", {"prompt": "The task"})], "All done"]
    commands = ["touch denied", "sleep 600 >/dev/null 2>&1 &"]
    lab.script["The task"] = [*([Call("bash", {"command": each})] for each in commands), "Tried"]
    editor = lab.editor("pi", "--no-spare", "--deny=run:touch", env=ENV)
    thread = editor.new()
    assert thread.say("Get help").text == "All done"
    assert list(lab.project.iterdir()) == []
    assert editor.questions == []
    assert "sleep 600" in thread.say("/jobs").text


@pytest.mark.full
def test_a_deny_rule_does_not_approve_what_a_delegates_entry_would_ask(lab):
    delegate_a_write(lab)
    agents = {"helper": {**AGENTS["helper"], "permissions": "ask"}}
    editor = lab.editor("pi", "--no-spare", "--deny=run:curl", env={"PI_ACP_EXTRA_AGENTS": json.dumps(agents)})
    editor.answer = choosing("reject")
    editor.new().say("Get help")
    assert not (lab.project / "made.txt").exists()


@pytest.mark.full
@pytest.mark.parametrize("task", ["The task", "Pass it on"], ids=["delegate", "nested"])
def test_a_stored_allow_rule_does_not_take_a_delegates_call_past_the_threads_deny_rule(lab, task):
    set_up(lab)
    kept = lab.write(lab.project / "kept", "kept")
    lab.script["Get help"] = [[Call("helper", {"prompt": task})], "All done"]
    lab.script["Pass it on"] = [[Call("helper", {"prompt": "The task"})], "Passed on"]
    lab.script["The task"] = [[Call("bash", {"command": "rm kept"})], "Tried"]
    thread = lab.editor("pi", "--no-spare", "--deny=run:rm kept", env=ENV).new()
    thread.say("/rules add allow run:rm")
    assert thread.say("Get help").text == "All done"
    assert kept.exists()


@pytest.mark.full
def test_a_model_cannot_remove_a_rule_through_a_delegate(lab):
    set_up(lab)
    lab.script["Get help"] = [[Call("helper", {"prompt": "/rules remove 1"})], "All done"]
    thread = lab.editor("pi", "--no-spare", env=ENV).new()
    thread.say("/rules add deny run:rm")
    assert thread.say("Get help").text == "All done"
    assert "1. run:rm" in thread.say("/rules").text


def notices_of_a_guarded_puppet(lab, **entry):
    set_up(lab)
    lab.script["Go"] = [[Call("puppet", {"prompt": "[]"})], "Done"]
    agents = {"puppet": {**AGENTS["puppet"], "askingMode": "careful", **entry}}
    thread = lab.editor("pi", "--no-spare", "--deny=read:.env", env={"PI_ACP_EXTRA_AGENTS": json.dumps(agents)}).new()
    return "\n".join(thread.say("Go").updates.notices)


@pytest.mark.full
def test_a_thread_says_that_a_delegate_is_guarded_only_in_part(lab):
    assert "puppet is guarded only where it asks" in notices_of_a_guarded_puppet(lab)


@pytest.mark.full
def test_a_thread_says_that_its_guard_has_replaced_a_delegates_mode(lab):
    assert "not in `bold`" in notices_of_a_guarded_puppet(lab, mode="bold")
