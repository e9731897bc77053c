"""Knowing an edit of an engine that does not wait for us, by the diff that it reports afterwards."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise

import attrs

from acptree.project import history, known, versions
from acptree.project.journal import Call, Journal
from acptree.project.paths import true_path
from acptree.project.records import FROM_DIFF, Cause, Change, Span
from acptree.project.store import Database
from acptree.project.text_files import in_form_of, plain
from acptree.project.versions import Kind, Version
from acptree.protocol.events import Diff

_LEADING_TABS = re.compile(r"^\t+", re.MULTILINE)
_MAY_BE_TAB = re.compile(r"^  ", re.MULTILINE)


@attrs.frozen
class Report:
    """What the card of an edit says of it."""

    diffs: Sequence[Diff]
    hides_tabs: bool = False  # The diffs may show each tab of an indent as two spaces.
    paths: Sequence[str] = ()  # the files that it names. A move's old name has no diff, and comes before the new one.


def confirm(journal: Journal, call: Call, report: Report) -> None:
    """Mark those changes of an ended span that a card's diffs account for as the thread's own edits."""
    span = call.span
    if span.turn is None:
        return
    by_path: dict[str, list[Diff]] = {}
    for diff in report.diffs:
        by_path.setdefault(true_path(diff.path), []).append(diff)
    named = pairwise(map(true_path, report.paths))
    old_names = {new: old for old, new in named if old not in by_path and not os.path.lexists(old)}
    with journal.store.writing() as database:
        for path, its_diffs in by_path.items():
            its_report = attrs.evolve(report, diffs=its_diffs)
            change = (
                _net_change(database, span, path)
                or _long_before_card(database, span, span.turn.id, path, its_report)
                or _unseen_deletion(database, span, path, its_diffs)
            )
            if change is None:
                continue
            if path in old_names and _went_unseen(database, call, old_names[path]):
                edits = _unseen_move(database, span, span.turn.id, old_names[path], change, its_report)
            elif path in old_names:
                source = _moved_from(database, span, its_diffs, _text(database, change.after))
                edits = [source, change] if source else []
            else:
                edits = _as_edits(database, call, span.turn.id, change, its_report)
            for edit in edits:
                _record(database, span, edit)
        for change in history.changes(database, [span.turn.id]):
            if change.span == span.id and change.before is None and change.after and change.after.kind is Kind.FOLDER:
                made = attrs.evolve(change, cause=Cause.EDIT, after=change.after._replace(digest=""))
                history.replace_change(database, made)


def _uncertain(changes: list[Change], span: Span) -> list[Change]:
    return [each for each in changes if each.span == span.id and each.cause is Cause.COMMAND]


def _net_change(database: Database, span: Span, path: str) -> Change | None:
    own = _uncertain(history.changes_at(database, path), span)
    return attrs.evolve(own[0], before=own[-1].before) if own else None


def _long_before_card(database: Database, span: Span, turn_id: str, path: str, report: Report) -> Change | None:
    """Return the change that a card shows exactly, if it was put down to nobody because that card came late.

    The bytes of such a change were not kept, so they are taken from the disk and the diffs, and known by their digests.
    """
    change = next(iter(history.changes_at(database, path, span.thread)), None)
    if not (change and change.cause is Cause.MEANWHILE and history.has_change(database, turn_id, change.span, path)):
        return None
    earlier = None if report.diffs[-1].new else report.diffs[0].old
    if change.after:
        status = versions.status_of(path)
        data = versions.read(path, status) if status else None
        if data is None or versions.digest_of(data) != change.after.digest:
            return None
        history.keep(database, turn_id, change.after.digest, history.packed(data))
        earlier = _before(data.decode(errors="surrogateescape"), report)
    elif change.before is None:  # It only says that the file was found to be missing.
        if earlier is not None:
            history.delete_changes(database, [change.id])
        return None
    seen = None if change.before == versions.unknown_file() else change.before
    if seen and (earlier is None or _kept(database, turn_id, earlier, seen.mode) != seen):
        return None
    return attrs.evolve(change, during=span.during)


def _unseen_deletion(database: Database, span: Span, path: str, diffs: list[Diff]) -> Change | None:
    """Record the deletion of a file that the journal first looked for when it had gone. Its mode is not known."""
    old = diffs[0].old
    if span.turn is None or old is None or diffs[-1].new or os.path.lexists(path):
        return None
    is_recorded = any(each.after is None for each in history.changes_at(database, path)[:1])
    if is_recorded or known.is_listed(database, os.path.dirname(path)):
        return None
    before = _kept(database, span.turn.id, old, 0o600)
    change = Change(path, before, None, Cause.COMMAND, span.during, span=span.id)
    number = history.add_change(database, span.turn.id, change)
    return attrs.evolve(change, id=number)


def _went_unseen(database: Database, call: Call, path: str) -> bool:
    """Return whether a file had gone before the journal could see what it held."""
    is_followed = known.is_listed(database, os.path.dirname(path))
    return not is_followed and (path in call.missed or _net_change(database, call.span, path) is None)


def _unseen_move(
    database: Database, span: Span, turn_id: str, source: str, arrival: Change, report: Report
) -> list[Change]:
    """Return both ends of a move whose source is known only from the diffs. In doubt, the moved file is to stay."""
    earlier = _text(database, arrival.after)
    if earlier is not None and any(diff.old or diff.new for diff in report.diffs):
        earlier = _before(earlier, report)
    if earlier is None or arrival.after is None:
        return [attrs.evolve(arrival, before=versions.unknown_file())]
    before = _kept(database, turn_id, earlier, arrival.after.mode)
    departure = Change(source, before, None, Cause.COMMAND, FROM_DIFF, span=span.id)
    number = history.add_change(database, turn_id, departure)
    return [attrs.evolve(departure, id=number), arrival]


def _kept(database: Database, turn_id: str, text: str, mode: int) -> Version:
    data = text.encode(errors="surrogateescape")
    history.keep(database, turn_id, versions.digest_of(data), history.packed(data))
    return Version(Kind.FILE, mode, versions.digest_of(data))


def _record(database: Database, span: Span, edit: Change) -> None:
    """Put an edit in the place of its span's changes of that file, and of other threads' claims on them."""
    everybodys = history.changes_at(database, edit.path)
    own = _uncertain(everybodys, span)
    steps = {(each.before, each.after) for each in own if each.others}
    shared = [each for each in everybodys if each.others and (each.before, each.after) in steps]
    history.delete_changes(database, {each.id for each in (*own, *shared)} - {edit.id})
    history.replace_change(database, attrs.evolve(edit, cause=Cause.EDIT, others=(), arrived=False))


def _as_edits(database: Database, call: Call, turn_id: str, change: Change, report: Report) -> list[Change]:
    """Return the changes that one file's diffs account for. Any other stays the uncertain work of the span."""
    span = call.span
    diffs = report.diffs
    if change.after is None:
        return _as_deletion(database, call, turn_id, change, report)
    after = _text(database, change.after)
    if after is None:
        return []
    if any(diff.old is None for diff in diffs):
        return [change] if _leads_to("", diffs, after) else []
    # A copy that may be stale is the earlier text if the diffs lead from it to the present one.
    last_seen = call.missed.get(change.path, change.before)
    before = _text(database, last_seen)
    if before is not None and _leads_to(before, diffs, after):
        return [attrs.evolve(change, before=last_seen)]
    source = _moved_from(database, span, diffs, after)
    if source:
        return [source, change]
    earlier = _before(after, report)
    rebuilt = None if earlier is None else _kept(database, turn_id, earlier, change.after.mode)
    if before is not None and change.path not in call.missed:
        # A hook, another call or the user has changed the file too.
        if rebuilt:
            _split(database, turn_id, change, rebuilt)
        return []
    if change.before is None and known.is_listed(database, os.path.dirname(change.path)):
        return []  # The file is known to be new, so it has no earlier text to go back to.
    if rebuilt:
        return [attrs.evolve(change, before=rebuilt, during=FROM_DIFF)]
    if any(diff.old for diff in diffs):
        return [attrs.evolve(change, before=versions.unknown_file())]
    return []


