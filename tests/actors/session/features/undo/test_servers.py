"""Undo beside a server that keeps running, and keeps writing its log."""

import time

import pytest

from acptree.conformance.model import Call
from acptree.project.records import Cause, Change
from acptree.project.saves import wiped_saves
from acptree.project.versions import Kind, Version
from tests.support.agents import Agent, answering
from tests.support.lab import eventually
from tests.support.projects import command, lines, listed, repository

MINE = lines(9, line8="mine")
PAST_THE_LAG = 2  # seconds. A save just before a card is taken for the work of its call.


@pytest.fixture
def codex(lab):
    repository(lab.project, {"a": lines(9)})
    return Agent(lab, "codex")


def beside_a_server(codex, *calls):
    """Start a server, save a file, give each call a turn, stop the server, and return what /undo says."""
    thread = codex.editor().new()
    thread.editor.answer = answering("allow_once")
    stop = codex.lab.folder / "stop"
    server = Call("exec_command", {"cmd": f"until [ -e {stop} ]; do sleep 0.1; done", "yield_time_ms": 500})
    codex.work(thread, server)
    time.sleep(PAST_THE_LAG)
    (codex.lab.project / "a").write_text(MINE)
    time.sleep(PAST_THE_LAG)
    for call in calls:
        codex.work(thread, call)

    def completed():
        return sum(each.get("status") == "completed" for each in thread.updates().of("tool_call_update"))

    before = completed()
    stop.touch()
    eventually(lambda: completed() > before, "the server's end")
    return command(thread, "/undo").text


@pytest.mark.full
@pytest.mark.offline
def test_a_save_that_codex_wipes_while_its_server_runs_comes_back(lab, codex):
    answer = beside_a_server(codex, codex.shell("git show HEAD:a > a"))
    assert (lab.project / "a").read_text() == MINE, answer


@pytest.mark.full
@pytest.mark.offline
def test_an_undo_takes_back_one_turn_of_those_during_which_a_server_of_codex_ran(lab, codex):
    answer = beside_a_server(codex, codex.write("first"), codex.write("second"))
    assert listed(answer, "Files removed") == ["second"]
    assert (lab.project / "a").read_text() == MINE


def test_a_log_that_grows_between_commands_is_read_a_few_times_for_each():
    reads = []

    def log_of(length):
        return Version(Kind.FILE, 0o644, str(length))

    def contents(version):
        reads.append(version)
        return lines(int(version.digest)).encode()

    changes = [Change("log", log_of(2 * n + 1), log_of(2 * n + 2), Cause.COMMAND, span=str(n)) for n in range(50)]
    assert list(wiped_saves(changes, lambda _: log_of(100), contents)) == []
    assert len(reads) <= 3 * len(changes)
