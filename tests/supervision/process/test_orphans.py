"""The first promise, for every engine: however things end, what was started is gone in five seconds.

Each test runs a second time *blindfolded*: with no subreaper and no sight of any environment, as on macOS.
"""

import os
import shutil
import signal
import subprocess

import pytest

from acptree.supervision.process.system import BLINDFOLD
from tests.support.lab import alive, assert_gone, eventually

LEAVE_JOBS = """
nohup sleep 600 >/dev/null 2>&1 & echo $! > nohup.pid
setsid sh -c 'echo $$ > setsid.pid; exec sleep 600' >/dev/null 2>&1 &
env -i setsid sh -c 'trap "" TERM; echo $$ > bare.pid; exec sleep 600' >/dev/null 2>&1 &
setsid sh -c 'echo $$ > spared.pid; exec "$HOME/ssh-agent" 600' >/dev/null 2>&1 &
"""
STUBBORN = "trap '' TERM HUP INT; echo $$ > stubborn.pid; while :; do sleep 1; done"

ENDINGS = {
    "stdin closes": lambda lab, editor, thread: editor.wire.process.stdin.close(),
    "SIGTERM": lambda lab, editor, thread: editor.wire.process.send_signal(signal.SIGTERM),
    "SIGHUP": lambda lab, editor, thread: editor.wire.process.send_signal(signal.SIGHUP),
    "SIGKILL": lambda lab, editor, thread: editor.wire.process.kill(),
    "SIGKILL to the group": lambda lab, editor, thread: os.killpg(editor.wire.process.pid, signal.SIGKILL),
    "SIGKILL to the engine": lambda lab, editor, thread: lab.engines(editor)[0].kill(),
    "SIGKILL to the keeper": lambda lab, editor, thread: lab.keepers(editor)[0].kill(),
    "session/close": lambda lab, editor, thread: thread.request("session/close"),
}
OF_ONE_THREAD = ("SIGKILL to the engine", "SIGKILL to the keeper", "session/close")
LIKE_ANOTHER = ("SIGHUP", "SIGKILL to the group")


@pytest.fixture(autouse=True, params=["sighted", pytest.param("blindfolded", marks=pytest.mark.full)])
def sight(request, lab):
    if request.param == "blindfolded":
        lab.env[BLINDFOLD] = "1"


def linger(lab):
    """Blindfolded, a job that leaves its session is found only if its parent stays for a moment."""
    return "\nsleep 1" if BLINDFOLD in lab.env else ""


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as process:
        yield process
        process.kill()


def leave_jobs(rig, thread):
    lab = rig.lab
    shutil.copy(shutil.which("sleep"), lab.home / "ssh-agent")
    assert thread.say(rig.runs(LEAVE_JOBS + linger(lab))).stop == "end_turn"
    spared = lab.process_in("spared.pid")
    eventually(lambda: spared.name() == "ssh-agent", "the spared program to start")
    return [lab.process_in(f"{name}.pid") for name in ("nohup", "setsid", "bare")], spared


@pytest.mark.parametrize(
    "ending", [pytest.param(each, marks=pytest.mark.full) if each in LIKE_ANOTHER else each for each in ENDINGS]
)
def test_nothing_is_left_and_nothing_else_is_touched(rig, ending, bystander):
    lab = rig.lab
    editor = rig.editor()
    thread = editor.new()
    jobs, spared = leave_jobs(rig, thread)
    turn = thread.start(rig.runs(STUBBORN))
    doomed = [*jobs, lab.process_in("stubborn.pid"), *lab.keepers(editor), *lab.engines(editor)]
    if ending in OF_ONE_THREAD:
        other = editor.new()
        other.say(rig.runs("env -i nohup sleep 600 >/dev/null 2>&1 & echo $! > other.pid" + linger(lab)))
        others_job = lab.process_in("other.pid")

    ENDINGS[ending](lab, editor, thread)

    assert_gone(doomed)
    assert alive(spared)
    assert bystander.poll() is None
    spared.kill()
    if ending in OF_ONE_THREAD:
        turn.end()
        assert turn.stop == "cancelled" if ending == "session/close" else turn.error.data["delivered"] is True
        assert alive(others_job)
        assert other.say(rig.answers("still here")).text == "still here"
    else:
        assert editor.wire.process.wait(5) is not None
        assert_gone(lab.processes())


def test_a_broken_stdout_ends_the_adapter_and_its_tree(rig):
    editor = rig.editor()
    thread = editor.new()
    jobs, spared = leave_jobs(rig, thread)
    spared.kill()
    editor.stop_reading_for_good()
    editor.request("session/list")
    editor.wire.process.wait(5)
    assert_gone(jobs)


@pytest.mark.full
def test_reap_all_spares_only_what_keep_names(rig):
    lab = rig.lab
    editor = rig.editor("--reap=all", "--keep", "My-Daemon")
    thread = editor.new()
    shutil.copy(shutil.which("sleep"), lab.project / "my-daemon")
    jobs, agent = leave_jobs(rig, thread)
    thread.say(rig.runs("setsid sh -c 'echo $$ > daemon.pid; exec ./my-daemon 600' >/dev/null 2>&1 &" + linger(lab)))
    daemon = lab.process_in("daemon.pid")
    eventually(lambda: daemon.name() == "my-daemon", "the daemon to start")
    thread.close()
    assert not any(map(alive, [*jobs, agent]))
    assert alive(daemon)
    daemon.kill()
