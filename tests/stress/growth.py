"""How time and memory grow with the work, and that they stay flat over a long day: python -m tests.stress.growth

Time is the adapter's own CPU time, so that neither the engine nor a busy machine lands on its clock. Linux only.
"""

import json
import os
import re
import signal
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from acptree.conformance.model import Call
from acptree.project.spans import ALIVE_SECONDS
from tests.support.histories import write_thread
from tests.support.lab import FAKES
from tests.support.world import ACPTREE, Client, Json, World, world

FAKE = ["pi", "--no-spare", "--command", str(FAKES / "pi.py")]
REAL = [ACPTREE, "pi", "--no-spare"]
PROBED = [sys.executable, "-P", str(Path(__file__).with_name("probed.py"))]

STANDING = 4  # the readings in a row that must agree

Cost = dict[str, float]


def memory_mb(client: Client, kind: str) -> float:
    return int(re.search(rf"{kind}:\s*(\d+)", Path(f"/proc/{client.process.pid}/status").read_text())[1]) / 1024


@contextmanager
def measured(client: Client) -> Iterator[Cost]:
    """The CPU time of the block, and how far it takes the adapter's memory above where it stood."""
    cost: Cost = {}
    Path(f"/proc/{client.process.pid}/clear_refs").write_text("5")  # forgets the peak so far
    cpu = client.cpu_ms()
    memory = memory_mb(client, "VmRSS")
    yield cost
    cost |= {"ms": client.cpu_ms() - cpu, "MB": memory_mb(client, "VmHWM") - memory}


def list_all(client: Client, count: int) -> Cost:
    page = client.call("session/list", cwd=client.cwd)
    seen = 0
    with measured(client) as cost:
        page = {"nextCursor": None}
        while "nextCursor" in page:
            page = client.call("session/list", cwd=client.cwd, cursor=page["nextCursor"])
            seen += len(page["sessions"])
    assert seen == count
    return cost


def stored_threads(place: World, count: int) -> Cost:
    write_thread(place, 4, 0)
    [first] = place.home.rglob("*.jsonl")
    text = first.read_text()
    name = first.stem.rpartition("_")[2]
    for other in (str(uuid.uuid4()) for _ in range(count - 1)):
        first.with_name(first.name.replace(name, other)).write_text(text.replace(name, other))
    with Client([ACPTREE, *FAKE], place) as client:
        return list_all(client, count)


def stored_bindings(place: World, count: int) -> Cost:
    for name in (f"bb-native-{uuid.uuid4()}" for _ in range(count)):
        folder = place.home / ".zcode-bridge/native-acp" / name
        folder.mkdir(parents=True)
        saved = {"version": 1, "id": name, "cwd": str(place.project), "ready": True, "inputSubmitted": True}
        (folder / "binding.json").write_text(json.dumps(saved))
    with Client([ACPTREE, "zcode"], place) as client:
        return list_all(client, count)


def messages(place: World, count: int) -> Cost:
    thread = write_thread(place, count, 0)
    questions = []
    with Client(REAL, place, {"PI_ACP_RPC_TIMEOUT_SECS": "300"}) as client, measured(client) as cost:
        client.on_update = lambda update: update["sessionUpdate"] == "user_message_chunk" and questions.append(None)
        client.call("session/load", sessionId=thread, cwd=client.cwd, mcpServers=[])
    assert len(questions) == count // 4
    return cost


def output(place: World, megabytes: int) -> Cost:
    place.script["print"] = [[Call("bash", {"command": f"yes {'x' * 99} | head -c {megabytes}000000"})]]
    sizes = []

    def count(update: Json) -> None:
        sizes.append(len(update.get("_meta", {}).get("terminal_output", {}).get("data", "")))

    with Client(REAL, place) as client:
        thread = client.new()
        client.on_update = count
        with measured(client) as cost:
            client.prompt(thread, "print")
    assert sum(sizes) == megabytes * 10**6
    return cost


