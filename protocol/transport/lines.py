"""What carries messages: the interface, its form over byte streams, and the one writer that each stream has."""

from collections.abc import Callable
from typing import Protocol

import trio

from acptree.protocol.jsonrpc.framing import LineSplitter

HIGH_WATER_BYTES = 1 << 20

# Sees each frame as it passes; the flag says whether it is going out.
Tap = Callable[[bool, bytes], None]


class Transport(Protocol):
    """Frames in both directions. One task may receive while another sends."""

    async def receive(self) -> list[bytes]:
        """The frames that have arrived, at least one; none means the end. One over the limit is an `Oversized`."""

    async def send(self, frames: list[bytes]) -> None:
        """Send frames in order. Raises trio.BrokenResourceError or trio.ClosedResourceError when the link is gone."""


class Lines:
    """One frame per line, over a pair of byte streams."""

    def __init__(self, source: trio.abc.ReceiveStream, sink: trio.abc.SendStream) -> None:
        self._source = source
        self._sink = sink
        self._splitter = LineSplitter()

    async def receive(self) -> list[bytes]:
        try:
            while data := await self._source.receive_some():
                lines = self._splitter.feed(bytes(data))
                if lines:
                    return lines
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            pass
        return self._splitter.finish()

    async def send(self, frames: list[bytes]) -> None:
        await self._sink.send_all(b"\n".join([*frames, b""]))


class Tapped:
    """A transport that shows its traffic to `tap`."""

    def __init__(self, transport: Transport, tap: Tap) -> None:
        self._transport = transport
        self._tap = tap

    async def receive(self) -> list[bytes]:
        frames = await self._transport.receive()
        for frame in frames:
            self._tap(False, frame)
        return frames

    async def send(self, frames: list[bytes]) -> None:
        for frame in frames:
            self._tap(True, frame)
        await self._transport.send(frames)


class Outbox:
    """Frames waiting for a transport. Any task may `put`, in order and without blocking; only `run` writes.

    A producer of volume awaits `room` between batches, so that a slow reader slows it instead of growing this buffer.
    """

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._frames: list[bytes] = []
        self._filled = trio.lowlevel.ParkingLot()
        self._drained = trio.lowlevel.ParkingLot()
        self.size = 0
        self.closed = False

    def put(self, frame: bytes) -> None:
        if not self.closed:
            self._frames.append(frame)
            self.size += len(frame)
            if self._filled:
                self._filled.unpark()

    async def room(self, limit: int = HIGH_WATER_BYTES) -> None:
        """Wait until at most `limit` bytes are unsent, or the link is gone."""
        while self.size > limit:
            await self._drained.park()

    async def run(self) -> None:
        """Write until the link breaks."""
        try:
            while True:
                while not self._frames:
                    await self._filled.park()
                frames = self._frames
                self._frames = []
                size = self.size
                await self._transport.send(frames)
                self.size -= size
                self._drained.unpark_all()
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            pass
        finally:
            self.closed = True
            self.size = 0
            self._frames = []
            self._drained.unpark_all()
