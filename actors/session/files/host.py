"""Where a session meets its files. Their code is imported by the first thread that calls a tool or can undo one."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from acptree.actors.session.config import SessionContext
from acptree.actors.session.remark import Remark
from acptree.actors.session.subscribers import Subscribers
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.checkpoints import folders
from acptree.runtimes.interface import Engine
from acptree.supervision.actor import Actor

if TYPE_CHECKING:
    from acptree.actors.session.files.thread_files import ThreadFiles
    from acptree.actors.session.files.undo import Undo

COMMANDS = (
    ev.Command("diff", "Show what the last turns changed", "number of turns"),
    ev.Command("undo", "Take back the last turns, and put their files back", "number of turns"),
    ev.Command("redo", "Take back the last undo"),
)


class FilesHost:
    """`confirm` shows a card with a title and a text, and asks about it."""

    def __init__(
        self,
        session: Actor,
        context: SessionContext,
        subscribers: Subscribers,
        engine: Callable[[], Engine],
        confirm: Callable[[str, str], Awaitable[bool]],
    ) -> None:
        self.commands = {each: partial(self._run, each.name) for each in COMMANDS if context.config.checkpoints}
        self.in_use: ThreadFiles | None = None
        self._session, self._context, self._subscribers = session, context, subscribers
        self._engine, self._confirm = engine, confirm
        self._unfinished = context.config.checkpoints  # whether an undo may have left something to do

    @property
    def files(self) -> "ThreadFiles":
        if self.in_use is None:
            from acptree.actors.session.files.thread_files import ThreadFiles

            name, config = self._context.runtime.name, self._context.config
            self.in_use = ThreadFiles(self._session, name, config, self._subscribers, lambda: self._engine().workspace)
        return self.in_use

    def _undo(self) -> "Undo":
        from acptree.actors.session.files.undo import Undo

        files, engine = self.files, self._engine()
        assert files.checkpoints
        place = (engine.conversation, engine.workspace.cwd)
        return Undo(files.checkpoints, *place, self._subscribers.emit, self._confirm, files.unsaved)

    async def _run(self, name: str, argument: str) -> str:
        if name != "diff" and self._subscribers.snapshot.tool_running:
            raise Failure("busy", f"Work is still running in this thread, so /{name} changed nothing. Stop it first.")
        self.files.end_turn()
        self._unfinished, undo = True, self._undo()
        return await {"diff": undo.diff, "undo": undo.undo, "redo": undo.redo}[name](argument)

    async def before_prompt(self) -> list[Remark]:
        """Returns what the model must be told of an undo."""
        note = None
        if self._unfinished and folders.folder_of(self._context.runtime.name, self._session.name).exists():
            with suppress(Failure):
                await self._undo().finish()
                note = await self._undo().note()
        self._unfinished = note is not None
        if not self._engine().announces_calls and self.commands:
            await self.files.before_call()
        return [Remark(note, partial(self._session.beside, self._undo().forget_note, Failure))] if note else []

    def observe(self, event: ev.ToolCall, before: ev.ToolCall | None) -> None:
        announced = self._engine().announces_calls
        # Of a call that was announced, only the end is news.
        if not announced or (self.in_use and event.status and event.status.final):
            self.files.observe(before.changed_by(event) if before else event, announced=announced)
