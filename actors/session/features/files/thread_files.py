"""What a session does about the files that its engine's tools read and change."""

import os
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

import trio

from acptree.actors.session.features.feature import Feature
from acptree.actors.session.features.files.access import JournalAccess
from acptree.actors.session.features.files.buffers import Buffers
from acptree.actors.session.features.files.call_order import CallOrder
from acptree.actors.session.features.files.cards import Cards, edited_paths
from acptree.actors.session.features.files.edits import Edits
from acptree.actors.session.features.files.link_names import LinkNames
from acptree.actors.session.features.files.overwrites import Overwrites
from acptree.actors.session.features.files.recording import Recording
from acptree.actors.session.features.files.subagent_cards import SubagentCards
from acptree.actors.session.states import Down, Idle, State, Stopping, Working
from acptree.actors.session.subscribers import EditorFiles
from acptree.actors.session.thread import Thread
from acptree.project import buffers
from acptree.project.journal import Call
from acptree.project.named_files import Named, named_files
from acptree.project.records import Cause, new_id
from acptree.project.seen import Seen
from acptree.project.text_files import NotText
from acptree.project.untouched import checked_out, folder_inodes
from acptree.protocol import events as ev
from acptree.protocol.calls import call_shown_as
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.text import coded, title_from
from acptree.runtimes.interface.files import Excerpt, Written
from acptree.runtimes.interface.turn import Turn
from acptree.state.thread_state import Kind
from acptree.supervision.blocking import off_loop

# A turn's answer waits this long for the last look at an engine that does not wait for us.
LAST_LOOK_SECONDS = 2
SAVE_SECONDS = 0.5
MOST_BUFFERS = 1000  # Each costs a request, and Zed opens every file that it is asked for.
MOST_WARNED = 20  # of the files that one command names


_READING = (ev.ToolKind.READ, ev.ToolKind.SEARCH)


