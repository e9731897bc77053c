"""acptree beside its peers, all over real pi and the scripted model."""

import statistics
import threading
import time
from collections.abc import Iterator
from functools import partial

from acptree.conformance.model import Request, Step, Text
from benchmarks.peers import IN_PROCESS, OURS, PEERS, PI_ACP, launch
from benchmarks.table import Row, take_turns
from tests.support.histories import write_thread
from tests.support.world import PI, Client, Json, Program, World, cpu_ms, pss_mb, since, world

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


def working_day(name: str, place: World) -> dict[str, float]:
    with launch(name, place) as client:
        assert client.answer(client.new(), "hello").endswith("ok")
        figures = {"initialize": client.initialized_ms, "first": since(client.launched)}
        time.sleep(READING_SECONDS)
        figures |= {"memory": pss_mb(client.own()), "tree": pss_mb(client.tree())}

        started = time.perf_counter()
        thread = client.new()
        assert client.answer(thread, "hello").endswith("ok")
        figures["next"] = since(started)
        time.sleep(READING_SECONDS)
        figures["delay"] = token_delay(client, place, thread)
        before = cpu_ms(client.tree())
        return figures | {"cpu": stream(client, place, thread), "tree cpu": cpu_ms(client.tree()) - before}


def listing(name: str, place: World) -> dict[str, float]:
    with launch(name, place) as client:
        time.sleep(1)
        started = time.perf_counter()
        assert len(client.call("session/list", cwd=client.cwd)["sessions"]) == 50
        return {"list": since(started)}


def load(client: Client, thread: str) -> None:
    """Until the response and the last message are both there."""
    ends: list[bool] = []

    def on_update(update: Json) -> None:
        if update["sessionUpdate"] == "agent_message_chunk" and update["content"].get("text", "").endswith("The end."):
            ends.append(True)

    client.on_update = on_update
    client.call("session/load", sessionId=thread, cwd=client.cwd, mcpServers=[])
    assert ends


def loading(name: str, place: World, thread: str) -> dict[str, float]:
    """In an adapter at launch, and in one that is in use."""
    with launch(name, place) as client:
        load(client, thread)
        figures = {"cold": since(client.launched)}
    with launch(name, place) as client:
        client.prompt(client.new(), "hello")
        time.sleep(READING_SECONDS)
        started = time.perf_counter()
        load(client, thread)
        return figures | {"warm": since(started)}


def bare_loading(place: World, thread: str) -> dict[str, float]:
    """Until pi has opened the thread, which it shows to nobody."""
    file = next(place.home.rglob(f"*_{thread}.jsonl"))
    with Program([PI, "--mode", "rpc", "--no-themes", "--session", str(file)], place) as pi:
        pi.send({"type": "get_state"})
        pi.until(lambda record: record["type"] == "response")
        return {"cold": since(pi.launched)}


def rows(rounds: int) -> Iterator[Row]:
    def row(peer: str, measure: str, unit: str, key: str, goal: str = "", times: float = 1, plus: float = 0) -> Row:
        return Row(measure, unit, found[OURS][key], peer, found[peer][key], goal, 1 / times, plus)

    adapters = (OURS, *PEERS)
    with world() as place:
        sides = {name: partial(working_day, name, place) for name in adapters}
        found = take_turns(rounds, sides | {"bare pi": partial(bare_pi, place)})
    first = "Launch to the first answer finished"
    following = "Next thread to its first answer"
    yield from (row(peer, "Launch to `initialize` answered", "ms", "initialize", "no slower") for peer in PEERS)
    yield from (row(peer, first, "ms", "first", "2x faster", 2) for peer in PEERS)
    yield row("bare pi", first, "ms", "first", "within 10%", 1 / 1.1)
    yield row(PI_ACP, following, "ms", "next", "10x faster", 10)
    yield row(IN_PROCESS, following, "ms", "next")
    yield row(PI_ACP, f"Adapter CPU for {TOKENS:,} streamed tokens", "ms", "cpu", "10x less", 10)
    yield from (row(peer, f"Whole tree's CPU for {TOKENS:,} streamed tokens", "ms", "tree cpu") for peer in PEERS)
    yield row(PI_ACP, "Delay of one token, model to editor", "ms", "delay", "at most 0.5 ms more", plus=0.5)
    yield row(IN_PROCESS, "Delay of one token, model to editor", "ms", "delay")
    yield row(PI_ACP, "Adapter memory after one turn, keepers included", "MB", "memory")
    yield from (row(peer, "Memory of the whole tree just after one turn", "MB", "tree") for peer in PEERS)

    with world() as place:
        for seed in range(1_000):
            write_thread(place, 4 + seed % 10 * 8, seed)
        found = take_turns(rounds, {name: partial(listing, name, place) for name in adapters})
    yield row(PI_ACP, "First page of 1,000 stored threads", "ms", "list", "25x faster", 25)
    yield row(IN_PROCESS, "First page of 1,000 stored threads", "ms", "list", "2x faster", 2)

    with world() as place:
        thread = write_thread(place, 5_000, 0)
        sides = {name: partial(loading, name, place, thread) for name in adapters}
        found = take_turns(rounds, sides | {"bare pi, with no replay": partial(bare_loading, place, thread)})
    warm = "Load a thread of 5,000 messages, adapter in use"
    cold = "Load a thread of 5,000 messages, from launch"
    yield row(PI_ACP, warm, "ms", "warm", "8x faster", 8)
    yield row(IN_PROCESS, warm, "ms", "warm", "2x faster", 2)
    yield from (row(peer, cold, "ms", "cold") for peer in (*PEERS, "bare pi, with no replay"))
