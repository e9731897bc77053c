"""Whether a merge can tell the lines of a change from a copy that somebody has made of them in the same file."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

# A change shows in a new line, in the two lines around a deletion, or in three if its lines are common ones.
_RUN_LENGTHS = (1, 2, 3)

Run = tuple[bytes, ...]


class _Match(NamedTuple):
    """The range of a text's lines that another text has too, unbroken, around one place."""

    start: int
    stop: int


def is_ambiguous(before: bytes, after: bytes, current: bytes) -> bool:
    """Return whether `current` has a part of the change from `before` to `after` twice, and neither is clearly it.

    The original is clear if its surroundings are like those in `after` for at least as far as any copy's, both above
    and below. Otherwise a merge may take the change out of the copy.
    """
    old = before.split(b"\n")
    new = after.split(b"\n")
    now = current.split(b"\n")
    multiplied = {line for line, count in Counter(now).items() if count > 1} & (Counter(now) - Counter(new)).keys()
    if not multiplied:
        return False
    for length in _RUN_LENGTHS:
        in_old = _places(old, length, multiplied)
        in_now = _places(now, length, multiplied)
        checked_up_to = 0
        for run, places in _places(new, length, multiplied).items():
            candidates = in_now.get(run, [])
            if run in in_old or len(places) > 1 or len(candidates) < 2 or places[0] < checked_up_to:
                continue
            matches = [_match(new, places[0], now, candidate) for candidate in candidates]
            widest = _Match(min(each.start for each in matches), max(each.stop for each in matches))
            if matches.count(widest) != 1:
                return True
            checked_up_to = min(each.stop for each in matches)
    return False


def _places(lines: list[bytes], length: int, among: set[bytes]) -> dict[Run, list[int]]:
    """Return where each run of this length begins, for the runs that have only lines from `among`."""
    found: dict[Run, list[int]] = {}
    for at, run in _runs(lines, length):
        if among.issuperset(run):
            found.setdefault(run, []).append(at)
    return found


def _runs(lines: list[bytes], length: int) -> Iterator[tuple[int, Run]]:
    for at in range(len(lines) - length + 1):
        yield at, tuple(lines[at : at + length])


def _match(lines: list[bytes], place: int, other: list[bytes], other_place: int) -> _Match:
    shift = other_place - place
    start = place
    while min(start, start + shift) > 0 and lines[start - 1] == other[start - 1 + shift]:
        start -= 1
    stop = place
    while stop < len(lines) and stop + shift < len(other) and lines[stop] == other[stop + shift]:
        stop += 1
    return _Match(start, stop)
