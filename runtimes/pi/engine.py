"""One thread of pi: starting a process on it, or moving a spare one to it, and replaying its file."""

import itertools
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from functools import partial

import trio

from acptree.protocol import events as ev
from acptree.protocol.errors import Failure
from acptree.protocol.framing import Json
from acptree.runtimes.claims import Claim
from acptree.runtimes.engine import Host, Start, Workspace
from acptree.runtimes.pi import files
from acptree.runtimes.pi.dialect import Dialect
from acptree.runtimes.pi.launch import Settings
from acptree.runtimes.pi.store import Store, Thread
from acptree.supervision.child import Child
from acptree.supervision.spawn import Launch

log = logging.getLogger(__name__)

# The process that is started at launch needs no refreshing if the first thread comes this soon.
FRESH_SECONDS = 3.0
READ_BATCH = 500


class PiEngine(Dialect):
    def __init__(
        self,
        host: Host,
        settings: Settings,
        store: Store,
        workspace: Workspace,
        *,
        thread: Thread | None = None,
        fork_of: Thread | None = None,
        first: bool = False,
        after_start: Callable[[Host], Awaitable[None]] | None = None,
    ) -> None:
        super().__init__(host, settings, workspace, thread.id if thread else None)
        self._store = store
        # Where the conversation is now. An extension can move it away from the session that `thread_id` names.
        self._thread = thread
        self._fork_of = fork_of
        self._first = first
        self._after_start = after_start
        self._claims: dict[str, Claim] = {thread.id: store.claim(thread.id)} if thread else {}

    async def run(self, start: Start, *, task_status: trio.TaskStatus[None]) -> None:
        def started() -> None:
            task_status.started()
            if self._after_start:
                self.in_background(partial(self._after_start, self.host))

        self.ready = False
        arguments = self._session_arguments()
        movable = not arguments or arguments[0] == "--session"
        if movable and (spare := self.host.adopt(self.settings.launch(self.workspace.cwd))):
            try:
                await self.serve(spare, partial(self._move, spare), started)
            except Failure as failure:
                if self.ready:
                    raise
                log.debug("Discarded the spare: %s", failure)
            await spare.stop("it did not work")
            arguments = self._session_arguments()
        await self.serve(self.host.spawn(self.settings.launch(self.workspace.cwd, *arguments)), self._recall, started)

    def spare(self) -> Launch:
        return self.settings._replace(permission=self.gate.start).launch(self.workspace.cwd)

    def _session_arguments(self) -> tuple[str, ...]:
        if self._thread is None:
            return ("--fork", self._fork_of.file) if self._fork_of and self._fork_of.saved else ()
        if self._thread.saved:
            return ("--session", self._thread.file)
        return ("--session-id", self._thread.id, *(("--name", self._thread.title) if self._thread.title else ()))

    async def _move(self, spare: Child) -> None:
        """Put a spare on this thread. That also has it read again the settings and prompts that may have changed."""
        if self._thread:
            async with trio.open_nursery() as meanwhile:
                meanwhile.start_soon(self._recall)
                moved = await self.link.request("switch_session", sessionPath=self._thread.file)
        elif self._first and time.monotonic() - spare.spawned.started < FRESH_SECONDS:
            return
        else:
            moved = await self.link.request("new_session")
        if moved.get("cancelled"):
            raise Failure("rpcFailed", "An extension refused the change of session.")

    async def _recall(self) -> None:
        source = self._thread or self._fork_of
        if source and source.saved:
            self.translator.used_ids |= files.call_ids(source.file)
            if title := files.title(source.file):
                self.show([ev.Title(title)])

    async def identify(self, state: Json) -> None:
        session_id, file = state.get("sessionId"), state.get("sessionFile")
        if not (isinstance(session_id, str) and isinstance(file, str)):
            raise Failure("protocol", "pi did not say which session it is on.")
        known = self._thread
        if known and known.id != session_id and not self.ready:
            raise Failure("damaged", f"pi could not open {known.file}, and began another session instead.")
        if session_id not in self._claims:
            self._claims[session_id] = self._store.claim(session_id)
        same = known is not None and known.id == session_id
        thread = Thread(session_id, self.workspace.cwd, file, known.title if known and same else None)
        self._store.remember(thread)
        self._thread, self.thread_id = thread, self.thread_id or session_id
        if known and not same:
            text = (
                f"An extension moved this thread to another session.\nIt is saved as a thread of its own, {session_id}."
            )
            self.host.emit(ev.Notice(text, ev.Severity.WARNING))

    def on_record(self, record: Json) -> bool:
        match record, self._thread:
            case {"type": "session_info_changed", "name": str(title)}, Thread(saved=False) as thread:
                try:
                    self._thread = self._store.rename_unsaved(thread, title)
                except OSError as error:
                    self.host.emit(ev.Notice(f"Could not store the thread's name: {error}", ev.Severity.WARNING))
        return super().on_record(record)

    def store_title(self, title: str) -> bool:
        assert self._thread is not None
        self._thread = self._store.rename(self._thread, title)
        return True

    async def history(self) -> AsyncGenerator[Iterable[ev.Event]]:
        assert self._thread is not None
        everything: list[Json] = []
        reading = files.entries(self._thread.file)
        while batch := list(itertools.islice(reading, READ_BATCH)):
            everything += batch
            await trio.lowlevel.checkpoint()
        for events in self.translator_class(self.workspace.cwd).replay(files.branch(everything)):
            yield events

    def release(self) -> None:
        for claim in self._claims.values():
            claim.release()
