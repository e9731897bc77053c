"""The commands that people type, each beside the least that it could take."""

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.table import Row, take_turns
from tests.support.world import ACPTREE, CACHE, PEER, PI, Client, World, since, world

PYTHON = "`python -c pass`"
BARE_PI = "`pi -p hello`"
FLOORS = {PYTHON: [sys.executable, "-c", "pass"], BARE_PI: [PI, "-p", "hello"]}
COMMANDS = {
    "--help": PYTHON,
    "pi --help": PYTHON,
    "ps": PYTHON,
    "setup jetbrains": PYTHON,
    "mcp": PYTHON,
    "doctor pi": BARE_PI,
}
ACPX = "acpx with pi-acp"
CONFORM_SECONDS = 60


def wall_time(command: list[str], place: World) -> dict[str, float]:
    started = time.perf_counter()
    subprocess.run(command, env=place.env, cwd=place.project, input=b"", capture_output=True, check=True)
    return {"ms": since(started)}


def one_prompt(rounds: int, place: World) -> Iterator[Row]:
    commands = {
        "ours": [ACPTREE, "run", "pi", "hello"],
        BARE_PI: FLOORS[BARE_PI],
        ACPX: [str(CACHE / "clients/node_modules/.bin/acpx"), "--agent", PEER, "exec", "hello"],
    }
    found = take_turns(rounds, {name: partial(wall_time, command, place) for name, command in commands.items()})
    for beside, goal, at_most in (BARE_PI, "within 15%", 1.15), (ACPX, "3.5x", 1 / 3.5):
        yield Row("`acptree run pi hello`", "ms", found["ours"]["ms"], beside, found[beside]["ms"], goal, at_most)


def rows(rounds: int) -> Iterator[Row]:
    with world() as place:
        yield from one_prompt(rounds, place)
        with Client([ACPTREE, "pi", "--no-spare"], place) as client:  # for `ps` to show
            client.new()
            commands = FLOORS | {words: [ACPTREE, *words.split()] for words in COMMANDS}
            found = take_turns(rounds, {name: partial(wall_time, command, place) for name, command in commands.items()})
        for words, floor in COMMANDS.items():
            yield Row(f"`acptree {words}`", "ms", found[words]["ms"], floor, found[floor]["ms"])
        seconds = wall_time([ACPTREE, "conform", "--profile", "pi", "--", ACPTREE, "pi", "--mcp"], place)["ms"] / 1000
    measure = "`acptree conform`, both versions over real pi (one run)"
    yield Row(measure, "s", seconds, goal=f"under {CONFORM_SECONDS} s", plus=CONFORM_SECONDS)
