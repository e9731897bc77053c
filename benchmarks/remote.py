"""What each other way in costs, beside plain stdio: ACP v2, WebSocket, `connect` and `agent`."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.pi import TOKENS, stream, token_delay
from benchmarks.table import Row, take_turns
from tests.support.lab import FAKES
from tests.support.links import ENV, PlainSocket
from tests.support.world import ACPTREE, Client, Json, Program, World, pss_mb, world

PI = [ACPTREE, "pi", "--no-spare"]
CONNECTIONS = 200


class SocketClient(Client):
    def __init__(self, url: str, place: World) -> None:
        self.cwd = str(place.project)
        self.launched = time.perf_counter()
        self._socket = PlainSocket(url)
        self.begin(1)

    def send(self, message: Json) -> None:
        self._socket.write(json.dumps(message).encode())

    def lines(self) -> Iterator[bytes]:
        return iter(self._socket.read, b"")

    def __exit__(self, *_: object) -> None:
        self._socket.close()


@contextmanager
def server(place: World, *options: str) -> Iterator[tuple[Program, str]]:
    with Program([ACPTREE, "serve", *PI[1:], "--listen=127.0.0.1:0", "--drain=0", *options], place, ENV) as program:
        yield program, program.process.stdout.readline().decode().strip()
        program.process.terminate()


def delay(open_client: Callable[[], Client], place: World) -> dict[str, float]:
    with open_client() as client:
        thread = client.new()
        client.prompt(thread, "hello")
        return {"ms": token_delay(client, place, thread)}


def cpu(version: int, place: World) -> dict[str, float]:
    with Client(PI, place, version=version) as client:
        thread = client.new()
        client.prompt(thread, "hello")
        return {"ms": stream(client, place, thread)}


def growth_per_connection(place: World) -> float:
    """The server's growth in MB, measured while every connection is in the middle of its answer."""
    fake = {"PATH": f"{Path(sys.executable).parent}:{place.env['PATH']}"}
    place.env.update(fake)
    with (
        server(place, "--command", str(FAKES / "pi.py")) as (program, url),
        ExitStack() as stack,
    ):
        with SocketClient(url, place) as first:
            first.prompt(first.new(), "10 0")
        before = pss_mb(program.own()[:1])
        clients = [stack.enter_context(SocketClient(url, place)) for _ in range(CONNECTIONS)]
        threads = [client.new() for client in clients]
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            answers = [
                pool.submit(client.answer, thread, "200 0.05") for client, thread in zip(clients, threads, strict=True)
            ]
            time.sleep(6)
            assert all(answer.running() for answer in answers)
            during = pss_mb(program.own()[:1])
        assert all(answer.result() == "word " * 200 for answer in answers)
    return (during - before) / CONNECTIONS


def rows(rounds: int) -> Iterator[Row]:
    with world() as place, server(place, "--grace=0") as (_, url):
        ways: dict[str, Callable[[], Client]] = {
            "stdio": partial(Client, PI, place),
            "WebSocket": partial(SocketClient, url, place),
            "`serve` and `connect`": partial(Client, [ACPTREE, "connect", url], place, ENV),
            "`agent`": partial(Client, [ACPTREE, "agent", "--", *PI], place),
        }
        found = take_turns(rounds, {name: partial(delay, way, place) for name, way in ways.items()})
        for name in list(ways)[1:]:
            measure = f"Delay of one token through {name}"
            yield Row(measure, "ms", found[name]["ms"], "stdio", found["stdio"]["ms"], "under 1 ms more", plus=1)
        found = take_turns(rounds, {f"v{version}": partial(cpu, version, place) for version in (1, 2)})
        yield Row(
            f"Adapter CPU for {TOKENS:,} tokens in ACP v2", "ms", found["v2"]["ms"], "v1", found["v1"]["ms"], "no more"
        )
    with world() as place:
        measure = f"Server memory per connection, {CONNECTIONS} streaming from a fake engine"
        yield Row(measure, "MB", growth_per_connection(place), goal="under 1 MB", plus=1)
