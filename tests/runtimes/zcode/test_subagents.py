"""Subagents, which ZCode runs in the background unless the model says otherwise."""

import threading

import pytest

from acptree.conformance.model import Call, Fail, Pause
from tests.runtimes.zcode.test_permissions import pick
from tests.support.agents import answering
from tests.support.editor import Thread
from tests.support.lab import eventually
from tests.support.projects import in_journal, listed, texts

pytestmark = pytest.mark.full

WRITE = Call("Write", {"file_path": "made.txt", "content": "made\n"})
# The parent's own turn is over by the end of this.
LATER = Pause(0.7)


def delegates(zcode, *replies, **arguments):
    """Return a prompt for which the model starts a subagent, whose model gives these replies."""
    return zcode.calls(Agent={"description": "Mend", "prompt": zcode.replies(*replies), **arguments})


def test_a_prompt_is_answered_when_the_model_has_heard_from_its_subagent(zcode, version):
    zcode.lab.script["completed: mended"] = ["All is well."]
    turn = zcode.editor(version=version).new().say(delegates(zcode, [LATER, WRITE], "mended"))
    assert turn.stop == "end_turn"
    assert turn.updates.said("agent_message")[-1] == "All is well."


def test_a_prompt_is_answered_if_the_model_is_never_told_of_its_subagent(zcode):
    turn = zcode.editor().new().say(zcode.calls(Fake={"faults": {"reportsNothing": True}}))
    assert turn.thread.say(delegates(zcode, [LATER])).stop == "end_turn"


def test_the_card_runs_for_as_long_as_its_subagent(zcode):
    go_on = threading.Event()
    thread = zcode.editor().new()
    turn = thread.start(delegates(zcode, [Pause(until=go_on), WRITE], "mended"))
    eventually(lambda: zcode.noted("ended"), "the parent's turn to end")
    thread.wait(lambda updates: "done" in updates.text)
    assert thread.updates().tools[0]["status"] == "in_progress"
    go_on.set()
    [card] = turn.end().updates.tools
    assert card["status"] == "completed"
    assert [item["type"] for item in card["content"]] == ["content", "diff"]


@pytest.mark.parametrize("in_background", [True, False])
def test_a_subagent_is_a_child_session(zcode, in_background):
    thread = zcode.editor(version=2).new()
    turn = thread.say(delegates(zcode, [WRITE], "mended", run_in_background=in_background))
    first, *_, last = turn.updates.of("subagent_update")
    [call] = Thread(thread.editor, first["sessionId"]).updates().tools
    assert first["title"] == "Mend"
    assert last["state"]["state"] == "idle"
    assert call["title"] == "Write made.txt"


def test_a_cancel_stops_the_subagent_and_the_turn_that_would_report_it(zcode):
    zcode.lab.script["<task-notification>"] = [[Pause()]]
    thread = zcode.editor().new()
    turn = thread.start(delegates(zcode, [Pause()]))
    thread.wait(lambda updates: "done" in updates.text)
    thread.cancel()
    assert turn.end().stop == "cancelled"
    assert zcode.noted("subagent") == ["cancelled"]
    assert zcode.noted("ended")[-1] == "cancelled"
    assert len(zcode.noted("started")) == 1


def test_the_time_limit_covers_a_subagent(zcode):
    turn = zcode.editor("--max-time=2").new().say(delegates(zcode, [Pause()]))
    assert "--max-time" in turn.error.message
    assert zcode.noted("subagent") == ["cancelled"]


def test_a_silent_subagent_is_no_hang(zcode):
    assert zcode.editor("--silence-limit=2").new().say(delegates(zcode, [Pause(2.5)])).stop == "end_turn"


def test_a_subagent_of_a_turn_that_the_engine_began_keeps_the_thread_at_work(zcode):
    thread = zcode.editor().new()
    zcode.lab.script["Later"] = [[Call("Agent", {"description": "Mend", "prompt": zcode.stalls()})], "started"]
    thread.say(zcode.calls(Fake={"thenStart": "Later", "faults": {"drainMs": 500}}))
    thread.wait(lambda updates: "started" in updates.text)
    eventually(lambda: len(zcode.noted("ended")) == 2, "the engine's own turn to end")
    thread.cancel()
    eventually(lambda: zcode.noted("subagent") == ["cancelled"], "the subagent to be stopped")
    assert thread.say(zcode.answers("fine")).stop == "end_turn"


def test_an_undo_takes_back_what_a_subagent_did(zcode):
    editor = zcode.editor()
    editor.answer = lambda question: pick(question["params"]["options"][0]["optionId"])
    thread = editor.new()
    thread.say(delegates(zcode, [LATER, WRITE], [Call("Bash", {"command": "touch too.txt"})], "mended"))
    assert len(list(zcode.lab.project.iterdir())) == 2
    thread.say("/undo")
    assert list(zcode.lab.project.iterdir()) == []


