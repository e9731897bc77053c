"""Files as the editor has them."""

import math
import os
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import trio

from acptree.actors.session.features.files.access import JournalAccess
from acptree.actors.session.features.files.disk_reads import DiskReads
from acptree.actors.session.features.files.link_names import LinkNames
from acptree.actors.session.subscribers import EditorFiles
from acptree.project import text_files
from acptree.project.buffers import Past, State, past_of, reconcile
from acptree.project.paths import true_path
from acptree.project.text_files import NotText, TextFile, is_spelling_of, plain
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.supervision.blocking import off_loop

READ_SECONDS = 5
WRITE_SECONDS = 30  # The editor may run a formatter before it saves.
# An editor that has saved the text and has not said so is waited for this long.
UNCONFIRMED_SECONDS = 1
# An editor that has not answered is asked only about edits for this long.
SILENT_SECONDS = 60
# An editor reloads a clean buffer within this long of a change on disk.
RELOAD_SECONDS = 1.5
POLL_SECONDS = 0.05
SAVE_POLL_SECONDS = 0.01
REMEMBERED_CHARACTERS = 2 << 20
LARGEST_COMPARED_FILE = 32 << 20


class Current(NamedTuple):
    """A file as it is for the user."""

    disk: TextFile | None
    held: str | None  # exactly what the editor gave, if it serves this file
    text: str | None
    state: State = State.SAVED
    silent: bool = False  # The editor did not answer.
    name: str | None = None  # the name of the buffer, if the file was asked for by another

    @property
    def unsaved(self) -> bool:
        return self.state not in (State.SAVED, State.STALE)


class Saved(NamedTuple):
    """What has come of a write through the editor."""

    text: str
    overwritten: str | None  # a text that somebody else wrote to the disk while the editor was about to save


