"""Storing a change of a thread's with the bytes that its undo needs. An edit can be several steps."""

import os
from collections.abc import Iterable

import attrs

from acptree.project import history, known, restore, spans, versions
from acptree.project.absent_changes import by_path
from acptree.project.paths import folders_of, is_within_any
from acptree.project.records import Cause, Change, Span
from acptree.project.repository import STAGED
from acptree.project.store import Database
from acptree.project.surroundings import Sight
from acptree.project.versions import Kind, Version

SAVED_BY_EDITOR = "the editor saved the agent's edit"
UNFINISHED_EDIT = "an edit that did not finish was under way"
EXTENSIONS_EDIT = "an extension's tool for edits ran"


def store_change(database: Database, span: Span, turn_id: str, change: Change, texts: list[bytes | None]) -> None:
    steps = [attrs.evolve(change, cause=Cause.COMMAND, during=EXTENSIONS_EDIT) if span.unsure else change]
    if span.meant and change.after and change.after.kind is Kind.FILE:
        steps = _steps_of_edit(span, change, change.after)
        remembered = known.earlier(database, change.path)
        texts = [*texts, remembered.get(span.base or ""), remembered.get(span.meant)]
    by_digest = {versions.digest_of(text): text for text in texts if text is not None}
    for step in steps:
        history.add_change(database, turn_id, step)
        for version in (step.before, step.after):
            if version and version.has_bytes:
                _keep(database, turn_id, version, by_digest.get(version.digest))


def record_unseen_edit(database: Database, span: Span, turn_id: str) -> None:
    """Record an edit that only took unsaved text out again. No look sees that, since the disk is as it was."""
    if not span.base:
        return
    for path in span.paths:
        entry = known.entry_at(database, path)
        # A formatter can also have brought the text back to what the disk had.
        is_saved = entry is not None and (span.confirmed or entry.version.digest == span.meant)
        if entry and is_saved and not history.has_change(database, turn_id, span.id, path):
            change = Change(path, entry.version, entry.version, Cause.EDIT, span.during, span=span.id)
            store_change(database, span, turn_id, change, [known.copy_of(database, entry)])


def forget_stale_texts(database: Database, span: Span, paths: Iterable[str]) -> dict[str, Version | None]:
    """Mark the earlier text as unknown wherever a late span's first look found a change that nobody was following.

    Return what had last been seen at each such path. Anybody may have changed or made the file between then and the
    span's tool, and the look may have found it half written.
    """
    last_seen = {}
    for path in paths:
        own = [each for each in history.changes_at(database, path) if each.span == span.id]
        own = [each for each in own if not each.is_of_folder]
        if not own or known.is_listed(database, os.path.dirname(path)):
            continue
        first = own[-1]
        last_seen[path] = first.before
        history.replace_change(database, attrs.evolve(first, before=versions.unknown_file(), cause=Cause.COMMAND))
    return last_seen


def edited_beside(database: Database, turn_id: str, sight: Sight, looked: float) -> set[str]:
    """Return the files in a command's `sight` all of whose changes are on the turn's record, or are about to be.

    The turn's edits can run beside a command that began at `looked`, and the sight can be from before that.
    """
    begun = [each.span for each in spans.open_spans(database) if each.span.began is not None]
    own = (span for span in begun if span.turn and span.turn.id == turn_id and not span.roots)
    under_way = {path for span in own for path in span.paths}
    recorded = by_path(each for each in history.changes(database, [turn_id]) if each.cause is not Cause.MEANWHILE)
    present = {path for stamps in sight.stamps.values() for path in stamps}

    def is_whole(path: str) -> bool:
        changes = recorded.get(path, [])
        first = next((each for each in changes if each.noticed > looked), None)
        if changes and path not in under_way and not restore.is_at(path, changes[-1].after):
            return False
        if first:
            is_next = any(each.after == first.before for each in changes if each.id < first.id)
            return is_next or (first.old_time < looked if first.before else path not in present)
        if changes:
            return True
        entry = known.entry_at(database, path)
        return entry.changed < looked if entry else path not in present

    return {path for path in under_way | recorded.keys() if is_within_any(path, sight.stamps) and is_whole(path)}


def name_other_changes(database: Database, span: Span, turn_id: str, first: Sight, last: Sight) -> None:
    """Record the changes to ignored folders and to git's references that none of a turn's calls accounts for."""
    changed = set(first.changed_files(last, span.paths))
    references = [step for step in first.ref_steps(last) if not step.name.startswith(STAGED)]
    turn = history.turn(database, turn_id) if changed or references else None
    if turn is None:
        return
    recorded = {each.path: each for each in history.changes(database, [turn_id])}
    known_paths = {*turn.unkept, *(path for path, each in recorded.items() if _accounts_for(each, changed))}
    known_folders = {folder for path in known_paths for folder in folders_of(path)}
    others = {path for path in changed - known_folders if not is_within_any(path, known_paths)}
    latest = {(step.top, step.name): step.after for step in turn.refs}
    for step in references:
        if latest.get((step.top, step.name), step.before) != step.after:
            others.add(os.path.join(step.top, ".git", *step.name.split("/")))
    for path in sorted(others - known_paths):
        history.add_change(database, turn_id, Change(path, None, None, Cause.MEANWHILE, span=span.id))


def _accounts_for(latest: Change, changed: set[str]) -> bool:
    """Return whether the latest record of a path leaves nothing more to be said of it."""
    return latest.cause is Cause.MEANWHILE or latest.path not in changed or restore.is_at(latest.path, latest.after)


def _keep(database: Database, turn_id: str, version: Version, data: bytes | None) -> None:
    packed = None
    if data is not None and not history.has_contents(database, version.digest):
        packed = history.packed(data)
    history.keep(database, turn_id, version.digest, packed)


def _steps_of_edit(span: Span, change: Change, after: Version) -> list[Change]:
    """Split the change of an edit into the agent's own part and the rest, which is less certain.

    The agent's part begins at the user's unsaved text, and ends at the text that the edit meant to write.
    """
    if span.base:
        # The unsaved text is as new as the edit, since no command can have shown it to the model.
        before = (change.before or after)._replace(digest=span.base)
        change = attrs.evolve(change, before=before, old_time=span.began or 0)
    if after.digest == span.meant or after.unread:
        return [change]
    if not span.confirmed:
        return [attrs.evolve(change, cause=Cause.COMMAND, during=UNFINISHED_EDIT)]
    meant = after._replace(digest=span.meant or "")
    saving = attrs.evolve(change, before=meant, cause=Cause.COMMAND, during=SAVED_BY_EDITOR)
    return [attrs.evolve(change, after=meant), saving]
