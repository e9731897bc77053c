"""Real pi: what a turn shows, and how it ends."""

import json
import signal
import threading

import pytest

from acptree.conformance.model import Call, Drop, Fail, Finish, Pause, Text, Thought
from tests.support.editor import PLAIN
from tests.support.lab import eventually

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


def in_turn(*replies):
    """A reply that differs from one attempt to the next."""
    left = list(replies)
    return lambda request: left.pop(0)


def test_thinking_and_text_stream_under_their_own_ids(lab, version):
    go_on = threading.Event()
    lab.script["hello"] = [[Thought("let me "), Thought("see"), Text("Hel"), Pause(until=go_on), Text("lo")]]
    thread = lab.editor(version=version).new()
    turn = thread.start("hello   there\nworld")
    thread.wait(lambda updates: updates.text == "Hel", "a token, before the model has finished")
    go_on.set()
    turn.end()
    messages = [message for message in turn.updates.messages() if message[0] != "user_message"]
    assert [(kind, text) for kind, _, text in messages] == [("agent_thought", "let me see"), ("agent_message", "Hello")]
    assert turn.stop == "end_turn"
    assert [update["title"] for update in turn.updates.of("session_info_update")] == ["hello there world"]


def test_usage_is_the_context_now_and_the_cost_so_far(lab):
    thread = lab.editor().new()
    first, second = (thread.say(prompt).updates.of("usage_update")[-1] for prompt in ("one", "two"))
    assert first["used"] == 110
    assert first["size"] == 100_000
    assert first["cost"] == {"amount": pytest.approx(0.00045), "currency": "USD"}
    assert second["used"] == 110
    assert second["cost"]["amount"] == pytest.approx(0.0009)


def test_images_links_and_selections_reach_the_model(lab):
    editor = lab.editor(env={"PI_ACP_ENABLE_EMBEDDED_CONTEXT": "True"})
    assert editor.agent["agentCapabilities"]["promptCapabilities"]["embeddedContext"] is True
    selection = {"uri": "file:///src/a.py#L3:7", "mimeType": "text/x-python", "text": "x = 1"}
    editor.new(additionalDirectories=["/srv/other root"]).say(
        [
            {"type": "text", "text": "look"},
            {"type": "image", "data": PIXEL, "mimeType": "image/png"},
            {"type": "resource_link", "uri": "file:///src/b.py", "name": "b.py"},
            {"type": "resource", "resource": selection},
            {"type": "resource", "resource": {"uri": "file:///c.bin", "blob": "AAAAAA=="}},
        ]
    )
    [request] = lab.model.requests
    assert request.prompt.split("\n") == [
        *("look", "[Context] file:///src/b.py", ""),
        *("[Embedded Context] file:///src/a.py#L3:7 (text/x-python), lines 3 to 7", "x = 1", ""),
        *("[Embedded Context] file:///c.bin (application/octet-stream, 4 bytes)", ""),
    ]
    assert request.messages[-1].images == (f"data:image/png;base64,{PIXEL}",)
    assert "/srv/other root" in request.messages[0].text


def test_each_way_for_the_model_to_fail_is_reported_truthfully(lab, version):
    lab.script["denied"] = [[Fail(401, "the key was revoked")]]
    lab.script["broken"] = [[Fail(500, "the server is on fire")]]
    lab.script["filtered"] = [[Text("so"), Finish("content_filter")]]
    lab.script["long"] = [[Text("cut"), Finish("length", output_tokens=16_384)]]
    thread = lab.editor(version=version).new()
    for prompt, words in (("denied", "the key was revoked"), ("broken", "on fire"), ("filtered", "content_filter")):
        error = thread.say(prompt).error
        assert error.code == (-32603)
        assert words in error.message
        assert error.data["delivered"] is True
    assert thread.say("denied").error.message == "The model failed: 401: the key was revoked"
    assert thread.say("long").stop == "max_tokens"
    assert thread.say("fine").stop == "end_turn"


def test_a_retry_is_shown_and_its_success_is_no_error(lab):
    lab.script["flaky"] = [in_turn([Fail(429, "slow down")], [Text("half"), Drop()], [Text("whole")])]
    turn = lab.editor().new().say("flaky")
    assert turn.stop == "end_turn"
    assert turn.updates.said("agent_message") == ["half\n\n", "whole"]
    assert len(turn.updates.notices) == 2
    assert "attempt 1 of 3" in turn.updates.notices[0]
    assert "slow down" in turn.updates.notices[0]


def test_cancel_during_a_retry_delay_is_no_error(lab):
    lab.settings(retry={"baseDelayMs": 60_000})
    lab.script["broken"] = [[Fail(500)]]
    thread = lab.editor().new()
    turn = thread.start("broken")
    thread.wait(lambda updates: updates.notices)
    thread.cancel()
    assert turn.end().stop == "cancelled"


@pytest.mark.full
@pytest.mark.parametrize("capabilities", [None, PLAIN], ids=["zed", "plain"])
def test_an_overflow_is_compacted_and_the_turn_goes_on(lab, capabilities):
    lab.script["overflow"] = [in_turn([Fail(400, "context_length_exceeded")], [Text("room again")])]
    thread = lab.editor(capabilities=capabilities).new()
    thread.say("some words to begin with, " * 20)
    thread.say("and a few more, " * 20)
    turn = thread.say("overflow")
    assert turn.stop == "end_turn"
    assert turn.text.endswith("room again")
    statuses = [update["status"] for update in turn.updates.of("compaction_update")]
    assert statuses == ([] if capabilities else ["in_progress", "completed"])
    assert ("Compacted the context" in turn.text) is bool(capabilities)