def _as_deletion(database: Database, call: Call, turn_id: str, change: Change, report: Report) -> list[Change]:
    """Return a file's deletion as an edit, if its diffs show the whole text that went."""
    last_seen = call.missed.get(change.path, change.before)
    before = _text(database, last_seen)
    if before is not None and _leads_to(before, report.diffs, ""):
        return [attrs.evolve(change, before=last_seen)]
    old = report.diffs[0].old
    if change.path not in call.missed or not last_seen or not old or report.diffs[-1].new or report.hides_tabs:
        return []
    return [attrs.evolve(change, before=_kept(database, turn_id, old, last_seen.mode or 0o600), during=FROM_DIFF)]


def _split(database: Database, turn_id: str, change: Change, between: Version) -> None:
    """Make two steps of a change: what its diffs do not account for, which stays uncertain, and then the edit."""
    everybodys = history.changes_at(database, change.path)
    if change.others or everybodys[0].id != change.id:
        return  # The new step would come after somebody's later one.
    own = {each.id for each in everybodys if each.span == change.span and each.cause is Cause.COMMAND}
    history.delete_changes(database, own - {change.id})
    history.replace_change(database, attrs.evolve(change, after=between))
    history.add_change(database, turn_id, attrs.evolve(change, before=between, cause=Cause.EDIT, arrived=False))


