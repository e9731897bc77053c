"""What an editor can be served, over whichever transport: one of our engines, or any other agent."""

import sys
from collections.abc import Callable
from contextlib import suppress

from acptree.actors.connection.actor import POLICY, Connection
from acptree.actors.remote.passthrough import Admit, Passthrough
from acptree.actors.session.registry import Registry
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.trace.recorder import traced
from acptree.protocol.transport.lines import Lines, Transport
from acptree.runtimes.interface.failures import exit_failure
from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch, Spawned


class EngineService:
    resumable = True

    def __init__(
        self, root: Actor, sessions: Registry, *, local: bool = False, connect: Callable[..., Connection] = Connection
    ) -> None:
        self._root = root
        self._sessions = sessions
        self._local = local
        self._connect = connect

    async def attend(self, transport: Transport, name: str, for_good: Callable[[], bool]) -> None:
        connection = self._connect(traced(transport, "editor"), self._sessions, local=self._local)
        actor = self._root.start(ChildSpec("connection", name, connection.run, POLICY))
        await connection.peer.ended.wait()
        if for_good() and not self._sessions.config.durable:
            await self._sessions.close("its editor has gone", connection.own_threads())
        await actor.stop("the editor has gone")

    def drain(self) -> bool:
        self._sessions.draining = True
        return not any(session.thread.busy for session in self._sessions.open_ones())


class AgentService:
    """The relay of another agent. Each editor gets a process of its own, which ends with that editor's connection."""

    resumable = False

    def __init__(self, root: Actor, launch: Launch, admit: Admit, early: Spawned | None = None) -> None:
        self.failure: Failure | None = None  # why the last agent ended, if that was not its editor's doing
        self._root = root
        self._launch = launch
        self._admit = admit
        self._early = early
        self._relays: set[Passthrough] = set()

    async def attend(self, transport: Transport, name: str, for_good: Callable[[], bool]) -> None:
        async def run(actor: Actor) -> None:
            program = self._early or self._launch
            self._early = None
            child = ChildProcess(actor, self._launch.argv[0], program, kind="agent")
            child.on_stderr = _pass_on
            agent = traced(Lines(child.stdout, child.stdin), "agent")
            relay = Passthrough(traced(transport, "editor"), agent, self._admit)
            self._relays.add(relay)
            try:
                self.failure = await relay.run(
                    child.dismiss, lambda: exit_failure("agent", self._launch.argv[0], child, started=True)
                )
            finally:
                self._relays.remove(relay)

        await self._root.start(ChildSpec("connection", name, run, POLICY)).stopped.wait()

    def drain(self) -> bool:
        return not any(relay.open for relay in self._relays)


def _pass_on(data: bytes) -> None:
    with suppress(OSError):
        sys.stderr.buffer.write(data)
        sys.stderr.buffer.flush()
