"""A transport between two peers in one process."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio


class InMemory:
    """One end of the link. A send waits until the other end receives."""

    def __init__(self, inward: trio.MemoryReceiveChannel[list[bytes]], outward: trio.MemorySendChannel[list[bytes]]):
        self._inward = inward
        self._outward = outward

    async def receive(self) -> list[bytes]:
        try:
            return await self._inward.receive()
        except (trio.EndOfChannel, trio.ClosedResourceError):
            return []

    async def send(self, frames: list[bytes]) -> None:
        await self._outward.send(frames)


@contextmanager
def memory_link() -> Iterator[tuple[InMemory, InMemory]]:
    """A client's end and a server's. After the block the server sees that the client has gone."""
    to_server, from_client = trio.open_memory_channel[list[bytes]](0)
    to_client, from_server = trio.open_memory_channel[list[bytes]](0)
    with to_server, from_server:
        yield InMemory(from_server, to_server), InMemory(from_client, to_client)
