"""What rules and limits cost, and how soon a limit acts."""

import statistics
import sys
import time
from collections.abc import Iterator

from acptree.conformance.model import Call as ModelCall
from acptree.project.rules.book import RuleBook
from acptree.project.rules.rule import rule
from acptree.protocol.calls import Call
from acptree.protocol.events import ToolCall
from benchmarks.table import Row
from tests.support.world import ACPTREE, Client, World, since, world

RULES = 1_000
THREADS = 10
WATCHED_SECONDS = 10
LIMITS = ["--max-memory=200M", "--max-processes=100"]
# It notes the time just before it passes the limit, and takes no more than that.
HOG = """import time
held = b'x' * (180 << 20)
print(time.time(), file=open('at', 'w'), flush=True)
more = held[: 60 << 20]
time.sleep(9)"""


def judging(project: str) -> Iterator[Row]:
    calls = {
        "a command of three parts": ("run:tool{} go", {"command": "cd src && tool999 go -v 2>&1 | tail -n 20"}),
        "an edit": ("edit:part{}/**/*.py", {"writes": (f"{project}/part999/deep/a.py",)}),
    }
    for what, (pattern, fields) in calls.items():
        rules = tuple(rule(pattern.format(number)) for number in range(RULES))
        book = RuleBook(rules[RULES // 2 :], rules[: RULES // 2], project)
        call = Call("tool", ToolCall("id"), **fields)
        times = []
        for _ in range(200):
            started = time.perf_counter()
            book.denied.rule_against(call)
            book.allowed.covers(call)
            times.append(since(started))
        measure = f"Judging {what} against {RULES:,} rules"
        yield Row(measure, "ms", statistics.median(times), goal="under 1 ms", plus=1)


def watching(place: World, flags: list[str]) -> float:
    """The share of a core, in percent, for threads that have a job each."""
    place.script["job"] = [[ModelCall("bash", {"command": "sleep 600 >/dev/null 2>&1 &"})], "done"]
    with Client([ACPTREE, "pi", "--no-spare", *flags], place) as client:
        for _ in range(THREADS):
            client.prompt(client.new(), "job")
        time.sleep(2)
        before = client.cpu_ms()
        time.sleep(WATCHED_SECONDS)
        return (client.cpu_ms() - before) / WATCHED_SECONDS / 10


def ending(place: World, rounds: int) -> float:
    late = []
    with Client([ACPTREE, "pi", "--no-spare", *LIMITS], place) as client:
        thread = client.new()
        client.on_update = lambda update: update.get("status") == "failed" and late.append(time.time())
        for number in range(rounds):
            place.script[f"grow {number}"] = [[ModelCall("bash", {"command": f'{sys.executable} -c "{HOG}"'})], "done"]
            client.prompt(thread, f"grow {number}")
            late[-1] -= float((place.project / "at").read_text())
    return max(late) * 1000


def rows(rounds: int) -> Iterator[Row]:
    with world() as place:
        yield from judging(str(place.project))
        measure = f"Adapter CPU for {THREADS} idle threads with a job each, and limits"
        limited = watching(place, LIMITS)
        free = watching(place, [])
        yield Row(measure, "%", limited, "no limits", free, "under 1% of a core more", plus=1)
        measure = "From passing `--max-memory` until the command has failed, at worst"
        yield Row(measure, "ms", ending(place, rounds), goal="under 1 s", plus=1000)
