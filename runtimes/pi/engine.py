"""One thread of pi: starting a process on it, following its file, and replaying that."""

import itertools
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from functools import partial

import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.interface import Host, Start, Workspace
from acptree.runtimes.pi import hold, session_files
from acptree.runtimes.pi.other_writers import OtherWriters
from acptree.runtimes.pi.store import Store, Thread
from acptree.runtimes.pi_rpc.engine import PiRpcEngine
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.runtimes.storage.claims import Claim
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch

READ_BATCH = 500


class PiEngine(PiRpcEngine):
    def __init__(
        self,
        host: Host,
        settings: PiConfig,
        store: Store,
        workspace: Workspace,
        *,
        thread: Thread | None = None,
        fork_of: Thread | None = None,
        after_start: Callable[[Host], Awaitable[None]] | None = None,
    ) -> None:
        super().__init__(
            host, settings, workspace, thread.id if thread else None, fork_of=fork_of.id if fork_of else None
        )
        self._store = store
        # Where the conversation is now. An extension can move it away from the session that `thread_id` names.
        self._thread = thread
        self._fork_of = fork_of
        self._after_start = after_start
        self._claims: dict[str, Claim] = {thread.id: store.claim(thread.id)} if thread else {}

    async def run(self, start: Start, *, task_status: trio.TaskStatus[None]) -> None:
        def started() -> None:
            task_status.started()
            if self._after_start:
                self.in_background(partial(self._after_start, self.host))

        await self.run_process(self._start, self._recall, started)

    async def _start(self) -> ChildProcess:
        source = self._thread or self._fork_of
        if source and source.saved:
            session_files.blank_byte_order_mark(source.file)
        self._others = OtherWriters(self._thread.file if self._thread else None)
        return await hold.start(self.host, self.settings, self.workspace.cwd, *self._session_arguments())

    def ahead_of_time(self) -> Launch | None:
        return self.settings.held()

    def _session_arguments(self) -> tuple[str, ...]:
        if self._thread is None:
            return ("--fork", self._fork_of.file) if self._fork_of and self._fork_of.saved else ()
        if self._thread.saved:
            return ("--session", self._thread.file)
        return ("--session-id", self._thread.id, *(("--name", self._thread.title) if self._thread.title else ()))

    async def catch_up(self) -> None:
        if self._thread is None or self.runs.busy:
            return
        file = self._thread.file
        added, diverged = await self._others.look(file, self.link)
        if not any(entry.get("type") == "message" for entry in added):
            return
        if diverged:
            text = "Another pi wrote to this thread while a turn ran here.\nIts turns are on a branch of their own"
            self.host.emit(ev.Notice(f"{text}, which /tree shows in pi's terminal.", ev.Severity.WARNING))
            return
        session_files.continue_from(file, added[-1]["id"])
        if (await self.link.request("switch_session", sessionPath=file)).get("cancelled"):
            self._others = OtherWriters(None)  # so that the next prompt finds them again
            message = "Another pi has added to this thread, and an extension refused to read it again. Type /restart."
            raise Failure("rpcFailed", message)
        self.host.emit(ev.Notice("Another pi has added to this thread. The model now has those turns too."))
        replayer = self.translator_class(self.workspace.cwd)
        replayer.used_ids = self.translator.used_ids
        self.show(itertools.chain.from_iterable(replayer.replay(added)))

    async def _recall(self) -> None:
        source = self._thread or self._fork_of
        if source and source.saved:
            self.translator.used_ids |= session_files.call_ids(source.file)
            if title := session_files.title(source.file):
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
            self._others = OtherWriters(file)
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
        reading = session_files.entries(self._thread.file)
        while batch := list(itertools.islice(reading, READ_BATCH)):
            everything += batch
            await trio.lowlevel.checkpoint()
        for events in self.translator_class(self.workspace.cwd).replay(session_files.branch(everything)):
            yield events

    def release(self) -> None:
        for claim in self._claims.values():
            claim.release()
