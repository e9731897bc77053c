"""One thread of pi: starting a process on it, following its file, and replaying that."""

import itertools
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import attrs
import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.pending import Awaited, Disconnected
from acptree.runtimes.interface.engine import Start
from acptree.runtimes.interface.failures import within
from acptree.runtimes.interface.session import Session
from acptree.runtimes.interface.turn import Turn
from acptree.runtimes.interface.workspace import Workspace
from acptree.runtimes.pi import hold, reopening, session_files
from acptree.runtimes.pi.conversation import PiConversation
from acptree.runtimes.pi.launch import held_launch
from acptree.runtimes.pi.other_writers import has_messages
from acptree.runtimes.pi.sleep import holds_nothing
from acptree.runtimes.pi.store import Store
from acptree.runtimes.pi.stored_thread import StoredThread
from acptree.runtimes.pi_rpc import choices
from acptree.runtimes.pi_rpc.engine import PiRpcEngine
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.runtimes.pi_rpc.records import State
from acptree.runtimes.pi_rpc.translate import REPLAY_BATCH
from acptree.state import writes
from acptree.state.notes import Note
from acptree.supervision.blocking import off_loop
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch

# The supervisor stops the process 1.2 s after it has told us to end.
LAST_CHECK_SECONDS = 1.0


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
        thread_id = thread.id if thread else None
        super().__init__(session, config, workspace, thread_id, store.notes, fork_of=fork_of.id if fork_of else None)
        self._store = store
        self._stored = StoredThread(store, thread)
        self._fork_of = fork_of
        self._inherited: dict[str, str] = {}  # the choices of the thread that this one is a fork of
        self._after_start = after_start
        self._started = trio.Event()  # by its first process
        self._taking_in = trio.StrictFIFOLock()
        self._has_run = False  # whether the model has been at work
        self._knows_file = False  # it is waking, and nobody has written to the file meanwhile
        self.conversation = PiConversation(self._current_note, lambda: self.process.hook)

    @property
    def _note(self) -> Note:
        assert self._stored.note is not None
        return self._stored.note

    @property
    def _source(self) -> str | None:
        """Return the file that the next process reads."""
        source = self._stored.note or self._fork_of
        return source.file if source and source.saved else None

    @property
    def stored_as(self) -> str:
        return self._source or super().stored_as

    @property
    def own_paths(self) -> tuple[str, ...]:
        if self._stored.note is None:
            return super().own_paths
        folder = os.path.dirname(self._note.file)
        holds_project = Path(os.path.realpath(self.workspace.cwd)).is_relative_to(os.path.realpath(folder))
        return (*super().own_paths, self._note.file if holds_project else folder)

    # Starting a process

    async def before_restart(self, start: Start) -> None:
        await super().before_restart(start)
        if start is Start.WAKE:
            self._knows_file = await self._stored.is_as_left()
        added = await self._stored.reopen(self.warn)
        # Otherwise they may be the last process's own, which the editor has. A load shows them as history.
        if added and self._stored.was_whole and start is not Start.LOAD:
            self._show_added(added)
        # The session gives the next process the options that were last shown.
        shown = self.process.options.shown.options
        now = tuple(attrs.evolve(each, value=self._note.choices.get(each.id, each.value)) for each in shown)
        if now != shown:
            self.session.send(ev.Options(now))

    async def run(self, start: Start, *, task_status: trio.TaskStatus[None]) -> None:
        def started() -> None:
            task_status.started()
            self._started.set()
            if self._after_start and start is not Start.WAKE:
                self.session.actor.beside(partial(self._after_start, self.session), RpcError, Disconnected)

        try:
            await self.run_process(start, started)
        finally:
            self._stored.process_ended()

    async def spawn(self, config: PiConfig) -> ChildProcess:
        await self._stored.reopen(self.warn)
        if self._fork_of and self._stored.note is None:
            found = await off_loop(reopening.reopen, self._fork_of)
            self._inherited = self._fork_of.choices | choices.changes(found.added)
            for text in found.warnings:
                self.warn(text)
        config = await off_loop(session_files.outside_worktrees, config, self.workspace.cwd, abandon=True)
        self._stored.process_starts()
        return await hold.start(self.session, config, self.workspace.cwd, *self._session_arguments())

    def ahead_of_time(self) -> Launch | None:
        return held_launch(self.config)

    def _session_arguments(self) -> tuple[str, ...]:
        note = self._stored.note
        source = self._source
        if source:
            return ("--session" if note else "--fork", source)
        if note is None:
            return ()
        name = ("--name", note.title) if note.title else ()
        return ("--session-id", note.id, *name)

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
        if state.session_file is None or "\0" in state.session_file:
            raise Failure("protocol", "pi did not say which session it is on.")
        file = os.path.join(self.workspace.cwd, state.session_file)  # It is relative if `sessionDir` is.
        self._stored.is_on(session_id, self.workspace.cwd, file, moved=moved, inherited=self._inherited)
        self._stored.store_soon(self.session.actor.fail)

    async def stored_choices(self) -> Mapping[str, str]:
        note = self._note
        if not (note.saved and choices.are_overridden(self.config)):
            return note.choices
        branch = session_files.current_branch(note.file, *choices.MARKS)
        return await off_loop(choices.chosen, branch, abandon=True) | note.choices

    async def _note_choices(self, *newly_chosen: str) -> None:
        """Note the values that the chosen options have now, since an extension can change them too."""
        chosen = {*self._note.choices, *newly_chosen}
        if not chosen:
            return
        try:
            values = await self.process.options.values()
            await self._stored.keep_choices({option: value for option, value in values.items() if option in chosen})
        except (OSError, Failure) as error:
            self.warn(f"Could not store the model and thinking level for the thread's next load: {error}")

    # Keeping the file and the process in step

    async def catch_up(self) -> None:
        """Wait until the process has what others have added.

        pi cannot be stopped part way through reading its file again, and never answers a prompt that comes meanwhile.
        So a cancel or the time limit ends only this wait, and the next caller waits for the same work.
        """
        caught_up = Awaited()

        async def take_in() -> None:
            outcome: Exception | None = Disconnected()
            try:
                async with self._taking_in:
                    await self._take_in_additions()
                outcome = None
            except (RpcError, OSError) as error:
                outcome = error
            finally:
                caught_up.give(outcome)

        if not self.session.actor.alive:
            raise Disconnected
        self.session.actor.beside(take_in, Disconnected)
        await within(self.config.rpc_timeout, "pi's reading of this thread's file", caught_up.result)

    async def _take_in_additions(self) -> None:
        if self.process.turn_tracker.busy:
            return
        client = self.process.client
        await self._stored.check(client, self.warn)
        added = await self._stored.follow_additions(client, self.warn)
        if not added:
            return
        # At a switch pi takes these from its arguments or from the other's branch, as at a start.
        options = self.process.options
        chosen_there = choices.changes(added)
        wanted = await options.values() | chosen_there
        switched = await client.work("switch_session", None, sessionPath=self._note.file)
        if switched.get("cancelled"):
            message = "Another pi has added to this thread, and an extension refused to read it again."
            raise Failure("rpcFailed", f"{message} Type /restart.")
        self._show_added(added)
        await options.put_back(wanted)
        await options.refresh_options()
        await self._note_choices(*chosen_there)

    async def converse(self, turn: Turn, fields: Json) -> ev.Outcome:
        await self._stored.mark_working()
        return await super().converse(turn, fields)

    async def check_stored(self) -> None:
        if not self.process.turn_tracker.busy:
            await self._stored.check(self.process.client, self.warn, again=True)
            await self._note_choices()
        if self._has_run:
            await self._stored.mark_used()

    def _show_added(self, added: list[Json]) -> None:
        if has_messages(added):
            self.session.send(ev.Notice("Another pi has added to this thread. The model now has those turns too."))
        chosen = " and ".join(choices.changes(added).values())
        if chosen:
            self.session.send(ev.Notice(f"Another pi has chosen {chosen} for this thread."))
        replayer = self.translator_class(self.workspace.cwd)
        replayer.used_ids = self.translator.used_ids
        for event in itertools.chain.from_iterable(replayer.replay(added)):
            self.session.send(event)

    async def _current_note(self) -> Note:
        """Return the note once the process has what others have added, and its branch is the file's newest."""
        await self.catch_up()
        if not self.process.turn_tracker.busy:
            await self.check_stored()
            await self._stored.return_to_branch(lambda _: None)  # `catch_up` has said it.
        return self._note

    async def loses_nothing_asleep(self) -> bool:
        if self._taking_in.locked():
            return False
        hook = self.process.hook
        await self.process.options.list_commands()  # A reload may have dropped our extension.
        if hook.holds_remark or not holds_nothing(await hook.ask_memory()) or self.process.turn_tracker.busy:
            return False
        return await self._stored.check(self.process.client, self.warn, everything=True)

    async def before_stop(self) -> None:
        client = self.process.client
        with trio.move_on_after(LAST_CHECK_SECONDS, shield=True):
            if not await self._stored.is_due():
                self._stored.was_whole = True
                return
            is_closing = self.session.actor.stop_reason is not None
            with suppress(OSError):  # The check says what is wrong.
                if is_closing and not await off_loop(lambda: self._note.saved, abandon=True):
                    return  # The user has deleted it, and has not gone on with it.
            async with client.last_requests():
                with suppress(Disconnected):
                    self._stored.was_whole = await self._stored.check(client, self.session.warn_late)

    def on_record(self, record: Json) -> bool:
        match record, self._stored.note:
            case {"type": "session_info_changed", "name": str(title)}, Note(saved=False) as note:
                self._stored.note = attrs.evolve(note, title=title)
                self._stored.store_soon(lambda error: self.warn(f"Could not store the thread's name: {error}"))
            case {"type": "agent_start"}, _:
                self._has_run = True
                self.session.actor.beside(self._stored.mark_working)  # An extension can begin a run too.
            case {"type": "message_end", "message": {"errorMessage": str(text)}}, _:
                self._stored.hear_error(text)
            case {"type": "agent_settled"}, _ if self.ready and self.process.turn_tracker.turn is None:
                self.session.actor.beside(self.check_stored, Disconnected)  # No prompt of ours waits for this run.
        return super().on_record(record)

    async def set_option(self, option_id: str, value: str) -> None:
        await super().set_option(option_id, value)
        await self._note_choices(option_id)

    async def store_title(self, title: str) -> bool:
        self._stored.note = await writes.now(self._note.id, partial(self._store.rename, self._note, title))
        return True

    # Replaying

    async def _prepare_replay(self) -> None:
        if not (self.ready and self.session.actor.alive):
            await self._stored.reopen(self.warn)
        elif not self.process.turn_tracker.busy:
            with suppress(Disconnected):
                await self._stored.check(self.process.client, self.warn)
                await self._stored.return_to_branch(self.warn)

    async def history(self) -> AsyncGenerator[Iterable[ev.Event]]:
        await self._prepare_replay()
        translator = self.translator_class(self.workspace.cwd)
        file = self._note.file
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
