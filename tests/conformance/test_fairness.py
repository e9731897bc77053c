"""A verdict depends neither on which other checks ran, nor on how busy the machine is."""

import os
import sys

import psutil
import pytest

from acptree.conformance.fixtures.environment import Target
from acptree.conformance.results import Outcome
from acptree.conformance.runner import run_suite
from acptree.conformance.selection import select
from tests.conformance.targets import not_passed, reference


async def test_dying_of_an_invalid_request_fails_no_must():
    report = await run_suite(reference(FRAGILE="1"), select(["@v1"]))
    assert list(not_passed(report, Outcome.FAIL)) == ["errors.invalid-params@v1", "sessions.relative-cwd@v1"]
    assert report.verdict == "conformant"


async def test_a_check_of_all_messages_finds_by_itself_what_only_another_check_provokes():
    report = await run_suite(reference(NOISY="1"), select(["wire.json@v1"]))
    assert list(not_passed(report, Outcome.FAIL)) == ["wire.json@v1"]


@pytest.mark.parametrize(("load", "started"), [(0, False), (10, True)])
async def test_a_busy_machine_gives_the_agent_longer(monkeypatch, load, started):
    monkeypatch.setattr(psutil, "getloadavg", lambda: (load * os.cpu_count(),) * 3)
    slow = 'import time; input(); time.sleep(1.5); print(\'{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":1}}\')'
    report = await run_suite(Target((sys.executable, "-S", "-c", slow), timeout=1), select(["initialize.info"]))
    assert (report.error is None) == started
