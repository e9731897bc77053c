"""What the user is told when recording is slow or incomplete. No notice is repeated without need."""

from collections.abc import Callable, Collection

import attrs

from acptree.protocol import events as ev
from acptree.protocol.text import coded

MOST_NAMED = 5

AT_WORK = "Taking a checkpoint of the project's files, so that this turn can be undone."


@attrs.define
class RecordingNotices:
    _tell: Callable[[ev.Notice], None]
    _keeps_turns: bool
    _said_causes: set[str] = attrs.Factory(set)  # the causes of the failures that were reported in this turn
    _said_at_work: bool = False
    _said_not_kept: int = 0  # how many files the last such warning was about
    _said_of_git: bool = False

    def end_turn(self) -> None:
        self._said_causes = set()

    def say_at_work(self) -> None:
        if not self._said_at_work:
            self._said_at_work = True
            self._tell(ev.Notice(AT_WORK))

    def say_span_failed(self, cause: str) -> None:
        if cause not in self._said_causes:
            self._said_causes.add(cause)
            lost = "/undo cannot put back all that this turn changes"
            unlocked = "Edits are not locked against those of other threads"
            self._tell(ev.warning(f"{lost if self._keeps_turns else unlocked}.\n{cause}"))

    def say_journal_deleted(self) -> None:
        self._tell(ev.warning("/undo cannot put back all that this turn has changed.\nThe journal was deleted."))

    def say_not_kept(self, paths: Collection[str]) -> None:
        if len(paths) > self._said_not_kept:
            names = ", ".join(coded(path, 300) for path in sorted(paths)[:MOST_NAMED])
            more = f", and {len(paths) - MOST_NAMED:,} more" if len(paths) > MOST_NAMED else ""
            files = "1 file that is" if len(paths) == 1 else f"{len(paths):,} files that are"
            self._tell(ev.warning(f"/undo cannot put back {files} too large to keep, or unreadable.\n{names}{more}"))
            self._said_not_kept = len(paths)

    def say_of_git(self, complaint: str | None) -> None:
        if complaint and self._keeps_turns and not self._said_of_git:
            self._said_of_git = True
            lost = "/undo may be unable to merge, to name commits, or to put back files that only git has"
            self._tell(ev.warning(f"{lost}.\ngit failed: {complaint}"))
