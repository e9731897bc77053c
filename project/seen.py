"""What each file was when the thread last read or wrote it, so that a write cannot wipe out a change since then."""

import hashlib
import json
import logging
import os
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from acptree.project import history, text_files, versions
from acptree.project.journal import Journal
from acptree.project.records import Cause
from acptree.project.text_files import NotText, plain
from acptree.protocol.json_files import read_object
from acptree.protocol.jsonrpc.framing import Json
from acptree.state.files import write_private

log = logging.getLogger(__name__)

MOST_FILES = 2_000


def mark_of(path: str, text: str | None) -> str | None:
    """Return a short string that changes whenever a file does, or None if the file is not there.

    A file that is not text is known by its time and size.
    """
    if text is not None:
        return hashlib.sha256(plain(text).encode(errors="replace")).hexdigest()[:24]
    with suppress(OSError, ValueError):
        status = os.stat(path)
        return f"{status.st_mtime_ns} {status.st_size}"
    return None


def text_on_disk(path: str) -> str | None:
    """Return a file's text, or None if the file is not there or is not text."""
    with suppress(NotText):
        file = text_files.read(path)
        return file.text if file else None
    return None


def mark_on_disk(path: str) -> str | None:
    return mark_of(path, text_on_disk(path))


class Seen:
    """The marks of the files that a thread has read or written.

    `file` gives the place where they are stored, which is read when first needed.
    """

    def __init__(self, file: Callable[[], Path]) -> None:
        self._file = file
        self.is_changed = False  # whether there is anything new to save
        self._saving = threading.Lock()
        # By path: the mark of a read whose result the model has yet to get, and the calls that it made with that read.
        self._unreceived: dict[str, tuple[str | None, Collection[str]]] = {}

    @cached_property
    def _stored(self) -> Json:
        stored = read_object(str(self._file()))
        return stored if stored.get("version") == 1 and isinstance(stored.get("files"), dict) else {"files": {}}

    @property
    def _marks(self) -> dict[str, str | None]:
        marks: dict[str, str | None] = self._stored["files"]
        return marks

    @property
    def first_sight(self) -> float | None:
        """The moment from which the model may have been shown any file."""
        moment = self._stored.get("firstSight")
        return moment if isinstance(moment, float) else None

    def note(self, path: str, mark: str | None) -> None:
        real = os.path.realpath(path)
        self._unreceived.pop(real, None)
        self._marks.pop(real, None)
        self._marks[real] = mark
        self.is_changed = True

    def note_read(self, path: str, mark: str | None, open_calls: Collection[str]) -> None:
        """Note a read. It does not count for the `open_calls`, which the model made before it had the result."""
        self._unreceived[os.path.realpath(path)] = (mark, open_calls)

    def take_in_reads(self, call: str | None) -> None:
        """Count the reads whose results the model had when it made this call. None stands for any later call."""
        for path, (mark, open_calls) in list(self._unreceived.items()):
            if call not in open_calls:
                self.note(path, mark)

    def forget_files(self) -> None:
        self._marks.clear()
        self.is_changed = True

    def note_first_sight(self, moment: float) -> None:
        self._stored["firstSight"] = moment
        self.is_changed = True

    def knows(self, path: str) -> bool:
        return os.path.realpath(path) in self._marks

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
            stored = {"version": 1, "files": latest, "firstSight": self.first_sight}
            try:
                write_private(self._file(), json.dumps(stored).encode())
            except OSError as error:
                log.warning("Could not store which files the thread has read: %s", error)


def is_changed_by_others(journal: Journal | None, path: str, since: float) -> bool:
    """Return whether a file has changed since a moment in a way that the journal does not put down to this thread."""
    status = versions.status_of(path)
    if status is None or versions.changed_at(status) < since:
        return False
    if journal is None:
        return True
    version = versions.version_on_disk(path)
    with journal.store.reading() as database:
        own = [each for each in history.changes_at(database, path, journal.thread) if each.cause is not Cause.MEANWHILE]
    for change in own:
        # A save of the user's can be among what changed while a command ran.
        is_made_by_command = change.before is None and not change.others and os.path.basename(path) in change.during
        is_certain = change.cause is Cause.EDIT or is_made_by_command
        if not (is_certain and versions.same_bytes(change.after, version)):
            break
        if change.before is None or change.old_time < since:
            return False
        version = change.before
    return True
