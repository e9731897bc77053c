"""Running a client's peer for the length of a block."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from acptree.protocol.jsonrpc.peer import Peer

FLUSH_SECONDS = 0.5


@asynccontextmanager
async def running(peer: Peer) -> AsyncIterator[None]:
    """Run a peer, which goes on while the block is being cancelled. What the block raises comes out as it is."""
    talking = trio.CancelScope(shield=True)

    async def talk() -> None:
        with talking:
            await peer.run()

    try:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(talk)
            try:
                yield
            finally:
                # A request that was cancelled is still to be withdrawn.
                with trio.move_on_after(FLUSH_SECONDS, shield=True):
                    await peer.outbox.room(0)
                talking.cancel()
    except BaseExceptionGroup as group:
        raise group.exceptions[0] from None
