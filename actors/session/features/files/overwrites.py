"""Following what the model knows of each file, and refusing a `write` over anything else."""

from collections.abc import Callable, Collection

import attrs

from acptree.actors.session.features.files.access import JournalAccess
from acptree.actors.session.features.files.buffers import Current
from acptree.project.seen import EMPTY, Seen, mark_of, mark_on_disk, on_disk
from acptree.project.text_files import BOM
from acptree.project.untouched import is_committed, is_untouched
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.interface.files import MOST_READ_BYTES, Excerpt
from acptree.supervision.blocking import off_loop

CHANGED = "{} has changed since you last read or wrote it, so it was not written. Read it again first."
UNREAD = "{} has text that you may not have seen, so it was not written. Use the read tool on it first."
ALL_OF_IT = " A write needs a read of the whole file. Otherwise, use the edit tool."
UNREADABLE = (
    "{} has text that you may not have seen, so it was not written. The read tool cannot show all of it. "
    "To replace it, first move it to an unused name with a command, and tell the user where the old file is. "
    "Otherwise, use the edit tool."
)
SAVE_FIRST = " It has unsaved edits, so ask the user to save it before you move it."


async def present_mark(path: str, now: Current | None) -> str | None:
    """Return the mark of a file as it is for the user. Without `now`, the disk is read."""
    if now is None:
        return await off_loop(mark_on_disk, path)
    return None if now.text is None else mark_of(now.text)


def _can_be_read_whole(path: str, now: Current | None) -> bool:
    """Return whether reads in parts can show every line of a file that is not empty. This blocks."""
    text = now.text if now else None
    if text is None:
        _, text = on_disk(path)
    return bool(text) and all(len(line) < MOST_READ_BYTES for line in text.encode(errors="replace").split(b"\n"))


def _printed(text: str) -> int:
    """Count a text's characters, less the white space and the byte-order mark that a tool may respell."""
    return len("".join(text.removeprefix(BOM).split()))


@attrs.frozen
class Overwrites:
    seen: Seen
    _access: JournalAccess
    _open_calls: Callable[[], Collection[str]]
    _due: dict[str, tuple[str, int]] = attrs.Factory(dict)  # by call: a read's path, and how much its result must hold

    async def note_read(self, call: str, path: str, now: Current | None, shown: Excerpt) -> None:
        if now and now.text is not None:
            mark: str | None = mark_of(now.text)
            text = now.text
        else:
            mark, text = await off_loop(on_disk, path)
        if mark and (text or mark == EMPTY):
            lines, total = shown.lines_of(text)
            self._due[call] = (path, _printed("".join(text.split("\n", lines.stop)[lines.start : lines.stop])))
            if self.seen.note_read(path, mark, lines, total, self._open_calls()):
                await off_loop(self.seen.save, abandon=True)

    def note_result(self, call: str, text: str) -> None:
        """Take a read back if the model gets less than it was to show, as when an extension shortens its result."""
        path, due = self._due.pop(call, ("", 0))
        if _printed(text) < due:
            self.seen.take_back_read(path)

    def forget_calls(self) -> None:
        self._due.clear()

    def note_written(self, path: str, before: str | None, meant: str, saved: str, *, edited: bool) -> None:
        """Note a write or an edit of the text with the mark `before`.

        What an editor's save adds may be the user's typing, so the saved text counts only if just its spacing differs.
        """
        is_as_meant = saved == meant or "".join(saved.split()) == "".join(meant.split())
        after = mark_of(saved if is_as_meant else meant)
        if edited:
            self.seen.note_edit(path, before, after)
        else:
            self.seen.note(path, after)

    async def refuse_if_unseen(self, path: str, mark: str | None, now: Current | None, *, unsaved: bool) -> None:
        """Raise a Failure unless a write may replace the text with this mark. It tells the model how to go on."""
        has_changed = self.seen.has_changed(path, mark)
        if not has_changed and await self._may_be_replaced(path, mark, unsaved=unsaved):
            return
        if mark == EMPTY or await off_loop(_can_be_read_whole, path, now):
            refusal = CHANGED if has_changed else UNREAD
            raise Failure("changed", refusal.format(path) + ALL_OF_IT)
        raise Failure("changed", UNREADABLE.format(path) + (SAVE_FIRST if now and now.unsaved else ""))

    async def _may_be_replaced(self, path: str, mark: str | None, *, unsaved: bool) -> bool:
        if mark is None or mark == EMPTY or self.seen.knows(path, mark):
            return True
        if unsaved:
            return False
        return await self._is_untouched(path) or await self._was_committed(path, self.seen.before_edits(path, mark))

    async def _is_untouched(self, path: str) -> bool:
        if self.seen.has_read_a_part(path):
            return False
        return await off_loop(is_untouched, path, self.seen.first_prompt, self.seen.first_folders)

    async def _was_committed(self, path: str, mark: str) -> bool:
        commits = self.seen.first_commits
        if not commits:
            return False
        return await self._access.ask_git(lambda git: is_committed(git, commits, path, mark))