def test_no_login_is_auth_required_until_there_is_one(lab):
    models = lab.agent_folder / "models.json"
    configured = models.read_text()
    models.unlink()
    editor = lab.editor()
    refusal = editor.open("session/new").refusal()
    assert refusal.code == -32000
    assert refusal.data["authMethods"][0]["id"] == "pi_terminal_login"
    models.write_text(configured)
    assert editor.request("authenticate", methodId="pi_terminal_login").result() == {}
    assert editor.new().say("hello").stop == "end_turn"


def test_odd_characters_and_stray_lines_cost_nothing(lab, version):
    lab.extension("""
        const { writeSync } = process.getBuiltinModule("node:fs");
        writeSync(1, "Welcome to your shell\\n\\n");
        pi.on("turn_start", () => {
            writeSync(1, '[1]\\n{"type":"message_update","assistantMessageEvent":7}\\n{"type":"response"}\\n');
            console.error("noise ".repeat(50_000));
        });
    """)
    lab.expect_traceback = True  # the record of the wrong shape is logged
    lab.script["odd"] = [[Text("a\u2028b\u2029c\ud83d"), Pause(0.1), Text("\ude00 lone \udc00 end\ud83d")]]
    editor = lab.editor(version=version)
    thread = editor.new()
    expected = "a\u2028b\u2029c\U0001f600 lone \ufffd end\ufffd"
    assert thread.say("odd \u2028 \ud800").text == expected
    thread.close()
    history = editor.load(thread.id).history
    assert history.text == expected
    assert history.said("user_message") == ["odd \u2028 \ufffd"]


def test_a_flood_of_tokens_loses_and_reorders_nothing(lab):
    words = [f"{number}é " for number in range(8_000)]
    lab.script["flood"] = [[Text(word) for word in words]]
    assert lab.editor().new().say("flood").text == "".join(words)


def test_a_dead_pi_stays_dead_until_restart_which_keeps_history_and_settings(lab):
    lab.script["stall"] = [[Text("working"), Pause()]]
    lab.extension("pi.on('agent_start', () => console.error('last words'));")
    editor = lab.editor("pi", "--no-spare", "--", "--model", "lab/smart")
    thread = editor.new()
    other = editor.new()
    thread.choose("model", "lab/org/plain")
    thread.say("remember the number 42")
    turn = thread.start("stall")
    thread.wait(lambda updates: "working" in updates.text)
    lab.engines(editor)[0].send_signal(signal.SIGKILL)

    error = turn.end().error
    assert error.data["errorType"] == "piExited"
    assert "last words" in error.data["stderr"]
    assert thread.say("again").error.data == {**error.data, "delivered": False}
    assert thread.choose("model", "lab/org/plain")["model"] == "lab/org/plain"
    assert other.say("hello").stop == "end_turn"
    assert thread.say("/restart").text == "pi was started again."
    assert thread.say("which number?").stop == "end_turn"
    request = lab.model.requests[-1]
    assert request.model == "org/plain"
    assert "42" in request.messages[1].text
    assert lab.times_asked("stall") == 1
    assert lab.times_asked("again") == 0


def test_an_editor_that_stops_reading_slows_pi_and_can_still_cancel(lab):
    lab.script["flood"] = [[Call("bash", {"command": "echo $$ > flood.pid; while :; do seq 100000; sleep 0.05; done"})]]
    editor = lab.editor()
    thread = editor.new()
    editor.reading.clear()
    turn = thread.start("flood")
    command = lab.process_in("flood.pid")
    eventually(lambda: sum(log.stat().st_size for log in lab.folder.glob("pi-*.log")) > 20_000_000, "a flood")
    thread.cancel()
    eventually(lambda: not command.is_running(), "the command to be stopped")
    editor.reading.set()
    assert turn.end().stop == "cancelled"
    assert len(turn.updates.tools[0]["output"]) < 3_000_000
    assert thread.say("hello").stop == "end_turn"


def test_steering_enters_the_running_turn_and_a_cancel_drops_it(lab, version):
    go_on = threading.Event()
    lab.script["start"] = [[Text("working"), Pause(until=go_on), Call("bash", {"command": "true"})]]
    lab.script["turn left"] = ["turned"]
    lab.script["stall"] = [[Text("stalled"), Pause()]]
    lab.extension("pi.on('input', (event, ctx) => ctx.ui.notify(`heard ${event.text}`));")
    thread = lab.editor("pi", "--when-busy=steer", version=version).new()
    first = thread.start("start")
    thread.wait(lambda updates: "working" in updates.text)
    second = thread.start("turn left")
    thread.wait(lambda updates: "heard turn left" in updates.notices)
    go_on.set()
    assert first.end().text == "workingturned"
    assert first.stop == "end_turn"
    assert second.end().stop == "end_turn"

    first = thread.start("stall")
    thread.wait(lambda updates: "stalled" in updates.text)
    second = thread.start("never mind")
    thread.wait(lambda updates: "heard never mind" in updates.notices)
    thread.cancel()
    assert first.end().stop == "cancelled"
    assert second.end().stop == "cancelled"
    assert thread.say("hello").stop == "end_turn"
    assert "never mind" not in json.dumps([request.body for request in lab.model.requests])
