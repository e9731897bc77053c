"""A terminal as the guest of a thread that another process holds."""

import json
import os
import socket
import threading
from contextlib import suppress

import pytest

from acptree.conformance.model import Pause, Text
from tests.cli.test_run_unattended import last_line, run
from tests.support.lab import eventually

ROW = {"id": "old", "state": "idle", "title": None, "engine": "pi", "project": "/", "cost": None, "updated": 1}


@pytest.fixture
def other_version(threads):
    """A holder of threads that answers only the request on which all versions agree."""

    def serve():
        with suppress(OSError):
            while True:
                with server.accept()[0] as client, client.makefile("rb") as lines:
                    for request in map(json.loads, lines):
                        unknown = {"error": {"code": -32601, "message": "There is no such method."}}
                        answer = {"result": [ROW]} if request["method"] == "threads/list" else unknown
                        client.sendall(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}).encode() + b"\n")

    (threads.state / "sockets").mkdir(parents=True)
    with socket.socket(socket.AF_UNIX) as server, pytest.MonkeyPatch.context() as patch:
        patch.chdir(threads.state / "sockets")  # The whole path is too long for an address.
        server.bind(f"{os.getpid()}-other.sock")
        server.listen()
        threading.Thread(target=serve, daemon=True).start()
        yield


def test_a_thread_of_another_version_is_refused_with_what_to_do(threads, other_version):
    assert f"in your editor, or end process {os.getpid()}" in threads("send", "old", "hello", status=1).stderr


@pytest.mark.full
def test_max_time_stops_the_turn_of_a_run_in_an_editors_thread(lab, threads):
    lab.script["stall"] = [[Text("stalling"), Pause()]]
    thread = lab.editor("pi", "--no-spare").new()
    assert run(lab, "pi --no-spare", "stall", "--session", thread.id, "--max-time=2").returncode == 3
    eventually(lambda: threads.states() == {thread.id: "idle"}, "the turn to stop")


@pytest.mark.full
def test_a_run_in_an_editors_thread_reports_its_own_tokens_alone(lab):
    thread = lab.editor("pi", "--no-spare").new()
    thread.say("earlier")
    assert last_line(run(lab, "pi --no-spare", "hello", "--session", thread.id, "--json"))["tokens"]["output"] == 10
