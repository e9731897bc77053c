"""The private socket through which terminals reach an adapter's open threads. Each gets a connection, as a guest."""

import logging
import os
from collections.abc import Callable, Iterable
from functools import cache, partial

import trio

from acptree.actors.connection.actor import POLICY, Connection
from acptree.actors.connection.admission import INSIDE, PrivateListener
from acptree.actors.connection.sockets import sockets_folder
from acptree.actors.session.actor import Session
from acptree.actors.session.registry import OpenThreads
from acptree.protocol.jsonrpc.peer import Handler
from acptree.protocol.transport.lines import Lines, Transport
from acptree.supervision.actor import Actor, ChildSpec

log = logging.getLogger(__name__)

Threads = Callable[[], Iterable[Session]]


def _thread_side(pid: int, threads: Threads) -> Handler:
    from acptree.actors.delegation.thread_side import ThreadSide  # Most threads never delegate.

    return ThreadSide(pid, threads)


async def serve_guest(
    parent: Actor, transport: Transport, threads: Threads, name: str, *, may_steer: bool, pid: int | None = None
) -> None:
    """Serve one terminal until it has gone."""
    delegates = cache(partial(_thread_side, pid, threads)) if pid else None
    only_looks = None if may_steer else INSIDE
    connection = Connection(transport, OpenThreads(threads), only_looks=only_looks, delegates=delegates)
    actor = parent.start(ChildSpec("terminal", name, connection.run, POLICY))
    await connection.peer.ended.wait()
    await actor.stop("the terminal has gone")


async def serve_terminals(actor: Actor, threads: Threads) -> None:
    """Listen until cancelled. An adapter that cannot listen runs all the same."""

    async def serve(stream: trio.SocketStream, pid: int, inside: bool) -> None:
        await serve_guest(actor, Lines(stream, stream), threads, f"of process {pid}", may_steer=not inside, pid=pid)

    try:
        listener = PrivateListener(os.path.join(sockets_folder(), f"{os.getpid()}-{os.urandom(4).hex()}.sock"))
    except OSError as error:
        log.warning("`acptree threads` will not reach this adapter: %s", error)
        return
    async with trio.open_nursery() as nursery:
        listening = trio.CancelScope(shield=True)

        async def listen() -> None:
            with listening:
                await listener.run(serve)

        nursery.start_soon(listen)
        try:
            await trio.sleep_forever()
        finally:
            await actor.stop_children()  # Their last answers need their sockets.
            listening.cancel()
