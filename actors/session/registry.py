"""The open threads of one engine. They are siblings of the connections, so that an editor can leave and come back."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import attrs
import trio

from acptree.actors.own_files import require_own_files
from acptree.actors.session.config import SessionConfig, SessionContext
from acptree.protocol.jsonrpc.errors import Failure, unknown_thread
from acptree.runtimes.interface.engine import Engine
from acptree.runtimes.interface.session import Session as EngineSession
from acptree.runtimes.interface.workspace import Workspace
from acptree.state import writes
from acptree.state.claims import once_free
from acptree.state.files import state_folder
from acptree.state.guards import GivenGuards
from acptree.state.thread_state import Kind, ThreadState
from acptree.supervision.actor import Actor, stop_together
from acptree.supervision.leftovers import reclaim_once

if TYPE_CHECKING:
    from acptree.actors.session.actor import Session

MAX_OPEN = 256


class OpenThreads:
    """Threads that are open already, which is all that a terminal can reach through the private socket."""

    config: SessionConfig | None = None

    def __init__(self, sessions: Callable[[], Iterable[Session]]) -> None:
        self.draining = False
        self._sessions = sessions

    def open_ones(self) -> list[Session]:
        return [session for session in self._sessions() if session.actor.stop_reason is None]

    def find(self, thread_id: str) -> Session | None:
        return next((session for session in self.open_ones() if session.thread.id == thread_id), None)

    def get(self, thread_id: str) -> Session:
        """The session of an open thread. Raises a Failure if there is none."""
        session = self.find(thread_id)
        if session is None:
            raise unknown_thread(thread_id)
        return session

    def reopen(self, thread_id: str, workspace: Workspace | None) -> Session:
        return self.get(thread_id)


class Registry(OpenThreads):
    """The threads of one engine, which can also be created, reopened from its store and deleted."""

    config: SessionConfig

    def __init__(self, parent: Actor, context: SessionContext, shared: list[Session] | None = None) -> None:
        """In a host, each entry has a registry with its own settings, and those of one engine have `shared` threads."""
        super().__init__(lambda: self._all)
        self.used = trio.Event()  # set by its first thread
        self.runtime = context.runtime
        self.config = context.config
        self._parent = parent
        self._context = context
        # A session stays here while it closes, since it holds its thread's claim until its engine is gone.
        self._all = [] if shared is None else shared

    def create(self, workspace: Workspace) -> Session:
        return self._start(None, workspace.cwd, lambda session: self.runtime.create(session, workspace))

    def fork(self, thread_id: str, workspace: Workspace, cursor: str | None = None) -> Session:
        if cursor is not None:
            return self._start(
                None,
                workspace.cwd,
                lambda session: self.runtime.fork_at(session, thread_id, workspace, cursor),
                thread_id,
            )
        fork = self._start(
            None, workspace.cwd, lambda session: self.runtime.fork(session, thread_id, workspace), thread_id
        )
        fork.thread.forked_from = ThreadState(self.runtime.name, thread_id)
        return fork

    def reopen(self, thread_id: str, workspace: Workspace | None) -> Session:
        """The thread's session, which is started if there is none."""

        async def claim(session: EngineSession) -> Engine:
            await self.settled(thread_id)
            return await once_free(
                self.runtime.id_space, thread_id, partial(self.runtime.reopen, session, thread_id, workspace)
            )

        found = self.find(thread_id)
        return found or self._start(thread_id, workspace.cwd if workspace else self._folder_of(thread_id), claim)

    def _folder_of(self, thread_id: str) -> str | None:
        """The folder of a stored thread, if we have a summary of it."""
        with suppress(OSError):
            folder = ThreadState(self.runtime.name, thread_id).read(Kind.SUMMARY).get("cwd")
            return folder if isinstance(folder, str) and folder else None
        return None

    async def rename(self, thread_id: str, title: str) -> bool:
        """Name a thread that is not open here. False if it must be opened for that."""
        await self.settled(thread_id)
        return await once_free(self.runtime.id_space, thread_id, partial(self.runtime.rename, thread_id, title))

    async def delete(self, thread_id: str) -> None:
        await once_free(self.runtime.id_space, thread_id, partial(self.runtime.delete, thread_id))
        await writes.now(thread_id, partial(delete_state, ThreadState(self.runtime.name, thread_id)))

    async def settled(self, thread_id: str) -> None:
        """Wait until no session of this thread is still closing, and so until its processes are gone."""
        for session in list(self._all):
            if session.thread.id == thread_id and session.actor.stop_reason is not None:
                await session.actor.stopped.wait()
        self._forget_stopped()

    async def close(self, reason: str, only: list[Session] | None = None) -> None:
        await stop_together([session.actor for session in (self._all if only is None else only)], reason)

    def _forget_stopped(self) -> None:
        self._all[:] = [session for session in self._all if not session.actor.stopped.is_set()]

    def _start(
        self,
        thread_id: str | None,
        folder: str | None,
        open_engine: Callable[[EngineSession], Awaitable[Engine]],
        fork_of: str | None = None,
    ) -> Session:
        require_own_files()
        self._forget_stopped()
        if len(self.open_ones()) >= MAX_OPEN:
            raise Failure("tooManyThreads", f"{MAX_OPEN} threads are open, which is the limit. Close one first.")
        reclaim_once()
        from acptree.actors.session.actor import Session  # Only now, so that `initialize` does not wait for it.

        config = self.config
        earlier = thread_id or fork_of
        if earlier:
            config = config.continuing(GivenGuards.of(ThreadState(self.runtime.name, earlier)))
        context = attrs.evolve(self._context, config=config.in_folder(folder), folder=folder)
        session = Session(self._parent, context, thread_id, open_engine)
        self._all.append(session)
        self.used.set()
        return session


def delete_state(stored: ThreadState) -> None:
    from acptree.project import journal, tidy  # Like a session's code, these must not delay `initialize`.
    from acptree.project.places import Places

    stored.delete()
    try:
        tidy.delete_thread(Places(state_folder()), stored.journal_name)
    except journal.FAILURES as error:
        raise Failure("checkpoint", f"The thread is deleted, but its turns are still in the journal: {error}") from None
