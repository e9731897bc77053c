"""The process of an ACP agent that serves an editor's requests about no thread."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import psutil
import trio

from acptree.protocol.acp.initialize import ClientCapabilities, Features
from acptree.protocol.jsonrpc.errors import (
    METHOD_NOT_FOUND,
    Failure,
    RpcError,
    as_failure,
)
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.acp.config import AgentConfig
from acptree.runtimes.acp.greeting import relayed_greeting
from acptree.runtimes.acp.process import AgentError, AgentProcess
from acptree.runtimes.acp.sign_in import SignIn
from acptree.runtimes.interface.session import Channel, Client
from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.blocking import off_loop
from acptree.supervision.policy import Intensity, Policy, Restart
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.jobs import Program, is_alone, programs
from acptree.supervision.timer import Timer
from acptree.supervision.watched import Watched

# It holds no conversation, so nothing is lost or repeated when it starts again.
POLICY = Policy(restart=Restart.ON_NEXT_MESSAGE, give_up=Intensity(failures=5, seconds=60))
IDLE_SECONDS = 10
# After any other request, such as a login, the process may hold something in its memory alone.
LEAVE_NOTHING = ("session/list", "session/delete", "auth/status", "providers/list")
STATUSES = ("auth/status_update", "_auth/status_update")


class _ToEditor(NamedTuple):
    """A `Channel` that passes an agent's messages on to an editor."""

    editor: Channel
    sign_in: SignIn
    statuses: dict[str, Any]  # the last that this process, or one that it replaces, has given

    async def request(self, method: str, params: Any) -> Any:
        return await self.editor.request(method, params)

    def notify(self, method: str, params: Any) -> None:
        if method in STATUSES:
            # Each start repeats it, which must not replace what a thread has said since of its project's own login.
            if self.statuses.get(method) == params:
                return
            self.statuses[method] = params
        self.sign_in.pass_on(self.editor, method, params)


class SessionlessAgent:
    """The process that greets one editor, signs it in and lists its threads. It implements `Sessionless`.

    It is given up when idle, if it is known to hold nothing and to serve no other process.
    """

    def __init__(self, config: AgentConfig, label: str, parent: Actor, editor: Client) -> None:
        self._config = config
        self._editor = editor
        self._to_editor = _ToEditor(editor.peer, config.sign_in, {})
        self._beside = parent.beside
        self._state: AgentProcess | Failure | None = None
        self._changes = Watched()
        self._version = 1
        # A command line that only seems to start a known agent proves nothing.
        known = config.guarding.levers
        self._may_go = known is not None and known().greets_without_state
        self._queue: deque[trio.Event] = deque()  # a place for each unsent message, of which the first is set
        self._idle_seconds = IDLE_SECONDS
        self._requests = 0
        self._idle = Timer(parent.beside, lambda: parent.beside(self._give_up_if_idle, OSError))
        spec = ChildSpec("agent", label, self._run, POLICY, self._failed, (RpcError, OSError))
        self._actor = parent.start(spec)

    async def _run(self, actor: Actor) -> None:
        title = self._config.title
        child = ChildProcess(actor, actor.name, self._config.launch)
        try:
            agent = AgentProcess(actor, title, child, self._to_editor)
            await agent.initialize(self._editor.offers)
            await self._config.sign_in.prepare(agent)
            actor.ready()
            self._become(agent)
            self._idle.start(IDLE_SECONDS)  # Whoever has waited for it may have given up long ago.
            raise await agent.ended()
        finally:
            # Kill it at once: it is stopped after the threads, whose orderly end may have used up all the time.
            child.kill()

    def _failed(self, error: BaseException) -> None:
        self._become(as_failure(error))

    def _become(self, state: AgentProcess | Failure) -> None:
        self._state = state
        self._changes.changed()

    async def _give_up_if_idle(self) -> None:
        agent = self._state
        if not (self._may_go and isinstance(agent, AgentProcess)):
            return
        is_spare = await off_loop(_serves_nobody_else, programs(self._actor), abandon=True)
        if not self._may_go or self._requests or self._state is not agent:
            return
        if is_spare:
            self._state = None
            self._actor.pause()
        else:
            self._idle_seconds *= 2
            self._idle.start(self._idle_seconds)

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1
            self._idle.start(IDLE_SECONDS)

    def _take_place(self) -> trio.Event:
        """Start the process if it is down, and return a message's place behind those that wait for it."""
        if self._actor.wake():
            self._state = None
        self._queue.append(trio.Event())
        self._queue[0].set()
        return self._queue[-1]

    async def _running(self, place: trio.Event) -> AgentProcess:
        """Wait for the process and for a place's turn. The caller must send before it lets another task run."""
        try:
            await place.wait()
            await self._changes.until(lambda: self._state)
        finally:
            self._queue.remove(place)
            if self._queue:
                self._queue[0].set()
        agent = self._state
        if not isinstance(agent, AgentProcess):
            raise agent or AssertionError()
        return agent

    async def greet(self, client: ClientCapabilities) -> tuple[Features, Json]:
        self._version = client.version
        with self._in_use():
            agent = await self._running(self._take_place())
        return relayed_greeting(client, self._config.title, agent.greeting)

    async def request(self, method: str, params: Any) -> Any:
        if method in ("authenticate", "logout"):
            self._to_editor.statuses.clear()
        try:
            with self._in_use():
                agent = await self._running(self._take_place())
                return await agent.request(method, params, lambda _: self._succeeded(method, params))
        except AgentError as error:
            if (self._version, method, error.code) != (2, "logout", METHOD_NOT_FOUND):
                raise
            # In version 2 an agent with any sign-in method promises logout. To answer that it worked would be untrue.
            advice = "Use its own program to do that."
            raise Failure("unsupported", f"{self._config.title} cannot be signed out by an editor. {advice}") from None

    def _succeeded(self, method: str, params: Any) -> None:
        # This runs in the reader's task, since the tasks of answers that come together can run in any order.
        if method not in LEAVE_NOTHING:
            self._may_go = False
        self._config.sign_in.succeeded(method, params)

    def notify(self, method: str, params: Any) -> None:
        self._may_go = False
        self._beside(partial(self._notify, self._take_place(), method, params), Failure)

    async def _notify(self, place: trio.Event, method: str, params: Any) -> None:
        agent = await self._running(place)
        agent.notify(method, params)


def _serves_nobody_else(started: list[Program]) -> bool:
    """Return whether a program has started no other and has bound no socket. This blocks.

    The first process of an agent owns whatever a wrapper shares among all of them, such as a gateway or an ssh master.
    """
    try:
        sockets = [socket for each in started for socket in psutil.Process(each.pid).net_connections("all")]
    except psutil.Error:
        return False
    return bool(started) and not any(socket.laddr for socket in sockets) and all(map(is_alone, started))
