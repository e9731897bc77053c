"""The texts that a thread's model has read whole or has written, each of which is known by its mark.

A `write` may replace such a text, and what the model's own edits have made of one. `untouched.py` has the other texts
that it may replace. Nothing here depends on who has made a change.
"""

import hashlib
import json
import logging
import os
import stat
import threading
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path

from acptree.project import versions
from acptree.project.text_files import plain
from acptree.protocol.json_files import read_record
from acptree.protocol.jsonrpc.framing import Json
from acptree.state.files import write_private

log = logging.getLogger(__name__)

MOST_FILES = 2_000


def mark_of(text: str) -> str:
    """Return a short string that stands for a text, however an editor spells it."""
    return hashlib.sha256(plain(text).encode(errors="surrogatepass")).hexdigest()[:24]


EMPTY = mark_of("")


def on_disk(path: str) -> tuple[str | None, str]:
    """Return a file's mark, and its text as a read shows it.

    The mark is None if there is no file to lose. One that is too large or unreadable has its stamp, and no text.
    """
    try:
        real = os.path.realpath(path)
        status = os.stat(real)
    except (OSError, ValueError):
        return None, ""
    if not stat.S_ISREG(status.st_mode):
        return None, ""
    data = versions.read(real, status)
    if data is None:
        return str(versions.stamp_of(status)), ""
    return mark_of_bytes(data), data.decode(errors="replace")


def mark_on_disk(path: str) -> str | None:
    mark, _ = on_disk(path)
    return mark


def mark_of_bytes(data: bytes) -> str:
    return mark_of(data.decode(errors="surrogateescape"))


