"""Threads that another host holds, as the one from before an upgrade does.

An editor that loads one is joined to it: we enter that host as the editor's entry would have, and pass on whatever
names the thread. So the two versions need to agree only on the list of threads, an entry's first line and ACP.
"""

import logging
import math
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import trio

from acptree.actors.connection import sockets
from acptree.actors.connection.actor import Connection
from acptree.actors.connection.admission import caller, first_line
from acptree.actors.durable.entry import HOST_ENDED, failed_turn
from acptree.actors.durable.listing import ANSWER_SECONDS, adapter_of, live_threads, sockets_named
from acptree.actors.session.registry import Registry
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.protocol.jsonrpc.peer import CLIENT, Peer, Request
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.transport.lines import Lines, Transport
from acptree.supervision.blocking import off_loop

log = logging.getLogger(__name__)

LOADS = ("session/load", "session/resume")
ENDS = ("session/close", "session/delete")


class Notification(NamedTuple):
    method: str
    params: Any


Message = Request | Notification


def _thread_of(params: Any) -> str | None:
    named = params.get("sessionId") if isinstance(params, dict) else None
    return named if isinstance(named, str) else None


async def _holder(thread_id: str) -> str | None:
    """The id of the other process in which the thread is open and durable."""
    found = {adapter_of(row["socket"]) for row in await live_threads() if row["id"] == thread_id and row["durable"]}
    return next(iter(found - {str(os.getpid())}), None)


async def _connect_to_holder(thread_id: str) -> trio.socket.SocketType | None:
    paths = await sockets_named(".host")
    if len(paths) < 2:
        return None
    pid = await _holder(thread_id)
    return await off_loop(_connect, paths, pid, abandon=True) if pid else None


def _connect(paths: list[str], pid: str) -> trio.socket.SocketType | None:
    for path in paths:
        with suppress(OSError), sockets.connect(path, ANSWER_SECONDS) as found:
            if str(caller(found)) == pid:
                return trio.socket.from_stdlib_socket(found.dup())
    return None


class OtherHost:
    """Our connection to the host of one thread. What that sends goes to the editor."""

    def __init__(self, transport: Transport, editor: Peer, on_thread: Callable[[str], object]) -> None:
        self.peer = Peer(transport, self, CLIENT)
        self.peer.pace = editor.outbox.room
        self._editor = editor
        self._on_thread = on_thread
        self._running: dict[str, bool] = {}  # by thread, in ACP v2, where a prompt is answered before its turn

    def on_request(self, request: Request) -> None:
        async def ask() -> Any:
            try:
                return await self._editor.request(request.method, request.params)
            except Disconnected:
                await trio.sleep_forever()  # An error would count as a no, and the question is for the next editor.

        request.answer_with(ask, withdrawable=True)

    def on_notification(self, method: str, params: Any) -> None:
        thread_id = _thread_of(params)
        if thread_id:
            self._on_thread(thread_id)  # It may be that of a subagent.
            match params:
                case {"update": {"sessionUpdate": "state_update", "state": state}}:
                    self._running[thread_id] = state != "idle"
        self._editor.notify(method, params)

    async def pass_on(self, request: Request, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Forward a request. It is written before the caller goes on, so the editor's messages keep their order."""
        task_status.started()
        try:
            await self.peer.forward(request)
        except RpcError as error:
            request.fail(error)
        except Disconnected:
            request.fail(Failure("hostExited", HOST_ENDED))

    def fail_turns(self) -> None:
        for thread_id in [thread_id for thread_id, running in self._running.items() if running]:
            self._editor.notify("session/update", failed_turn(thread_id))


class HostConnection(Connection):
    """A host's connection to the editor of an entry whose first line was `hello`."""

    def __init__(self, hello: bytes, transport: Transport, sessions: Registry, *, local: bool) -> None:
        super().__init__(transport, sessions, local=local)
        self._hello = hello
        self._find = sessions.find
        self._initialize_params: Any = None
        self._routes: dict[str | None, trio.MemorySendChannel[Message]] = {}

    def on_request(self, request: Request) -> None:
        thread_id = _thread_of(request.params)
        if request.method == "initialize":
            self._initialize_params = self._initialize_params if self._routes else request.params
        elif thread_id and request.method in LOADS and self._might_be_elsewhere(thread_id):
            self._routes[thread_id], messages = trio.open_memory_channel[Message](math.inf)
            self.peer.beside(partial(self._forward, thread_id, messages))
        # A fork is a new thread, and so is ours.
        if thread_id in self._routes and request.method != "session/fork":
            self._routes[thread_id].send_nowait(request)
        else:
            super().on_request(request)

    def on_notification(self, method: str, raw: Any) -> None:
        route = self._routes.get(_thread_of(raw))
        if route:
            route.send_nowait(Notification(method, raw))
        else:
            super().on_notification(method, raw)

    def _might_be_elsewhere(self, thread_id: str) -> bool:
        return not (thread_id in self._routes or self._find(thread_id))

    async def _forward(self, thread_id: str, messages: trio.MemoryReceiveChannel[Message]) -> None:
        """Forward a thread's messages for as long as another host holds it. What is left is then ours to serve."""
        route = self._routes[thread_id]
        left: list[Message] = []
        found = await _connect_to_holder(thread_id)
        if found:
            async with trio.SocketStream(found) as stream:
                if await self._enter(stream):
                    other = OtherHost(Lines(stream, stream), self.peer, lambda id: self._routes.setdefault(id, route))
                    left += await self._relay_to(other, thread_id, messages)
        self._routes = {named: each for named, each in self._routes.items() if each is not route}
        with suppress(trio.WouldBlock):
            while True:
                left.append(messages.receive_nowait())
        for message in left:
            self._serve_here(message)

    def _serve_here(self, message: Message) -> None:
        try:
            if isinstance(message, Request):
                super().on_request(message)
            else:
                super().on_notification(*message)
        except Exception as error:
            if isinstance(message, Request):
                message.fail(error)
            else:
                log.warning("Ignored: %s", error)

    async def _enter(self, stream: trio.SocketStream) -> bool:
        with suppress(trio.BrokenResourceError):
            await stream.send_all(self._hello)
            answer = await first_line(stream)
            if answer == b"\n":
                return True
            log.warning("Another host has refused an entry: %.500r", answer)
        return False

    async def _relay_to(
        self, other: OtherHost, thread_id: str, messages: trio.MemoryReceiveChannel[Message]
    ) -> list[Message]:
        """Pass messages on until the other host is done with the thread. Returns any that was taken and not passed."""
        taken: list[Message] = []
        async with trio.open_nursery() as talking:
            await talking.start(other.peer.run)
            async with trio.open_nursery() as requests:
                with trio.CancelScope() as relaying, suppress(RpcError, Disconnected):

                    async def watch() -> None:
                        await other.peer.ended.wait()
                        other.fail_turns()
                        relaying.cancel()

                    talking.start_soon(watch)
                    await other.peer.request("initialize", self._initialize_params)
                    async for message in messages:
                        if isinstance(message, Notification):
                            other.peer.notify(*message)
                            continue
                        taken = [message]
                        if message.method in LOADS and not await _holder(thread_id):
                            break
                        taken = []
                        with trio.CancelScope(shield=True):  # or it could be neither passed on nor answered
                            await requests.start(other.pass_on, message)
                        if message.method in ENDS and _thread_of(message.params) == thread_id:
                            break
            talking.cancel_scope.cancel()
        return taken
