"""A byte stream that outlives the WebSockets that carry it, so that a dropped link loses and doubles nothing.

Only `acptree serve` and `acptree connect` speak this, in binary frames. Each frame has a kind and a byte offset. Each
side keeps what the other has not acknowledged, and a new socket begins with both saying how much they have received.
"""

import enum
import struct
from collections import deque
from contextlib import suppress

import trio
from trio_websocket import ConnectionClosed, WebSocketConnection

from acptree.protocol.jsonrpc.framing import MAX_MESSAGE_BYTES

LINK_HEADER = "acptree-link"
RESUME_HEADER = "acptree-resume"

# A slow reader soon slows the writer. While the link is down the work goes on for much longer.
WINDOW_BYTES = 2 << 20
BACKLOG_BYTES = MAX_MESSAGE_BYTES
CHUNK_BYTES = 1 << 16
HEARTBEAT_SECONDS = 10
SILENCE_SECONDS = 30

_HEADER = struct.Struct(">BQ")


class Kind(enum.IntEnum):
    HELLO = 1  # the bytes received so far
    DATA = 2  # the offset of the bytes that follow
    ACK = 3  # the bytes consumed so far
    END = 4  # the length of the whole stream


class _OutOfStep(Exception):
    pass


class Resumable(trio.abc.SendStream, trio.abc.ReceiveStream):
    def __init__(self) -> None:
        self.ever_connected = False
        self.ended = False  # no more will be received
        self._connected = False
        self._unacknowledged = bytearray()
        self._acknowledged = self._sent = 0
        self._inbox: deque[bytes] = deque()
        self._received = self._consumed = self._reported = 0
        self._finishing = self._finished = self._abandoned = False
        self._socket = trio.CancelScope()
        self._one_socket = trio.StrictFIFOLock()
        self._readable = trio.lowlevel.ParkingLot()
        self._sendable = trio.lowlevel.ParkingLot()
        self._writable = trio.lowlevel.ParkingLot()

    # The stream

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        self._unacknowledged += data
        self._sendable.unpark()
        await self.wait_send_all_might_not_block()

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()
        while not self._abandoned:
            if len(self._unacknowledged) <= (WINDOW_BYTES if self._connected else BACKLOG_BYTES):
                return
            await self._writable.park()
        raise trio.BrokenResourceError

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        await trio.lowlevel.checkpoint()
        while not (self._inbox or self.ended):
            await self._readable.park()
        data = self._inbox.popleft() if self._inbox else b""
        self._consumed += len(data)
        if self._consumed - self._reported >= CHUNK_BYTES:
            self._sendable.unpark()
        return data

    async def aclose(self) -> None:
        """End our direction. Returns once that has been sent, or the stream is abandoned."""
        self._finishing = True
        self._sendable.unpark()
        while not (self._finished or self._abandoned):
            await self._writable.park()

    def abandon(self) -> None:
        """No socket will come any more."""
        self.ended = self._abandoned = True
        self._socket.cancel()
        self._readable.unpark_all()
        self._writable.unpark_all()

    # Its sockets

    async def carry(self, socket: WebSocketConnection) -> None:
        """Use `socket` until it is lost or falls silent, or another takes its place."""
        self._socket.cancel()
        self._socket = scope = trio.CancelScope(deadline=trio.current_time() + SILENCE_SECONDS)
        with scope:
            async with self._one_socket:
                try:
                    await socket.send_message(_HEADER.pack(Kind.HELLO, self._received))
                    await self._listen(socket, scope)
                except* (ConnectionClosed, _OutOfStep):
                    pass
                finally:
                    self._connected = False
                    self._writable.unpark_all()

    async def _listen(self, socket: WebSocketConnection, scope: trio.CancelScope) -> None:
        async with trio.open_nursery() as nursery:
            while not self._abandoned:
                frame = await socket.get_message()
                scope.relative_deadline = SILENCE_SECONDS
                if isinstance(frame, str) or len(frame) < _HEADER.size:
                    raise _OutOfStep
                kind, offset = _HEADER.unpack_from(frame)
                kept = self._acknowledged <= offset <= self._acknowledged + len(self._unacknowledged)
                if kind == Kind.HELLO and kept and not self._connected:
                    self._sent = offset
                    self._connected = True
                    self.ever_connected = True
                    nursery.start_soon(self._speak, socket)
                elif kind == Kind.ACK and kept and offset <= self._sent:
                    del self._unacknowledged[: offset - self._acknowledged]
                    self._acknowledged = offset
                    self._writable.unpark_all()
                elif kind in (Kind.DATA, Kind.END) and offset == self._received:
                    self._take(frame[_HEADER.size :], last=kind == Kind.END)
                else:
                    raise _OutOfStep
            nursery.cancel_scope.cancel()

    def _take(self, data: bytes, *, last: bool) -> None:
        if self._received - self._consumed > 4 * BACKLOG_BYTES:
            raise _OutOfStep  # The other side does not keep to the window.
        if data:
            self._inbox.append(data)
            self._received += len(data)
        if last:
            self.ended = True
        self._readable.unpark()

    async def _speak(self, socket: WebSocketConnection) -> None:
        said_end = False
        heartbeat = trio.current_time()
        with suppress(ConnectionClosed):
            while True:
                at = self._sent - self._acknowledged
                if self._consumed - self._reported >= CHUNK_BYTES or trio.current_time() >= heartbeat:
                    self._reported = self._consumed
                    heartbeat = trio.current_time() + HEARTBEAT_SECONDS
                    await socket.send_message(_HEADER.pack(Kind.ACK, self._reported))
                elif at < len(self._unacknowledged):
                    chunk = self._unacknowledged[at : at + CHUNK_BYTES]
                    frame = _HEADER.pack(Kind.DATA, self._sent) + chunk
                    self._sent = self._sent + len(chunk)
                    await socket.send_message(frame)
                elif self._finishing and not said_end:
                    await socket.send_message(_HEADER.pack(Kind.END, self._sent))
                    said_end = self._finished = True
                    self._writable.unpark_all()
                else:
                    with trio.move_on_at(heartbeat):
                        await self._sendable.park()
