"""What a session does about the files that its engine's tools read and change."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import trio

from acptree.actors.session.config import SessionConfig
from acptree.actors.session.files import text_files
from acptree.actors.session.files.buffers import Buffers, Current
from acptree.actors.session.files.seen import Seen, mark_of
from acptree.actors.session.files.spans import Spans
from acptree.actors.session.files.text_files import NotText
from acptree.actors.session.subscribers import EditorFiles, Subscribers
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.checkpoints import folders
from acptree.runtimes.files import Written
from acptree.runtimes.workspace import Workspace
from acptree.supervision.actor import Actor
from acptree.supervision.blocking import off_loop

if TYPE_CHECKING:
    from acptree.runtimes.checkpoints.thread import ThreadCheckpoints

CHANGED = "{} has changed since you last read or wrote it, so it was not written. Read it again first."
CONFLICT = (
    "{} has unsaved edits in the editor, and a command has changed it on disk since. It was not written, as that would "
    "lose one or the other. Ask the user to save or reload it."
)
UNSAVED = "{} has unsaved edits, which the agent does not see.\nIt is about to change the file on disk."


class ThreadFiles:
    """Implements `Files`, for the thread after which the actor `session` is named."""

    def __init__(
        self,
        session: Actor,
        engine: str,
        config: SessionConfig,
        subscribers: Subscribers,
        workspace: Callable[[], Workspace],
    ) -> None:
        self._session, self._config, self._subscribers, self._workspace = session, config, subscribers, workspace
        self._seen = Seen(folders.seen_file(engine, session.name))
        self._calls, self._commands = Spans(), Spans()
        self._buffers = Buffers(
            self._editor, lambda path: workspace().spelled(path), self._earlier, self._commands, subscribers.emit
        )
        self._noting = trio.StrictFIFOLock()
        self._editing: dict[str, str | None] = {}  # each file with the mark of the text that an edit builds on
        self._on_disk: set[str] = set()  # files that a call is changing behind us, and of which the model knows
        self._warned: set[str] = set()  # of unsaved edits, in this turn
        self._written: dict[str, str] = {}  # in this turn, each with the mark that it was left with
        self.checkpoints = None
        if config.checkpoints:
            from acptree.actors.session.files.checkpoints import Checkpoints

            folder = folders.folder_of(engine, session.name)
            self.checkpoints = Checkpoints(folder, config.env, self._calls.cover, subscribers.emit)
            session.beside(self.checkpoints.alive.run)

    def _editor(self) -> EditorFiles | None:
        controller = self._subscribers.listening_controller
        return controller.files if controller and self._config.editor_files else None

    # Tools that work on the disk by themselves

    async def before_call(self, reads: Sequence[str] = (), writes: Sequence[str] = (), *, whole: bool = False) -> None:
        async with self._noting:
            for path in (*reads, *writes):
                mark = await off_loop(_mark_on_disk, path)
                if path in reads:
                    self._seen.note(path, mark)
                elif not self._seen.has_changed(path, mark):
                    self._on_disk.add(path)
                elif whole:
                    raise Failure("changed", CHANGED.format(path))
        if writes or not reads:
            await self.warn_of_unsaved(writes)
            await self._begin_call(writes)
            self._commands.open()

    async def warn_of_unsaved(self, paths: Sequence[str]) -> None:
        for path in paths:
            if path not in self._warned and await self.unsaved(path) is not None:
                self._warned.add(path)
                self._subscribers.emit(ev.warning(UNSAVED.format(path)))

    async def _begin_call(self, writes: Sequence[str]) -> None:
        if self.checkpoints:
            workspace = self._workspace()
            await self.checkpoints.before_call((workspace.cwd, *workspace.extra_directories), writes)
        self._calls.open()

    # Tools that read and write through us

    async def unsaved(self, path: str) -> str | None:
        if self._buffers.editor and (now := await self._current(path)) and now.unsaved:
            return now.held if now.conflict else now.text
        return None

    async def read(self, path: str, *, to_edit: bool = False) -> str | None:
        now = await self._current(path)
        mark = mark_of(path, now and now.text)
        if to_edit:
            self._editing[path] = mark
        else:
            self._seen.note(path, mark)
        return now.text if now and now.unsaved else None

    async def write(self, path: str, text: str, *, edited: bool = False) -> Written | None:
        await self._begin_call([path])
        now = await self._current(path)
        if now and now.conflict:
            raise Failure("changed", CONFLICT.format(path))
        old = mark_of(path, now and now.text)
        unseen = self._seen.has_changed(path, old)
        if self._editing.pop(path, old) != old if edited else unseen:
            raise Failure("changed", CHANGED.format(path))
        written = None
        if now:
            await self._spare_others_work(path, now)
            if (editor := self._buffers.editor) and self._is_for_editor(path, now, text):
                written = Written(now.text, await self._buffers.write(editor, path, now, text))
        mark = self._written[path] = mark_of(path, written.after if written else text) or ""
        # An edit keeps a change that the model has not seen, and a later write still would not.
        if not unseen:
            self._seen.note(path, mark)
        return written

    async def _current(self, path: str) -> Current | None:
        with suppress(NotText):
            return await self._buffers.current(path)
        return None

    def _is_for_editor(self, path: str, now: Current, text: str) -> bool:
        if now.unsaved:
            return True
        # An editor would give every line the same end.
        if len(text) > text_files.LARGEST_TEXT or "\0" in text or text_files.has_mixed_line_ends(text):
            return False
        return now.held is not None if now.disk else self._workspace().spelled(path) is not None

    async def _spare_others_work(self, path: str, now: Current) -> None:
        """What the user has typed or saved during the turn is about to mingle with it, and an undo must keep that."""
        text = now.text
        theirs = now.unsaved or (now.disk is not None and not self._calls.cover(now.disk.changed))
        if self.checkpoints and text is not None and theirs and self._written.get(path) != mark_of(path, text):
            kept = None if path in self._written else text
            changed = 0 if now.unsaved or now.disk is None else now.disk.changed
            await self.checkpoints.during_turn(lambda thread: thread.recorder.was(path, kept, changed))

    async def _earlier(self, path: str) -> list[str]:
        def texts(thread: "ThreadCheckpoints") -> list[str]:
            return [each.data.decode(errors="replace") for each in thread.earlier(os.path.realpath(path))]

        with suppress(Failure):
            if self.checkpoints and self.checkpoints.exist:
                return await self.checkpoints.use(texts)
        return []

    # What the session reports

    def observe(self, call: ev.ToolCall, *, announced: bool) -> None:
        """`call` is the whole card as it now stands. If calls are not `announced`, this is the first that we hear."""
        changes = call.kind in (ev.ToolKind.EDIT, ev.ToolKind.DELETE, ev.ToolKind.MOVE)
        paths = [place.path for place in call.locations or ()] if changes else []
        diffs = [each for each in call.content or () if isinstance(each, ev.Diff)]
        final = call.status is not None and call.status.final
        if not announced and (paths or diffs):
            self._session.beside(partial(self._catch_up, paths, diffs, final))
        if final:
            if known := self._on_disk.intersection(paths):
                self._on_disk -= known
                self._session.beside(
                    partial(self._saw_on_disk, known if call.status is ev.ToolStatus.COMPLETED else ())
                )
            if announced and not self._subscribers.snapshot.tool_running:
                self.pause()
            if call.background and isinstance(self._subscribers.snapshot.activity, ev.Idle):
                self.end_turn()

    async def _catch_up(self, paths: list[str], diffs: list[ev.Diff], final: bool) -> None:
        if self.checkpoints and diffs:
            await self.checkpoints.during_turn(lambda thread: thread.recorder.heard_of(diffs))
        if not final:
            await self.warn_of_unsaved(paths)

    async def _saw_on_disk(self, paths: Sequence[str] | set[str]) -> None:
        async with self._noting:
            for path in paths:
                self._seen.note(path, await off_loop(_mark_on_disk, path))

    def pause(self) -> None:
        """No tool is at work, so whatever changes now is somebody else's doing."""
        self._calls.close()
        self._commands.close()

    def resume(self) -> None:
        self._calls.open()
        self._commands.open()

    def end_turn(self) -> None:
        self._warned, self._written, self._editing = set(), {}, {}
        if not self._subscribers.snapshot.tool_running:
            self.pause()
        if self.checkpoints and self.checkpoints.end_turn():
            self._session.beside(self.checkpoints.settle)
        self._calls.end_turn()
        self._commands.end_turn()
        self._seen.save()

    async def close(self) -> None:
        self._seen.save()
        if self.checkpoints:
            await self.checkpoints.close()


def _mark_on_disk(path: str) -> str | None:
    with suppress(NotText):
        return mark_of(path, file.text) if (file := text_files.read(path)) else None
    return mark_of(path, None)
