"""A few rounds of the kill campaign, and the proof that it can see each kind of harm."""

import sys
from collections import Counter

import pytest

from tests.stress import kills
from tests.stress.durable_kills import DurableSitting
from tests.support.world import world

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the campaign is written for Linux")


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.parametrize("blindfold", [False, True], ids=["sighted", "blindfolded"])
def test_a_sitting_does_no_harm(blindfold):
    # With this seed it takes 40 rounds to reach every phase, and the end of a delegate's task.
    results = list(kills.sit("acptree", "tests", 40, blindfold=blindfold))
    total = sum((harm for _, harm in results), Counter())
    assert [each for each in kills.HARMS if total[each]] == []
    assert {rows[0] for rows, _ in results} == {*kills.SHARES, "end"}
    assert all(total[each] for each in ("rounds", "-shell", "-mcp", "-help"))


@pytest.mark.full
@pytest.mark.timeout(600)
def test_a_durable_sitting_does_no_harm():
    total = sum((harm for _, harm in kills.sit("durable", "tests", kills.SITTING, kind=DurableSitting)), Counter())
    assert [each for each in kills.HARMS if total[each]] == []


@pytest.mark.full
def test_the_campaign_sees_leftovers_locks_repeats_and_lost_threads(monkeypatch):
    monkeypatch.setitem(kills.COMMANDS, "careless", [kills.ACPTREE, "pi", "--keep=sleep"])
    monkeypatch.setitem(kills.FAULTS, "careless", {"turn": ["adapter"]})
    with world() as place:
        sitting = kills.Sitting("careless", place, "tests")
        try:
            sitting.start_adapter()
            sitting.begin()
            place.script["once"] = [[kills.Call("bash", {"command": "nohup sleep 900 >/dev/null 2>&1 &"})]]
            sitting.thread.say("once")
            assert not sitting.repeats("once")
            sitting.thread.say("once")
            assert sitting.repeats("once")
            assert sitting.play(0)[1]["left"] >= 2
            assert sitting.works()
            sitting.thread.close()
            (place.home / ".pi/agent/other.json.lock").mkdir()
            assert [sitting.new_stale_locks() for _ in range(2)] == [1, 0]
            [file] = (place.home / ".pi/agent/sessions").rglob("*.jsonl")
            file.write_text("ruined")
            assert not sitting.works()
        finally:
            sitting.end_everything()
