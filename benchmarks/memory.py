"""The memory of the whole tree, with its threads at work and idle, and what waking a thread costs."""

import json
import threading
import time
from collections.abc import Iterator
from functools import partial

from acptree.conformance.model import Pause, Text
from benchmarks.peers import IN_PROCESS, OURS, launch
from benchmarks.pi import READING_SECONDS
from benchmarks.table import Row, take_turns
from tests.support.world import World, pss_mb, since, world

TREE = "Memory of the whole tree"
COUNTS = (1, 8, 30)
# In place of the two minutes of the default.
SLEEP_AFTER = 4
IDLE_SECONDS = SLEEP_AFTER + 4


def tree(name: str, count: int, place: World) -> dict[str, float]:
    go_on = threading.Event()
    place.script["wait"] = [[Text("waiting"), Pause(until=go_on), Text(" done")]]
    with launch(name, place, f"--sleep-after={SLEEP_AFTER}") as client:
        threads = []
        for number in range(count):
            threads.append(client.new())
            params = {"sessionId": threads[-1], "prompt": [{"type": "text", "text": "wait"}]}
            client.send({"jsonrpc": "2.0", "id": f"turn {number}", "method": "session/prompt", "params": params})
            client.until(lambda message: '"waiting"' in json.dumps(message))
        time.sleep(READING_SECONDS)
        figures = {"busy": pss_mb(client.tree())}
        go_on.set()
        for _ in threads:
            assert client.until(lambda message: str(message.get("id")).startswith("turn"))["result"]
        time.sleep(READING_SECONDS)
        figures["awake"] = pss_mb(client.tree())
        time.sleep(IDLE_SECONDS - READING_SECONDS)
        figures["idle"] = pss_mb(client.tree())
        started = time.perf_counter()
        assert client.answer(threads[0], "hello").endswith("ok")
        return figures | {"wake": since(started)}


def rows(rounds: int) -> Iterator[Row]:
    wakes = []
    for count in COUNTS:
        with world() as place:
            sides = {name: partial(tree, name, count, place) for name in (OURS, IN_PROCESS)}
            ours, peer = take_turns(1, sides, warm_up=False).values()
        threads = f"{count} thread{'s' * (count > 1)}"
        yield Row(f"{TREE}, {threads} at work", "MB", ours["busy"], IN_PROCESS, peer["busy"])
        yield Row(f"{TREE}, {threads} idle", "MB", ours["awake"], IN_PROCESS, peer["awake"])
        yield Row(f"{TREE}, {threads} asleep", "MB", ours["idle"], IN_PROCESS, peer["idle"], "less")
        wakes.append(ours["wake"])
    yield Row("A prompt to a sleeping thread, to its answer", "ms", max(wakes), goal="under 200 ms", plus=200)
