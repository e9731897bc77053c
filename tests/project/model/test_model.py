"""Seeded sequences of the model. For longer campaigns, see `python -m tests.project.model --help`."""

from functools import partial

import pytest

from tests.project.model.campaign import MOVES, Campaign
from tests.project.model.journal_driver import JournalDriver
from tests.project.model.pi_driver import PiDriver
from tests.project.model.setups import Setup
from tests.support.lab import ACPTREE

DRIVERS = {"journal": JournalDriver, "pi": partial(PiDriver, program=ACPTREE)}


def cases(driver, seeds, size, marks=()):
    batches = (seeds[start : start + size] for start in range(0, len(seeds), size))
    return [pytest.param(driver, batch, id=f"{driver}-{batch[0]}", marks=marks) for batch in batches]


@pytest.mark.parametrize(
    ("driver", "seeds"),
    [
        *cases("journal", range(20), 20),
        *cases("journal", [943, 1198], 2),  # an edit that avante saves unseen, and a swap over a killed edit
        *cases("pi", range(2), 1),
        *cases("journal", range(20, 1560), 110, pytest.mark.full),
        *cases("pi", range(2, 32), 3, pytest.mark.full),
    ],
)
def test_the_promises_of_undo_hold_after_every_move(driver, seeds):
    with Campaign.open(DRIVERS[driver]) as campaign:
        for seed in seeds:
            outcome = campaign.play(Setup.of(seed, MOVES))
            assert outcome.violation is None, f"Seed {seed}\n{outcome}"


def test_a_killed_undo_beside_another_threads_command_is_redone_whole():
    with Campaign.open(JournalDriver) as campaign:
        outcome = campaign.play(Setup.of(11145, 6))
    assert outcome.violation is None, outcome
