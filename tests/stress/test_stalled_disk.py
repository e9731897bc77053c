"""Real pi: a disk that stalls under a thread's file, or under the adapter's own, holds up no cancel or stop."""

import os

import pytest

from acptree.supervision.process.record import TREE
from tests.support.lab import assert_gone, eventually

pytestmark = pytest.mark.full

# Once the file `stall` is there, a look at one of these paths never returns, and leaves the file `stalled`.
STALLING = """
import os, threading

here = os.path.dirname(__file__)

def stalling(original):
    def call(path, *arguments, **options):
        if any(part in str(path) for part in ("/sessions/", "/sockets/", "/running/")):
            if os.access(f"{here}/stall", os.F_OK):
                open(f"{here}/stalled", "w").close()
                threading.Event().wait()
        return original(path, *arguments, **options)
    return call

os.stat = stalling(os.stat)
os.unlink = stalling(os.unlink)
"""


@pytest.fixture
def thread(lab, threads):
    """A thread whose prompt has met the stalled disk."""
    folder = lab.write(lab.folder / "stalling/sitecustomize.py", STALLING).parent
    thread = lab.editor("pi", "--no-spare", env={"PYTHONPATH": str(folder)}).new()
    thread.say("hello")
    eventually(lambda: threads.states() and list(threads.state.glob("running/*.json")), "the adapter's own files")
    (folder / "stall").touch()
    thread.turn = thread.start("again")
    eventually((folder / "stalled").exists, "the stall")
    return thread


def test_a_cancel_is_answered(thread):
    thread.cancel()
    assert thread.turn.end().stop == "cancelled"


def test_a_stop_leaves_nothing_running(lab, thread):
    processes = lab.processes()
    thread.editor.adapter.terminate()
    assert_gone(processes)


def test_a_stop_does_not_wait_for_a_sweep_that_cannot_read_its_records(lab, threads):
    (threads.state / "trees").mkdir(parents=True)
    os.mkfifo(threads.state / f"trees/stalled{TREE}")  # Opening it never returns.
    editor = lab.editor("pi", "--no-spare")
    processes = lab.processes()
    editor.adapter.terminate()
    assert_gone(processes)
