"""Finding the edits that somebody has taken back by hand, as Zed's Reject does without a word to the agent."""

from typing import NamedTuple

from acptree.project import history, versions
from acptree.project.journal import Journal
from acptree.project.records import Cause, Change
from acptree.project.store import Database
from acptree.project.versions import Version

RECENT_TURNS = 10
MOST_FILES = 200

# The fact that has, for each path, the digest that was last looked at and how many lines were missing then.
_CHECKED = "checked edits"


class Rejection(NamedTuple):
    path: str
    whole: bool  # The file is exactly as it was before the edits. Any other change may be a formatter's.
    is_gone: bool


def new_rejections(journal: Journal) -> tuple[list[Rejection], dict[str, list[str | int]]]:
    """Return the rejections that the model has not been told of, and what to pass to `note_told` afterwards."""
    found = []
    checked: dict[str, list[str | int]] = {}
    with journal.store.reading() as database:
        turns = [turn for turn in history.turns(database, journal.thread) if turn.undo is None][-RECENT_TURNS:]
        by_path: dict[str, list[Change]] = {}
        for change in history.changes(database, [turn.id for turn in turns]):
            if change.cause is not Cause.MEANWHILE:
                by_path.setdefault(change.path, []).append(change)
        told = history.fact(database, journal.thread, _CHECKED) or {}
    edited = [path for path, changes in by_path.items() if any(each.cause is Cause.EDIT for each in changes)]
    for path in edited[-MOST_FILES:]:
        status = versions.status_of(path)
        data = status and versions.read(path, status)
        now = status and versions.version_of(path, status, data)
        if versions.same_bytes(now, by_path[path][-1].after) or (now and not now.has_bytes):
            continue
        digest = now.digest if now else ""
        last_digest, last_missing = told.get(path, (None, 0))
        missing = last_missing
        if digest != last_digest:
            with journal.store.reading() as database:
                missing = _missing_lines(database, by_path[path], data or b"")
            if missing > last_missing:
                first_edit = next(each for each in by_path[path] if each.cause is Cause.EDIT)
                whole = now is not None and versions.same_bytes(now, first_edit.before)
                found.append(Rejection(path, whole, is_gone=now is None))
        checked[path] = [digest, missing]
    return found, checked


def note_told(journal: Journal, checked: dict[str, list[str | int]]) -> None:
    with journal.store.writing() as database:
        history.set_fact(database, journal.thread, _CHECKED, checked)


def _missing_lines(database: Database, changes: list[Change], now: bytes) -> int:
    """Return how many of the edits' lines have been taken back.

    A line has been taken back if the edits added it and it is gone, or if they removed it and it is there again.
    """

    def lines(version: Version | None) -> set[bytes]:
        data = history.contents(database, version.digest) if version else None
        return set(data.splitlines()) if data else set()

    added: set[bytes] = set()
    removed: set[bytes] = set()
    for change in changes:
        if change.cause is Cause.EDIT:
            before = lines(change.before)
            after = lines(change.after)
            # A line that one edit adds and another removes counts as neither.
            still_added = (added | (after - before)) - removed
            still_removed = (removed | (before - after)) - added
            added = still_added
            removed = still_removed
    latest = lines(changes[-1].after)
    added &= latest
    removed -= latest
    present = set(now.splitlines())
    return len(added - present) + len(removed & present)
