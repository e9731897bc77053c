"""What the host costs and saves, with real pi."""

import time
from collections.abc import Iterator
from functools import partial

from benchmarks.pi import READING_SECONDS, bare_pi, token_delay
from benchmarks.table import Row, take_turns
from tests.support.lab import assert_gone
from tests.support.terminal import hosts_of
from tests.support.world import ACPTREE, Client, World, since, world

PLAIN = [ACPTREE, "pi"]
DURABLE = [*PLAIN, "--durable", "--grace=0"]


def first_answer(command: list[str], place: World) -> dict[str, float]:
    with Client(command, place) as client:
        thread = client.new()
        assert client.answer(thread, "hello").endswith("ok")
        figures = {"initialize": client.initialized_ms, "first": since(client.launched)}
        time.sleep(READING_SECONDS)
        return figures | {"delay": token_delay(client, place, thread)}


def cold(place: World) -> dict[str, float]:
    with Client(DURABLE, place) as client:
        assert client.answer(client.new(), "hello").endswith("ok")
        figures = {"first": since(client.launched)}
    assert_gone(hosts_of(place.home), 10)
    return figures


def rows(rounds: int) -> Iterator[Row]:
    with world() as place:
        alone = take_turns(rounds, {"cold": partial(cold, place)})["cold"]
        with Client(DURABLE, place) as earlier:  # It keeps the host warm.
            earlier.prompt(earlier.new(), "hello")
            time.sleep(READING_SECONDS)
            sides = {"durable": partial(first_answer, DURABLE, place), "stdio": partial(first_answer, PLAIN, place)}
            found = take_turns(rounds, sides | {"pi": partial(bare_pi, place)})
        assert_gone(hosts_of(place.home), 10)
    ours = found["durable"]
    plain = found["stdio"]
    first = "Launch to the first answer finished"
    yield Row(f"{first}, with a warm host", "ms", ours["first"], "bare pi", found["pi"]["first"], "2x faster", 1 / 2)
    yield Row(f"{first}, with no host yet", "ms", alone["first"], "stdio", plain["first"])
    yield Row(
        "Launch to `initialize` answered, with a warm host", "ms", ours["initialize"], "stdio", plain["initialize"]
    )
    yield Row(
        "Delay of one token through the host",
        "ms",
        ours["delay"],
        "stdio",
        plain["delay"],
        "under 0.5 ms more",
        plus=0.5,
    )
