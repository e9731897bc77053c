"""Finding the open threads of every running acptree, through their private sockets."""

import logging
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

import psutil
import trio

from acptree.actors.connection import sockets
from acptree.protocol.acp import terminals
from acptree.protocol.jsonrpc.client import running
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.peer import CLIENT, Peer, Request
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.transport.lines import Lines, Transport
from acptree.state.files import scan
from acptree.supervision.blocking import off_loop

log = logging.getLogger(__name__)

ANSWER_SECONDS = 5


@asynccontextmanager
async def connected(path: str) -> AsyncIterator[Transport]:
    """A link to the acptree that listens at `path`. Raises OSError."""
    connection = await off_loop(sockets.connect, path, ANSWER_SECONDS, abandon=True)
    async with trio.SocketStream(trio.socket.from_stdlib_socket(connection)) as stream:
        yield Lines(stream, stream)


def adapter_of(socket: str) -> str:
    """The id of the process that listens on a socket."""
    return os.path.basename(socket).partition("-")[0]


async def sockets_named(suffix: str) -> list[str]:
    entries = await off_loop(scan, sockets.sockets_folder(), abandon=True)
    return [entry.path for entry in entries if entry.name.endswith(suffix)]


class _NoHandler:
    """The handler of a peer that only asks, and is sent nothing but its answer."""

    def on_request(self, request: Request) -> None: ...

    def on_notification(self, method: str, params: Any) -> None: ...


async def _threads_at(path: str) -> list[Json]:
    pid = adapter_of(path)
    try:
        with trio.fail_after(ANSWER_SECONDS):
            async with connected(path) as transport:
                peer = Peer(transport, _NoHandler(), CLIENT)
                async with running(peer):
                    return [{**row, "socket": path} for row in await peer.request(terminals.LIST, {})]
    except (FileNotFoundError, ConnectionError, Disconnected):
        if pid.isdecimal() and not psutil.pid_exists(int(pid)):
            await off_loop(sockets.remove, path, abandon=True)
    except (trio.TooSlowError, OSError, RpcError) as error:
        why = str(error) or f"no answer in {ANSWER_SECONDS} s"
        log.warning("The threads of process %s are left out: %s.", pid, why)
    return []


async def live_threads() -> list[Json]:
    """The summary of each open thread. Its `socket` is that of its adapter."""
    rows: list[Json] = []

    async def ask(path: str) -> None:
        rows.extend(await _threads_at(path))

    paths = await sockets_named(".sock")
    async with trio.open_nursery() as nursery:
        for path in paths:
            nursery.start_soon(ask, path)
    return rows


def by_prefix(rows: Iterable[Json], prefix: str) -> Json | None:
    """The one row whose `id` is or begins with `prefix`, if any. Raises a Failure if there are several."""
    found = [row for row in rows if prefix and row["id"].startswith(prefix)]
    found = [row for row in found if row["id"] == prefix] or found
    if len(found) > 1:
        some = ", ".join(sorted(row["id"] for row in found)[:5])
        raise Failure("ambiguous", f"{len(found)} threads have an id that begins with {prefix}, such as {some}.")
    return found[0] if found else None
