"""The WebSocket server: it admits editors, and keeps the links of `acptree connect` while they are down."""

import logging
import ssl
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol

import trio
import trio_websocket

from acptree.actors.remote.own_clients import is_own
from acptree.protocol.transport.http_auth import MAX_HEAD_BYTES, AccessPolicy, Admitted, Reply
from acptree.protocol.transport.lines import Lines, Transport
from acptree.protocol.transport.resumable import LINK_HEADER, Resumable
from acptree.protocol.transport.websocket import CLOSE_SECONDS, Socket, accept, keep_alive
from acptree.supervision.actor import Actor
from acptree.supervision.blocking import off_loop
from acptree.supervision.policy import Policy, Restart

log = logging.getLogger(__name__)

# Without its listener a server is alive and deaf, and no service manager would notice.
POLICY = Policy(restart=Restart.NEVER, ends_parent=True)

HANDSHAKE_SECONDS = 10
MAX_HANDSHAKES = 256
GOING_AWAY = 1001
STOP_SECONDS = 5


class Service(Protocol):
    """What is served."""

    resumable: bool

    async def attend(self, transport: Transport, name: str, for_good: Callable[[], bool]) -> None:
        """Serve one editor until its input ends. `for_good` then says whether it may still come back for its work."""

    def drain(self) -> bool:
        """Take no new work. True once what is under way has ended."""


class _Endable:
    """A transport whose input the server can end, while its output still flows."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._ended = False
        self._reading = trio.CancelScope()

    def end(self) -> None:
        self._ended = True
        self._reading.cancel()

    async def receive(self) -> list[bytes]:
        with trio.CancelScope() as self._reading:
            return [] if self._ended else await self._transport.receive()
        return []

    async def send(self, frames: list[bytes]) -> None:
        await self._transport.send(frames)


class Listener:
    def __init__(self, service: Service, access: AccessPolicy, tls: ssl.SSLContext | None, grace: float) -> None:
        self.draining = False
        self._service = service
        self._access = access
        self._tls = tls
        self._grace = grace
        self._handshakes: dict[trio.CancelScope, None] = {}
        self._links: dict[str, tuple[Resumable, trio.CancelScope]] = {}
        self._carriers: dict[str, object] = {}
        self._dropped: dict[str, str] = {}  # the names of the links that are down
        self._names: dict[str, str] = {}
        self._editors: set[_Endable] = set()
        self._stopping = False

    async def run(self, listener: trio.SocketListener, actor: Actor) -> None:
        self._actor = actor
        actor.facts = lambda: {"dropped": " ".join(self._dropped.values())}
        async with trio.open_nursery() as self._tasks:
            await trio.serve_listeners(self._contained, [listener], handler_nursery=self._tasks)

    async def stop(self) -> None:
        """End every editor's connection in good order."""
        self._stopping = self.draining = True
        with trio.move_on_after(STOP_SECONDS):
            while self._editors:
                for editor in self._editors:
                    editor.end()
                await trio.sleep(0.02)

    async def _contained(self, stream: trio.SocketStream) -> None:
        try:
            await self._serve(stream)
        except* (trio.BrokenResourceError, trio.ClosedResourceError, trio_websocket.ConnectionClosed, OSError) as lost:
            log.debug("A client went away: %r", lost.exceptions[0])
        except* Exception:
            log.exception("A client's connection failed")

    async def _serve(self, plain: trio.SocketStream) -> None:
        name = ":".join(map(str, plain.socket.getpeername()[:2]))
        ports = plain.socket.getpeername()[1], plain.socket.getsockname()[1]
        stream: trio.abc.Stream = plain
        if self._tls:
            stream = trio.SSLStream(plain, self._tls, server_side=True, https_compatible=True)
        async with trio.open_nursery() as nursery:
            # The oldest gives way, so that stalled handshakes cannot keep a prompt client out.
            if len(self._handshakes) >= MAX_HANDSHAKES:
                oldest = next(iter(self._handshakes))
                del self._handshakes[oldest]
                oldest.cancel()
            opened = None
            with trio.move_on_after(HANDSHAKE_SECONDS) as handshake:
                self._handshakes[handshake] = None
                try:
                    opened = await self._shake_hands(stream, name, ports, nursery)
                finally:
                    self._handshakes.pop(handshake, None)
            if opened:
                socket, link = opened
                await (self._carry(socket, link, name) if link else self._attend_socket(socket, name))
            nursery.cancel_scope.cancel()

    async def _shake_hands(
        self, stream: trio.abc.Stream, name: str, ports: tuple[int, int], nursery: trio.Nursery
    ) -> tuple[trio_websocket.WebSocketConnection, str | None] | None:
        head = b""
        while b"\r\n\r\n" not in head and len(head) < MAX_HEAD_BYTES:
            data = await stream.receive_some(4096)
            if not data:
                break
            head += data
        verdict = self._access.judge(head, draining=self.draining)
        if isinstance(verdict, Admitted) and await off_loop(is_own, *ports, abandon=True):
            verdict = Reply(403, "This client was started by an agent of this server, which may not steer itself.")
        if isinstance(verdict, Admitted) and verdict.resumes and verdict.link not in self._links:
            verdict = Reply(410, "This link has ended.")
        if isinstance(verdict, Reply):
            log.info("Answered %s with HTTP %d", name, verdict.status)
            await stream.send_all(bytes(verdict))
            return None
        link = verdict.link if self._service.resumable else None
        headers = {"Acp-Connection-Id": str(uuid.uuid4()), **({LINK_HEADER: link} if link else {})}
        return await accept(nursery, stream, head, headers), link

    async def _attend(
        self, transport: Transport, name: str, for_good: Callable[[], bool], close: Callable[[], Awaitable[None]]
    ) -> None:
        editor = _Endable(transport)
        self._editors.add(editor)
        try:
            await self._service.attend(editor, name, for_good)
            with trio.move_on_after(CLOSE_SECONDS), suppress(trio.BrokenResourceError):
                await close()
        finally:
            self._editors.discard(editor)

    async def _attend_socket(self, socket: trio_websocket.WebSocketConnection, name: str) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(keep_alive, socket)
            await self._attend(Socket(socket), name, lambda: self._stopping, lambda: socket.aclose(GOING_AWAY))
            nursery.cancel_scope.cancel()

    async def _carry(self, socket: trio_websocket.WebSocketConnection, link_id: str, name: str) -> None:
        if link_id not in self._links:
            self._links[link_id] = (Resumable(), trio.CancelScope())
            self._names[link_id] = name
            self._tasks.start_soon(self._keep_link, link_id, name)
        link, grace = self._links[link_id]
        self._carriers[link_id] = socket
        grace.deadline = float("inf")
        self._dropped.pop(link_id, None)
        self._actor.touch()
        try:
            await link.carry(socket)
        finally:
            if self._carriers.get(link_id) is socket:
                grace.deadline = trio.current_time() + self._grace
                self._dropped[link_id] = self._names[link_id]
                self._actor.touch()

    async def _keep_link(self, link_id: str, name: str) -> None:
        """A link ends when its editor says so or its grace time is up. Either way nobody is coming back."""
        link, grace = self._links[link_id]

        async def expire() -> None:
            with grace:
                await trio.sleep_forever()
            link.abandon()

        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(expire)
                await self._attend(Lines(link, link), name, lambda: True, link.aclose)
                nursery.cancel_scope.cancel()
        finally:
            link.abandon()
            del self._links[link_id], self._carriers[link_id], self._names[link_id]
            self._dropped.pop(link_id, None)
