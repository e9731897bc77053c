"""ACP over WebSocket: one message in each text frame."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import trio
import trio_websocket

from acptree.protocol.errors import Failure
from acptree.protocol.framing import MAX_MESSAGE_BYTES, Oversized

# Both ends must pass these to trio-websocket, whose own limit is 1 MiB. It can only refuse a message by closing the
# socket, so its limit lies well past ours: in between, the message gets an error and the connection lives.
MAX_FRAME_BYTES = 2 * MAX_MESSAGE_BYTES
RECEIVE_BYTES = 1 << 18

CLOSE_SECONDS = 1.0


class Socket:
    """A Transport over an open connection, at either end. Binary frames are ignored."""

    def __init__(self, connection: trio_websocket.WebSocketConnection) -> None:
        self.connection = connection

    async def receive(self) -> list[bytes]:
        try:
            while not isinstance(message := await self.connection.get_message(), str):
                pass
        except trio_websocket.ConnectionClosed:
            return []
        frame = message.encode()
        return [frame if len(frame) <= MAX_MESSAGE_BYTES else Oversized(frame[:512])]

    async def send(self, frames: list[bytes]) -> None:
        try:
            for frame in frames:
                await self.connection.send_message(frame.decode(errors="replace"))
        except trio_websocket.ConnectionClosed as error:
            raise trio.BrokenResourceError from error


def public_form(url: str) -> str:
    """`url` without the parts that may hold a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


@asynccontextmanager
async def dial(
    url: str, token: str | None = None, *, headers: Mapping[str, str] | None = None, seconds: float = 30
) -> AsyncIterator[Socket]:
    """Connect to a ws:// or wss:// URL for the length of the block. What the block raises comes out unwrapped.

    Raises a Failure of kind `refused` (with `status`) if the server turns the upgrade down, or else `unreachable`.
    """
    sent = {**(headers or {}), **({"Authorization": f"Bearer {token}"} if token else {})}
    connection = None
    try:
        async with trio.open_nursery() as nursery:
            with trio.fail_after(seconds):
                connection = await trio_websocket.connect_websocket_url(
                    nursery,
                    url,
                    extra_headers=[(name.encode(), value.encode()) for name, value in sent.items()],
                    max_message_size=MAX_FRAME_BYTES,
                    receive_buffer_size=RECEIVE_BYTES,
                )
            try:
                yield Socket(connection)
            finally:
                with trio.move_on_after(CLOSE_SECONDS, shield=True):
                    await connection.aclose()
                nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        error = group.exceptions[0]
        if connection is None and isinstance(error, Exception):
            raise _not_connected(public_form(url), error, seconds) from None
        if len(group.exceptions) == 1:
            raise error from error.__cause__
        raise


def _not_connected(url: str, error: Exception, seconds: float) -> Failure:
    if isinstance(error, trio_websocket.ConnectionRejected):
        status = error.status_code
        advice = " Check the token." if status == 401 else ""
        return Failure("refused", f"{url} refused the connection with HTTP {status}.{advice}", status=status)
    cause = f"no answer in {seconds:g} s" if isinstance(error, trio.TooSlowError) else error.__cause__ or error
    return Failure("unreachable", f"Could not connect to {url}: {cause}")
