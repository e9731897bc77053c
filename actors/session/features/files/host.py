"""Where a session meets its files. Their code is imported by the first thread that calls a tool or can undo one."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from acptree.actors.session.config import SessionContext
from acptree.actors.session.features.files import stored
from acptree.actors.session.questions import Questions
from acptree.actors.session.remark import Remark
from acptree.actors.session.subscribers import Subscribers
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.protocol.text import title_from
from acptree.runtimes.interface.engine import Engine
from acptree.runtimes.interface.turn import Turn
from acptree.supervision.actor import Actor

if TYPE_CHECKING:
    from acptree.actors.session.features.files.thread_files import ThreadFiles
    from acptree.actors.session.features.undo.commands import UndoCommands

COMMANDS = (
    ev.Command("diff", "Show what the last turns changed", "number of turns, or a file"),
    ev.Command("undo", "Take back the last turns, or the changes to one file", "number of turns, or a file"),
    ev.Command("redo", "Take back the last undo"),
)
_READING = (ev.ToolKind.READ, ev.ToolKind.SEARCH)


class FilesHost:
    def __init__(
        self,
        session: Actor,
        context: SessionContext,
        subscribers: Subscribers,
        engine: Callable[[], Engine],
        questions: Questions,
    ) -> None:
        self.commands = {each: partial(self._run, each.name) for each in COMMANDS if context.config.checkpoints}
        self.in_use: ThreadFiles | None = None
        self.is_reopened = False  # whether the thread has had turns before this session
        self._session = session
        self._context = context
        self._subscribers = subscribers
        self._engine = engine
        self._questions = questions
        self._turn: tuple[str, float] | None = None  # its title, and when it began
        self._first_prompt: float | None = None

    @property
    def files(self) -> "ThreadFiles":
        if self.in_use is None:
            from acptree.actors.session.features.files.thread_files import ThreadFiles

            # A later prompt needs this, and must not fail because no further file can be opened by then.
            import_module("acptree.actors.session.features.undo.commands")
            name = self._context.runtime.name
            self.in_use = ThreadFiles(self._session, name, self._context.config, self._subscribers, self._engine)
            self.in_use.first_prompt = self._first_prompt
            if self._turn:
                self.in_use.recording.begin_turn(*self._turn)
        return self.in_use

    def _undo(self) -> "UndoCommands":
        from acptree.actors.session.features.undo.commands import UndoCommands

        engine = self._engine()
        return UndoCommands(self.files, engine.conversation, engine.workspace.cwd, self._subscribers, self._questions)

    async def _run(self, name: str, argument: str) -> str:
        if name != "diff" and self._subscribers.snapshot.tool_running:
            raise Failure("busy", f"Work is still running in this thread, so /{name} changed nothing. Stop it first.")
        self.files.end_turn()
        await self.files.settled()
        undo = self._undo()
        return await {"diff": undo.diff, "undo": undo.undo, "redo": undo.redo}[name](argument)

    @asynccontextmanager
    async def recording(self, turn: Turn) -> AsyncIterator[list[Remark]]:
        """For the block in which the engine runs a turn. Gives what the model must be told of its earlier changes."""
        remarks = []
        if self._may_have_turns():
            with suppress(Failure):
                remarks = await self._undo().before_prompt(self._session.beside)
        self._turn = (title_from(turn.text), time.time())
        self._first_prompt = self._first_prompt or time.time()
        if self.in_use:
            self.in_use.first_prompt = self._first_prompt
            self.in_use.recording.begin_turn(*self._turn)
        if self.commands and not self._engine().announces_calls:
            await self.files.follow_cards()
        try:
            yield remarks
        except RpcError:
            await self._last_look()
            raise
        await self._last_look()

    def _may_have_turns(self) -> bool:
        if not self.commands:
            return False
        is_open = self.in_use is not None and self.in_use.access.is_open
        return is_open or (self.is_reopened and stored.may_have_turns(self._context.runtime.name, self._session.name))

    async def _last_look(self) -> None:
        if self.in_use:
            await self.in_use.last_look()

    def end_turn(self, *, everything: bool) -> None:
        self._turn = None
        if self.in_use:
            self.in_use.end_turn(everything=everything)

    def observe(self, event: ev.ToolCall, before: ev.ToolCall | None) -> None:
        card = before.changed_by(event) if before else event
        config = self._context.config
        if not self._engine().announces_calls:
            if config.checkpoints or config.editor_files:
                self.files.observe(card)
        elif config.checkpoints and card.status and card.status.final and card.kind not in _READING:
            # A call that was refused has no span, and its turn is on record all the same.
            self.files.recording.note_action()

    async def changed_since(self, moment: float) -> list[str]:
        """The files that the turns since then have changed. Raises a Failure if the journal cannot be read."""
        if not (self.commands and self.in_use and self.in_use.access.is_open):
            return []
        await self.in_use.settled()
        return await self._undo().changed_since(moment)
