"""The hook's own command against its server."""

import json
import os

import pytest
import trio

from acptree.runtimes.acp.guard.hook_server import VARIABLE, HookServer, command_hook
from acptree.supervision.actor import ChildSpec, supervising
from acptree.supervision.policy import TEMPORARY

EVENT = {"tool_use_id": "t", "tool_name": "Bash", "tool_input": {"command": "rm é"}, "cwd": "/"}


async def wait(actor):
    await trio.sleep_forever()


async def hook(judge, event=EVENT, change=lambda address: address):
    async with supervising("test", "hook") as root:
        actor = root.start(ChildSpec("engine", "fake", wait, TEMPORARY))
        address = (await HookServer(judge).listen(actor))[VARIABLE]
        options = {"capture_stdout": True, "capture_stderr": True, "check": False, "shell": True}
        env = {**os.environ, VARIABLE: change(address)}
        return await trio.run_process(command_hook()["command"], stdin=json.dumps(event).encode(), env=env, **options)


async def allow(call):
    return None


async def refuse(call):
    return f"No {call.input['command']}"


async def test_an_allowed_call_gets_no_decision():
    done = await hook(allow)
    assert done.returncode == 0
    assert done.stdout == b""


async def test_a_refusal_has_its_reason():
    decision = json.loads((await hook(refuse)).stdout)["hookSpecificOutput"]
    assert decision["permissionDecision"] == "deny"
    assert decision["permissionDecisionReason"] == "No rm é"


async def test_an_event_that_cannot_be_read_is_refused():
    assert b"deny" in (await hook(allow, {"tool_name": "Bash"})).stdout


@pytest.mark.parametrize("change", [lambda address: f"{address}0", lambda address: ""], ids=["token", "address"])
async def test_a_hook_that_gets_no_answer_stops_the_call(change):
    assert (await hook(allow, change=change)).returncode == 2
