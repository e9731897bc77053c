"""The journal, the sandbox and the `threads` commands from a terminal, at a usual size and at ten times that."""

import itertools
import subprocess
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.large import growth
from benchmarks.table import Row, take_turns
from tests.support.histories import write_thread, write_working_thread
from tests.support.projects import bash, repository
from tests.support.world import ACPTREE, World, since, world

FILES = (1_000, 10_000)
TURNS = (100, 1_000)


def timed(place: World, words: str, expected: str = "") -> float:
    started = time.perf_counter()
    done = subprocess.run([ACPTREE, *words.split()], env=place.env, cwd=place.project, input=b"", capture_output=True)
    taken = since(started)
    assert done.returncode == 0, done.stderr
    assert expected.encode() in done.stdout, done.stdout[-500:]
    return taken


def one_job(place: World, files: int, numbers: Iterator[int]) -> dict[str, float]:
    name = f"job-{next(numbers)}"
    change = f"mkdir -p {name}; for n in $(seq {files // 100}); do echo $n >> {name}/$n.txt; done"
    place.script["change"] = [[bash(change)], "done"]
    place.script["look"] = [[bash("ls part0")], "done"]
    return {
        "`run` with one command": timed(place, "run pi look", "done"),
        "`run --sandbox` with one command": timed(place, "run pi look --sandbox", "done"),
        "`run --worktree` that adds 1% to the files": timed(place, f"run pi change --worktree --name {name}", "done"),
        "`threads diff`": timed(place, f"threads diff {name}", f"{name}/1.txt"),
        "`threads wait`": timed(place, f"threads wait {name}"),
        "`threads land`": timed(place, f"threads land {name}"),
    }


def in_repositories(rounds: int) -> Iterator[Row]:
    found = []
    for files in FILES:
        with world() as place:
            repository(place.project, {f"part{n % 200}/file{n}.txt": f"text {n}\n" * 30 for n in range(files)})
            (place.home / ".gitconfig").write_text("[user]\nname = Tests\nemail = tests@example.invalid\n")
            found.append(take_turns(rounds, {"ours": partial(one_job, place, files, itertools.count())})["ours"])
    yield from growth("{} files", "ms", FILES, found)


def stored_thread(place: World, turns: int) -> dict[str, float]:
    thread = write_working_thread(place, turns)
    return {
        "`threads --all`": timed(place, "threads --all --json", thread),
        "`threads show`": timed(place, f"threads show {thread}", "The end."),
        "`threads delete`": timed(place, f"threads delete {thread} --yes"),
    }


def among_stored_threads(rounds: int) -> Iterator[Row]:
    found = []
    for size in TURNS:
        with world() as place:
            for seed in range(size):
                write_thread(place, 20, seed)
            found.append(take_turns(rounds, {"ours": partial(stored_thread, place, size)})["ours"])
    yield from growth("{} turns and threads", "ms", TURNS, found)


def rows(rounds: int) -> Iterator[Row]:
    yield from in_repositories(max(1, rounds // 2))
    yield from among_stored_threads(max(1, rounds // 2))
