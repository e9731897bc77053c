"""Real pi: what a terminal command says at Ctrl-C is what becomes of its prompt."""

import signal

import pytest

from acptree.conformance.model import Pause, Text
from tests.cli.test_run_among_others import PI
from tests.cli.test_run_unattended import finish, run, start
from tests.support.lab import eventually

pytestmark = pytest.mark.full

# It holds each prompt back until the file `go` is there.
HOLDS_PROMPTS = """pi.on("input", async () => {
    const fs = process.getBuiltinModule("fs");
    fs.writeFileSync("held", "");
    while (!fs.existsSync("go")) await new Promise((done) => setTimeout(done, 20));
});"""


def test_a_run_that_is_interrupted_before_it_detaches_stops_its_prompt(lab, threads):
    lab.extension(HOLDS_PROMPTS)
    lab.script["my task"] = [[Pause()]]
    process = start(lab, "run", PI, "my task", "--detach")
    eventually((lab.project / "held").exists, "the prompt to reach pi")
    process.send_signal(signal.SIGINT)
    assert finish(process).returncode == 130
    (lab.project / "go").touch()
    eventually(lambda: "working" not in threads.states().values(), "the turn to stop")


def test_an_interrupted_send_says_that_its_turn_goes_on(lab, threads):
    lab.script["my task"] = [[Text("working"), Pause()]]
    thread_id = run(lab, PI, "hello", "--detach").stdout.strip()
    sending = threads.start("send", thread_id, "my task")
    sending.shows("working")
    sending.process.send_signal(signal.SIGINT)
    sending.shows(f"acptree threads cancel {thread_id}")
