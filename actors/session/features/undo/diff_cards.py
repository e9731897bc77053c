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
    found = {}
    for path in sorted(runs):
        differing = [each for each in runs[path] if _as_file(each.before) != _as_file(each.after)]
        if differing:
            found[path] = differing
    return found


def _as_file(version: Version | None) -> Version | None:
    if version and version.kind is Kind.FOLDER and not version.unread:
        return None
    return version


def diff_cards(undoer: Undoer, changes: list[Change], name: Callable[[str], str], *, is_limited: bool = True) -> Shown:
    shown = Shown([], {})
    size = 0
    for path, runs in net_changes(changes).items():
        is_full = is_limited and (len(shown.cards) >= MOST_CARDS or size > MOST_BYTES)
        diffs = "too much to show" if is_full else _diffs(undoer, runs)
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
        kinds = {side.kind for side in sides if side}
        if Kind.LINK in kinds:
            return "a link"
        if Kind.FOLDER in kinds:
            return "a folder that is not kept"
        old, new = [undoer.contents(side.digest) if side else b"" for side in sides]
        if old is None or new is None:
            return "not kept"
        if b"\0" in old or b"\0" in new:
            return "binary"
        if old != new or not all(sides):
            old_text = old.decode(errors="backslashreplace") if sides[0] else None
            new_text = new.decode(errors="backslashreplace")
            diffs.append(ev.Diff(change.path, old_text, new_text))
    return diffs or "its mode"
