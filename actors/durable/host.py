"""The host: the tree of an adapter that serves durable entries, each with its own settings, until it holds nothing."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial

import attrs
import trio

from acptree.actors.connection.admission import INSIDE, PrivateListener, first_line
from acptree.actors.connection.services import EngineService
from acptree.actors.durable.forwarding import HostConnection
from acptree.actors.prestart import Prestart
from acptree.actors.root import delegation_for
from acptree.actors.session.actor import Session
from acptree.actors.session.config import SessionConfig, SessionContext
from acptree.actors.session.registry import Registry
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.transport.lines import Lines, Transport
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.runtime import Runtime, Spawn
from acptree.supervision.actor import Actor, stop_together
from acptree.supervision.blocking import off_loop
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch, Spawned
from acptree.supervision.watched import Watched

log = logging.getLogger(__name__)

# An editor that restarts its agent, or the entry that has just started us, is here within this time.
LINGER_SECONDS = 2
REACHABLE_SECONDS = 2
UNREACHABLE = (
    "acptree's state folder was deleted, so no editor or terminal can reach this thread any more. "
    "Its host ends when no turn is at work. Load the thread again after that."
)


@attrs.frozen
class Entry:
    """What one entry's command line asks for."""

    runtime: Runtime
    config: SessionConfig
    engine: Hashable  # entries with the same one can load each other's threads
    early: Callable[[], Launch | None] | None = None
    local: bool = True
    hello: bytes = attrs.field(default=b"", repr=False)  # its first line, with which another host can be entered


# From an engine's name, its arguments and the entry's machine. Raises a Failure.
Configure = Callable[[str, list[str], Machine], Entry]


class Host:
    def __init__(self, root: Actor, spawn: Spawn = ChildProcess) -> None:
        self._root = root
        self._spawn = spawn
        self._threads: defaultdict[Hashable, list[Session]] = defaultdict(list)
        self._spares: defaultdict[Hashable, Prestart] = defaultdict(lambda: Prestart(root, enabled=True))
        self._entries = 0
        self._changes = Watched()

    def keep_spare(self, engine: Hashable, early: Spawned) -> None:
        self._spares[engine] = Prestart(self._root, enabled=True, early=early)

    def threads(self) -> list[Session]:
        return [each for shared in self._threads.values() for each in shared if each.actor.stop_reason is None]

    async def attend(self, entry: Entry, transport: Transport, name: str) -> None:
        root = self._root
        runtime = entry.runtime
        runtime.spawn = partial(self._spawn, root)
        spare = self._spares[entry.engine] if entry.early else Prestart(root, enabled=False)
        if entry.early:
            spare.want(entry.early, 0)
        context = SessionContext(runtime, entry.config, spare, self._spawn, delegation_for)
        sessions = Registry(root, context, self._threads[entry.engine])
        service = EngineService(root, sessions, local=entry.local, connect=partial(HostConnection, entry.hello))
        await service.attend(transport, name, lambda: True)

    async def listen(self, listener: PrivateListener, configure: Configure, actor: Actor) -> None:
        async def serve(stream: trio.SocketStream, pid: int, inside: bool) -> None:
            self._entries += 1
            self._changes.changed()
            try:
                hello = await first_line(stream)
                if inside:
                    raise Failure("refused", INSIDE)
                entry = await off_loop(_entry, hello, configure, abandon=True)  # It may run `node --version`.
                await stream.send_all(b"\n")
                await self.attend(entry, Lines(stream, stream), f"entry {pid}")
            except Failure as failure:
                await stream.send_all(" ".join(failure.message.split()).encode(errors="replace") + b"\n")
            finally:
                self._entries -= 1
                self._changes.changed()

        await listener.run(serve)

    async def until_empty(self) -> None:
        while True:
            await self._changes.until(lambda: not self._entries)
            while self.threads():
                await self.threads()[0].actor.stopped.wait()
            with trio.move_on_after(LINGER_SECONDS):
                await self._changes.until(lambda: self._entries)
            if not (self._entries or self.threads()):
                return

    async def until_unreachable(self, listener: PrivateListener) -> None:
        """Return once the socket has gone and the turns under way have ended. Nobody could see or end what is left."""
        while await off_loop(listener.is_reachable, abandon=True):
            await trio.sleep(REACHABLE_SECONDS)
        log.warning("The socket was deleted, so this host ends when no turn is at work.")
        for session in self.threads():
            session.thread.subscribers.emit(ev.warning(UNREACHABLE))
        while any(_can_go_on(session) for session in self.threads()):
            await trio.sleep(REACHABLE_SECONDS)

    async def close(self) -> None:
        """End every thread, while the editors can still be told."""
        await stop_together([session.actor for session in self.threads()], "the host is ending")


def _can_go_on(session: Session) -> bool:
    """Whether a thread is at work, or waits for an answer that an editor is there to give."""
    thread = session.thread
    return bool(thread.subscribers) if thread.questions else thread.busy


def _entry(line: bytes, configure: Configure) -> Entry:
    try:
        hello = json.loads(line)  # Unlike our own decoder, it keeps the bytes of a variable that is not UTF-8.
    except (ValueError, RecursionError):
        hello = None
    match hello:
        case {"engine": str(name), "argv": list(argv), "folder": str(folder), "env": dict(env), "local": bool(local)}:
            if all(isinstance(word, str) for word in (*argv, *env.values())):
                return attrs.evolve(configure(name, argv, Machine(env, folder=folder)), local=local, hello=line)
    raise Failure("protocol", "This socket is for `acptree ENGINE --durable`.")
