"""Knowing an edit of an engine that does not wait for us, by the diff that it reports afterwards."""

from collections.abc import Sequence

import attrs

from acptree.project import history, versions
from acptree.project.journal import Journal
from acptree.project.paths import true_path
from acptree.project.records import Cause, Change, Span
from acptree.project.store import Database
from acptree.project.text_files import in_form_of, plain
from acptree.project.versions import Kind
from acptree.protocol.events import Diff


def confirm(journal: Journal, span: Span, diffs: Sequence[Diff]) -> None:
    """Of what changed in a span that has ended, what these diffs account for is the thread's for certain."""
    if span.turn is None:
        return
    by_path: dict[str, list[Diff]] = {}
    for diff in diffs:
        by_path.setdefault(true_path(diff.path), []).append(diff)
    with journal.store.writing() as database:
        for path, its_diffs in by_path.items():
            everybodys = history.changes_at(database, path)
            own = [each for each in everybodys if each.span == span.id and each.cause is Cause.COMMAND]
            edit = own and _as_edit(database, span.turn.id, attrs.evolve(own[0], before=own[-1].before), its_diffs)
            if edit:
                steps = {(each.before, each.after) for each in own if each.others}
                shared = [each for each in everybodys if each.others and (each.before, each.after) in steps]
                history.delete_changes(database, {each.id for each in (*own, *shared)} - {edit.id})
                history.replace_change(database, edit)
        for change in history.changes(database, [span.turn.id]):
            if change.span == span.id and change.before is None and change.after and change.after.kind is Kind.FOLDER:
                made = attrs.evolve(change, cause=Cause.EDIT, after=change.after._replace(digest=""))
                history.replace_change(database, made)


def _as_edit(database: Database, turn_id: str, change: Change, diffs: list[Diff]) -> Change | None:
    after = change.after and history.contents(database, change.after.digest)
    if after is None or change.after is None:
        return None
    certain = attrs.evolve(change, cause=Cause.EDIT, others=(), arrived=False)
    now = after.decode(errors="surrogateescape")
    text = plain(now)
    if any(diff.old is None for diff in diffs):
        return certain if [plain(diff.new) for diff in diffs] == [text] else None
    before = change.before and history.contents(database, change.before.digest)
    if before is not None and _changed(plain(before.decode(errors="surrogateescape")), diffs, forwards=True) == text:
        return certain
    # Somebody else has changed the file too, or nobody had looked at it.
    earlier = _changed(text, diffs[::-1], forwards=False)
    if earlier is None or in_form_of(now, text) != now or change.before is None:
        return None
    data = in_form_of(now, earlier).encode(errors="surrogateescape")
    history.keep(database, turn_id, versions.digest_of(data), history.packed(data))
    return attrs.evolve(certain, before=change.after._replace(digest=versions.digest_of(data)))


def _changed(text: str, diffs: Sequence[Diff], *, forwards: bool) -> str | None:
    """None unless each diff fits in exactly one place."""
    for diff in diffs:
        old = plain(diff.old or "")
        new = plain(diff.new)
        sought, replacement = (old, new) if forwards else (new, old)
        if text.count(sought) != 1:
            return None
        text = text.replace(sought, replacement)
    return text
