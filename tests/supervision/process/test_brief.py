import os
import subprocess
import sys
import threading

import pytest

from acptree.supervision.process import keeper_client, spawn
from acptree.supervision.process.brief import brief


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux adopts orphans")
def test_a_child_that_ends_at_once_keeps_its_exit_status_while_orphans_are_reaped(monkeypatch):
    start = subprocess.Popen
    reaper = threading.Thread(target=keeper_client._reap_adopted)

    def start_and_linger(argv, **options):
        process = start(argv, **options)
        if argv[-1] != "exit 128":
            return process
        ended = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        monkeypatch.setattr(os, "waitid", lambda *_: ended)  # so that no other child of this test run is reaped
        reaper.start()
        reaper.join(0.2)
        return process

    monkeypatch.setattr(spawn, "adopting", True)
    monkeypatch.setattr(subprocess, "Popen", start_and_linger)
    with brief(["sh", "-c", "exit 128"], "/", os.environ) as process:
        reaper.join()
        assert process.wait() == 128
