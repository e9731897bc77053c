"""The other end of `terminal.py`: finding the threads of every running adapter, and steering one."""

import logging
import os
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any

import psutil
import trio

from acptree.actors.connection import sockets
from acptree.protocol.jsonrpc.errors import NOT_FOUND, Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.peer import CLIENT, Peer, Request
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.transport.lines import Lines, Transport
from acptree.state.files import scan
from acptree.supervision.actor import root_cause

log = logging.getLogger(__name__)

ANSWER_SECONDS = 5
FLUSH_SECONDS = 0.5

Listen = Callable[[str, Any], None]


class AdapterClient:
    """A connection to an adapter. `listen` is given its notifications."""

    def __init__(self, transport: Transport) -> None:
        self.peer = Peer(transport, self, CLIENT)
        self.listen: Listen = lambda method, params: None

    def on_request(self, request: Request) -> None:
        """Left unanswered, since an error would count as a no. It is asked again of whoever comes after us."""

    def on_notification(self, method: str, params: Any) -> None:
        self.listen(method, params)

    async def call(self, method: str, **params: Any) -> Any:
        try:
            return await self.peer.request(method, params)
        except Disconnected:
            raise Failure("disconnected", "The acptree that held this thread has ended.") from None


@asynccontextmanager
async def connected(connection: Any) -> AsyncIterator[AdapterClient]:
    """Over a connected socket of the standard library's. What the block raises comes out as it is."""
    try:
        async with (
            trio.SocketStream(trio.socket.from_stdlib_socket(connection)) as stream,
            trio.open_nursery() as tasks,
        ):
            adapter, talking = AdapterClient(Lines(stream, stream)), trio.CancelScope(shield=True)

            async def talk() -> None:
                with talking:
                    await adapter.peer.run()

            tasks.start_soon(talk)
            try:
                yield adapter
            finally:
                # A request that was cancelled is still to be withdrawn.
                with trio.move_on_after(FLUSH_SECONDS, shield=True):
                    await adapter.peer.outbox.room(0)
                talking.cancel()
    except BaseExceptionGroup as group:
        raise root_cause(group) from None


def adapter_of(socket: str) -> str:
    """The id of the process that listens there."""
    return os.path.basename(socket).partition("-")[0]


async def live_threads() -> list[Json]:
    """The summary of each open thread. Its `socket` is that of its adapter."""
    rows: list[Json] = []

    async def ask(path: str) -> None:
        pid = adapter_of(path)
        try:
            with trio.fail_after(ANSWER_SECONDS):
                async with connected(sockets.connect(path, ANSWER_SECONDS)) as adapter:
                    rows.extend({"relayed": False, **row, "socket": path} for row in await adapter.call("threads/list"))
        except (FileNotFoundError, ConnectionError, Failure):
            if pid.isdecimal() and not psutil.pid_exists(int(pid)):
                sockets.remove(path)
        except (trio.TooSlowError, OSError) as error:
            why = str(error) or f"no answer in {ANSWER_SECONDS} s"
            log.warning("The threads of process %s are left out: %s.", pid, why)

    async with trio.open_nursery() as nursery:
        for entry in scan(sockets.sockets_folder()):
            if entry.name.endswith(".sock"):
                nursery.start_soon(ask, entry.path)
    # What `acptree agent` relays can be an acptree, which knows its threads better.
    held = {row["id"] for row in rows if not row["relayed"]}
    return [row for row in rows if not (row["relayed"] and row["id"] in held)]


def by_prefix(rows: Iterable[Json], prefix: str) -> Json | None:
    """The one row whose `id` is or begins with `prefix`, if any. Raises a Failure if there are several."""
    found = [row for row in rows if prefix and row["id"].startswith(prefix)]
    found = [row for row in found if row["id"] == prefix] or found
    if len(found) > 1:
        some = ", ".join(sorted(row["id"] for row in found)[:5])
        raise Failure("ambiguous", f"{len(found)} threads have an id that begins with {prefix}, such as {some}.")
    return found[0] if found else None


class LiveThread:
    """An open thread of some adapter. Each method raises an RpcError with words for the user."""

    def __init__(self, adapter: AdapterClient, row: Json) -> None:
        self.adapter, self.row = adapter, row
        self.id: str = row["id"]

    async def call(self, verb: str, **params: Any) -> Any:
        return await self.adapter.call(f"threads/{verb}", id=self.id, **params)

    async def queue(self, text: str) -> None:
        await self.call("prompt", text=text, wait=False)

    async def turn(self, text: str, on_update: Callable[[Json], None], on_question: Callable[[Json], None]) -> str:
        """Queue a prompt, and return its stop reason. `on_update` gets the ACP v1 updates of that turn alone.

        `on_question` is told of each question that the thread waits on.
        Cancelling this stops the turn if it has begun, and otherwise takes the prompt out of the queue.
        """
        began = False

        def listen(method: str, params: Any) -> None:
            nonlocal began
            began |= method == "threads/accepted"
            if began and method == "session/update":
                on_update(params["update"])
            elif method == "threads/state" and params["questions"]:
                on_question(params["questions"][0])

        self.adapter.listen = listen
        return str((await self.call("prompt", text=text, wait=True))["stopReason"])


@asynccontextmanager
async def reach(row: Json) -> AsyncIterator[LiveThread]:
    """The thread of one row of `live_threads`."""
    try:
        connection = sockets.connect(row["socket"], ANSWER_SECONDS)
    except OSError:
        raise Failure("disconnected", f"The acptree that held {row['id']} has ended.", code=NOT_FOUND) from None
    async with connected(connection) as adapter:
        yield LiveThread(adapter, row)
