"""For every engine: the rules that only ACP v2 has."""

import pytest

from acptree.conformance.model import Call
from tests.support.editor import Thread

OVER_WEBSOCKET = True


def states(updates):
    return [(update["state"], update.get("stopReason")) for update in updates.of("state_update")]


def test_a_prompt_is_acknowledged_on_insertion_and_the_turn_ends_in_idle(rig):
    thread = rig.editor(version=2).new()
    prompt = rig.stalls()
    turn = thread.start(prompt)
    message_id = turn.call.result()["messageId"]
    thread.wait(lambda updates: "working" in updates.text)
    assert thread.updates().messages()[0] == ("user_message", message_id, prompt)
    thread.cancel()
    assert states(turn.end().updates) == [("running", None), ("idle", "cancelled")]

    done = thread.say(rig.answers("whole"))
    assert [block["text"] for block in done.updates.of("agent_message")[-1]["content"]] == ["whole"]
    assert states(thread.say("/model").updates) == [("running", None), ("idle", "end_turn")]


def test_resume_goes_history_then_replay_complete_then_title_and_state_then_response(rig):
    editor = rig.editor(version=2)
    thread = editor.new()
    message_id = thread.say(rig.answers("first")).message_id
    thread.close()

    history = editor.load(thread.id).history
    kinds = [update["sessionUpdate"] for update in history]
    assert kinds[-3:] == ["replay_complete", "session_info_update", "state_update"]
    assert history.messages()[0][1] == message_id
    assert history.text == "first"
    assert states(history) == [("idle", None)]

    call = editor.open("session/resume", sessionId=thread.id)
    call.result()
    assert [update["sessionUpdate"] for update in thread.updates(call.sent_at, call.answered_at)][-1:] == [
        "state_update"
    ]
    assert thread.updates(call.sent_at).messages() == []
    assert editor.open("session/resume", sessionId=thread.id, replayFrom={"type": "_later"}).refusal().code == -32602
    assert editor.open("session/load", sessionId=thread.id).refusal().code == -32601


def test_close_during_work_ends_the_turn_before_its_response(rig):
    editor = rig.editor(version=2)
    thread = editor.new()
    thread.start(rig.stalls())
    thread.wait(lambda updates: "working" in updates.text)
    held = thread.start("held")
    close = thread.request("session/close")
    close.result()
    editor.threads()
    assert states(thread.updates(0, close.answered_at))[-1] == ("idle", "cancelled")
    assert held.call.refusal().code == -32800
    assert thread.updates(close.answered_at) == []


def test_a_retry_with_the_same_key_is_not_a_second_prompt_even_after_a_restart(rig):
    editor = rig.editor(version=2)
    thread = editor.new()
    prompt = rig.answers("once")
    first, twin = editor.in_one_write(lambda: [thread.start(prompt, idempotencyKey="k/1") for _ in range(2)])
    receipt = {"messageId": first.end().message_id}
    assert twin.call.result() == thread.start(prompt, idempotencyKey="k/1").call.result() == receipt
    editor.adapter.kill()
    editor.adapter.wait()

    again = rig.editor(version=2).load(thread.id)
    assert again.start(prompt, idempotencyKey="k/1").call.result() == receipt
    assert again.say(rig.answers("new"), idempotencyKey="k/2").text == "new"
    assert rig.times_seen(prompt) == 1
    for key in ("", "x" * 256):
        assert again.start(prompt, idempotencyKey=key).call.refusal().code == -32602


@pytest.mark.full
def test_the_key_of_a_prompt_that_was_never_sent_can_be_used_again(rig):
    editor = rig.editor(version=2)
    thread = editor.new()
    busy = thread.start(rig.stalls())
    prompt = rig.answers("now")
    thread.wait(lambda updates: "working" in updates.text)
    held = thread.start(prompt, idempotencyKey="k")
    editor.notify("$/cancel_request", requestId=held.call.id)
    assert held.call.refusal().code == -32800
    thread.cancel()
    busy.end()
    assert Thread(editor, thread.id).say(prompt, idempotencyKey="k").text == "now"


def test_a_resume_replaces_a_terminals_output_and_names_the_thread(lab):
    lab.write(lab.agent_folder / "prompts/code review.md", "Review.")
    lab.write(lab.agent_folder / "prompts/twice.md", "Again.")
    lab.extension('pi.registerCommand("twice", { handler: async () => {} });')
    lab.script["run it"] = [[Call("bash", {"command": "echo out"})], "done"]
    editor = lab.editor("pi", "--no-spare", version=2)
    thread = editor.new()
    names = [command["name"] for command in thread.opened["availableCommands"]]
    assert names.count("twice") == 1
    assert "code review" not in names
    thread.say("run it")
    thread.close()
    start = len(editor.messages)
    thread = editor.load(thread.id)
    assert [update["output"] for update in thread.history.of("terminal_update") if "output" in update] == [
        {"data": "b3V0Cg=="}
    ]
    assert not thread.history.of("terminal_output_chunk")
    assert thread.wait(lambda _: thread.updates(start).of("session_info_update"))[0]["title"] == "run it"
