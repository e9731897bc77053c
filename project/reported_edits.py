"""Telling an agent's edits from the other changes in their spans, by the diffs that it reports afterwards.

A diff only vouches for versions that the journal has seen. No text is made from one, since it may have respelled the
file's line ends, tabs and encoding.
"""

import os
import re
from collections.abc import Sequence

import attrs

from acptree.project import history, known, versions
from acptree.project.journal import Call, Journal
from acptree.project.paths import true_path
from acptree.project.planner import read_if_still
from acptree.project.records import Cause, Change
from acptree.project.store import Database
from acptree.project.text_files import plain
from acptree.project.versions import Kind, Version
from acptree.protocol.events import Diff

_LEADING_TABS = re.compile(r"^\t+", re.MULTILINE)


def confirm(journal: Journal, calls: Sequence[Call], diffs: Sequence[Diff]) -> None:
    """Mark the changes that a card's diffs account for as the thread's own edits. `calls` are its ended spans."""
    turn = calls[-1].span.turn if calls else None
    if turn is None:
        return
    by_path: dict[str, list[Diff]] = {}
    for diff in diffs:
        by_path.setdefault(true_path(diff.path), []).append(diff)
    with journal.store.writing() as database:
        card = _Card(database, calls, turn.id)
        card.name_unseen_deletions()
        for path, its_diffs in by_path.items():
            card.confirm(path, its_diffs)
        card.confirm_folders()


