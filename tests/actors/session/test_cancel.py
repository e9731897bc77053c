"""For every engine and version: in any state, cancel gives `cancelled` in bounded time, and the next prompt works."""

import signal

import pytest

from tests.support.lab import assert_gone

OVER_WEBSOCKET = True


def working(rig, thread):
    before = thread.updates().text.count("working")
    turn = thread.start(rig.stalls())
    thread.wait(lambda updates: updates.text.count("working") > before)
    return turn


def test_cancel_while_the_model_streams_or_a_command_runs(rig, version):
    thread = rig.editor(version=version).new()
    turn = working(rig, thread)
    thread.cancel()
    assert turn.end().stop == "cancelled"

    turn = thread.start(rig.runs("echo $$ > command.pid; sleep 600"))
    command = rig.lab.process_in("command.pid")
    thread.cancel()
    assert turn.end().stop == "cancelled"
    assert turn.updates.tools[0]["status"] in ("failed", "cancelled")
    assert_gone([command])

    after = thread.say(rig.answers("fine"))
    assert after.stop == "end_turn"
    assert after.text == "fine"


def test_cancel_in_the_same_write_as_the_prompt_still_applies(rig, version):
    editor = rig.editor(version=version)
    thread = editor.new()
    for _ in range(5):
        turn, _ = editor.in_one_write(lambda: (thread.start(rig.stalls()), thread.cancel()))
        assert turn.end().stop == "cancelled"
        turn = thread.start(rig.stalls())
        thread.cancel()
        assert turn.end().stop == "cancelled"
    assert thread.say(rig.answers("fine")).text == "fine"


def test_cancel_while_idle_does_not_touch_the_next_turn(rig):
    editor = rig.editor()
    thread = editor.new()
    _, turn = editor.in_one_write(lambda: (thread.cancel(), thread.start(rig.answers("fine"))))
    assert turn.end().stop == "end_turn"
    assert turn.text == "fine"


def test_prompts_wait_in_order_and_a_cancel_ends_those_that_wait(rig, version):
    editor = rig.editor(version=version)
    thread = editor.new()
    turns = editor.in_one_write(lambda: [thread.start(rig.answers(word)) for word in ("one", "two", "three")])
    assert [turn.end().stop for turn in turns] == ["end_turn"] * 3
    assert thread.updates().said("agent_message") == ["one", "two", "three"]

    first = working(rig, thread)
    prompt = rig.answers("never")
    waiting = thread.start(prompt)
    thread.cancel()
    assert first.end().stop == "cancelled"
    assert waiting.end().stop == "cancelled"
    assert thread.say(rig.answers("fine")).text == "fine"
    assert rig.times_seen(prompt) == 0


def test_an_engine_that_ignores_the_abort_is_killed_and_its_policy_applies(rig):
    editor = rig.editor()
    thread = editor.new()
    turn = working(rig, thread)
    [engine] = rig.lab.engines(editor)
    engine.send_signal(signal.SIGSTOP)
    thread.cancel()
    assert turn.end().stop == "cancelled"
    assert_gone([engine])

    after = thread.say(rig.answers("fine"))
    if rig.restarts:
        assert after.text.endswith("fine")
    else:
        assert "did not stop" in after.error.message
        assert after.error.data["delivered"] is False


def test_an_engine_that_dies_fails_its_turn_and_the_prompt_is_not_sent_again(rig, version):
    editor = rig.editor(version=version)
    thread = editor.new()
    thread.say(rig.answers("first"))
    prompt = rig.stalls()
    unsent = rig.answers("never")
    turn = thread.start(prompt)
    thread.wait(lambda updates: "working" in updates.text)
    waiting = thread.start(unsent)
    editor.threads()  # by its answer, the waiting prompt has arrived
    rig.lab.engines(editor)[0].kill()

    error = turn.end().error
    assert error.code == -32603
    assert error.data["signal"] == "SIGKILL"
    assert error.data["delivered"] is True
    assert "killed by SIGKILL" in error.message
    assert waiting.end().error.data["delivered"] is False
    if not rig.restarts:
        assert "/restart" in thread.say(unsent).error.message
        assert rig.lab.engines(editor) == []
        assert thread.say("/restart").stop == "end_turn"
    assert thread.say(rig.answers("back")).text.endswith("back")
    assert rig.times_seen(prompt) == 1
    assert rig.times_seen(unsent) == 0


@pytest.mark.full
def test_an_idle_thread_sleeps_and_wakes_on_its_next_prompt(rig):
    editor = rig.editor("--idle-timeout", "1")
    thread = editor.new()
    thread.say(rig.runs("nohup sleep 600 >/dev/null 2>&1 & echo $! > server.pid"))
    assert_gone([*rig.lab.engines(editor), rig.lab.process_in("server.pid")], seconds=10)
    awake = thread.say(rig.answers("awake"))
    assert awake.stop == "end_turn"
    assert awake.text == "awake"


@pytest.mark.full
def test_silence_fails_a_turn_but_a_quiet_command_does_not(rig):
    thread = rig.editor(env={"PI_ACP_SETTLE_TIMEOUT_SECS": "2"}).new()
    error = thread.say(rig.stalls()).error
    assert error.data["errorType"] == "settleTimeout"
    assert thread.say(rig.runs("sleep 3")).stop == "end_turn"
