"""Play seeded sequences of saves, edits, commands, undos and kills, and check the promises of /undo after each move."""

import argparse
import sys
import time
import traceback
from collections import Counter
from functools import partial

from tests.project.model.campaign import MOVES, Campaign
from tests.project.model.journal_driver import JournalDriver
from tests.project.model.pi_driver import PiDriver
from tests.project.model.setups import Setup
from tests.support.lab import ACPTREE


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.project.model", description=__doc__)
    parser.add_argument("driver", choices=("journal", "pi"))
    parser.add_argument("--sequences", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the first sequence")
    parser.add_argument("--moves", type=int, default=MOVES, help="in each sequence, before its last undos")
    parser.add_argument("--program", default=ACPTREE, help="the acptree that runs pi")
    parser.add_argument("--show", type=int, default=1, help="how many failures of each kind to print")
    parser.add_argument("--shrink", action="store_true", help="leave out the moves that a failure does not need")
    options = parser.parse_args()

    make_driver = JournalDriver if options.driver == "journal" else partial(PiDriver, program=options.program)
    counts = Counter()
    failures = {}
    began = time.monotonic()
    with Campaign.open(make_driver) as campaign:
        for seed in range(options.seed, options.seed + options.sequences):
            setup = Setup.of(seed, options.moves)
            try:
                outcome = campaign.play(setup)
            except Exception as error:
                failures.setdefault(f"The sequence ended with {type(error).__name__}", []).append(seed)
                print(f"=== Seed {seed}\n{traceback.format_exc()}", flush=True)
                continue
            counts += outcome.counts
            if outcome.violation:
                seeds = failures.setdefault(outcome.violation.rule, [])
                seeds.append(seed)
                if len(seeds) <= options.show:
                    shown = campaign.shrunk(setup, outcome) if options.shrink else outcome
                    print(f"=== Seed {seed}\n{shown}\n", flush=True)
    failed = sum(map(len, failures.values()))
    print(f"{options.sequences:,} sequences in {time.monotonic() - began:.0f} s, of which {failed:,} failed.")
    print(", ".join(f"{count:,} {name}" for name, count in sorted(counts.items())))
    for rule, seeds in sorted(failures.items()):
        print(f"{len(seeds):,} times: {rule}. Seeds: {' '.join(map(str, seeds[:20]))}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
