"""The root of the tree: an adapter for one engine, and the ways in which it ends."""

import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial

import trio

from acptree.actors.connection.services import AgentService, EngineService
from acptree.actors.own_files import guard_imports
from acptree.actors.prestart import Prestart
from acptree.actors.remote.passthrough import Admit
from acptree.actors.session.config import SessionConfig, SessionContext
from acptree.actors.session.registry import Registry
from acptree.actors.status import publish
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.transport.lines import Lines
from acptree.runtimes.interface.delegation import Delegation
from acptree.runtimes.interface.runtime import Runtime
from acptree.runtimes.interface.session import Session as EngineSession
from acptree.supervision.actor import Actor, ChildSpec, supervising
from acptree.supervision.blocking import off_loop
from acptree.supervision.policy import TEMPORARY
from acptree.supervision.process.abandoned import sweep_abandoned
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.launcher import Launchers
from acptree.supervision.process.pipes import take_stdio
from acptree.supervision.process.spawn import Launch, Spawned

_SIGNALS = [known for known in signal.Signals if known.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]
# For a server or a run, which outlive their terminal under `nohup`.
STOP_SIGNALS = [known for known in _SIGNALS if known.name != "SIGHUP" or signal.getsignal(known) != signal.SIG_IGN]
# Long enough for the first thread's start to come first.
SWEEP_DELAY = 0.3
# A stop waits this long for the sweep. The records of an unfinished one stay, so the next acptree sweeps again.
SWEEP_SECONDS = 3
# By then the first thread's engine is starting, and we would only be waiting for it.
LISTEN_DELAY = 0.02


@asynccontextmanager
async def root_actor(name: str) -> AsyncIterator[Actor]:
    """The root of this process's tree, which `acptree ps` shows."""
    guard_imports()
    async with supervising("acptree", name) as root:
        root.start(ChildSpec("status", "status", lambda _: publish(root), TEMPORARY))
        if sys.platform != "win32":
            root.start(ChildSpec("sweeper", "abandoned trees", _sweep_abandoned, TEMPORARY))
        yield root


async def _sweep_abandoned(actor: Actor) -> None:
    try:
        await trio.sleep(SWEEP_DELAY)
    finally:
        with trio.move_on_after(SWEEP_SECONDS, shield=True):
            await off_loop(sweep_abandoned, abandon=True)


async def _serve_terminals(sessions: Registry, actor: Actor) -> None:
    await sessions.used.wait()
    await trio.sleep(LISTEN_DELAY)
    from acptree.actors.connection.terminal_socket import serve_terminals

    await serve_terminals(actor, sessions.open_ones)


@asynccontextmanager
async def adapter(
    runtime: Runtime, config: SessionConfig, *, spare: bool = False, early: Spawned | None = None
) -> AsyncIterator[tuple[Actor, Registry]]:
    """The root actor, under which connections are started, and its sessions. All of it is stopped after the block."""
    async with root_actor(runtime.label) as root:
        runtime.spawn = partial(ChildProcess, root)
        sessions = Registry(
            root,
            SessionContext(runtime, config, Prestart(root, enabled=spare, early=early), ChildProcess, delegation_for),
        )
        root.start(
            ChildSpec("terminals", "socket", partial(_serve_terminals, sessions), TEMPORARY, expected=(Failure,))
        )
        try:
            yield root, sessions
        finally:
            await sessions.close(root.stop_reason or "the adapter is ending")


@asynccontextmanager
async def relay(
    launch: Launch, admit: Admit, early: Spawned | None = None
) -> AsyncIterator[tuple[Actor, AgentService]]:
    """The root actor of an adapter that only relays another agent, and what its editors are served."""
    async with root_actor("agent") as root:
        yield root, AgentService(root, launch, admit, early)


async def until_signal(work: Callable[[], Awaitable[object]], ending: Sequence[int] = _SIGNALS) -> int | None:
    """Run `work` until it ends or the process is told to stop. Returns the signal's number if it was."""
    number = None
    with trio.open_signal_receiver(*ending) as signals:
        async with trio.open_nursery() as nursery:

            async def listen() -> None:
                nonlocal number
                number = await anext(signals)
                nursery.cancel_scope.cancel()

            nursery.start_soon(listen)
            await work()
            nursery.cancel_scope.cancel()
    return number


async def until_dismissed(work: Callable[[], Awaitable[object]]) -> int | None:
    """Run work on standard input and output as `until_signal` does, and end it too with whatever has launched us."""
    launchers = Launchers()

    async def attended() -> None:
        async with trio.open_nursery() as nursery:

            async def watch() -> None:
                await launchers.wait_for_loss()
                nursery.cancel_scope.cancel()

            nursery.start_soon(watch)
            await work()
            nursery.cancel_scope.cancel()

    return await until_signal(attended)


async def serve_stdio(
    runtime: Runtime, config: SessionConfig, *, spare: bool = False, early: Spawned | None = None
) -> int:
    """Serve the editor on standard input and output until it goes. Returns the exit status."""

    async def work() -> None:
        async with adapter(runtime, config, spare=spare, early=early) as (root, sessions):
            await EngineService(root, sessions, local=True).attend(Lines(*take_stdio()), "stdio", lambda: True)

    number = await until_dismissed(work)
    return 0 if number is None else 128 + number


async def relay_stdio(agent: Spawned, admit: Admit) -> tuple[int, Failure | None]:
    """Relay another agent to the editor on standard input and output. Returns the exit status, and any failure."""
    failure = None

    async def work() -> None:
        nonlocal failure
        async with relay(agent.launch, admit, agent) as (_, service):
            await service.attend(Lines(*take_stdio()), "stdio", lambda: True)
            failure = service.failure

    number = await until_dismissed(work)
    if number:
        return 128 + number, failure
    if failure:
        return failure.data.get("exitCode", 1), failure
    return 0, None


def delegation_for(session: EngineSession) -> Delegation:
    from acptree.actors.delegation.of_thread import ThreadDelegates  # Most threads never delegate.

    return ThreadDelegates(session)
