"""What each file was when the thread last read or wrote it, so that a write cannot wipe out a change since then."""

import hashlib
import json
import logging
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from acptree.actors.session.files.text_files import plain
from acptree.runtimes.storage.files import write_private

log = logging.getLogger(__name__)

MOST_FILES = 2_000


def mark_of(path: str, text: str | None) -> str | None:
    """A file that is not text is known by its times. None for one that is not there."""
    if text is not None:
        return hashlib.sha256(plain(text).encode(errors="replace")).hexdigest()[:24]
    with suppress(OSError, ValueError):
        status = os.stat(path)
        return f"{status.st_mtime_ns} {status.st_size}"
    return None


class Seen:
    def __init__(self, file: Path) -> None:
        self._file, self._unsaved = file, False

    @cached_property
    def _marks(self) -> dict[str, str | None]:
        with suppress(OSError, ValueError):
            match json.loads(self._file.read_bytes()):
                case {"version": 1, "files": dict(marks)}:
                    return marks
        return {}

    def note(self, path: str, mark: str | None) -> None:
        self._marks.pop(real := os.path.realpath(path), None)
        self._marks[real], self._unsaved = mark, True

    def has_changed(self, path: str, mark: str | None) -> bool:
        """Not if the thread has never seen the file, nor if it has gone and there is nothing to lose."""
        return mark is not None and self._marks.get(os.path.realpath(path), mark) != mark

    def save(self) -> None:
        if not self._unsaved:
            return
        self._unsaved, latest = False, dict(list(self._marks.items())[-MOST_FILES:])
        try:
            write_private(self._file, json.dumps({"version": 1, "files": latest}).encode())
        except OSError as error:
            log.warning("Could not store which files the thread has read: %s", error)
