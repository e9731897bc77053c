"""`acptree run`, when its output goes to a pipe that nobody reads."""

import json
import select
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.lab import ACPTREE, assert_gone

# An ACP agent that answers a prompt with so many pieces of 64 KiB, and stops at a cancel.
FLOOD = """
import json, select, sys
def send(**message): print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
for line in sys.stdin:
    message, result = json.loads(line), {"protocolVersion": 1, "sessionId": "1", "stopReason": "end_turn"}
    if message["method"] == "session/prompt":
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "x" * 65536}}
        for _ in range(int(message["params"]["prompt"][0]["text"])):
            if select.select([0], [], [], 0)[0]:
                result["stopReason"] = "cancelled"
                break
            send(method="session/update", params={"sessionId": "1", "update": update})
    if "id" in message:
        send(id=message["id"], result=result)
"""
ENDLESS = 10**9
MORE_THAN_A_PIPE_HOLDS = 4


@contextmanager
def unread_run(lab, pieces, *flags, stderr=subprocess.DEVNULL):
    agent = f"{sys.executable} -S {lab.write(lab.folder / 'flood.py', FLOOD)}"
    command = [ACPTREE, "run", agent, str(pieces), *flags]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": stderr}
    with subprocess.Popen(command, env=lab.env, cwd=lab.project, **streams) as process:
        try:
            assert select.select([process.stdout], [], [], 20)[0]
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.full)])
def test_a_signal_ends_it(lab, number):
    with unread_run(lab, ENDLESS) as process:
        process.send_signal(number)
        assert process.wait(20) == 128 + number
    assert_gone(lab.processes())


@pytest.mark.full
@pytest.mark.parametrize("pieces", [ENDLESS, MORE_THAN_A_PIPE_HOLDS])
def test_max_time_ends_it(lab, pieces):
    with unread_run(lab, pieces, "--max-time=4", stderr=subprocess.STDOUT) as process:
        assert process.wait(20) == 3


@pytest.mark.full
def test_a_reader_that_comes_late_gets_all_of_it(lab):
    with unread_run(lab, 100, "--json") as process:
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(2)
        lines = [json.loads(line) for line in process.stdout]
        assert sum(len(line["update"]["content"]["text"]) for line in lines if "update" in line) == 100 * 65536


@pytest.mark.full
def test_a_run_ends_though_its_output_is_closed(lab):
    command = ["sh", "-c", 'exec "$0" run pi hello >&-', ACPTREE]
    done = subprocess.run(command, env=lab.env, cwd=lab.project, stdin=subprocess.DEVNULL, timeout=40)
    assert done.returncode == 0