@attrs.frozen
class _Card:
    """The records of one finished edit. Each list of changes has the newest first."""

    _database: Database
    _calls: Sequence[Call]
    _turn_id: str

    def name_unseen_deletions(self) -> None:
        """Record the named files that had gone when the journal first looked for them, so that an undo names them."""
        span = self._calls[-1].span
        if not all(call.span.late for call in self._calls):
            return
        for path in sorted(span.paths):
            if os.path.lexists(path) or known.is_listed(self._database, os.path.dirname(path)):
                continue
            # A record with neither version only says that something has changed there.
            records = (each for each in history.changes_at(self._database, path) if each.before or each.after)
            latest = next(records, None)
            if latest is None or latest.after:
                deletion = Change(path, versions.unknown_file(), None, Cause.COMMAND, span.during, span=span.id)
                history.add_change(self._database, self._turn_id, deletion)

    def confirm(self, path: str, diffs: list[Diff]) -> None:
        """Make an edit of a file's changes if its diffs account for them. Otherwise they stay uncertain."""
        own = self._own(path) or self._long_before_card(path, diffs)
        if not own:
            return
        after = own[0].after
        if any(diff.old is None for diff in diffs):
            if after and self._leads_to(None, diffs, after):
                self._record(own, own[-1].before)
            return
        for before in self._possible_starts(own):
            if before and self._leads_to(before, diffs, after):
                self._record(own, before)
                return
        source = self._moved_from(diffs, after)
        if source:
            self._record(source, source[-1].before)
            self._record(own, own[-1].before)
        elif self._has_missed_start(own[-1], diffs[0]) or (after and self._has_lost_file):
            history.replace_change(self._database, attrs.evolve(own[-1], before=versions.unknown_file()))

    def confirm_folders(self) -> None:
        spans = {call.span.id for call in self._calls}
        for change in history.changes(self._database, [self._turn_id]):
            if change.span in spans and change.before is None and change.after and change.after.kind is Kind.FOLDER:
                made = attrs.evolve(change, cause=Cause.EDIT, after=change.after._replace(digest=""))
                history.replace_change(self._database, made)

    def _own(self, path: str) -> list[Change]:
        """Return the card's last changes of a path, as far back as nobody else's came between."""
        spans = {call.span.id for call in self._calls}
        own: list[Change] = []
        for change in history.changes_at(self._database, path):
            if change.span in spans and change.cause is Cause.COMMAND:
                if own and own[-1].before != change.after:
                    break
                own.append(change)
        return own

    def _long_before_card(self, path: str, diffs: list[Diff]) -> list[Change]:
        """Return the change that the diffs show, if it was put down to nobody because their card came late."""
        database = self._database
        span = self._calls[-1].span
        change = next(iter(history.changes_at(database, path, span.thread)), None)
        if not (span.late and change and change.cause is Cause.MEANWHILE and (change.before or change.after)):
            return []
        if not history.has_change(database, self._turn_id, change.span, path):
            return []
        for version in filter(None, (change.before, change.after)):
            data = known.earlier(database, path).get(version.digest) or read_if_still(path, version.digest)
            history.keep(database, self._turn_id, version.digest, None if data is None else history.packed(data))
        start = None if any(diff.old is None for diff in diffs) else change.before
        return [attrs.evolve(change, during=span.during)] if self._leads_to(start, diffs, change.after) else []

    def _possible_starts(self, own: list[Change]) -> list[Version | None]:
        """Return the versions that an edit may have begun with. If its first copy is in doubt, that is any one seen."""
        path = own[0].path
        last_seen = [call.missed[path] for call in self._calls if path in call.missed]
        return [*(each.before for each in own), *last_seen] if last_seen else [own[-1].before]

    def _moved_from(self, diffs: list[Diff], after: Version | None) -> list[Change]:
        """Return the changes of the file that a patch has moved, if any. Such a patch's diff has only the new name."""
        for path in sorted(self._calls[-1].span.paths):
            own = self._own(path)
            if after and own and own[0].after is None and self._leads_to(own[-1].before, diffs, after):
                return own
        return []

    @property
    def _has_lost_file(self) -> bool:
        """Whether a file has gone of which there is no copy. Another that the card names may have its text now."""
        changes = (own for own in map(self._own, self._calls[-1].span.paths) if own)
        return any(own[0].after is None and own[-1].before == versions.unknown_file() for own in changes)

    def _has_missed_start(self, first: Change, diff: Diff) -> bool:
        """Return whether a late span lacks the text that its diff has replaced.

        The file was then made just before the edit, or was copied in the middle of it.
        """
        if not diff.old or not any(call.span.late and call.span.id == first.span for call in self._calls):
            return False
        if first.before is None:
            return True
        previous = next((each for each in history.changes_at(self._database, first.path) if each.id < first.id), None)
        is_nobodys = previous is not None and previous.cause is Cause.MEANWHILE
        return is_nobodys and _shown(diff.old).removesuffix("\n") not in (self._text(first.before) or "")

    def _record(self, own: list[Change], before: Version | None) -> None:
        """Put one edit in the place of the card's changes of a file, and of other threads' claims on them."""
        edit = attrs.evolve(own[0], before=before, cause=Cause.EDIT, others=(), arrived=False)
        steps = {(each.before, each.after) for each in own if each.others}
        everybodys = history.changes_at(self._database, edit.path)
        shared = [each for each in everybodys if each.others and (each.before, each.after) in steps]
        history.delete_changes(self._database, {each.id for each in (*own, *shared)} - {edit.id})
        history.replace_change(self._database, edit)

    def _text(self, version: Version | None) -> str | None:
        """Return a version's text as a diff would show it, or None if it is not kept. A missing file's is empty."""
        data = history.contents(self._database, version.digest) if version else b""
        return None if data is None else _shown(data.decode(errors="replace"))

    def _leads_to(self, before: Version | None, diffs: Sequence[Diff], after: Version | None) -> bool:
        """Return whether the diffs turn `before` into `after`. Claude's say nothing of a file's last newline."""
        text = self._text(before)
        wanted = self._text(after)
        if text is None or wanted is None:
            return False
        for diff in diffs:
            old = _shown(diff.old or "")
            if text.count(old) != 1:
                return False
            text = text.replace(old, _shown(diff.new))
        return _shown(text).removesuffix("\n") == wanted.removesuffix("\n")


def _shown(text: str) -> str:
    """Return a text in the plainest spelling that a diff has. Claude's show each tab of an indent as two spaces."""
    return _LEADING_TABS.sub(lambda tabs: "  " * len(tabs[0]), plain(text))
