"""The thread whose engine has started this `acptree mcp`, reached through its adapter's private socket.

The delegates stay in this process, so the socket starts no program for anybody. The thread only judges their calls,
answers their questions and counts their cost, as `thread_side.py` has it.
"""

import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import psutil
import trio

from acptree.actors.connection.sockets import sockets_folder
from acptree.actors.delegation import wire
from acptree.actors.durable.listing import ANSWER_SECONDS, connected
from acptree.protocol import events as ev
from acptree.protocol.acp import render, terminals
from acptree.protocol.calls import Call
from acptree.protocol.jsonrpc.client import running
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.peer import CLIENT, Peer, Request
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.questions import Form, Permission
from acptree.runtimes.interface.permission_modes import Mode
from acptree.state.files import scan
from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.blocking import off_loop
from acptree.supervision.policy import TEMPORARY
from acptree.supervision.state_folder import state_path, state_path_in

UNREACHABLE = "The thread that runs this server does not answer, so its guards would not hold for a delegate."
NO_SANDBOX = "This thread has --sandbox, which would not hold for a delegate. Give `acptree mcp` that flag too."


def _sockets_above() -> Iterator[str]:
    """Yield the socket of each adapter that this process descends from, the nearest first. This blocks."""
    inner = os.path.relpath(sockets_folder(), state_path())
    for process in psutil.Process().parents():
        folders = {sockets_folder()}
        with suppress(psutil.Error, OSError):  # Codex passes few variables on to an MCP server.
            folders.add(os.path.join(process.cwd(), state_path_in(process.environ()), inner))
        for folder in filter(os.path.isdir, folders):
            with suppress(PermissionError):
                own = (each for each in scan(folder) if each.name.startswith(f"{process.pid}-"))
                yield from (each.path for each in own if each.name.endswith(".sock"))


class EnclosingThread:
    """Implements `Gate` and `Recipient`. `confine` is called when the thread's mode or rules have changed."""

    sandbox = None  # The server needs one of its own.
    _peer: Peer

    def __init__(self, confine: Callable[[], Awaitable[None]], parent: Actor) -> None:
        self._parent = parent
        self._confine = confine
        self._guards: Json | None = None
        self._left: float | None = None
        self._joining = trio.Lock()

    # The link

    async def is_there(self, *, has_own_sandbox: bool) -> bool:
        """Find the thread, and learn how it stands. Raises a Failure if its guards cannot hold for a delegate."""
        async with self._joining:
            if self._guards is None:
                for path in await off_loop(list, _sockets_above(), abandon=True):
                    if await self._join(path):
                        break
                else:
                    return False
        standing = await self._ask("standing")
        self._left = standing["left"]
        if standing["guards"] != self._guards:
            await self._take_on(standing["guards"])
        if standing["hasSandbox"] and not has_own_sandbox:
            raise Failure("unguardable", NO_SANDBOX)
        return True

    async def _join(self, path: str) -> bool:
        answered = trio.Event()
        is_unclear = True

        async def follow(_: Actor) -> None:
            nonlocal is_unclear
            try:
                async with connected(path) as transport, running(peer := Peer(transport, self, CLIENT)):
                    with trio.fail_after(ANSWER_SECONDS):
                        guards = await peer.request(terminals.DELEGATES, {"ask": "join"})
                    is_unclear = False
                    if guards is not None:
                        self._peer = peer
                        self._guards = guards
                        answered.set()
                        while True:
                            await self._take_on(await self._ask("change", guards=self._guards))
            except (FileNotFoundError, ConnectionRefusedError):
                is_unclear = False  # It was left by an earlier process with that id.
            except (OSError, RpcError, Disconnected, trio.TooSlowError):
                pass  # Every later question fails too, which refuses its call.
            finally:
                answered.set()

        self._parent.start(ChildSpec("link", "to its thread", follow, TEMPORARY))
        await answered.wait()
        if is_unclear:
            raise Failure("unguardable", UNREACHABLE)
        return self._guards is not None

    async def _take_on(self, guards: Json) -> None:
        self._guards = guards
        await self._confine()

    async def _ask(self, what: str, **params: Any) -> Any:
        try:
            return await self._peer.request(terminals.DELEGATES, {"ask": what, **params})
        except Disconnected:
            raise Failure("unguardable", UNREACHABLE) from None
        except RpcError as error:
            raise Failure("unguardable", error.message) from None

    def on_request(self, request: Request) -> None: ...

    def on_notification(self, method: str, params: Any) -> None: ...

    # As a gate

    @property
    def mode(self) -> Mode:
        assert self._guards
        return Mode(self._guards["mode"])

    @property
    def keeps_mode(self) -> bool:
        return self.mode is not Mode.FULL

    @property
    def guarded(self) -> bool:
        return bool(self._guards and self._guards["guarded"])

    async def _reason(self, what: str, call: Call) -> str | None:
        try:
            reason: str | None = await self._ask(what, call=wire.from_call(call))
        except Failure as failure:
            return failure.message
        return reason

    async def judge(self, call: Call, before_asking: Callable[[], None] = lambda: None) -> str | None:
        return await self._reason("judge", call)

    async def denial(self, call: Call) -> str | None:
        return await self._reason("denial", call)

    async def deny_rules(self) -> list[str]:
        return list(await self._ask("rules"))

    async def passes(self, call: Call) -> bool:
        return await self._ask("passes", call=wire.from_call(call)) is True

    # As the recipient of a delegate's work

    @property
    def money_left(self) -> float | None:
        return self._left

    def send(self, event: ev.Event) -> None:
        """Pass on a warning, or a task's beginning, cost or end. The rest reaches the thread as the tool's result."""
        tell = partial(self._peer.notify, terminals.DELEGATES)
        match event:
            case ev.Notice():
                tell({"warning": event.text})
            case ev.FromSubagent(subagent, ev.Running() | ev.Usage() | ev.Idle() as step):
                tell(wire.from_step(subagent, step))

    async def fill(self, question: Form) -> dict[str, Any] | None:
        answers: dict[str, Any] | None = await self._ask("fill", form=render.form(question))
        return answers

    async def permit(self, question: Permission) -> str | None:
        chosen: str | None = await self._ask("permit", question=wire.from_permission(question))
        return chosen
