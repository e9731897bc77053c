"""One thread of pi: starting a process on it, following its file, and replaying that."""

import itertools
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from functools import partial
from pathlib import Path

import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.runtimes.interface.engine import Start
from acptree.runtimes.interface.session import Session
from acptree.runtimes.interface.workspace import Workspace
from acptree.runtimes.pi import hold, session_files
from acptree.runtimes.pi.conversation import PiConversation
from acptree.runtimes.pi.launch import held_launch
from acptree.runtimes.pi.other_writers import OtherWriters, beyond, has_messages
from acptree.runtimes.pi.sleep import holds_nothing
from acptree.runtimes.pi.store import Store
from acptree.runtimes.pi_rpc.engine import PiRpcEngine
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.runtimes.pi_rpc.records import State
from acptree.runtimes.pi_rpc.translate import REPLAY_BATCH
from acptree.state.notes import Note
from acptree.supervision.blocking import off_loop
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch

DIVERGED = (
    "Another pi wrote to this thread without having seen the latest turn here.\n"
    "Its turns are on a branch of their own, which /tree shows in pi's terminal."
)


class PiEngine(PiRpcEngine):
    may_sleep = True

    def __init__(
        self,
        session: Session,
        config: PiConfig,
        store: Store,
        workspace: Workspace,
        *,
        thread: Note | None = None,
        fork_of: Note | None = None,
        after_start: Callable[[Session], Awaitable[None]] | None = None,
    ) -> None:
        super().__init__(
            session,
            config,
            workspace,
            thread.id if thread else None,
            store.claim,
            fork_of=fork_of.id if fork_of else None,
        )
        self._store = store
        self._fork_of = fork_of
        self._after_start = after_start
        self._thread = thread  # where the conversation is now
        self._catching_up = trio.StrictFIFOLock()
        self._started = trio.Event()  # by its first process
        self._slept_on: str | None = None  # the entry at which it fell asleep, or "" if it had no file then
        self._knows_file = False  # it is waking, and nobody has written to the file meanwhile
        self.conversation = PiConversation(self._current_file, lambda: self.process.hook)

    async def _current_file(self) -> str:
        await self.catch_up()
        assert self._thread is not None
        return self._thread.file

    async def run(self, start: Start, *, task_status: trio.TaskStatus[None]) -> None:
        def started() -> None:
            task_status.started()
            self._started.set()
            if self._after_start and start is not Start.WAKE:
                self.session.actor.beside(partial(self._after_start, self.session), RpcError, Disconnected)

        self._slept_on = None
        await self.run_process(start, started)

    @property
    def _source(self) -> str | None:
        """Return the file that the next process reads."""
        source = self._thread or self._fork_of
        return source.file if source and source.saved else None

    @property
    def stored_as(self) -> str:
        return self._source or super().stored_as

    @property
    def own_paths(self) -> tuple[str, ...]:
        if self._thread is None:
            return super().own_paths
        folder = os.path.dirname(self._thread.file)
        holds_project = Path(os.path.realpath(self.workspace.cwd)).is_relative_to(os.path.realpath(folder))
        return (*super().own_paths, self._thread.file if holds_project else folder)

    async def spawn(self, config: PiConfig) -> ChildProcess:
        source = self._source
        if source:
            session_files.blank_byte_order_mark(source)
        self._others = OtherWriters(self._thread.file if self._thread else None)
        return await hold.start(self.session, config, self.workspace.cwd, *self._session_arguments())

    def ahead_of_time(self) -> Launch | None:
        return held_launch(self.config)

    def _session_arguments(self) -> tuple[str, ...]:
        source = self._source
        if source:
            return ("--session" if self._thread else "--fork", source)
        if self._thread is None:
            return ()
        return ("--session-id", self._thread.id, *(("--name", self._thread.title) if self._thread.title else ()))

    async def catch_up(self) -> None:
        self._slept_on = None  # It has stayed awake after all.
        async with self._catching_up:
            await self._catch_up()

    async def _catch_up(self) -> None:
        if self._thread is None or self.process.turn_tracker.busy:
            return
        file = self._thread.file
        added, diverged = await self._others.look(file, self.process.client)
        if not has_messages(added):
            return
        if diverged:
            self.warn(DIVERGED)
            return
        session_files.continue_from(file, added[-1]["id"])
        if (await self.process.client.request("switch_session", sessionPath=file)).get("cancelled"):
            self._others = OtherWriters(None)  # so that the next prompt finds them again
            message = "Another pi has added to this thread, and an extension refused to read it again. Type /restart."
            raise Failure("rpcFailed", message)
        self._show_added(added)

    def _show_added(self, added: list[Json]) -> None:
        self.session.send(ev.Notice("Another pi has added to this thread. The model now has those turns too."))
        replayer = self.translator_class(self.workspace.cwd)
        replayer.used_ids = self.translator.used_ids
        for event in itertools.chain.from_iterable(replayer.replay(added)):
            self.session.send(event)

    async def loses_nothing_asleep(self) -> bool:
        hook = self.process.hook
        await self.process.options.list_commands()  # A reload may have dropped our extension.
        if hook.holds_remark or not holds_nothing(await hook.ask_memory()):
            return False
        self._slept_on = str(hook.memory.get("leaf")) if self._source else ""
        return True

    async def before_wake(self) -> None:
        leaf = self._slept_on
        if leaf is None:
            return
        file = self._source
        if not file:
            if leaf:
                self.warn("This thread's file has been deleted.\nThe model no longer has the turns before this one.")
        elif (await off_loop(session_files.last_entry, file) or {}).get("id") == leaf:
            self._knows_file = True
        else:
            added, diverged = await off_loop(beyond, file, leaf)
            if diverged:
                session_files.continue_from(file, leaf)
            if has_messages(added):
                if diverged:
                    self.warn(DIVERGED)
                else:
                    self._show_added(added)

    async def prepare(self) -> None:
        known = self._knows_file
        self._knows_file = False
        source = self._source
        if source and not known:
            self.translator.used_ids |= await off_loop(session_files.call_ids, source, abandon=True)
            title = await off_loop(session_files.title, source, abandon=True)
            if title:
                self.show_title(title)

    def is_on(self, session_id: str, state: State, *, moved: bool) -> None:
        if state.session_file is None:
            raise Failure("protocol", "pi did not say which session it is on.")
        title = self._thread.title if self._thread and not moved else None
        self._thread = Note(session_id, self.workspace.cwd, state.session_file, title)
        self._store.remember(self._thread)
        if moved:
            self._others = OtherWriters(state.session_file)

    def on_record(self, record: Json) -> bool:
        match record, self._thread:
            case {"type": "session_info_changed", "name": str(title)}, Note(saved=False) as thread:
                try:
                    self._thread = self._store.rename_unsaved(thread, title)
                except OSError as error:
                    self.warn(f"Could not store the thread's name: {error}")
        return super().on_record(record)

    async def store_title(self, title: str) -> bool:
        assert self._thread is not None
        self._thread = await off_loop(self._store.rename, self._thread, title)
        return True

    async def history(self) -> AsyncGenerator[Iterable[ev.Event]]:
        assert self._thread is not None
        translator = self.translator_class(self.workspace.cwd)
        file = self._thread.file
        shown = 0
        head = await off_loop(session_files.first_line, file)
        reading = session_files.current_branch(file)

        def read_on() -> tuple[list[Json], bytes]:
            return list(itertools.islice(reading, REPLAY_BATCH)), session_files.first_line(file)

        while True:
            batch, head_now = await off_loop(read_on)
            if head_now != head:
                # As it starts, pi rewrites a file of an older format in place.
                await self._started.wait()
                head = await off_loop(session_files.first_line, file)
                reading = itertools.islice(session_files.current_branch(file), shown, None)
            elif batch:
                shown += len(batch)
                yield translator.replay_some(batch)
            else:
                break
        yield translator.replay_end()