def test_a_durable_thread_works_until_its_subagent_has_ended(zcode, threads):
    go_on = threading.Event()
    editor = zcode.editor("--durable")
    thread = editor.new()
    thread.start(delegates(zcode, [Pause(until=go_on), WRITE], "mended"))
    eventually(lambda: zcode.noted("ended"), "the parent's turn to end")
    editor.close()
    assert threads.states() == {thread.id: "working"}
    go_on.set()
    eventually(lambda: threads.states() == {thread.id: "idle"}, "the thread to be idle")
    assert (zcode.lab.project / "made.txt").exists()


def test_a_run_waits_for_a_subagent(zcode):
    done = zcode.run(delegates(zcode, [LATER, WRITE], "mended"), "--approve=all")
    assert done.returncode == 0
    assert (zcode.lab.project / "made.txt").exists()


def test_a_run_fails_with_its_subagent(zcode):
    done = zcode.run(delegates(zcode, [LATER, Fail(500, "overloaded")]))
    assert done.returncode == 1
    assert "subagent “Mend” failed: overloaded" in done.stderr


def test_a_prompt_fails_with_the_turn_that_reports_its_subagent(zcode):
    zcode.lab.script["<task-notification>"] = [[Fail(402, "no credit")]]
    thread = zcode.editor().new()
    assert "no credit" in thread.say(delegates(zcode, [LATER])).error.message
    assert thread.say("hello").stop == "end_turn"


def test_a_subagent_asks_in_its_own_session_about_its_own_card(zcode):
    editor = zcode.open(version=2)
    editor.answer = lambda _: pick("allow_once")
    turn = editor.new().say(delegates(zcode, [LATER, WRITE], "mended"))
    child = turn.updates.of("subagent_update")[0]["sessionId"]
    [card] = Thread(editor, child).updates().tools
    assert editor.question()["params"]["sessionId"] == child
    assert card["toolCallId"] in str(editor.question())
    assert card["status"] == "completed"


def test_a_request_is_withdrawn_when_the_engine_stops_its_subagent(zcode):
    go_on = threading.Event()
    editor = zcode.open()
    start = Call("Agent", {"description": "Mend", "prompt": zcode.replies([WRITE])})
    prompt = zcode.replies([start], [Pause(until=go_on), Call("Fake", {"stopsTasks": True})], [Pause()])
    editor.new().start(prompt)
    withdrawal = {"jsonrpc": "2.0", "method": "$/cancel_request", "params": {"requestId": editor.question()["id"]}}
    go_on.set()
    editor.wait(lambda: withdrawal in editor.messages, "the request to be withdrawn")


def test_a_reloaded_card_leaves_out_what_was_meant_for_the_model(zcode):
    editor = zcode.editor()
    thread = editor.new()
    thread.say(delegates(zcode, "mended"))
    thread.close()
    assert "internal ID" not in str(editor.load(thread.id).history)


def test_a_subagents_command_that_names_a_file_with_unsaved_edits_gives_a_notice(zcode):
    file = zcode.lab.write(zcode.lab.project / "a", "one\n")
    thread = zcode.editor().new()
    thread.editor.buffers.held[file] = "one\nmine\n"
    thread.say(delegates(zcode, [Call("Bash", {"command": "echo more >> a"})], "mended"))
    thread.wait(lambda updates: any("has unsaved edits" in notice for notice in updates.notices), "the notice")


def test_an_undo_names_a_file_outside_the_project_that_a_subagents_command_changed(zcode):
    outside = zcode.lab.write(zcode.lab.folder / "elsewhere/a", "one\n")
    thread = zcode.open().new()
    thread.editor.answer = answering("allow_once")
    thread.say(delegates(zcode, [Call("Bash", {"command": f"echo more >> '{outside}'"})], "mended"))
    assert listed(thread.say("/undo").text, "outside the project") == [str(outside)]


def test_an_undo_leaves_what_was_saved_while_a_subagents_question_waited(zcode):
    file = zcode.lab.write(zcode.lab.project / "a", "one\n")
    thread = zcode.open().new()
    allow = answering("allow_once")
    turn = thread.start(delegates(zcode, [Call("Bash", {"command": "touch made"})], "mended"))
    question = thread.editor.question()
    commands = "SELECT id FROM spans WHERE json_extract(about, '$.cause') = 'command'"
    eventually(lambda: not in_journal(zcode.lab, commands), "the journal to hear of the question")
    file.write_text("mine\n")
    thread.editor.answer = allow
    thread.editor.reply(question, allow(question))
    turn.end()
    thread.say("/undo")
    assert texts(zcode.lab.project) == {"a": "mine\n"}
