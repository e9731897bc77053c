"""`acptree agent`, around an agent that misbehaves."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support.lab import ACPTREE, assert_gone
from tests.support.links import ENV, plain_editor

SLOPPY = r"""
import json, subprocess, sys
job = subprocess.Popen(["sleep", "600"], env={}, start_new_session=True, stdout=subprocess.DEVNULL)
open("job.pid", "w").write(f"{job.pid}\n")
print('Starting up...\n{"level": "info"}', flush=True)
print("a warning", file=sys.stderr, flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "_die":
        sys.exit("out of cheese")
    if request["method"] != "_hang":
        result = {"protocolVersion": 1, "_meta": {"heard": line}}
        print('{"result": %s,   "id": %d, "jsonrpc": "2.0"}' % (json.dumps(result), request["id"]), flush=True)
"""
AGENT = ("agent", "--", sys.executable, "-c", SLOPPY)


@pytest.fixture(params=["stdio", "websocket", "connect"])
def editor(request, lab):
    if request.param == "stdio":
        return lab.editor(*AGENT)
    server = lab.serve(*AGENT, env=ENV)
    return plain_editor(lab, server) if request.param == "websocket" else lab.editor("connect", server.url, env=ENV)


def test_when_it_dies_every_open_request_gets_the_reason(lab, editor):
    job = lab.process_in("job.pid")
    for call in (editor.request("_hang"), editor.request("_die")):
        refusal = call.refusal()
        assert "out of cheese" in refusal.message
        assert refusal.data["exitCode"] == 1
    assert_gone([job])
    assert "a warning" in lab.log.read_text()


def test_its_tree_ends_with_its_editor(lab, editor):
    job = lab.process_in("job.pid")
    editor.close()
    assert_gone([job])


def test_its_tree_ends_with_a_killed_relay(lab):
    editor = lab.editor(*AGENT)
    job = lab.process_in("job.pid")
    os.killpg(editor.wire.process.pid, signal.SIGKILL)
    assert_gone([job])


def test_messages_pass_byte_for_byte_and_stray_lines_do_not(lab):
    sent = '{ "method":"_é",  "id": 1, "jsonrpc":"2.0" }\n'
    done = subprocess.run([ACPTREE, *AGENT], env=lab.env, cwd=lab.project, input=sent, capture_output=True, text=True)
    result = json.dumps({"protocolVersion": 1, "_meta": {"heard": sent}})
    assert done.returncode == 0
    assert done.stdout == f'{{"result": {result},   "id": 1, "jsonrpc": "2.0"}}\n'


def test_an_agent_that_exits_at_once_is_explained_to_the_first_request(lab):
    editor = lab.start("agent", "--", "sh", "-c", "echo no licence >&2; exit 9")
    assert "no licence" in editor.request("initialize", protocolVersion=1).refusal().message
    assert editor.wire.process.wait(10) == 9


@pytest.mark.parametrize("command", [("agent", "--", "sh", "agent.sh"), ("run", "sh agent.sh", "hello")])
def test_an_answer_that_cannot_be_read_fails_its_request(lab, command):
    lab.write(lab.project / "agent.sh", """read _; echo '{"jsonrpc":"2.0","id":1,"result":{"cost":NaN}}'; read _""")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([ACPTREE, *command], cwd=lab.project, env=lab.env | {"ACPTREE_LOG": "error"}, **pipes) as run:
        if command[0] == "agent":
            os.write(run.stdin.fileno(), b'{"jsonrpc":"2.0","id":1,"method":"initialize"}\n')
        else:
            run.stdin.close()
        assert b"NaN is not a JSON value" in run.stdout.readline()
