"""A command beside another thread's edit, whose save replaces the whole file with a text that was read earlier."""

from collections.abc import Collection

from acptree.project import known, spans, users, versions
from acptree.project.buffers import rescue
from acptree.project.journal import Journal
from acptree.project.paths import is_within_any
from acptree.project.records import Cause, Span


def is_any_being_edited(journal: Journal, paths: Collection[str]) -> bool:
    """Return whether another thread's edit has the lock of a file at or below one of these paths."""
    return any(is_within_any(path, paths) for edit in _edits_of_others(journal) for path in edit.paths)


def rescue_changes(journal: Journal, command: Span) -> dict[str, str]:
    """Copy each file that has changed beside a command while its edit is being saved. Return the copies by path.

    A look leaves such a file to its edit, and by the end of that the save may have overwritten the text.
    """
    copies = {}
    for edit in _edits_of_others(journal):
        for path in edit.paths:
            if edit.meant and not edit.confirmed and (path in command.paths or is_within_any(path, command.roots)):
                data = _unexpected_text(journal, path, edit.meant)
                if data:
                    copies[path] = rescue(journal, path, data)
    return copies


def _unexpected_text(journal: Journal, path: str, meant: str) -> bytes | None:
    """Return the bytes of a file, unless they are those that its edit began with or means to write."""
    status = versions.status_of(path)
    data = versions.read(path, status) if status else None
    with journal.store.reading() as database:
        entry = known.entry_at(database, path)
    if data is None or versions.digest_of(data) in (meant, entry and entry.version.digest):
        return None
    return data


def _edits_of_others(journal: Journal) -> list[Span]:
    with journal.store.reading() as database:
        found = spans.open_spans(database)
    edits = (each for each in found if each.span.cause is Cause.EDIT and each.span.thread != journal.thread)
    return [each.span for each in edits if not users.is_dead(journal.places.locks, each.user)]