class ThreadFiles(Feature):
    """The feature that follows what a thread's tools read and change. It implements `Files`."""

    def __init__(self, thread: Thread) -> None:
        super().__init__(thread)
        tell = thread.subscribers.emit
        self.access = JournalAccess(thread)
        self.recording = Recording(thread.actor, self.access, tell, keeps_turns=thread.config.checkpoints)
        self._seen = Seen(lambda: thread.stored.path(Kind.SEEN_FILES))
        self._links = LinkNames(self._folders)
        self._edits = Edits(
            Buffers(self._editor, self._spelled, self._links, self.access, tell, thread.actor.started),
            self.recording,
            self.access,
            Overwrites(self._seen, self.access, lambda: frozenset(thread.snapshot.open_calls)),
            tell,
            lambda path: self._spelled(path) is not None,
        )
        self._cards = Cards(thread.actor, self.access, self.recording, self._named_by)
        self._subagent_cards = SubagentCards()
        self._commands: dict[str, Call] = {}
        self._order = CallOrder()
        self._first_prompt: float | None = None
        self._follows_cards = False  # whether this turn's spans are taken from cards
        self._known_jobs: set[str] = set()
        self._stops = 0  # This grows whenever a turn is being stopped.

    @property
    def author(self) -> str:
        return self.access.name

    def _editor(self) -> EditorFiles | None:
        controller = self.thread.subscribers.listening_controller
        return controller.files if controller and self.thread.config.editor_files else None

    def _folders(self) -> Sequence[str]:
        workspace = self.thread.engine.workspace
        return (workspace.cwd, *workspace.extra_directories)

    def _spelled(self, path: str) -> str | None:
        return self.thread.engine.workspace.spelled(path)

    @property
    def _variables(self) -> Mapping[str, str]:
        """The variables that the engine's shell begins with."""
        return {**self.thread.config.env, "HOME": self.access.machine.home}

    def _named_by(self, card: ev.ToolCall) -> Named:
        """Return what the command in a card says that it changes. This blocks."""
        cwd = card.terminal.cwd if card.terminal else self.thread.engine.workspace.cwd
        return named_files(call_shown_as(card, cwd).command or "", cwd, self._variables)

    # What an engine that waits for us asks

    def started(self, call: str, kind: ev.ToolKind) -> None:
        self._order.expect(call, kind)

    async def wait_for_earlier(self, call: str, kind: ev.ToolKind) -> None:
        await self._order.begin(call, kind)

    def returned(self, call: str) -> None:
        self._order.end(call)

    async def begin_command(self, call: str, title: str, shell: tuple[str, str] | None = None) -> None:
        if shell:
            await self._order.begin(call, ev.ToolKind.EXECUTE)
        named = await off_loop(named_files, *shell, self._variables, abandon=True) if shell else Named()
        await self.recording.wait_for_edits(named.files | named.further)
        await self._warn_of_unsaved(named)
        if self.recording.keeps_turns:
            paths = self._edits.changed | named.files
            command = self.recording.new_call(Cause.COMMAND, f"{coded(title)} ran", paths, whole_tree=True)
            command.further = named.further
            self._commands[call] = command
            await self.recording.begin(command)
        with suppress(OSError):
            await self._note_sight()

    @asynccontextmanager
    async def command(self, title: str) -> AsyncIterator[None]:
        call = new_id()
        try:
            await self.begin_command(call, title)
            yield
            await self.end(call)
        finally:
            if call in self._commands:
                self.recording.end_soon(self._commands.pop(call))

    async def begin_hooks(self, call: str, *, last: bool) -> None:
        if self.recording.keeps_turns and self.recording.has_acted and (last or self._edits.changed):
            during = "the agent's extensions ran"
            # Once the whole tree has been looked at, what later hooks change in other files is at least named.
            whole = last or not self.recording.follows_tree
            self._commands[call] = self.recording.new_call(Cause.COMMAND, during, self._edits.changed, whole_tree=whole)
            await self.recording.begin(self._commands[call])

    async def begin_edit(self, call: str, paths: Sequence[str], *, whole: bool, routed: bool) -> None:
        await self._note_sight()
        await self._order.begin(call, ev.ToolKind.EDIT)
        await self._edits.begin(call, paths, whole=whole, routed=routed)

    def reset_edit_hook(self) -> bool:
        self._cards.has_edit_hook = False
        return self.recording.keeps_turns

    def expect_edit_hook(self) -> None:
        self._cards.has_edit_hook = True

    def watch_for_stop(self) -> Callable[[], bool]:
        stops = self._stops
        is_stopping = isinstance(self.thread.state, Stopping)
        return lambda: is_stopping or self._stops != stops

    async def before_edit(self, call: str, tool: str, paths: Sequence[str]) -> None:
        if self.recording.keeps_turns and paths:
            await self._cards.before_edit(call, tool, paths)

    def after_edit(self, call: str, paths: Sequence[str]) -> None:
        self._cards.take_in_paths(call, paths)

    async def end(self, call: str, path: str | None = None) -> None:
        try:
            if call in self._commands:
                await self.recording.end(self._commands.pop(call))
            await self._edits.end(call, path)
        finally:
            self._order.end(call)

    async def saw(self, call: str, paths: Sequence[str], shown: Excerpt) -> None:
        await self._note_sight()
        await self._edits.saw(call, paths, shown)

    def read_gave(self, call: str, text: str) -> None:
        self._edits.overwrites.note_result(call, text)

    async def unsaved(self, path: str) -> str | None:
        now = await self._edits.current(path) if self._editor() else None
        if now is None or not now.unsaved:
            return None
        return now.held if now.state is buffers.State.CONFLICT else now.text

    async def with_unsaved_edits(self, paths: Sequence[str]) -> tuple[list[str], bool]:
        """Return those of `paths` that have unsaved edits, and whether that list is known to be complete."""
        found: list[str] = []
        if not self._editor():
            return found, True
        self._links.search_again()
        for path in paths[:MOST_BUFFERS]:
            for name in (path, *await self._edits.buffers.other_names(path, path)):
                now = None
                with suppress(NotText):  # An undo changes a link itself, so the buffer of its target does not count.
                    now = await self._edits.buffers.under_name(name, to_edit=True)
                is_unsaved = now.unsaved if now else await self._edits.buffers.may_be_unsaved(name, to_edit=True)
                if is_unsaved is None or (now and now.silent):
                    return found, False
                if is_unsaved:
                    found.append(path)
                    break
        return found, len(paths) <= MOST_BUFFERS or not self._editor()

    async def read(self, call: str, path: str, shown: Excerpt | None) -> str | None:
        await self._note_sight()
        await self._order.begin(call, ev.ToolKind.READ if shown else ev.ToolKind.EDIT)
        return await self._edits.read(call, path, shown)

    async def write(self, call: str, path: str, text: str, *, edited: bool = False) -> Written | None:
        await self._note_sight()
        await self._order.begin(call, ev.ToolKind.EDIT)
        written = await self._edits.write(call, path, text, edited=edited)
        if written:
            self._order.end(call)
        return written

    async def _note_sight(self) -> None:
        """Note what git has checked out, and which folders are in place, once, before the model is shown any file.

        It is stored at once, since a turn that is killed stores nothing of what it has seen. Raises OSError if the
        thread's record cannot be read. That stops the file tools, which depend on it, and nothing else.
        """
        if self._seen.first_commits is not None:
            return
        commits: dict[str, str] = {}
        inodes: dict[str, int] = {}
        first_prompt = 0.0
        # Nothing says what a thread has been shown in the engine's own terminal.
        if not self.thread.is_reopened:
            first_prompt = self._first_prompt or self.thread.opened
            folders = self._folders()
            inodes = await off_loop(folder_inodes, folders, abandon=True)
            with suppress(Failure):
                commits = await self.access.ask_git(partial(checked_out, folders=folders))
        self._seen.note_beginning(first_prompt, commits, inodes)
        await self._save_seen()

    async def forget_reads(self) -> None:
        """Take note that the conversation moves to another point, at which the model knows other texts."""
        self._seen.forget_files()
        await self._save_seen()

    async def _save_seen(self) -> None:
        await off_loop(self._seen.save, abandon=True)

    # What the session reports

    async def before_prompt(self, turn: Turn) -> None:
        self._first_prompt = self._first_prompt or time.time()
        self._links.search_again()
        if not all(isinstance(block, str) for block in turn.content):
            with suppress(OSError):
                await self._note_sight()  # The prompt may have files attached.
        self.recording.begin_turn(title_from(turn.text), time.time())
        if self.recording.keeps_turns and not self.thread.engine.announces_calls:
            self._follows_cards = True
            await self._cards.begin_turn()

    def event_passes(self, event: ev.Event) -> Sequence[ev.Event]:
        if isinstance(event, ev.ToolCall):
            card = self.thread.snapshot.open_calls.get(event.id, event).changed_by(event)
            if not self.thread.engine.announces_calls:
                self._follow(card, event)
            elif self.recording.keeps_turns and card.status and card.status.final and card.kind not in _READING:
                # A call that was refused has no span, and its turn is on record all the same.
                self.recording.note_action()
        elif isinstance(event, ev.FromSubagent) and self.thread.busy:
            self._follow_subagent(event)
        return (event,)

    def _follow(self, card: ev.ToolCall, update: ev.Event) -> None:
        """Take in the whole card, as an update has left it, of an engine that does not wait for us."""
        if self.recording.keeps_turns:
            self._follows_cards |= not card.background  # The end of a job makes no turn.
            self._cards.observe(card)
        paths = edited_paths(card)
        if paths and self._editor() and not (card.status and card.status.final):
            self.thread.actor.beside(partial(self._edits.warn_of_unsaved, paths))
        if isinstance(update, ev.ToolCall) and (update.input or update.title) and self._editor():
            self.thread.actor.beside(partial(self._check_command, card))

    async def _check_command(self, card: ev.ToolCall) -> None:
        await self._warn_of_unsaved(await off_loop(self._named_by, card, abandon=True))

    async def _warn_of_unsaved(self, named: Named) -> None:
        await self._edits.warn_of_unsaved(sorted(named.files)[:MOST_WARNED])

    def _follow_subagent(self, report: ev.FromSubagent) -> None:
        """Follow a subagent's calls as the thread's own, unless the engine announces them or they are a delegate's.

        The files that any card says it edits are noted, since they may be where no span looks.
        """
        if isinstance(report.event, ev.ToolCall):
            self.recording.reported.update(filter(os.path.isabs, edited_paths(report.event)))
        # Only a delegate can be cancelled alone. Its calls and questions have the ids of another session.
        if self.thread.engine.announces_calls or report.subagent.cancellable:
            return
        for card in self._subagent_cards.changed_by(report):
            self._cards.stands_for_calls(report.subagent.call)
            self._follow(card, report.event)

    def asking(self, card_id: str | None) -> None:
        """Take note that a call waits for the user."""
        if card_id:
            self._cards.asking(card_id)

    async def answered(self, card_id: str | None) -> None:
        if card_id:
            await self._cards.answered(card_id)

    async def turn_ends(self, outcome: ev.Outcome) -> None:
        """Record a turn before it is answered, so that what the user does next is no part of it."""
        if self._follows_cards:
            self._end_cards(everything=False)
            with trio.move_on_after(LAST_LOOK_SECONDS):
                await self._cards.drained()

    def turn_ended(self) -> None:
        self._end_turn(everything=not isinstance(self.thread.state, Idle | Working))

    def changed(self, before: State) -> None:
        if isinstance(self.thread.state, Stopping):
            self._stops += 1
        if isinstance(before, Idle) and not isinstance(self.thread.state, Idle | Working):
            self._end_turn(everything=True)

    def _end_cards(self, *, everything: bool) -> None:
        self._cards.end_turn(everything=everything, hooks=self._follows_cards)
        self._follows_cards = False

    def _end_turn(self, *, everything: bool) -> None:
        """End the spans of a turn. With `everything`, the engine has gone, and so has its work in the background."""
        self._end_cards(everything=everything)
        if isinstance(self.thread.state, Down):  # An engine that is only being stopped may still be writing.
            self._edits.put_back_cut_files()
        self._edits.end_turn(everything=everything)
        self._order.end_all()
        self._subagent_cards.forget()
        if everything:
            self._seen.drop_unreceived_reads()  # Their results may have gone with the engine.
            while self._commands:
                _, command = self._commands.popitem()
                self.recording.end_soon(command)
        jobs = self.thread.snapshot.jobs
        running = {job.id for job in jobs.jobs} if jobs else set()
        self.recording.end_turn(leaves_jobs=bool(running - self._known_jobs))
        if not running:
            self.recording.jobs_have_ended()
        self._known_jobs = running
        self._seen.take_in_reads(None)
        if self._seen.is_changed:
            self.thread.actor.beside(self._save_seen)

    async def recorded(self) -> None:
        """Wait until the journal has all that the thread has done so far."""
        await self._cards.drained()
        await self.recording.settled()

    async def close(self) -> None:
        if self._seen.is_changed:
            with trio.move_on_after(SAVE_SECONDS, shield=True):
                await self._save_seen()
        await self.recording.close()
