"""What /diff shows: a card for each file, since an editor does not name the files within one card."""

import os
from base64 import b64encode
from collections.abc import Callable
from typing import NamedTuple

import attrs

from acptree.actors.session.features.undo.patches import base_of, patch
from acptree.project.records import Change
from acptree.project.undo import Undoer
from acptree.project.versions import Kind, Version
from acptree.protocol import events as ev

MOST_CARDS = 200
MOST_BYTES = 8 << 20


class Shown(NamedTuple):
    cards: list[ev.ToolCall]
    patches: list[bytes]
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


def diff_cards(
    undoer: Undoer, changes: list[Change], name: Callable[[str], str], folder: str, *, is_limited: bool = True
) -> Shown:
    """Return what is shown of these changes, for a thread that works in `folder`."""
    shown = Shown([], [], {})
    base = base_of(folder)
    size = 0
    for path, runs in net_changes(changes).items():
        is_full = is_limited and (len(shown.cards) >= MOST_CARDS or size > MOST_BYTES)
        found = "too much to show" if is_full else _diffs(undoer, runs, base)
        if isinstance(found, str):
            shown.unshown[path] = found
            continue
        diffs, its_patch = found
        shown.patches.append(its_patch)
        size += sum(len(diff.old or "") + len(diff.new) for diff in diffs)
        is_deleted = _as_file(runs[-1].after) is None
        shown.cards.append(
            ev.ToolCall(
                f"{ev.DIFF_CARD}{os.urandom(6).hex()}",
                ev.ToolStatus.COMPLETED,
                f"{name(path)} (deleted)" if is_deleted else name(path),
                kind=ev.ToolKind.EDIT,
                content=tuple(diffs),
                locations=(ev.Location(path),),
                input={ev.PATCH: b64encode(its_patch).decode()},
            )
        )
    return shown


def _diffs(undoer: Undoer, runs: list[Change], base: str) -> tuple[list[ev.Diff], bytes] | str:
    """Return the diffs of one file and its patch, or else a few words on why it has none."""
    diffs = []
    patches = []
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
            patches.append(patch(change.path, base, sides[0], sides[1], old, new))
    return (diffs, b"".join(patches)) if diffs else "its mode"
