"""Serving connections, and joining two of them."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

BROKEN = (OSError, trio.BrokenResourceError, trio.ClosedResourceError)
BUFFER = 1 << 18


async def serve_each(listener: trio.socket.SocketType, serve: Callable[[trio.SocketStream], Awaitable[None]]) -> None:
    """Serve the connections of a listening socket, and close it at the end. One that breaks concerns no other."""

    async def serve_one(stream: trio.SocketStream) -> None:
        with suppress(*BROKEN):
            await serve(stream)

    await trio.serve_listeners(serve_one, [trio.SocketListener(listener)])


async def join(one: trio.SocketStream, other: trio.SocketStream) -> None:
    """Pass on what each sends until both have finished, or one breaks."""

    async def pass_on(source: trio.SocketStream, target: trio.SocketStream) -> None:
        try:
            while data := await source.receive_some(BUFFER):
                await target.send_all(data)
            await target.send_eof()
        except BROKEN:
            both.cancel_scope.cancel()

    async with trio.open_nursery() as both:
        both.start_soon(pass_on, one, other)
        both.start_soon(pass_on, other, one)
