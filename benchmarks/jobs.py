"""Searching stored threads, and many jobs from start to merge."""

import subprocess
import time
from collections.abc import Iterator
from functools import partial

from acptree.conformance.model import Call
from benchmarks.table import Row, take_turns
from tests.support.histories import write_thread
from tests.support.projects import git, repository
from tests.support.world import ACPTREE, CACHE, World, since, world

THREADS = 1_000
FEW = 5
MANY = 20


def _timed(command: list[str], place: World) -> dict[str, float]:
    started = time.perf_counter()
    done = subprocess.run(command, env=place.env, cwd=place.project, capture_output=True)
    assert done.returncode in (0, 1), done.stderr
    return {"ms": since(started)}


def searching(rounds: int) -> Row:
    with world() as empty, world() as place:
        for seed in range(THREADS):
            write_thread(place, 4 + seed % 10 * 8, seed)
        search = [ACPTREE, "threads", "search", "Zebra"]
        ripgrep = [str(CACHE / "ripgrep/bin/rg"), "--ignore-case", "--max-count=1", "Zebra", str(place.home / ".pi")]
        sides = {"ours": (search, place), "start": (search, empty), "rg": (ripgrep, place)}
        found = take_turns(rounds, {name: partial(_timed, *each) for name, each in sides.items()})
    ours = found["ours"]["ms"] - found["start"]["ms"]
    return Row(f"Searching {THREADS:,} stored threads", "ms", ours, "ripgrep", found["rg"]["ms"], "within 2x", 2)


def from_start_to_merge(jobs: int) -> float:
    """Return the milliseconds for each job. They are started together, and landed together."""
    with world() as place:
        repository(place.project, {"first": "first\n"})
        (place.home / ".gitconfig").write_text("[user]\nname = Tests\nemail = tests@example.invalid\n")
        names = [f"job-{number:02}" for number in range(jobs)]
        for name in names:
            place.script[name] = [[Call("bash", {"command": f"echo {name} > {name}"})], "done"]

        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)

        def together(*commands: list[str]) -> None:
            running = [
                subprocess.Popen([ACPTREE, *words], env=place.env, cwd=place.project, **quiet) for words in commands
            ]
            assert [each.wait() for each in running] == [0] * len(running)

        started = time.perf_counter()
        together(*(["run", "pi", name, "--worktree", "--detach", "--name", name] for name in names))
        together(["threads", "wait", *names])
        together(*(["threads", "land", name] for name in names))
        taken = since(started)
        assert git(place.project, "ls-files").decode().split() == ["first", *names]
    return taken / jobs


def rows(rounds: int) -> Iterator[Row]:
    yield searching(rounds)
    few, many = map(from_start_to_merge, (FEW, MANY))
    measure = f"Each of {MANY} jobs at once, started, awaited and landed (one run)"
    yield Row(measure, "ms", many, f"of {FEW}", few, "linear", 1.1)
