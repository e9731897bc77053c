"""What somebody else has saved between a thread's changes, and whether a later text still has it."""

from collections import Counter
from collections.abc import Callable, Iterator

import attrs

from acptree.project.moves import EMPTY, moves
from acptree.project.records import Change
from acptree.project.versions import Kind, Version, same_bytes

Contents = Callable[[Version], bytes | None]


@attrs.frozen
class Save:
    """Somebody's change of a file from `base` to `saved`."""

    base: Version | None
    saved: Version | None
    _contents: Contents

    def is_in(self, version: Version | None) -> bool:
        """Return whether a version is known to have the lines that were added, deleted or reordered, as saved.

        If the file was deleted, only a missing file has that.
        """
        if same_bytes(version, self.saved):
            return True
        saved = self._lines(self.saved)
        found = self._lines(version)
        if saved is None or found is None:
            return False
        base = self._lines(self.base) or []
        in_base = Counter(base)
        in_saved = Counter(saved)
        in_found = Counter(found)
        if any(in_found[line] < in_saved[line] for line in in_saved - in_base):
            return False
        if any(in_found[line] > in_saved[line] for line in in_base - in_saved):
            return False
        return _has_same_order(base, saved) or _has_same_order(saved, found)

    def _lines(self, version: Version | None) -> list[bytes] | None:
        data = self._contents(version) if version and version.kind is Kind.FILE else None
        return None if data is None or b"\0" in data else data.splitlines(keepends=True)


def wiped_saves(
    changes: list[Change], outcome: Callable[[str], Version | None], contents: Contents
) -> Iterator[tuple[str, Version]]:
    """Yield each text that somebody saved between the changes, that a later one destroyed, and that does not return.

    `outcome` gives what a path will hold after the undo.
    """
    moved = [{source.path, target.path} for target, source in moves(changes).items()]
    by_path: dict[str, list[Change]] = {}
    for change in changes:
        by_path.setdefault(change.path, []).append(change)
    for path, own in by_path.items():
        for at in range(1, len(own)):
            saved = own[at].before
            if saved is None or saved.kind is not Kind.FILE or not saved.has_bytes or saved.digest == EMPTY:
                continue
            if same_bytes(own[at - 1].after, saved):
                continue
            save = Save(own[at - 1].after, saved, contents)
            # This comes first, since it spares a log that has only grown the search through all its later versions.
            if any(save.is_in(outcome(name)) for name in _names_of(path, moved)):
                continue
            if any(not save.is_in(each.after) and save.is_in(each.before) for each in own[at:]):
                yield path, saved


def _names_of(path: str, moved: list[set[str]]) -> set[str]:
    """Return a path with all those that moves connect it to."""
    names = {path}
    while more := {name for pair in moved if pair & names for name in pair} - names:
        names |= more
    return names


def _has_same_order(one: list[bytes], other: list[bytes]) -> bool:
    """Return whether the lines that two texts have equally often come in the same order in both."""
    counts = Counter(one)
    common = {line for line, count in Counter(other).items() if counts[line] == count}
    return [line for line in one if line in common] == [line for line in other if line in common]