class Seen:
    """The marks of the files that a thread has read or written.

    `file` gives the place where they are stored, which is read when first needed. Until it has been read, any
    method that needs it can raise OSError, and the next one tries again.
    """

    def __init__(self, file: Callable[[], Path]) -> None:
        self._file = file
        self.is_changed = False  # whether there is anything new to save
        self._saving = threading.Lock()
        # By path: the mark of a read whose result the model has yet to get, and the calls that it made with that read.
        self._unreceived: dict[str, tuple[str, Collection[str]]] = {}
        # By path: the mark of what edits have made of a text that the model has not read, and the mark of that text.
        self._edited: dict[str, tuple[str, str]] = {}

    @cached_property
    def _stored(self) -> Json:
        stored = read_record(str(self._file()))
        return stored if stored.get("version") == 1 and isinstance(stored.get("files"), dict) else {"files": {}}

    @cached_property
    def _begun(self) -> dict[str, tuple[str, int]]:
        """By path: the mark of a text that is being read in parts, and how many of its first lines have been shown.

        A path stays here after its last part, since the result of that read may never reach the model.
        """
        paths = self._stored.get("readInPart")
        return dict.fromkeys(map(str, paths), ("", 0)) if isinstance(paths, list) else {}

    @property
    def _marks(self) -> dict[str, str | None]:
        marks: dict[str, str | None] = self._stored["files"]
        return marks

    @property
    def first_commits(self) -> dict[str, str] | None:
        """What was checked out before the model was shown any file, or None if that has yet to be noted."""
        commits = self._stored.get("firstCommits")
        return commits if isinstance(commits, dict) else None

    @property
    def first_prompt(self) -> float:
        """A moment before which the model had been shown no file."""
        moment = self._stored.get("firstPrompt")
        return moment if isinstance(moment, float) else 0

    @property
    def first_folders(self) -> dict[str, int]:
        """The inodes that some folders had before the model was shown any file."""
        inodes = self._stored.get("firstFolders")
        return inodes if isinstance(inodes, dict) else {}

    def has_read_a_part(self, path: str) -> bool:
        return os.path.realpath(path) in self._begun

    def note(self, path: str, mark: str | None) -> None:
        real = os.path.realpath(path)
        self._unreceived.pop(real, None)
        self._marks.pop(real, None)
        self._marks[real] = mark
        self.is_changed = True

    def note_edit(self, path: str, before: str | None, after: str) -> None:
        """Note an edit. It keeps what the model has not seen, so it makes no text known that was not."""
        if before in (None, EMPTY) or self.knows(path, before):
            self.note(path, after)
        elif before:
            self._edited[os.path.realpath(path)] = (after, self.before_edits(path, before))

    def before_edits(self, path: str, mark: str) -> str:
        """Return the mark of the text from which the thread's edits alone have made this one."""
        latest, first = self._edited.get(os.path.realpath(path), (mark, mark))
        return first if latest == mark else mark

    def note_read(self, path: str, mark: str, shown: range, total: int, open_calls: Collection[str]) -> bool:
        """Note a read of some of a text's `total` lines. The text is known once reads have shown all of them in order.

        That does not count for the `open_calls`, which the model made before it had the result.
        Return whether this is the file's first read in part. A write would be allowed if that were forgotten.
        """
        real = os.path.realpath(path)
        was_begun = real in self._begun
        begun_mark, count = self._begun.pop(real, (mark, 0))
        if begun_mark != mark:
            count = 0
        if shown.start <= count:
            count = max(count, shown.stop)
        if count >= total:
            self._unreceived[real] = (mark, open_calls)
            if was_begun:
                self._begun[real] = (mark, 0)
            return False
        self._begun[real] = (mark, count)
        self.is_changed = True
        return not was_begun

    def take_back_read(self, path: str) -> None:
        """Have the reads of a file that are under way count as a read in part, which has shown no line for certain."""
        real = os.path.realpath(path)
        self._unreceived.pop(real, None)
        self._begun[real] = ("", 0)
        self.is_changed = True

    def take_in_reads(self, call: str | None) -> None:
        """Count the reads whose results the model had when it made this call. None stands for any later call."""
        for path, (mark, open_calls) in list(self._unreceived.items()):
            if call not in open_calls:
                self.note(path, mark)

    def drop_unreceived_reads(self) -> None:
        """Forget the reads whose results the model is not known to have got."""
        self._unreceived.clear()
        # What is stored has no lines shown, and a thread that is closing must not depend on reading it.
        if "_begun" in vars(self):
            self._begun = {path: (mark, 0) for path, (mark, _) in self._begun.items()}

    def forget_files(self) -> None:
        try:
            self._marks.clear()
        except OSError:
            self._stored = {"files": {}}  # What cannot be read must not count later either.
        self._unreceived.clear()
        self._begun.clear()
        self._edited.clear()
        self.is_changed = True

    def note_beginning(self, first_prompt: float, commits: dict[str, str], inodes: dict[str, int]) -> None:
        self._stored["firstPrompt"] = first_prompt
        self._stored["firstCommits"] = commits
        self._stored["firstFolders"] = inodes
        self.is_changed = True

    def knows(self, path: str, mark: str | None) -> bool:
        """Return whether this is the text that the model last read whole, or wrote, at a path."""
        return mark is not None and self._marks.get(os.path.realpath(path)) == mark

    def has_changed(self, path: str, mark: str | None) -> bool:
        """Return whether a file has changed since the thread saw it.

        It has not if the thread never saw it, nor if it has gone and there is nothing to lose.
        """
        return mark is not None and self._marks.get(os.path.realpath(path), mark) != mark

    def save(self) -> None:
        """Store the latest marks.

        This is meant for a worker thread, and a note made meanwhile goes with the next save.
        """
        with self._saving:
            self.is_changed = False
            marks = list(self._marks.copy().items())
            latest = dict(marks[-MOST_FILES:])
            stored = {
                "version": 1,
                "files": latest,
                "readInPart": list(self._begun)[-MOST_FILES:],
                "firstCommits": self.first_commits,
                "firstFolders": self.first_folders,
                "firstPrompt": self.first_prompt,
            }
            try:
                write_private(self._file(), json.dumps(stored).encode())
            except OSError as error:
                log.warning("Could not store which files the thread has read: %s", error)
