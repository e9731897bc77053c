"""What each file was when the thread last read or wrote it, so that a write cannot wipe out a change since then."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from acptree.project import history, text_files, versions
from acptree.project.journal import Journal
from acptree.project.records import Cause
from acptree.project.text_files import NotText, plain

MOST_FILES = 2_000


def mark_of(path: str, text: str | None) -> str | None:
    """A file that is not text is known by its times. None for one that is not there."""
    if text is not None:
        return hashlib.sha256(plain(text).encode(errors="replace")).hexdigest()[:24]
    with suppress(OSError, ValueError):
        status = os.stat(path)
        return f"{status.st_mtime_ns} {status.st_size}"
    return None


def text_on_disk(path: str) -> str | None:
    """None if the file is not there, or is not text."""
    with suppress(NotText):
        file = text_files.read(path)
        return file and file.text
    return None


def mark_on_disk(path: str) -> str | None:
    return mark_of(path, text_on_disk(path))


class Seen:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.first_sight: float | None = None  # From then on the model may have read any file.
        self._marks: dict[str, str | None] = {}
        self._unsaved = False
        self.is_stored = False
        with suppress(OSError, ValueError):
            match json.loads(file.read_bytes()):
                case {"version": 1, "files": dict(marks), "firstSight": float(moment)}:
                    self._marks = marks
                    self.first_sight = moment
                    self.is_stored = True
                case {"version": 1, "files": dict(marks)}:
                    self._marks = marks

    def note(self, path: str, mark: str | None) -> None:
        real = os.path.realpath(path)
        self._marks.pop(real, None)
        self._marks[real] = mark
        self._unsaved = True

    def note_sight(self, moment: float) -> None:
        """From this moment the model may have been shown any file."""
        if self.first_sight is None:
            self.first_sight = moment
            self._unsaved = True

    def knows(self, path: str) -> bool:
        return os.path.realpath(path) in self._marks

    def has_changed(self, path: str, mark: str | None) -> bool:
        """Not if the thread has never seen the file, nor if it has gone and there is nothing to lose."""
        return mark is not None and self._marks.get(os.path.realpath(path), mark) != mark

    def unsaved(self) -> bytes | None:
        """What to store, if that has changed since it was last asked for."""
        if not self._unsaved:
            return None
        self._unsaved = False
        self.is_stored = True
        latest = dict(list(self._marks.items())[-MOST_FILES:])
        return json.dumps({"version": 1, "files": latest, "firstSight": self.first_sight}).encode()


def is_changed_by_others(journal: Journal | None, path: str, since: float) -> bool:
    """Whether a file has changed since a moment in any way that the journal does not put down to this thread."""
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
        is_certain = change.cause is Cause.EDIT or (change.before is None and not change.others)
        if not (is_certain and versions.same_bytes(change.after, version)):
            break
        if change.before is None or change.old_time < since:
            return False
        version = change.before
    return True
