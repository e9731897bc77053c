"""The reference agent passes every check, and each check fails once its defect is seeded there."""

import pytest

from acptree.conformance.checks import all_checks
from acptree.conformance.profile import Limits
from acptree.conformance.results import Outcome
from acptree.conformance.runner import ONLY_ALONE, run_suite
from acptree.conformance.selection import select
from tests.conformance.targets import not_passed, reference

# These defects show as something that never happens. A short limit only makes that known sooner.
NEVER_ANSWERED = {"extensions.unknown-request", "wire.string-ids", "wire.split-writes", "faults.large-message"}
NEVER_ANSWERED |= {"faults.slow-editor", "threads.at-once"}
TIGHT = Limits(start_seconds=0.1, memory_mib=100, stop_seconds=0.3)

# The reference agent leaves one method of each version unadvertised unless it is told to offer EVERYTHING.
NEEDS_EVERYTHING = ["auth.status*@v1", "title@v2"]


async def test_the_reference_agent_passes_every_check():
    report = await run_suite(reference(), select())
    elsewhere = {f"{check.id}@v{version}" for check, version in select(["websocket", *NEEDS_EVERYTHING])}
    assert {name: why for name, why in not_passed(report).items() if name not in elsewhere} == {}
    assert [result.name for result in report.checks if result.detail.startswith(ONLY_ALONE)] == []
    assert report.verdict == "conformant"
    assert report.exit_code == 0
    assert report.versions == (1, 2)
    assert not_passed(await run_suite(reference(EVERYTHING="1"), select(NEEDS_EVERYTHING))) == {}


async def test_the_reference_agent_passes_over_websocket():
    report = await run_suite(reference(websocket=True), select(["websocket", "history", "faults.large-message"]))
    assert not_passed(report) == {}


@pytest.mark.parametrize(
    "id", [pytest.param(check.id, marks=[pytest.mark.full] * (at % 4 > 0)) for at, check in enumerate(all_checks())]
)
async def test_a_seeded_defect_fails_its_check(id, unstretched):
    env = {"EVERYTHING": "1"} if id.startswith(("title.", "auth.status")) else {}
    timeout = 2 if id in NEVER_ANSWERED else 30
    target = reference(websocket=id.startswith("websocket."), limits=TIGHT, timeout=timeout, DEFECT=id, **env)
    report = await run_suite(target, select([id]))
    assert report.checks
    for result in report.checks:
        assert result.outcome is Outcome.FAIL, f"{result.name}: {result.detail}"
        assert result.detail


def test_every_check_has_a_unique_id_a_rule_and_its_place():
    checks = all_checks()
    assert len({check.id for check in checks}) == len(checks)
    for check in checks:
        assert check.rule.endswith("."), check.id
        assert all(check.spec(version) or level == "beyond" for version, level in check.levels.items()), check.id
