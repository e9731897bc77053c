"""Reads and edits of single files: each edit holds the file's lock, and loses nothing that is in the file."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import attrs
import trio

from acptree.actors.session.features.files.access import JournalAccess
from acptree.actors.session.features.files.buffers import Buffers, Current
from acptree.actors.session.features.files.overwrites import CHANGED, Overwrites, present_mark
from acptree.actors.session.features.files.recording import Recording
from acptree.actors.session.subscribers import EditorFiles
from acptree.project import buffers, text_files
from acptree.project.buffers import State
from acptree.project.journal import Call, with_missing_folders
from acptree.project.paths import true_path
from acptree.project.records import Cause
from acptree.project.seen import mark_on_disk
from acptree.project.text_files import NotText, TextFile
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.text import coded
from acptree.runtimes.interface.files import Excerpt, Written
from acptree.supervision.blocking import off_loop

# A buffer that was read longer ago than this is read again before it is replaced.
FRESH_SECONDS = 0.1

NOT_BUILT_ON = "{} has unsaved edits that this tool has not read, so it was not written. Ask the user to save it."
CONFLICT = (
    "{} has unsaved edits in the editor, and has changed on disk too. It was not written, as that could lose one or "
    "the other. Ask the user to save or reload it."
)
ODD_LINE_ENDS = (
    "{} has unsaved edits and mixed line ends, which the editor would change. Ask the user to save it first."
)
DAMAGE = "{} was left as it was, since {}. Change it with a command that keeps its bytes."
UNSAVED = "{} has unsaved edits, which the agent does not see.\nIt changes the file on disk."
READ_FROM_DISK = "{} has changed on disk, and differs in the editor.\nThe agent reads the saved file."
STALE = "The editor had an earlier text of {}.\nThe edit builds on the saved file."
MERGED = (
    "{} had unsaved edits, and seems to have changed on disk since. Both were merged.\nThe unsaved text is kept in {}"
)
OVERWRITTEN = "{} changed on disk while the editor was saving an edit of it, and that save has overwritten it.\n{}"
CUT = "A write that failed has left {} cut short, and its text could not be put back.\n{}\n/undo can restore it."
RESCUED = (
    "The unsaved text of {} lacked some lines of the saved file, and has replaced it.\nThe saved text is kept in {}"
)


@attrs.define
class _RoutedEdit:
    """An edit whose tool reads and writes one file through us."""

    call: Call
    built_on: Current | None = None
    was_read: bool = False
    replacing: tuple[TextFile, str] | None = None  # the old file and the new text, while the tool writes to the disk


@attrs.define
class _DiskEdit:
    """An edit whose tool may work on the disk by itself."""

    call: Call
    paths: Sequence[str]
    whole: bool
    fragile: dict[str, bytes] = attrs.Factory(dict)  # the old bytes of the files that a tool for text could damage
    marks: dict[str, str | None] = attrs.Factory(dict)  # the marks that its files had on the disk


@attrs.define
class Edits:
    """A thread's reads and edits of single files.

    Each Failure that a method raises is for the model. `is_in_workspace` says whether the editor can make a file.
    """

    buffers: Buffers
    recording: Recording
    access: JournalAccess
    overwrites: Overwrites
    tell: Callable[[ev.Notice], None]
    is_in_workspace: Callable[[str], bool]
    changed: set[str] = attrs.Factory(set)  # the true paths of this turn's edits
    _routed: dict[tuple[str, str], _RoutedEdit] = attrs.Factory(dict)  # by call and path
    _on_disk: dict[str, _DiskEdit] = attrs.Factory(dict)
    _warned: set[str] = attrs.Factory(set)  # the files whose unsaved edits were warned of in this turn

    def end_turn(self, *, everything: bool) -> None:
        self.changed = set()
        self._warned = set()
        self.overwrites.forget_calls()
        if not everything:
            return
        for edits in (self._routed, self._on_disk):
            while edits:
                _, edit = edits.popitem()
                self.recording.end_soon(edit.call)

    def put_back_cut_files(self) -> None:
        """End the edits of an engine that has died. A file that it was writing gets its old text back."""
        for call_id, path in list(self._routed):
            self.recording.beside(partial(self._end_routed, path, self._routed.pop((call_id, path)), has_failed=True))

    async def current(self, path: str, *, to_edit: bool = False, ask: bool = True) -> Current | None:
        with suppress(NotText):
            return await self.buffers.current(path, to_edit=to_edit, ask=ask)
        return None

    async def warn_of_unsaved(self, paths: Sequence[str]) -> None:
        if not self.buffers.editor():
            return
        for path in paths:
            # Another check may warn of the file while the editor is being asked.
            if path not in self._warned and await self._is_unsaved(path) and path not in self._warned:
                self._warned.add(path)
                self.tell(ev.warning(UNSAVED.format(path)))

    async def _is_unsaved(self, path: str) -> bool:
        now = await self.current(path)
        if now:
            return now.unsaved
        for name in (path, *await self.buffers.other_names(path, true_path(path))):
            if await self.buffers.may_be_unsaved(name):
                return True
        return False

    async def _new_call(self, paths: Sequence[str]) -> Call:
        true_paths = await off_loop(lambda: with_missing_folders(map(true_path, paths)), abandon=True)
        self.changed |= true_paths
        return self.recording.new_call(Cause.EDIT, f"{coded(paths[0], 300)} was edited", true_paths)

    # Tools that read and write through us

    async def _locked(self, call_id: str, path: str) -> _RoutedEdit:
        edit = self._routed.get((call_id, path))
        if edit is None:
            edit = _RoutedEdit(await self._new_call([path]))
            self._routed[call_id, path] = edit
            await self.recording.lock(edit.call)
        return edit

    async def read(self, call_id: str, path: str, shown: Excerpt | None) -> str | None:
        if shown:
            now = await self.current(path)
            await self.overwrites.note_read(call_id, path, now, shown)
            if now and now.state is State.CONFLICT and path not in self._warned:
                self._warned.add(path)
                self.tell(ev.warning(READ_FROM_DISK.format(path)))
        else:
            edit = await self._locked(call_id, path)
            now = await self.current(path, to_edit=True)
            edit.built_on = now
            edit.was_read = True
        if now and now.unsaved and now.state is not State.CONFLICT:
            return now.text
        return None

    async def write(self, call_id: str, path: str, text: str, *, edited: bool) -> Written | None:
        self.overwrites.seen.take_in_reads(call_id)
        edit = await self._locked(call_id, path)
        read_at = trio.current_time()
        was_silent = edit.built_on is not None and edit.built_on.silent
        now = await self.current(path, to_edit=True, ask=not was_silent)
        mark = await present_mark(path, now)
        data = text.encode(errors="replace")
        if now:
            self._refuse_if_conflicting(path, now)
        if edited:
            _refuse_unless_built_on(edit, path, now)
        else:
            await self.overwrites.refuse_if_unseen(path, mark, now, unsaved=bool(now and now.unsaved))
        if now is None or (now.disk and text_files.has_odd_line_ends(now.disk.text)):
            await off_loop(_refuse_damage, path, data, edited)
        if now is None:
            await self.warn_of_unsaved([path])
        base = None
        if now and now.unsaved and now.text is not None:
            base = now.text.encode(errors="replace")
        await self.recording.begin(edit.call, base=base, meant=data)
        editor = self.buffers.editor()
        if now and not (editor and self._is_for_editor(editor, path, now, text)):
            editor = None
        if now and editor:
            await self._rescue_if_in_doubt(path, now)
        is_fresh = trio.current_time() <= read_at + FRESH_SECONDS
        if now and not is_fresh and await self.buffers.has_moved_on(path, now):
            raise Failure("changed", CHANGED.format(path))
        written = None
        if now and editor:
            # A cancel cannot call the editor's save back, so the span and its lock last until that has ended.
            del self._routed[call_id, path]
            written = await self.recording.regardless(partial(self._save, editor, edit.call, path, now, text))
        elif now and now.disk:
            edit.replacing = (now.disk, text)
        self.overwrites.note_written(path, mark, text, written.after if written else text, edited=edited)
        on_disk = self._on_disk.get(call_id)
        if on_disk:
            on_disk.paths = [each for each in on_disk.paths if each != path]
        return written

    async def _save(self, editor: EditorFiles, call: Call, path: str, now: Current, text: str) -> Written:
        try:
            saved = await self.buffers.write(editor, path, now, text)
        except (Failure, OSError):
            if now.disk:
                await self._put_back_if_cut(path, now.disk, text)
            await self.recording.end(call)
            raise
        await self.recording.end(call, None if saved.text == text else text.encode(errors="replace"))
        if saved.overwritten is not None:
            try:
                kept = f"The changed text is kept in {await self._rescue(path, saved.overwritten)}"
            except Failure:
                kept = "No copy of the changed text could be kept."
            self.tell(ev.warning(OVERWRITTEN.format(path, kept)))
        return Written(now.text, saved.text)

    async def _put_back_if_cut(self, path: str, old: TextFile, wanted: str) -> None:
        try:
            await off_loop(text_files.put_back_if_cut, path, old, wanted)
        except OSError as error:
            self.tell(ev.warning(CUT.format(path, error)))

    def _refuse_if_conflicting(self, path: str, now: Current) -> None:
        if now.state is State.CONFLICT:
            raise Failure("changed", CONFLICT.format(path))
        if now.unsaved and now.disk and text_files.has_odd_line_ends(now.disk.text):
            raise Failure("changed", ODD_LINE_ENDS.format(path))

    async def _rescue_if_in_doubt(self, path: str, now: Current) -> None:
        """Keep the text that a guess about the buffer leaves out, and say so."""
        match now:
            case Current(state=State.STALE):
                self.tell(ev.Notice(STALE.format(path)))
            case Current(state=State.DOUBTFUL, disk=TextFile(text=saved)):
                self.tell(ev.Notice(RESCUED.format(path, await self._rescue(path, saved))))
            case Current(state=State.MERGED, held=str(held)):
                self.tell(ev.Notice(MERGED.format(path, await self._rescue(path, held))))

    async def _rescue(self, path: str, text: str) -> str:
        try:
            return await self.access.use(partial(buffers.rescue, path=path, data=text.encode(errors="replace")))
        except Failure:
            raise Failure("changed", CONFLICT.format(path)) from None

    def _is_for_editor(self, editor: EditorFiles, path: str, now: Current, text: str) -> bool:
        if now.unsaved:
            return True
        if now.silent or len(text) > text_files.LARGEST_TEXT or "\0" in text or text_files.has_odd_line_ends(text):
            return False
        if now.disk:
            return now.held is not None
        # An empty answer may hide a buffer that has outlived its file.
        return self.is_in_workspace(path) and (now.held != "" or editor.reloads)

    # Tools that work on the disk by themselves

    async def saw(self, call_id: str, paths: Sequence[str], shown: Excerpt) -> None:
        for path in paths:
            await self.overwrites.note_read(call_id, path, None, shown)

    async def begin(self, call_id: str, paths: Sequence[str], *, whole: bool, routed: bool) -> None:
        """Lock and check the files that a tool is about to change, and begin its span.

        `routed` says that the tool may yet turn out to write through us.
        """
        self.overwrites.seen.take_in_reads(call_id)
        edit = _DiskEdit(await self._new_call(paths), paths, whole)
        self._on_disk[call_id] = edit
        edit.call.span = attrs.evolve(edit.call.span, unsure=routed)
        await self.recording.lock(edit.call)
        for path in paths:
            if whole:
                now = await self.current(path) if routed else None
                await self.overwrites.refuse_if_unseen(path, await present_mark(path, now), now, unsaved=False)
            edit.marks[path] = await off_loop(mark_on_disk, path)
            old = await off_loop(_bytes_if_fragile, path)
            if old is not None:
                edit.fragile[path] = old
        if not routed:
            await self.warn_of_unsaved(paths)
        await self.recording.begin(edit.call)

    async def end(self, call_id: str, path: str | None) -> None:
        """End the edits of a call. With a `path`, end only the tool's write of that file through us."""
        ending = {}
        for its_call_id, its_path in list(self._routed):
            if its_call_id == call_id and path in (None, its_path):
                ending[its_path] = self._routed.pop((its_call_id, its_path))
        edit = None if path else self._on_disk.pop(call_id, None)
        for its_path, routed in ending.items():
            await self._end_routed(its_path, routed, has_failed=not path)  # A write that succeeds is ended by its path.
        if edit is None:
            return
        try:
            if edit.call.span.began is not None or not edit.call.stored:
                await self._check_disk(edit)
        finally:
            await self.recording.end(edit.call)

    async def _end_routed(self, path: str, edit: _RoutedEdit, *, has_failed: bool) -> None:
        try:
            if edit.replacing and has_failed:
                await self._put_back_if_cut(path, *edit.replacing)
        finally:
            await self.recording.end(edit.call)

    async def _check_disk(self, edit: _DiskEdit) -> None:
        refusals = [
            await off_loop(_put_back_if_damaged, path, old, not edit.whole)
            for path, old in edit.fragile.items()
            if path in edit.paths
        ]
        for path in edit.marks.keys() & edit.paths:
            mark = await off_loop(mark_on_disk, path)
            if mark and mark != edit.marks[path]:
                self.overwrites.seen.note_edit(path, None if edit.whole else edit.marks[path], mark)
        if any(refusals):
            raise Failure("changed", "\n".join(filter(None, refusals)))
        await self.warn_of_unsaved(edit.paths)


