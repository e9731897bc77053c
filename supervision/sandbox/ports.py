"""The ports of loopback that cross between the sandbox's network and the user's, each under its own number."""

import errno
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import trio

from acptree.supervision.blocking import off_loop
from acptree.supervision.process.listening import Listening, listening
from acptree.supervision.sandbox.streams import join, serve_each

LOOPBACKS = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
# The holder tells of a `listen` just before it is carried out.
SETTLE_SECONDS = 0.02
POLL_SECONDS = 0.5
MOST_PORTS = 64
TAKEN = (
    "A command in the sandbox listens on port {0}, which cannot be opened on this machine ({1}).\n"
    "Other commands reach it, but your browser does not. Have it use another port."
)


class Ports:
    """`pid` is a process in the sandbox's network, and `socket_inside` makes a socket there."""

    def __init__(
        self,
        pid: int,
        socket_inside: Callable[[int], Awaitable[trio.socket.SocketType]],
        beside: Callable[[Callable[[], Awaitable[object]]], None],
        warn: Callable[[str], None],
    ) -> None:
        self._pid = pid
        self._socket_inside = socket_inside
        self._beside = beside
        self._warn = warn
        self._ours: set[int] = set()  # the inodes of our own sockets inside
        self._inward: dict[int, trio.CancelScope] = {}  # by the port of a server inside
        self._outward: dict[int, trio.CancelScope] = {}
        self._servers: dict[int, Listening] = {}
        self._taken: set[int] = set()  # of which the user has been told
        self._news = trio.Event()
        beside(self._follow)

    async def listen_inside(self, port: int, family: socket.AddressFamily = socket.AF_INET) -> trio.socket.SocketType:
        made = await self._socket_inside(family)
        self._ours.add(os.fstat(made.fileno()).st_ino)
        return await _listening(made, port)

    # A server inside, for the user

    def look_soon(self) -> None:
        self._news.set()

    async def _follow(self) -> None:
        has_news = False
        while True:
            with trio.move_on_after(POLL_SECONDS if self._servers or has_news else float("inf")):
                await self._news.wait()
                await trio.sleep(SETTLE_SECONDS)
            has_news = self._news.is_set()
            self._news = trio.Event()
            found = await off_loop(listening, self._pid, abandon=True)
            self._servers = {each.port: each for each in found if each.inode not in self._ours}
            self._taken &= self._servers.keys()
            for port in self._inward.keys() - self._servers.keys():
                self._inward.pop(port).cancel()
            for port in sorted(self._servers.keys() - self._inward.keys())[: MOST_PORTS - len(self._inward)]:
                await self._open_inward(port)

    async def _open_inward(self, port: int) -> None:
        listeners: list[trio.socket.SocketType] = []
        for family in LOOPBACKS:
            try:
                listeners.append(await _listening(trio.socket.socket(family), port))
            except OSError as error:
                # A machine may lack IPv6. If it has it, a browser tries that first.
                if listeners and error.errno != errno.EADDRINUSE:
                    break
                for each in listeners:
                    each.close()
                if port not in self._taken:
                    self._taken.add(port)
                    self._warn(TAKEN.format(port, error.strerror))
                return
        self._inward[port] = self._serve(listeners, partial(self._pass_in, port), lets_finish=True)

    async def _pass_in(self, port: int, user: trio.SocketStream) -> None:
        server = self._servers.get(port)
        if server:
            with await self._socket_inside(server.family) as inside:
                await inside.connect((server.address, port))
                await join(user, trio.SocketStream(inside))

    # A service of the user's, for commands

    async def let_out(self, ports: set[int]) -> None:
        for port in self._outward.keys() - ports:
            self._outward.pop(port).cancel()
        for port in ports - self._outward.keys():
            listeners = []
            for family in LOOPBACKS:
                with suppress(OSError):  # A command serves that port itself.
                    listeners.append(await self.listen_inside(port, family))
            if listeners:
                self._outward[port] = self._serve(listeners, partial(_pass_out, port), lets_finish=False)

    def _serve(
        self,
        listeners: list[trio.socket.SocketType],
        serve: Callable[[trio.SocketStream], Awaitable[None]],
        *,
        lets_finish: bool,
    ) -> trio.CancelScope:
        """Return a scope whose cancel closes the listeners, and also their connections unless it `lets_finish`."""
        scope = trio.CancelScope()

        async def run() -> None:
            async with trio.open_nursery() as lasting:
                with scope:
                    async with trio.open_nursery() as serving:
                        for listener in listeners:
                            serving.start_soon(serve_each, listener, serve, lasting if lets_finish else None)

        self._beside(run)
        return scope


async def _pass_out(port: int, command: trio.SocketStream) -> None:
    async with await trio.open_tcp_stream("localhost", port) as service:
        await join(command, service)


async def _listening(made: trio.socket.SocketType, port: int) -> trio.socket.SocketType:
    try:
        made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        await made.bind((LOOPBACKS[made.family], port))
        made.listen(socket.SOMAXCONN)
    except BaseException:
        made.close()
        raise
    return made