class Buffers:
    """Reads and writes files through the editor's buffers. `spelled` gives the editor's name for a path."""

    def __init__(
        self,
        editor: Callable[[], EditorFiles | None],
        spelled: Callable[[str], str | None],
        links: LinkNames,
        access: JournalAccess,
        tell: Callable[[ev.Notice], None],
        opened: float,
    ) -> None:
        self._opened = opened  # when the thread was opened
        self.editor = editor
        self._spelled = spelled
        self._links = links
        self._access = access
        self._tell = tell
        self._disk = DiskReads()
        self._silent_until = -math.inf
        # What was on disk when the buffer last agreed with it. The most recent file is last.
        self._agreed: OrderedDict[str, TextFile] = OrderedDict()
        self._remembered = 0

    async def current(self, path: str, *, to_edit: bool = False, ask: bool = True) -> Current:
        """Return a file as it is for the user. Raises NotText.

        An editor may have a buffer for the file's real name and one for each link, and unsaved edits in any count.
        """
        now = await self.under_name(path, to_edit=to_edit, ask=ask)
        if not ask or now.silent or self.editor() is None:
            return now
        for name in await self.other_names(path, true_path(path)):
            other = await self.under_name(name, to_edit=to_edit, ask=ask)
            if other.silent:
                break
            if not other.unsaved or (now.unsaved and other.text == now.text):
                continue
            if now.unsaved:
                return now._replace(text=now.disk and now.disk.text, state=State.CONFLICT)
            now = other._replace(name=name)
        return now

    async def other_names(self, path: str, real: str) -> list[str]:
        """Return the further names that the editor may have for a path, which leads to the true path `real`."""
        own = self._spelled(path) or path
        if own != (self._spelled(real) or real):
            self._links.note_use(path, real)
        names = {self._spelled(name) or name: name for name in (*await self._links.of(real), real)}
        names.pop(own, None)
        return list(names.values())

    async def under_name(self, path: str, *, to_edit: bool, ask: bool = True) -> Current:
        """Return a file as the buffer of exactly this name has it. Raises NotText."""
        give_up = trio.current_time() + RELOAD_SECONDS + 2 * POLL_SECONDS
        while True:
            disk = await self._disk.read(path)
            editor = self._editor_to_ask(to_edit=to_edit) if ask else None
            try:
                held = await self._held(editor, path) if editor else None
            except trio.TooSlowError:
                self._went_silent(path, to_edit=to_edit)
                disk = await self._disk.read(path)
                return Current(disk, None, disk and disk.text, silent=True)
            if held is None or (disk and is_spelling_of(held, disk.text)):
                if disk and held is not None:
                    self._remember(path, disk)
                return Current(disk, held, disk and disk.text)
            # A file that was saved while we asked is asked for again.
            if disk == await self._disk.read(path):
                reconciled = await self._reconcile(path, disk, held)
                now = self._judged(reconciled, reloads=bool(editor and editor.reloads))
                if now:
                    return now
            if trio.current_time() > give_up:
                # The file keeps changing, as a log does, so the buffer cannot be judged.
                return Current(disk, held, disk and disk.text, State.CONFLICT)
            await trio.sleep(POLL_SECONDS)

    def _editor_to_ask(self, *, to_edit: bool) -> EditorFiles | None:
        may_ask = to_edit or trio.current_time() >= self._silent_until
        return self.editor() if may_ask else None

    def _judged(self, now: Current, *, reloads: bool) -> Current | None:
        """Correct a buffer's state by the editor's habits. Returns None while the editor may be about to reload it."""
        disk = now.disk
        if disk is None:
            return now
        may_reload = 0 <= time.time() - disk.changed < RELOAD_SECONDS
        match now.state:
            case State.DOUBTFUL | State.CONFLICT if may_reload:
                return None
            case State.STALE if may_reload and reloads:
                return now._replace(state=State.SAVED)
            case State.STALE if reloads:
                # A clean buffer would have been reloaded by now, so the user has typed the earlier text.
                return now._replace(state=State.DOUBTFUL, text=text_files.as_saved(disk.text, now.held or ""))
            case State.DOUBTFUL if disk.changed > self._opened and not reloads:
                return now._replace(state=State.CONFLICT, text=disk.text)  # The buffer may predate the disk.
        return now

    async def _held(self, editor: EditorFiles, path: str) -> str | None:
        with trio.fail_after(READ_SECONDS), suppress(RpcError, Disconnected):
            held = await editor.read_text(self._spelled(path) or path)
            self._silent_until = -math.inf
            return held
        return None

    def _went_silent(self, path: str, *, to_edit: bool) -> None:
        self._silent_until = trio.current_time() + SILENT_SECONDS
        edit = "This edit goes to the disk, so the editor will not offer it for review."
        read = "Files are read from the disk for now. Each edit is still offered to the editor."
        text = f"The editor did not hand over {path} within {READ_SECONDS} s.\n{edit if to_edit else read}"
        self._tell(ev.warning(text))

    async def _reconcile(self, path: str, disk: TextFile | None, held: str) -> Current:
        agreed = self._agreed.get(path)
        if not held:
            # Some editors answer with an empty text when they fail, or when there is no file.
            return Current(disk, None if disk else held, disk and disk.text)
        if disk and agreed == disk:
            return Current(disk, held, text_files.as_saved(disk.text, held), State.UNSAVED)
        past = Past([], [])
        with suppress(Failure):
            past = await self._access.use(lambda journal: past_of(journal, path))
        if agreed:
            past = Past([agreed.text, *past.texts], past.committed)
        if disk is None:
            # A buffer outlives a file that has been removed.
            is_stale = any(is_spelling_of(held, text) for text in past.texts)
            if is_stale:
                return Current(None, held, None)
            return Current(None, held, held, State.UNSAVED)
        state, text = await off_loop(reconcile, disk.text, held, past, self._access.git, abandon=True)
        return Current(disk, held, text, state)

    def _remember(self, path: str, disk: TextFile) -> None:
        old = self._agreed.pop(path, None)
        self._agreed[path] = disk
        self._remembered += len(disk.text) - len(old.text if old else "")
        while self._remembered > REMEMBERED_CHARACTERS and len(self._agreed) > 1:
            _, oldest = self._agreed.popitem(last=False)
            self._remembered -= len(oldest.text)

    async def write(self, editor: EditorFiles, path: str, before: Current, text: str) -> Saved:
        """Write a file through the editor. Raises a Failure, for the model, if the editor does not take the write."""
        path = before.name or path
        keeps_form = before.disk is None or before.held is None or plain(before.held) != before.held
        if before.disk is None:
            await off_loop(partial(os.makedirs, os.path.dirname(path), exist_ok=True))
        refusal = f"The editor did not confirm the write to {path}. Read the file to see whether it was made."
        is_saved = False
        is_confirmed = False
        others: deque[str] = deque(maxlen=3)  # the last texts that the disk has had during the save

        async def watch_disk(waiting: trio.CancelScope) -> None:
            """Stop waiting for the editor's answer once the disk has the text.

            avante saves the file, and then fails to answer if the buffer had unsaved edits.
            """
            nonlocal is_saved
            while not is_saved:
                await trio.sleep(SAVE_POLL_SECONDS)
                with suppress(NotText):
                    disk = await self._disk.read(path)
                    if disk and disk != before.disk:
                        is_saved = is_spelling_of(disk.text, text)
                        if disk.text not in others:
                            others.append(disk.text)
            waiting.relative_deadline = UNCONFIRMED_SECONDS

        with trio.move_on_after(WRITE_SECONDS):
            async with trio.open_nursery() as waiting:
                waiting.start_soon(watch_disk, waiting.cancel_scope)
                try:
                    await editor.write_text(self._spelled(path) or path, text if keeps_form else plain(text))
                    is_confirmed = True
                except RpcError as error:
                    refusal = f"The editor refused to write {path}: {error.message}"
                except Disconnected:
                    pass
                waiting.cancel_scope.cancel()
        if not (is_confirmed or is_saved):
            raise Failure("editor", refusal)
        mended = await off_loop(text_files.mend, path, before.disk, text)
        with suppress(NotText):
            disk = await self._disk.read(path)
            # An editor that has not confirmed the write may still have the earlier text in its buffer.
            if is_confirmed and disk and disk.text == mended:
                self._remember(path, disk)
        known = (text, mended, before.text or "")
        lost = [each for each in others if not any(text_files.is_cut_or_padded(each, whole) for whole in known)]
        return Saved(mended, lost[-1] if lost else None)

    async def has_moved_on(self, path: str, then: Current) -> bool:
        """Return whether the file or its buffer has changed since it was read as `then`."""
        path = then.name or path
        with suppress(NotText, trio.TooSlowError):
            editor = None if then.held is None else self.editor()
            held = await self._held(editor, path) if editor else then.held
            return held != then.held or await self._disk.read(path) != then.disk
        return False

    async def may_be_unsaved(self, path: str, *, to_edit: bool = False) -> bool | None:
        """Return whether the buffer of exactly this name differs from a file that cannot be read as text.

        Return None if the editor does not answer.
        """
        editor = self._editor_to_ask(to_edit=to_edit)
        if editor is None or not await off_loop(_is_comparable, path):
            return False
        try:
            held = await self._held(editor, path)
        except trio.TooSlowError:
            self._went_silent(path, to_edit=False)
            return None
        return bool(held) and await off_loop(text_files.differs_in_ascii, path, held or "")


def _is_comparable(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) <= LARGEST_COMPARED_FILE