def tokens(place: World, count: int) -> Cost:
    with Client([ACPTREE, *FAKE], place) as client:
        thread = client.new()
        with measured(client) as cost:
            assert client.answer(thread, f"{count} 0") == "word " * count
    return cost


def open_threads(place: World, count: int) -> Cost:
    with Client([ACPTREE, *FAKE], place) as client:
        client.prompt(client.new(), "1 0")
        with measured(client) as cost:
            for thread in [client.new() for _ in range(count)]:
                assert client.answer(thread, "10 0") == "word " * 10
    return cost


WORK: dict[str, tuple[Callable[[World, int], Cost], int]] = {
    "List every page of {:,} stored threads of pi": (stored_threads, 10_000),
    "List every page of {:,} stored threads of ZCode": (stored_bindings, 10_000),
    "Load {:,} messages": (messages, 50_000),
    "Show {:,} MB of command output": (output, 100),
    "Stream {:,} tokens": (tokens, 200_000),
    "Open {:,} threads, with a turn in each": (open_threads, 50),
}


def growth(only: str) -> Iterator[str]:
    yield "| Work | CPU at a tenth | CPU | Ratio | Memory at a tenth | Memory |\n|---|--:|--:|--:|--:|--:|"
    for name, (work, size) in WORK.items():
        if only in work.__name__:
            with world() as one, world() as other:
                usual = work(one, size // 10)
                large = work(other, size)
            times = f"{usual['ms']:,.0f} ms | {large['ms']:,.0f} ms | {large['ms'] / usual['ms']:.1f}"
            yield f"| {name.format(size)} | {times} | +{usual['MB']:.1f} MB | +{large['MB']:.1f} MB |"


def census(client: Client, place: World) -> Json:
    """What a quiet adapter holds. Work in the background holds more for a moment, so the counts must first stand."""
    time.sleep(ALIVE_SECONDS)  # The journal tidies up after a thread's first turn.
    counts = []
    while len(counts) < STANDING or len(set(counts[-STANDING:])) > 1:
        time.sleep(0.1)
        held = holdings(client, place)
        counts.append((held["descriptors"], held["tasks"], held["children"], held["files"]))
    return held


def holdings(client: Client, place: World) -> Json:
    file = place.project / "census.json"
    file.unlink(missing_ok=True)
    os.kill(client.process.pid, signal.SIGUSR1)
    while not file.exists():
        time.sleep(0.02)
    adapter = psutil.Process(client.process.pid)
    held = {"descriptors": adapter.num_fds(), "children": len(adapter.children(recursive=True))}
    stored = sum(path.is_file() for path in place.home.rglob("acptree/**/*"))
    return {"MB": memory_mb(client, "VmRSS"), **held, "files": stored, **json.loads(file.read_text())}


def long_day(turns: int, threads: int, parts: int = 4) -> Iterator[tuple[str, Json]]:
    """A census after each part of the turns, which all have a tool call, and then after each part of the threads."""
    with world() as place, Client([*PROBED, *FAKE], place) as client:
        thread = client.new()
        for part in range(1, parts + 1):
            for _ in range(turns // parts):
                assert client.answer(thread, "20 0 1") == "word " * 20
            yield f"{turns // parts * part:,} turns", census(client, place)
        for part in range(1, parts + 1):
            for _ in range(threads // parts):
                passing = client.new()
                client.prompt(passing, "20 0 1")
                client.call("session/close", sessionId=passing)
            yield f"and {threads // parts * part:,} threads opened and closed", census(client, place)


def main(only: str = "") -> None:
    for row in growth(only):
        print(row, flush=True)
    if only in long_day.__name__:
        print("\n| After | Memory | Objects | Descriptors | Tasks | Processes | Files kept |\n|---|" + "--:|" * 6)
        for when, held in long_day(2_000, 500):
            cells = "{MB:.1f} MB | {objects:,} | {descriptors} | {tasks} | {children} | {files:,}".format_map(held)
            print(f"| {when} | {cells} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
