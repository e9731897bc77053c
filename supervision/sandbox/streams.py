"""Serving connections, and joining two of them."""

import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

BROKEN = (OSError, trio.BrokenResourceError, trio.ClosedResourceError)
BUFFER = 1 << 18
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


async def serve_each(
    listener: trio.socket.SocketType,
    serve: Callable[[trio.SocketStream], Awaitable[None]],
    connections: trio.Nursery | None = None,
) -> None:
    """Serve the connections of a listening socket, and close it at the end. One that breaks concerns no other.

    In a nursery of their own, the connections outlast the listener.
    """

    async def serve_one(stream: trio.SocketStream) -> None:
        with suppress(*BROKEN):
            await serve(stream)

    await trio.serve_listeners(serve_one, [trio.SocketListener(listener)], handler_nursery=connections)


async def _receive(source: trio.SocketStream, target: trio.SocketStream) -> bytes:
    try:
        return bytes(await source.receive_some(BUFFER))
    except trio.BrokenResourceError:
        # After an orderly close, the target would take what it has got for the whole.
        target.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        raise


async def join(one: trio.SocketStream, other: trio.SocketStream) -> None:
    """Pass on what each sends until both have finished, or one breaks."""

    async def pass_on(source: trio.SocketStream, target: trio.SocketStream) -> None:
        try:
            while data := await _receive(source, target):
                await target.send_all(data)
            await target.send_eof()
        except BROKEN:
            both.cancel_scope.cancel()

    async with trio.open_nursery() as both:
        both.start_soon(pass_on, one, other)
        both.start_soon(pass_on, other, one)
