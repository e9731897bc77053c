"""Background jobs and the limits on them, with real pi."""

import re
import sys

import psutil
import pytest

from acptree.conformance.model import Call, Finish
from tests.support.lab import alive, eventually

SERVER = """import os, socket, subprocess, time
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], file=open("port", "w"), flush=True)
print(subprocess.Popen(["sleep", "600"]).pid, file=open("worker", "w"), flush=True)
print(os.getpid(), file=open("server", "w"), flush=True)
time.sleep(600)
"""
# It stops by itself at 300 MB, so a limit that fails costs the machine nothing.
HOG = """import os, time
print(os.getpid(), file=open("hog", "w"), flush=True)
held = [b"x" * (10 << 20) for _ in range(30)]
time.sleep(30)
"""
QUIETLY = ">/dev/null 2>&1"


def bash(command):
    return [Call("bash", {"command": command})]


@pytest.fixture(autouse=True)
def programs(lab):
    lab.write(lab.project / "server.py", SERVER)
    lab.write(lab.project / "hog.py", HOG)
    start = f"{sys.executable} server.py {QUIETLY} & until [ -s server ]; do sleep 0.02; done"
    lab.script["serve"] = [bash(start), "started"]
    lab.script["nap"] = [bash(f"sleep 500 {QUIETLY} & echo $! > nap"), "started"]
    lab.script["list"] = [bash("ls"), "listed"]


def test_a_job_is_announced_once_listed_and_stopped_with_its_descendants(lab):
    editor = lab.editor("pi", "--no-spare")
    thread = editor.new()
    other = editor.new()
    [notice] = thread.say("serve").updates.notices
    server = lab.process_in("server")
    worker = lab.process_in("worker")
    engine = lab.engines(editor)[0]
    assert re.match(rf"Still running: `python\S* server.py` \(pid {server.pid}\)\.", notice)
    assert thread.say("list").updates.notices == []
    thread.say("nap")
    nap = lab.process_in("nap")
    port = (lab.project / "port").read_text().strip()
    assert re.search(rf"\| {server.pid} \| `.+` \| \d+ s \| \d+ MB \| {port} \|", thread.say("/jobs").text)
    if sys.platform == "linux":
        scores = [int(open(f"/proc/{each.pid}/oom_score_adj").read()) for each in (engine, server, worker)]  # noqa: SIM115
        assert scores[0] < min(scores[1:])

    assert "no jobs" in other.say("/jobs").text
    for asker, pid in (other, server.pid), (thread, engine.pid):
        assert "not a job of this thread" in asker.say(f"/jobs stop {pid}").error.message
    assert "Stopped" in thread.say(f"/jobs stop {server.pid}").text
    assert [alive(each) for each in (server, worker, nap, engine)] == [False, False, True, True]


def test_in_version_two_jobs_are_background_work_that_can_be_cancelled(lab):
    thread = lab.editor("pi", "--no-spare", version=2).new()

    def listed():
        return [each["terminalId"] for each in thread.updates().of("state_update")[-1]["background"]]

    thread.say("serve")
    thread.say("nap")
    (first, second) = listed()
    server = lab.process_in("server")
    nap = lab.process_in("nap")
    announced = [each for each in thread.updates().of("terminal_update") if each["terminalId"] == second]
    assert [(each["command"], each["capabilities"]) for each in announced] == [("sleep 500", {"cancel": {}})]
    assert thread.request("terminal/cancel", terminalId="other").refusal().code == -32602
    thread.request("terminal/cancel", terminalId=first).result()
    thread.wait(lambda _: listed() == [second])
    assert not alive(server)
    assert alive(nap)

    nap.kill()
    thread.wait(lambda _: listed() == [])
    ended = [each["terminalId"] for each in thread.updates().of("terminal_update") if "exitStatus" in each]
    assert ended[-2:] == [first, second]
    assert "stopReason" not in thread.updates().of("state_update")[-1]


def test_the_job_that_passes_a_limit_is_ended_and_the_rest_lives(lab):
    thread = lab.editor("pi", "--no-spare", "--max-memory=200M", "--max-processes=12").new()
    thread.say("serve")
    server = lab.process_in("server")
    lab.script["allocate"] = [bash(f"{sys.executable} hog.py; touch went-on"), "It was ended."]
    turn = thread.say("allocate")
    assert turn.stop == "end_turn"
    assert turn.updates.tools[0]["status"] == "failed"
    assert "their limit is 200 MB (--max-memory)" in turn.updates.notices[0]
    assert "--max-memory" in lab.model.requests[-1].messages[-1].text
    assert not psutil.pid_exists(int((lab.project / "hog").read_text()))
    assert not (lab.project / "went-on").exists()

    # Their shell ends, so only their session ties them together.
    lab.script["swarm"] = [bash(f"for n in $(seq 20); do sleep 400 {QUIETLY} & done"), "started"]
    thread.say("swarm")
    thread.wait(lambda updates: any("their limit is 12 (--max-processes)" in each for each in updates.notices))
    eventually(lambda: thread.say("/jobs").text.count("\n") == 2, "one job to be left")
    thread.say("list")
    assert any("--max-processes" in each.text for each in lab.model.requests[-1].messages)
    assert alive(server)


def test_a_turn_is_stopped_at_its_time_limit(lab, rig):
    thread = rig.editor("--max-time=2").new()
    error = thread.say(rig.stalls()).error
    assert error.data["errorType"] == "timeLimit"
    assert "--max-time" in error.message
    assert thread.say(rig.answers("hi")).text == "hi"


def test_past_its_cost_a_thread_calls_the_model_no_more_until_the_budget_is_raised(lab):
    # Each call costs $0.15, and the model would go on for ever.
    lab.script["loop"] = [[*bash("true"), Finish(output_tokens=10_000)] for _ in range(20)]
    thread = lab.editor("pi", "--no-spare", "--max-cost=0.4").new()
    assert thread.say("loop").error.data["errorType"] == "costLimit"
    error = thread.say("hello").error
    assert "has cost $0.45, and its limit is $0.40" in error.message
    assert error.data["delivered"] is False
    assert len(lab.model.requests) == 3
    assert "not an amount" in thread.say("/budget lots").error.message
    assert "limit is $2.00" in thread.say("/budget 2").text
    assert thread.say("hello").stop == "end_turn"
