"""Work as people have it each day: threads with extensions, reads one after another, and another agent as an engine."""

import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import attrs
import psutil

from acptree.conformance.model import Call, Pause, Text
from acptree.conformance.profile import load_profile
from benchmarks.large import with_popular_extensions
from benchmarks.peers import BARE_PI, OURS, PI_ACP, launch
from benchmarks.pi import READING_SECONDS, TOKENS
from benchmarks.table import Row, take_turns
from tests.support.agents import PROGRAMS
from tests.support.world import ACPTREE, PI, Client, Program, World, pss_mb, world

THREADS = 2  # so that Node's own code is shared
READS = 200
# By then a thread has given back what it can without sleeping.
IDLE_SECONDS = 15
TALKER = [sys.executable, str(Path(__file__).with_name("talker.py"))]


def _waiting(place: World) -> threading.Event:
    """Script a turn that reads a file and stops in the middle of its answer, until the event is set."""
    go_on = threading.Event()
    (place.project / "small.txt").write_text("a short line\n" * 40)
    place.script["wait"] = [[Call("read", {"path": "small.txt"})], [Text("waiting"), Pause(until=go_on), Text(" done")]]
    return go_on


def _is_waiting(message: object) -> bool:
    return '"waiting"' in json.dumps(message)


def _private_mb(processes: list[psutil.Process]) -> float:
    return sum(each.memory_full_info().uss for each in processes) / 2**20


def our_thread(place: World) -> dict[str, float]:
    go_on = _waiting(place)
    with launch(OURS, place, "--no-spare") as client:
        for number in range(THREADS):
            params = {"sessionId": client.new(), "prompt": [{"type": "text", "text": "wait"}]}
            client.send({"jsonrpc": "2.0", "id": f"turn {number}", "method": "session/prompt", "params": params})
            client.until(_is_waiting)
        time.sleep(READING_SECONDS)
        keeper = max(client.own()[1:], key=psutil.Process.create_time)
        newest = [keeper, *keeper.children(recursive=True)]
        working = _private_mb(newest)
        go_on.set()
        for _ in range(THREADS):
            assert client.until(lambda message: str(message.get("id")).startswith("turn"))["result"]
        time.sleep(IDLE_SECONDS)
        return {"working": working, "idle": _private_mb(newest)}


def bare_thread(place: World) -> dict[str, float]:
    go_on = _waiting(place)
    with ExitStack() as stack:
        programs = []
        for _ in range(THREADS):
            programs.append(stack.enter_context(Program([PI, "--mode", "rpc", "--no-themes"], place)))
            programs[-1].send({"type": "prompt", "message": "wait"})
            programs[-1].until(_is_waiting)
        time.sleep(READING_SECONDS)
        working = _private_mb(programs[-1].tree())
        go_on.set()
        for pi in programs:
            pi.until(lambda record: record["type"] == "agent_settled")
        time.sleep(IDLE_SECONDS)
        return {"working": working, "idle": _private_mb(programs[-1].tree())}


def memory_with_extensions() -> Iterator[Row]:
    with world() as place:
        with_popular_extensions(place)
        sides = {OURS: partial(our_thread, place), BARE_PI: partial(bare_thread, place)}
        # Whichever side goes first compiles the extensions, some of them late, which takes far more memory.
        found = take_turns(1, sides)
    for state in ("working", "idle"):
        measure = f"Memory of one more {state} thread, five extensions"
        yield Row(measure, "MB", found[OURS][state], BARE_PI, found[BARE_PI][state], "at most 0.75", 0.75)


def reading(name: str, place: World) -> dict[str, float]:
    with launch(name, place, "--no-spare") as client:
        thread = client.new()
        client.prompt(thread, "hello")
        before = client.cpu_ms()
        assert client.answer(thread, "reads").endswith("done")
        return {"cpu": client.cpu_ms() - before}


def reads(rounds: int) -> Iterator[Row]:
    with world() as place:
        for number in range(READS):
            (place.project / f"{number}.txt").write_text(f"a line of file {number}\n" * 40)
        place.script["reads"] = [*([Call("read", {"path": f"{number}.txt"})] for number in range(READS)), "done"]
        found = take_turns(rounds, {name: partial(reading, name, place) for name in (OURS, PI_ACP)})
    measure = f"Adapter CPU for {READS} reads, one after another"
    yield Row(measure, "ms", found[OURS]["cpu"], PI_ACP, found[PI_ACP]["cpu"], "less")


def talking(command: str, place: World) -> dict[str, float]:
    with Client([ACPTREE, command, "--", *TALKER], place) as client:
        thread = client.new()
        client.prompt(thread, "1")
        before = client.cpu_ms()
        assert client.answer(thread, str(TOKENS)) == "".join(f"word{number} " for number in range(TOKENS))
        return {"cpu": client.cpu_ms() - before}


def tokens(rounds: int) -> Iterator[Row]:
    with world() as place:
        found = take_turns(rounds, {command: partial(talking, command, place) for command in ("acp", "agent")})
    measure = f"Adapter CPU for {TOKENS:,} tokens of another agent, as an engine"
    yield Row(measure, "ms", found["acp"]["cpu"], "our relay", found["agent"]["cpu"], "within 1.5x", 1.5)


def with_claude(command: list[str], place: World) -> dict[str, float]:
    with Client(command, place) as client:
        assert client.answer(client.new(), "hello").endswith("ok")
        time.sleep(IDLE_SECONDS)
        return {"memory": pss_mb([each for each in client.tree() if each.status() != psutil.STATUS_ZOMBIE])}


def claude() -> Iterator[Row]:
    with world() as place:
        path = os.pathsep.join([*map(str, PROGRAMS), place.env["PATH"]])
        env = place.env | load_profile("claude").prepare(place.home, place.model.url) | {"PATH": path}
        place = attrs.evolve(place, env=env)
        commands = {OURS: [ACPTREE, "claude"], "alone": [str(PROGRAMS[1] / "claude-agent-acp")]}
        found = take_turns(
            3, {name: partial(with_claude, each, place) for name, each in commands.items()}, warm_up=False
        )
    ours = found[OURS]["memory"]
    yield Row("Memory with one thread of Claude", "MB", ours, "alone", found["alone"]["memory"], "50 MB more", plus=50)


def rows(rounds: int) -> Iterator[Row]:
    yield from memory_with_extensions()
    yield from reads(rounds)
    yield from tokens(rounds)
    yield from claude()