def _refuse_unless_built_on(edit: _RoutedEdit, path: str, now: Current | None) -> None:
    """Raise a Failure unless an edit's new text was made from the text that the user has now."""
    text_then = edit.built_on.text if edit.built_on else None
    text_now = now.text if now else None
    if edit.was_read and text_then != text_now:
        raise Failure("changed", CHANGED.format(path))
    if now and now.unsaved and not edit.was_read:
        raise Failure("changed", NOT_BUILT_ON.format(path))


def _bytes_if_fragile(path: str) -> bytes | None:
    with suppress(OSError, ValueError):
        if os.path.isfile(path) and os.path.getsize(path) <= text_files.LARGEST_EDITED_FILE:
            data = Path(path).read_bytes()
            return data if text_files.is_fragile(data) else None
    return None


def _refuse_damage(path: str, new: bytes, edited: bool) -> None:
    old = _bytes_if_fragile(path)
    harm = old and text_files.damage(old, new, edited=edited)
    if harm:
        raise Failure("changed", DAMAGE.format(path, harm))


def _put_back_if_damaged(path: str, old: bytes, edited: bool) -> str | None:
    with suppress(FileNotFoundError):
        harm = text_files.damage(old, Path(path).read_bytes(), edited=edited)
        if harm:
            Path(path).write_bytes(old)
            return DAMAGE.format(path, harm)
    return None
