"""ACP over WebSocket: one message in each text frame."""

import math
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import cast
from urllib.parse import urlsplit

import trio
import trio_websocket

from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import MAX_MESSAGE_BYTES, Oversized

# Both ends must pass these to trio-websocket, whose own limit is 1 MiB. It can only refuse a message by closing the
# socket, so its limit lies well past ours: in between, the message gets an error and the connection lives.
MAX_FRAME_BYTES = 2 * MAX_MESSAGE_BYTES
RECEIVE_BYTES = 1 << 18

CLOSE_SECONDS = 1.0
PING_SECONDS = 20
PONG_SECONDS = 60


class Socket:
    """A Transport over an open connection, at either end. Binary frames are ignored."""

    def __init__(self, connection: trio_websocket.WebSocketConnection) -> None:
        self.connection = connection

    async def receive(self) -> list[bytes]:
        try:
            message = await self.connection.get_message()
            while not isinstance(message, str):
                message = await self.connection.get_message()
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


class _Opening(trio.abc.Stream):
    """A stream whose `head` has already been read. trio-websocket would wait for ever if it ended in mid-handshake."""

    def __init__(self, stream: trio.abc.Stream, head: bytes = b"") -> None:
        self.opened = False
        self._stream = stream
        self._head = head

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        data: bytes | bytearray
        data = self._head
        self._head = b""
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            data = data or await self._stream.receive_some(max_bytes)
        if not (data or self.opened):
            raise ConnectionError("the connection was closed during the handshake")
        return data

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._stream.send_all(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await self._stream.aclose()


def _encoded(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in headers.items()]


async def accept(
    nursery: trio.Nursery, stream: trio.abc.Stream, head: bytes, headers: Mapping[str, str]
) -> trio_websocket.WebSocketConnection:
    """Complete the upgrade whose request, `head`, has been read from `stream`."""
    opening = _Opening(stream, head)
    request = await trio_websocket.wrap_server_stream(
        nursery, opening, max_message_size=MAX_FRAME_BYTES, receive_buffer_size=RECEIVE_BYTES
    )
    opening.opened = True
    return await request.accept(extra_headers=_encoded(headers))


def trusted_roots() -> ssl.SSLContext:
    """The system's. Python's own default has none on macOS, until the user has run a script of its installer."""
    import httpx2

    return httpx2.create_ssl_context()


async def _open(
    nursery: trio.Nursery, url: str, headers: Mapping[str, str], tls: ssl.SSLContext | None
) -> trio_websocket.WebSocketConnection:
    parts = urlsplit(url)
    if parts.scheme not in ("ws", "wss") or not parts.hostname:
        raise ValueError("it is not a ws:// or wss:// URL")
    stream: trio.abc.Stream = await trio.open_tcp_stream(
        parts.hostname, parts.port or (443 if parts.scheme == "wss" else 80)
    )
    try:
        if parts.scheme == "wss":
            context = tls or trusted_roots()
            stream = trio.SSLStream(stream, context, server_hostname=parts.hostname, https_compatible=True)
            await stream.do_handshake()
        opening = _Opening(stream)
        connection = await trio_websocket.wrap_client_stream(
            nursery,
            cast("trio.SocketStream", opening),
            parts.netloc.rpartition("@")[2],
            (parts.path or "/") + (f"?{parts.query}" if parts.query else ""),
            extra_headers=_encoded(headers),
            max_message_size=MAX_FRAME_BYTES,
            receive_buffer_size=RECEIVE_BYTES,
        )
    except BaseException:
        await trio.aclose_forcefully(stream)
        raise
    opening.opened = True
    return connection


async def keep_alive(connection: trio_websocket.WebSocketConnection) -> None:
    """Ping until the socket closes, and close it if the other end has vanished or has stopped reading."""
    with suppress(trio_websocket.ConnectionClosed), trio.CancelScope() as scope:
        while True:
            await trio.sleep(PING_SECONDS)
            scope.relative_deadline = PONG_SECONDS
            await connection.ping()
            scope.deadline = math.inf
    with trio.move_on_after(CLOSE_SECONDS):
        await connection.aclose(1008, "no answer to a ping")


def public_form(url: str) -> str:
    """A URL without the parts that may hold a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


@asynccontextmanager
async def dial(
    url: str,
    token: str | None = None,
    *,
    headers: Mapping[str, str] | None = None,
    seconds: float = 30,
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator[Socket]:
    """Connect to a ws:// or wss:// URL for the length of the block. What the block raises comes out unwrapped.

    Raises a Failure of kind `refused` (with `status`) if the server turns the upgrade down, or else `unreachable`.
    """
    sent = {**(headers or {}), **({"Authorization": f"Bearer {token}"} if token else {})}
    connection = None
    try:
        async with trio.open_nursery() as nursery:
            with trio.fail_after(seconds):
                connection = await _open(nursery, url, sent, tls)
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
        said = (error.body or b"").decode(errors="replace").strip()
        if status == 403 and said.isprintable():
            advice = f" {said[:200]}".rstrip()
        return Failure("refused", f"{url} refused the connection with HTTP {status}.{advice}", status=status)
    cause = f"no answer in {seconds:g} s" if isinstance(error, trio.TooSlowError) else error.__cause__ or error
    if isinstance(cause, ExceptionGroup):  # One for each of the host's addresses. Its own text gives no reason.
        cause = cause.exceptions[0]
    return Failure("unreachable", f"Could not connect to {url}: {cause}")
