"""Files as the editor has them. Its buffer is the truth about a file that it has open, and the disk after a command."""

import math
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

import trio

from acptree.actors.session.files import text_files
from acptree.actors.session.files.disk_reads import DiskReads
from acptree.actors.session.files.spans import Spans
from acptree.actors.session.files.text_files import TextFile, in_form_of, plain
from acptree.actors.session.subscribers import EditorFiles
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.supervision.blocking import off_loop

READ_SECONDS = 5
WRITE_SECONDS = 30  # A formatter may run first.
SILENT_SECONDS = 60  # for which an editor that has not answered is not asked again
# An editor reloads a clean buffer within this long of a change on disk.
RELOAD_SECONDS = 1.5
POLL_SECONDS = 0.05
REMEMBERED = 500


class Current(NamedTuple):
    """A file as it is for the user."""

    disk: TextFile | None
    held: str | None = None  # exactly what the editor gave, if it serves this file
    unsaved: bool = False
    conflict: bool = False  # a command has changed it under the unsaved edits

    @property
    def text(self) -> str | None:
        if self.unsaved and self.held is not None and not self.conflict:
            return in_form_of(self.disk.text, self.held) if self.disk else self.held
        return self.disk.text if self.disk else None


class Buffers:
    def __init__(
        self,
        editor: Callable[[], EditorFiles | None],
        spelled: Callable[[str], str | None],
        earlier: Callable[[str], Awaitable[list[str]]],
        commands: Spans,
        tell: Callable[[ev.Notice], None],
    ) -> None:
        """`earlier` gives texts that a file had on disk before this thread's commands changed it."""
        self._editor, self._earlier, self._tell = editor, earlier, tell
        self._spelled, self._silent_until = spelled, -math.inf
        self._on_disk: deque[tuple[str, int]] = deque(maxlen=REMEMBERED)  # each file with a text that it has had
        self._commands, self._disk = commands, DiskReads()

    @property
    def editor(self) -> EditorFiles | None:
        return self._editor() if trio.current_time() >= self._silent_until else None

    async def current(self, path: str) -> Current:
        """Raises NotText."""
        while True:
            disk, held = await self._disk.read(path), await self._held(path)
            if held is None or (disk and plain(held) == plain(disk.text)):
                if disk and (entry := (path, hash(plain(disk.text)))) not in self._on_disk:
                    self._on_disk.append(entry)
                return Current(disk, held)
            if disk is None:
                # Some editors answer with an empty text, and a buffer outlives a file that a command has removed.
                return Current(None, held, unsaved=bool(held) and not await self._was_on_disk(path, held))
            by_command = self._commands.cover(disk.changed)
            recent = time.time() - disk.changed < RELOAD_SECONDS
            if (by_command or recent) and await self._was_on_disk(path, held):
                return Current(disk, held)
            if not (by_command and recent):
                return Current(disk, held, unsaved=True, conflict=by_command)
            await trio.sleep(POLL_SECONDS)

    async def _was_on_disk(self, path: str, held: str) -> bool:
        return (path, hash(plain(held))) in self._on_disk or plain(held) in map(plain, await self._earlier(path))

    async def _held(self, path: str) -> str | None:
        if editor := self.editor:
            with trio.move_on_after(READ_SECONDS):
                try:
                    return await editor.read_text(self._spelled(path) or path)
                except (RpcError, Disconnected):
                    return None
            self._silent_until = trio.current_time() + SILENT_SECONDS
            text = (
                f"The editor did not hand over {path} within {READ_SECONDS} s.\nFiles are read from the disk for now."
            )
            self._tell(ev.Notice(text, ev.Severity.WARNING))
        return None

    async def write(self, editor: EditorFiles, path: str, before: Current, text: str) -> str:
        """What the file has become. Raises a Failure, for the model, if the editor does not take it."""
        keeps_form = before.disk is None or before.held is None or plain(before.held) != before.held
        if before.disk is None:
            await off_loop(partial(os.makedirs, os.path.dirname(path), exist_ok=True))
        try:
            with trio.fail_after(WRITE_SECONDS):
                await editor.write_text(self._spelled(path) or path, text if keeps_form else plain(text))
        except RpcError as error:
            raise Failure("editor", f"The editor refused to write {path}: {error.message}") from None
        except (trio.TooSlowError, Disconnected):
            message = f"The editor did not confirm the write to {path}. Read the file to see whether it was made."
            raise Failure("editor", message) from None
        if (saved := await off_loop(text_files.mend, path, before.disk, text)) is not None:
            self._on_disk.append((path, hash(plain(saved))))
            return saved
        held = await self._held(path)
        return text if held is None else in_form_of(text, held)