def _moved_from(database: Database, span: Span, diffs: Sequence[Diff], after: str | None) -> Change | None:
    """Return the deletion of the file that a patch has moved, if any. Such a patch's diff has only the new name."""
    for path in sorted(span.paths):
        change = None if os.path.lexists(path) else _net_change(database, span, path)
        before = _text(database, change.before) if change and change.after is None else None
        if before is not None and after is not None and _leads_to(before, diffs, after):
            return change
    return None


def _text(database: Database, version: Version | None) -> str | None:
    data = history.contents(database, version.digest) if version else None
    return None if data is None else data.decode(errors="surrogateescape")


def _leads_to(before: str, diffs: Sequence[Diff], after: str) -> bool:
    """Return whether these diffs turn `before` into `after`.

    Claude's diffs say nothing of a file's last newline, and show each tab of an indent as two spaces.
    """

    def shown(text: str) -> str:
        return _LEADING_TABS.sub(lambda tabs: "  " * len(tabs[0]), plain(text))

    result = _replaced(shown(before), [(shown(diff.old or ""), shown(diff.new)) for diff in diffs])
    return result is not None and shown(result).removesuffix("\n") == shown(after).removesuffix("\n")


def _before(after: str, report: Report) -> str | None:
    """Return the text from which the diffs have made `after`, or None if they leave any doubt of it."""
    diffs = report.diffs
    if report.hides_tabs and any(_MAY_BE_TAB.search(plain(diff.old or "")) for diff in diffs):
        return None
    has_empty_side = not all(diff.old and diff.new for diff in diffs)  # An empty side may hide a newline.
    if has_empty_side or in_form_of(after, plain(after)) != after:
        return None
    earlier = _replaced(plain(after), [(plain(diff.new), plain(diff.old or "")) for diff in reversed(diffs)])
    return None if earlier is None else in_form_of(after, earlier)


def _replaced(text: str, replacements: list[tuple[str, str]]) -> str | None:
    """Return a text with these replacements made, or None unless each fits in exactly one place."""
    for sought, replacement in replacements:
        if text.count(sought) != 1:
            return None
        text = text.replace(sought, replacement)
    return text
