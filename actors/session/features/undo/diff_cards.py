"""What /diff shows: a card for each file, since an editor does not name the files within one card."""

import os
from collections.abc import Callable
from typing import NamedTuple

import attrs

from acptree.project.records import Change
from acptree.project.undo import Undoer
from acptree.project.versions import Kind, Version
from acptree.protocol import events as ev

MOST_CARDS = 200
MOST_BYTES = 8 << 20


class Shown(NamedTuple):
    cards: list[ev.ToolCall]
    unshown: dict[str, str]  # by path, why it has no card


def net_changes(changes: list[Change]) -> dict[str, list[Change]]:
    """Return each file's changes, merged into one for every run in which nobody else came between."""
    runs: dict[str, list[Change]] = {}
    for change in changes:
        own = runs.setdefault(change.path, [])
        if own and own[-1].after == change.before:
            own[-1] = attrs.evolve(own[-1], after=change.after)
        else:
            own.append(change)
    found = {
        path: [each for each in own if _as_file(each.before) != _as_file(each.after)] for path, own in runs.items()
    }
    return {path: own for path, own in sorted(found.items()) if own}


def _as_file(version: Version | None) -> Version | None:
    return None if version and version.kind is Kind.FOLDER and not version.unread else version


def diff_cards(undoer: Undoer, changes: list[Change], name: Callable[[str], str]) -> Shown:
    shown = Shown([], {})
    size = 0
    for path, runs in net_changes(changes).items():
        diffs = "too much to show" if len(shown.cards) >= MOST_CARDS or size > MOST_BYTES else _diffs(undoer, runs)
        if isinstance(diffs, str):
            shown.unshown[path] = diffs
            continue
        size += sum(len(diff.old or "") + len(diff.new) for diff in diffs)
        is_deleted = _as_file(runs[-1].after) is None
        shown.cards.append(
            ev.ToolCall(
                f"{ev.DIFF_CARD}{os.urandom(6).hex()}",
                ev.ToolStatus.COMPLETED,
                name(path) + ev.DELETED if is_deleted else name(path),
                kind=ev.ToolKind.EDIT,
                content=tuple(diffs),
                locations=(ev.Location(path),),
            )
        )
    return shown


def _diffs(undoer: Undoer, runs: list[Change]) -> list[ev.Diff] | str:
    """Return the diffs of one file, or else a few words on why it has none."""
    diffs = []
    for change in runs:
        sides = [_as_file(change.before), _as_file(change.after)]
        if any(side and side.kind is not Kind.FILE for side in sides):
            return "a link" if any(side and side.kind is Kind.LINK for side in sides) else "a folder that is not kept"
        texts = [undoer.contents(side.digest) if side else b"" for side in sides]
        old, new = texts
        if old is None or new is None:
            return "not kept"
        if b"\0" in old or b"\0" in new:
            return "binary"
        if old != new or not all(sides):
            as_text = [text.decode(errors="backslashreplace") for text in (old, new)]
            diffs.append(ev.Diff(change.path, as_text[0] if sides[0] else None, as_text[1]))
    return diffs or "its mode"
