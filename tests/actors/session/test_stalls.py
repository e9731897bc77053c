"""Every turn ends, and an engine is blamed only for a silence of its own."""

import threading
import time

import psutil
import pytest

from acptree.conformance.model import Pause, Text
from tests.support.lab import eventually
from tests.support.rigs import PiRig


def suspend(editor, seconds):
    """As a laptop's sleep would."""
    adapter = psutil.Process(editor.adapter.pid)
    tree = [adapter, *adapter.children(recursive=True)]
    for process in tree:
        process.suspend()
    time.sleep(seconds)
    for process in tree:
        process.resume()


def test_noise_on_the_engines_output_that_ends_in_no_newline_costs_no_record(lab):
    lab.extension(
        r"""const noise = ["\x07", "\x1b]777;notify;pi;{\"done\"}\x07", "\x1b]9;hi\x1b\\", "50% {\"a\" done\r"];
        const ring = () => void noise.forEach((each) => process.getBuiltinModule("fs").writeSync(1, each));
        for (const event of ["session_start", "message_start", "message_end", "agent_end", "agent_settled"])
          pi.on(event, ring);"""
    )
    turn = lab.editor("pi", "--no-spare").new().say("hello")
    assert turn.stop == "end_turn"
    assert turn.text == "ok"


def test_an_engine_that_refuses_every_prompt_as_busy_fails_the_turn(lab):
    fake = lab.write(
        lab.folder / "busy.mjs",
        """import { createInterface } from "node:readline";
        const models = [{ provider: "lab", id: "any" }];
        const known = { get_state: { sessionId: "s", sessionFile: "/none" }, get_available_models: { models } };
        for await (const line of createInterface(process.stdin)) {
            const { id, type } = JSON.parse(line), error = "Agent is already processing.";
            console.log(JSON.stringify({ id, type: "response", success: type !== "prompt", data: known[type], error }));
        }""",
    )
    for limit, kind in (("PI_ACP_RPC_TIMEOUT_SECS", "busy"), ("PI_ACP_SETTLE_TIMEOUT_SECS", "settleTimeout")):
        editor = lab.editor("pi", "--command", str(fake), env={"PI_ACP_RPC_TIMEOUT_SECS": "600", limit: "2"})
        error = editor.new().say("hello").error
        assert error.data["errorType"] == kind
        assert error.data["delivered"] is False
        editor.close()


def test_time_in_which_the_whole_tree_was_suspended_is_no_silence(lab):
    awake = threading.Event()
    lab.script["think"] = [[Text("a"), Pause(until=awake), Pause(0.2), Text("b")]]
    editor = lab.editor("pi", "--no-spare", "--silence-limit=2")
    thread = editor.new()
    turn = thread.start("think")
    thread.wait(lambda updates: updates.text)
    suspend(editor, 2.5)
    awake.set()
    assert turn.end().stop == "end_turn"
    assert turn.text == "ab"


@pytest.mark.full
def test_a_suspension_during_a_cancel_does_not_get_the_engine_killed(lab):
    lab.extension(
        """pi.on("agent_end", async () => {
          const fs = process.getBuiltinModule("fs");
          fs.writeFileSync("stopping", "");
          while (!fs.existsSync("awake")) await new Promise((done) => setTimeout(done, 20));
        });"""
    )
    rig = PiRig(lab)
    editor = rig.editor()
    thread = editor.new()
    turn = thread.start(rig.stalls())
    thread.wait(lambda updates: updates.text)
    thread.cancel()
    eventually((lab.project / "stopping").exists, "the cancel to arrive")
    suspend(editor, 5.5)
    time.sleep(0.1)
    (lab.project / "awake").touch()
    assert turn.end().stop == "cancelled"
    assert thread.say("hello").text == "ok"


@pytest.mark.full
def test_a_command_may_outlast_the_silence_limit_and_an_engine_that_freezes_under_it_may_not(lab):
    rig = PiRig(lab)
    editor = rig.editor("--silence-limit=1.5")
    thread = editor.new()
    assert thread.say(rig.runs("sleep 2")).stop == "end_turn"
    assert thread.say(rig.runs("sleep 0.2; kill -STOP $PPID")).error.data["errorType"] == "settleTimeout"


def test_nothing_to_compact_is_no_failure_and_a_view_for_the_terminal_is_explained(lab):
    lab.extension('pi.registerCommand("pick", { handler: (_, ctx) => ctx.ui.custom(() => {}) });')
    thread = lab.editor("pi", "--no-spare").new()
    turn = thread.say("/compact")
    assert turn.stop == "end_turn"
    assert turn.text == "There is nothing to compact yet."
    assert "failed" not in [update["status"] for update in turn.updates.of("compaction_update")]
    assert "only pi's terminal can show" in thread.say("/pick").text
