"""Agents that misbehave get a report in bounded time, and leave nothing running."""

import sys
import uuid

import attrs
import psutil
import pytest

from acptree.conformance.fixtures.environment import Target
from acptree.conformance.fixtures.scenarios import alive, command_line
from acptree.conformance.model import Call, ScriptedModel, Text
from acptree.conformance.results import Outcome
from acptree.conformance.runner import run_suite
from acptree.conformance.selection import select
from tests.conformance.targets import not_passed, reference

pytestmark = pytest.mark.usefixtures("unstretched")

GREETS = """
import json, os, sys, time
request = json.loads(sys.stdin.readline())
print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": {"protocolVersion": 1}}), flush=True)
"""


async def judge(code, names=("*",), seconds=30):
    mark = uuid.uuid4().hex
    report = await run_suite(Target((sys.executable, "-S", "-c", code, mark), timeout=seconds), select(names))
    assert [process for process in psutil.process_iter() if mark in command_line(process) and alive(process)] == []
    return report


@pytest.mark.parametrize(
    ("code", "seconds", "cause"),
    [
        ("import sys; sys.exit('no key is set')", 30, "exited with code 1. Its standard error ends: no key is set"),
        ("import time; time.sleep(600)", 0.5, "did not come in 0.5 s"),
        ("while True: print('y' * 50)", 30, "flooded its output"),
        ("import sys\nwhile True: sys.stdout.write('y' * 65536)", 30, "flooded its output"),
        (
            "import os, time\nif os.fork() == 0: os.setsid(); os.environ.clear(); time.sleep(600)",
            30,
            "exited with code 0",
        ),
    ],
    ids=["exits", "hangs", "floods", "never ends a line", "forks away"],
)
async def test_an_agent_that_cannot_start(code, seconds, cause):
    report = await judge(code, seconds=seconds)
    assert report.exit_code == 2
    assert report.verdict == "could not start"
    assert cause in report.error
    assert list(not_passed(report, Outcome.FAIL)) == ["initialize.answers@v1", "initialize.answers@v2"]
    assert not any(result.outcome is Outcome.PASS for result in report.checks)


async def test_a_command_that_does_not_exist_is_named():
    report = await run_suite(Target(("no-such-agent",)), select())
    assert "no-such-agent" in report.error


async def test_an_agent_that_hangs_after_its_greeting():
    report = await judge(GREETS + "sys.stdin.read()", ["sessions.new", "wire.stays-up"], seconds=2)
    assert report.exit_code == 1
    assert "wire.stays-up@v1" in not_passed(report, Outcome.FAIL)
    assert not_passed(report)["sessions.new@v2"] == "the agent does not speak ACP v2"


async def test_an_agent_that_floods_after_its_greeting():
    report = await judge(GREETS + "while True: print('y' * 50)")
    assert "wire.json@v1" in not_passed(report, Outcome.FAIL)


async def test_garbage_is_quoted_harmlessly():
    garbage = r"os.write(1, b'\x1b]0;owned\x07\xff\n'); sys.exit()"
    report = await judge(GREETS + garbage, ["wire.json@v1"])
    assert report.checks[0].wire[0] == r"← \x1b]0;owned\x07\xff"


async def test_messages_of_any_shape_fail_the_schema_and_not_the_suite():
    answer = "{'jsonrpc': '2.0', 'id': json.loads(line).get('id'), 'result': [7]}"
    odd = f"for line in sys.stdin: print(json.dumps({answer}), flush=True)"
    report = await judge(GREETS + odd, ["wire.schema", "sessions", "list", "zed", "gates"])
    assert {"wire.schema@v1", "sessions.new@v1"} <= not_passed(report, Outcome.FAIL).keys()


async def test_a_crash_is_not_held_against_the_checks_that_shared_the_process():
    report = await run_suite(
        reference(DEFECT="wire.stays-up"), select(["extensions.unknown-request@v1", "prompts.token-limit@v1"])
    )
    assert list(not_passed(report)) == ["extensions.unknown-request@v1"]


async def test_without_a_profile_nothing_is_prompted_or_changed(tmp_path):
    sent = tmp_path / "sent"
    agent = reference()
    command = ("sh", "-c", 'tee -a "$0" | "$@"', str(sent), *agent.command)
    env = {"HOME": str(tmp_path), "EVERYTHING": "1"}
    report = await run_suite(attrs.evolve(agent, command=command, profile=None, env=env), select())
    assert not_passed(report, Outcome.FAIL) == {}
    assert not_passed(report)["prompts.text@v1"] == "needs a prompt: pass --profile or --live"
    text = sent.read_text(errors="replace")
    assert "session/new" in text
    for method in ("session/prompt", "logout", "authenticate", "auth/login", "set_config_option", "set_mode"):
        assert method not in text
    assert list((tmp_path / "sessions").iterdir()) == []


async def test_live_sends_prompts_but_approves_no_tool(tmp_path):
    def model(request):
        wants_a_tool = "hello" in request.prompt and not request.results
        return [Call("shell", {"command": f"touch {tmp_path}/ran"})] if wants_a_tool else [Text("Hello.")]

    with ScriptedModel(model) as real:
        env = {"HOME": str(tmp_path), "MODEL_URL": real.url, "MODE": "ask"}
        target = attrs.evolve(reference(), profile=None, live=True, env=env)
        report = await run_suite(target, select(["prompts.text", "history.replay", "permissions.allow@v1"]))
    assert list(not_passed(report)) == ["permissions.allow@v1"]
    assert [result.text for request in real.requests for result in request.results] == ["Not allowed."] * 2
    assert not (tmp_path / "ran").exists()
