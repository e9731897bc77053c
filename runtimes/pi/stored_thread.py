"""A thread of pi as it is stored: its file and our note, kept in step with one process after another."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import attrs
import trio

from acptree.protocol.jsonrpc.errors import Failure, is_shortage
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.pi import reopening, session_files
from acptree.runtimes.pi.file_check import FileCheck, Finding, Stamp, stamp_of
from acptree.runtimes.pi.other_writers import OtherWriters, has_messages, has_news
from acptree.runtimes.pi.store import Store
from acptree.runtimes.pi_rpc import choices
from acptree.runtimes.pi_rpc.client import PiClient
from acptree.state import writes
from acptree.state.notes import Note
from acptree.supervision.blocking import off_loop

log = logging.getLogger(__name__)

MENDED = {
    Finding.DELETED: "This thread's file had been deleted.\nIt has been written again from pi's memory.",
    Finding.DAMAGED: "This thread's file had been deleted or damaged.\nIt has been mended from pi's memory.",
}
NOT_MENDED = (
    "This thread's file could not be checked or mended: {}\n"
    "Some turns may be only in pi's memory, and be lost when it stops. Your next prompt tries again."
)

Warn = Callable[[str], None]


class StoredThread:
    """The stored side of one open thread. `note` is None until pi has named a new one."""

    def __init__(self, store: Store, note: Note | None) -> None:
        self.note = note
        self.was_whole = False  # when its last process was given up
        self._store = store
        self._check: FileCheck | None = None
        self._others = OtherWriters(None)
        self._fault: str | None = None  # that the user has been told of, and that still stands
        self._diverged_at: Stamp | None = None  # how the file was when a replay last told of another branch
        self._is_reopened = False
        self._lock = trio.StrictFIFOLock()

    # With no process

    async def reopen(self, warn: Warn) -> list[Json]:
        """Prepare the file for the next process, once. Returns what others have added since the last."""
        async with self._lock:
            note = self.note
            if note is None or self._is_reopened:
                return []
            found = await off_loop(reopening.reopen, note)
            self._check = FileCheck(note.file, session_files.new_header(note.id, note.cwd), found.seen, found.leaf)
            chosen = note.choices | choices.changes(found.added)
            self.note = attrs.evolve(note, leaf=found.leaf, working=False, choices=chosen)
            self._is_reopened = True
            for text in found.warnings:
                warn(text)
            return found.added

    async def is_as_left(self) -> bool:
        """Return whether nobody has touched the file since its last process. If so, it needs no `reopen`."""
        check = self._check
        if self.was_whole and check and check.leaf and not await check.is_due():
            self._is_reopened = await off_loop(session_files.newest_id, check.path) == check.leaf
        return self._is_reopened

    # With a process

    def process_starts(self) -> None:
        self.was_whole = False
        self._others = OtherWriters(self.note.file if self.note else None)

    def process_ended(self) -> None:
        self._is_reopened = False

    def is_on(self, session_id: str, cwd: str, file: str, *, moved: bool, inherited: dict[str, str]) -> None:
        """Note the session that the process has, which an extension may have `moved` it to.

        A new thread begins with the `inherited` choices.
        """
        if self.note is None or moved:
            self.note = Note(session_id, cwd, file, choices={} if moved else inherited)
        self.note = attrs.evolve(self.note, cwd=cwd, file=file)
        if not (self.note.saved or moved or self._check):
            self.note = attrs.evolve(self.note, unused=True)
        if self._check is None or self._check.path != file:
            self._check = FileCheck(file, session_files.new_header(session_id, cwd))
        if moved:
            self._others = OtherWriters(file)
        self._is_reopened = True

    def store_soon(self, failed: Callable[[Exception], object]) -> None:
        """Store the note as it is now, without waiting for that."""
        if self.note:
            writes.soon(self.note.id, partial(self._store.remember, self.note), failed)

    async def is_due(self) -> bool:
        """Return whether the file has changed since it was last known to be whole."""
        if self._check is None:
            return False
        with suppress(OSError):
            return self._fault is not None or await self._check.is_due()
        return True

    def hear_error(self, text: str) -> None:
        """Learn from a process's error that its file has gone. In the first turn, no check has seen it yet."""
        if self._check and text.startswith("ENOENT") and self._check.path in text:
            self._check.is_missed = True

    async def check(self, client: PiClient, warn: Warn, *, everything: bool = False, again: bool = False) -> bool:
        """Return whether the file holds what an idle process holds, once it has been given what it lacked.

        A fault that stands is told only once, unless it is to be told `again`.
        """
        async with self._lock:
            check = self._check
            if check is None or not (everything or await self.is_due()):
                return True
            try:
                finding = await check.run(client, everything=everything or self._fault is not None)
            except (OSError, Failure) as error:
                if not is_shortage(error) and (again or self._fault is None):
                    self._fault = str(error)
                    warn(NOT_MENDED.format(error))
                return False
            self._fault = None
            if finding in MENDED:
                warn(MENDED[finding])
                self._others = OtherWriters(None)  # What it has read may have moved.
            elif check.own_span:
                self._others.pass_over(check.own_span)
            if self.note and check.leaf and check.leaf != self.note.leaf:
                await self._remember(attrs.evolve(self.note, leaf=check.leaf, working=False, unused=False))
            return True

    async def _remember(self, note: Note) -> None:
        self.note = note
        try:
            await writes.now(note.id, partial(self._store.remember, note))
        except OSError as error:
            log.warning("Could not note where thread %s stands: %s", note.id, error)

    async def follow_additions(self, client: PiClient, warn: Warn) -> list[Json]:
        """Return what another pi has added to an idle process's branch, and make that the newest in the file."""
        async with self._lock:
            if self.note is None or self._fault:
                return []
            file = self.note.file
            added, diverged = await self._others.look(file, client)
            if not has_news(added):
                return []
            if diverged:
                if has_messages(added) and await off_loop(stamp_of, file, abandon=True) != self._diverged_at:
                    warn(reopening.DIVERGED)
                return []
            await off_loop(session_files.continue_from, file, added[-1]["id"])
            return added

    async def return_to_branch(self, warn: Warn) -> None:
        """Make an idle process's branch the newest in the file, since that is the one which is read."""
        async with self._lock:
            note = self.note
            if note and note.leaf and note.saved and await off_loop(reopening.return_to_branch, note.file, note.leaf):
                self._diverged_at = await off_loop(stamp_of, note.file, abandon=True)
                warn(reopening.DIVERGED)

    async def mark_working(self) -> None:
        """Note that what follows the leaf is the thread's own, in case no check comes after this turn."""
        async with self._lock:
            if self.note and self.note.leaf and not self.note.working:
                await self._remember(attrs.evolve(self.note, working=True))

    async def mark_used(self) -> None:
        """Note that the thread has had a turn. The check does that too, but only if the file can be seen from here."""
        async with self._lock:
            if self.note and self.note.unused:
                await self._remember(attrs.evolve(self.note, unused=False))

    async def keep_choices(self, chosen: dict[str, str]) -> None:
        """Note the options that the thread has chosen. Raises OSError.

        The file is not enough: there is none before the first prompt, and a stale terminal's branch leaves them out.
        """
        if self.note and self.note.choices != chosen:
            self.note = attrs.evolve(self.note, choices=chosen)
            await writes.now(self.note.id, partial(self._store.remember, self.note))
