"""A socket that is slow to connect to, as on a network disk."""

import subprocess
import sys

import pytest

from tests.actors.durable.test_other_agents import PUPPET
from tests.support.lab import eventually

WITH_ONE_STUCK_CONNECT = """
import threading
from acptree.actors.connection import sockets
from acptree.cli.main import main

def connect(path, seconds, original=sockets.connect):
    if path.endswith("stuck.sock"):
        threading.Event().wait()
    return original(path, seconds)

sockets.connect = connect
from acptree.actors.durable import listing
listing.ANSWER_SECONDS = 1
main()
"""


@pytest.mark.full
def test_one_that_hangs_costs_only_its_own_threads(lab, threads):
    thread = lab.editor("agent", "--durable", *PUPPET).new()
    eventually(lambda: list(threads.state.glob("sockets/*.sock")), "the socket")
    (threads.state / "sockets/1-stuck.sock").touch()
    command = [sys.executable, "-P", "-c", WITH_ONE_STUCK_CONNECT, "threads", "--json"]
    assert thread.id in subprocess.run(command, env=lab.env, capture_output=True, text=True, timeout=20).stdout
