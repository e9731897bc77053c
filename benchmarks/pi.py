"""acptree beside the npm `pi-acp`, both over real pi and the scripted model."""

import statistics
import threading
import time
from collections.abc import Iterator
from functools import partial

import psutil

from acptree.conformance.model import Request, Step, Text
from benchmarks.table import Row, take_turns
from tests.support.histories import write_thread
from tests.support.world import ACPTREE, PEER, PI, Client, Json, Program, World, pss_mb, since, world

ADAPTERS = {"acptree": [ACPTREE, "pi"], "pi-acp": [PEER]}
TOKENS = 20_000
# The time that a person spends reading the first answer, given to both adapters alike.
READING_SECONDS = 2.0


def bare_pi(place: World, *arguments: str) -> dict[str, float]:
    with Program([PI, "--mode", "rpc", "--no-themes", *arguments], place) as pi:
        pi.send({"type": "prompt", "message": "hello"})
        pi.until(lambda record: record["type"] == "agent_settled")
        return {"first": since(pi.launched)}


def stream(client: Client, place: World, thread: str) -> float:
    """The adapter's CPU time for a long answer."""
    words = [f"word{number} " for number in range(TOKENS)]
    place.script["stream"] = [[Text(word) for word in words]]
    before = client.cpu_ms()
    assert client.answer(thread, "stream").endswith("".join(words))
    return client.cpu_ms() - before


def token_delay(client: Client, place: World, thread: str) -> float:
    """The median time from the model's write of a lone token to the editor's read of it."""
    sent: list[float] = []
    delays: list[float] = []
    arrived = threading.Semaphore(0)

    def tokens(_: Request) -> Iterator[Step]:
        for _number in range(40):
            time.sleep(0.02)
            sent.append(time.perf_counter())
            yield Text("tick ")
            arrived.acquire(timeout=5)

    def on_update(update: Json) -> None:
        if update["sessionUpdate"] == "agent_message_chunk" and update["content"].get("text") == "tick ":
            delays.append(since(sent[-1]))
            arrived.release()

    place.script["tick"] = [tokens]
    client.on_update = on_update
    client.prompt(thread, "tick")
    assert len(delays) == len(sent)
    return statistics.median(delays)


def working_day(command: list[str], place: World) -> dict[str, float]:
    with Client(command, place) as client:
        assert client.answer(client.new(), "hello").endswith("ok")
        figures = {"initialize": client.initialized_ms, "first": since(client.launched)}
        time.sleep(READING_SECONDS)
        own = client.own()
        engines = sorted(set(own[0].children(recursive=True)) - set(own), key=psutil.Process.create_time)
        figures |= {"memory": pss_mb(own), "keepers": pss_mb(own[1:]), "spare": pss_mb(engines[1:])}

        started = time.perf_counter()
        thread = client.new()
        assert client.answer(thread, "hello").endswith("ok")
        figures["next"] = since(started)
        time.sleep(READING_SECONDS)
        figures |= {"delay": token_delay(client, place, thread), "cpu": stream(client, place, thread)}
        return figures | {"memory after": pss_mb(client.own())}


def listing(command: list[str], place: World) -> dict[str, float]:
    with Client(command, place) as client:
        time.sleep(1)
        started = time.perf_counter()
        assert len(client.call("session/list", cwd=client.cwd)["sessions"]) == 50
        return {"list": since(started)}


def loading(command: list[str], place: World, thread: str) -> dict[str, float]:
    """Until the response and the last message are both there, in an adapter at launch and in one that is in use."""

    def load(client: Client) -> None:
        ends: list[bool] = []
        client.on_update = lambda update: str(update.get("content"))[-12:].endswith("The end.'}") and ends.append(True)
        client.call("session/load", sessionId=thread, cwd=client.cwd, mcpServers=[])
        assert ends

    with Client(command, place) as client:
        load(client)
        figures = {"cold": since(client.launched)}
    with Client(command, place) as client:
        client.prompt(client.new(), "hello")
        time.sleep(READING_SECONDS)
        started = time.perf_counter()
        load(client)
        return figures | {"warm": since(started)}


def bare_loading(place: World, thread: str) -> dict[str, float]:
    """Until pi has opened the thread, which it shows to nobody."""
    file = next(place.home.rglob(f"*_{thread}.jsonl"))
    with Program([PI, "--mode", "rpc", "--no-themes", "--session", str(file)], place) as pi:
        pi.send({"type": "get_state"})
        pi.until(lambda record: record["type"] == "response")
        return {"cold": since(pi.launched)}


def rows(rounds: int) -> Iterator[Row]:
    def row(measure: str, unit: str, key: str, goal: str = "", times: float = 1, plus: float = 0) -> Row:
        return Row(measure, unit, found["acptree"][key], "pi-acp", found["pi-acp"][key], goal, 1 / times, plus)

    with world() as place:
        sides = {name: partial(working_day, command, place) for name, command in ADAPTERS.items()}
        (empty := place.home / "empty.mjs").write_text("export default function () {}")
        sides |= {"pi": partial(bare_pi, place), "extended": partial(bare_pi, place, "-e", str(empty))}
        found = take_turns(rounds, sides)
    first = "Launch to the first answer finished"
    yield row("Launch to `initialize` answered", "ms", "initialize", "no slower")
    yield row(first, "ms", "first", "2x faster", 2)
    yield Row(first, "ms", found["acptree"]["first"], "bare pi", found["pi"]["first"], "within 15%", 1.15)
    yield Row(first, "ms", found["acptree"]["first"], "pi with an empty extension", found["extended"]["first"])
    yield row("Next thread to its first answer", "ms", "next", "8x faster", 8)
    yield row(f"Adapter CPU for {TOKENS:,} streamed tokens", "ms", "cpu", "4x less", 4)
    yield row("Delay of one token, model to editor", "ms", "delay", "at most 1 ms more", plus=1)
    yield row("Adapter memory after one turn (PSS, keepers included)", "MB", "memory", "2x less", 2)
    yield row("Adapter memory after two threads and the long answer", "MB", "memory after", "2x less", 2)
    yield Row("Memory of the two keepers after one turn (PSS)", "MB", found["acptree"]["keepers"])
    yield Row("Memory of the spare pi (PSS)", "MB", found["acptree"]["spare"])

    with world() as place:
        for seed in range(1_000):
            write_thread(place, 4 + seed % 10 * 8, seed)
        found = take_turns(rounds, {name: partial(listing, command, place) for name, command in ADAPTERS.items()})
    yield row("First page of 1,000 stored threads", "ms", "list", "10x faster", 10)

    with world() as place:
        thread = write_thread(place, 5_000, 0)
        sides = {name: partial(loading, command, place, thread) for name, command in ADAPTERS.items()}
        found = take_turns(rounds, sides | {"pi": partial(bare_loading, place, thread)})
    yield row("Load a thread of 5,000 messages, adapter in use", "ms", "warm", "4x faster", 4)
    cold = "Load a thread of 5,000 messages, from launch"
    yield row(cold, "ms", "cold", "4x faster", 4)
    yield Row(cold, "ms", found["acptree"]["cold"], "bare pi, with no replay", found["pi"]["cold"])
