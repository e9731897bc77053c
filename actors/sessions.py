"""The open threads of one adapter. They are siblings of its connections, so that an editor can leave and come back."""

from collections.abc import Awaitable, Callable

from acptree.actors.hosting import Setting
from acptree.actors.receipts import Receipts
from acptree.actors.session import Session
from acptree.protocol.errors import Failure
from acptree.runtimes.claims import once_free
from acptree.runtimes.engine import Engine, Host, Workspace
from acptree.runtimes.kept_modes import keep_mode
from acptree.supervision.supervisor import Actor

MAX_OPEN = 256


class Sessions:
    def __init__(self, parent: Actor, setting: Setting) -> None:
        self.runtime = setting.runtime
        self.draining = False
        self._parent = parent
        self._setting = setting
        # A session stays here while it closes, since it holds its thread's claim until its engine is gone.
        self._all: list[Session] = []
        self._named: dict[str, Session] = {}

    def find(self, thread_id: str) -> Session | None:
        session = self._named.get(thread_id)
        return session if session and session.node.stop_reason is None else None

    def open_ones(self) -> list[Session]:
        return [session for session in self._all if session.node.stop_reason is None]

    def create(self, workspace: Workspace) -> Session:
        return self._start(None, lambda host: self.runtime.create(host, workspace))

    def fork(self, thread_id: str, workspace: Workspace) -> Session:
        return self._start(None, lambda host: self.runtime.fork(host, thread_id, workspace))

    def reopen(self, thread_id: str, workspace: Workspace | None) -> Session:
        """The thread's session, which is started if there is none."""
        if session := self.find(thread_id):
            return session

        async def claim(host: Host) -> Engine:
            await self.settled(thread_id)
            return await once_free(
                self.runtime.name, thread_id, lambda: self.runtime.reopen(host, thread_id, workspace)
            )

        return self._start(thread_id, claim)

    async def settled(self, thread_id: str) -> None:
        """Wait until no session of this thread is still closing, and so until its processes are gone."""
        for session in self._all[:]:
            if session.thread_id == thread_id and session.node.stop_reason is not None:
                await session.node.stopped.wait()
        self._forget_stopped()

    def _forget_stopped(self) -> None:
        self._all = [session for session in self._all if not session.node.stopped.is_set()]
        self._named = {key: session for key, session in self._named.items() if not session.node.stopped.is_set()}

    async def close(self, reason: str, only: list[Session] | None = None) -> None:
        sessions = self._all[:] if only is None else only
        for session in sessions:
            session.node.cancel(reason)
        for session in sessions:
            await session.node.stop(reason)

    async def delete(self, thread_id: str) -> None:
        await once_free(self.runtime.name, thread_id, lambda: self.runtime.delete(thread_id))
        keep_mode(self.runtime.name, thread_id, None)
        Receipts(self.runtime.name, thread_id).delete()

    async def rename(self, thread_id: str, title: str) -> bool:
        """Name a thread that is not open here. False if it must be opened for that."""
        await self.settled(thread_id)
        return await once_free(self.runtime.name, thread_id, lambda: self.runtime.rename(thread_id, title))

    def _start(self, thread_id: str | None, open_engine: Callable[[Host], Awaitable[Engine]]) -> Session:
        self._forget_stopped()
        if len(self.open_ones()) >= MAX_OPEN:
            raise Failure("tooManyThreads", f"{MAX_OPEN} threads are open, which is the limit. Close one first.")
        session = Session(self._parent, self._setting, thread_id, open_engine, self._name)
        self._all.append(session)
        self._name(session)
        return session

    def _name(self, session: Session) -> None:
        if session.thread_id is not None:
            self._named[session.thread_id] = session
