"""Unified diffs: reading the ones that engines report, and writing the ones that ACP v2 wants."""

import io
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

from attrs import define, field

from acptree.protocol.events import Diff

CONTEXT = 3
NO_NEWLINE = "\\ No newline at end of file\n"

_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")


@define
class Hunk:
    """One part of a diff: the lines `old`, which begin at the 0-based index `start`, become the lines `new`."""

    start: int
    old: list[str] = field(factory=list)
    new: list[str] = field(factory=list)


def lines_of(text: str) -> list[str]:
    """Split a text into lines, with their ends. Only LF ends a line, as for diff and git."""
    return io.StringIO(text, newline="\n").readlines()


def read_patch(patch: str) -> dict[str, list[Hunk]]:
    """Return the hunks of a unified diff, by the file name on their `+++` line."""
    files: dict[str, list[Hunk]] = {}
    name = ""
    hunk = Hunk(0)
    old_size = 0
    new_size = 0
    sides: list[list[str]] = []
    for line in lines_of(patch if patch.endswith("\n") else patch + "\n"):
        if line.startswith("\\"):
            for side in sides:
                side[-1] = side[-1].removesuffix("\n")
        elif len(hunk.old) < old_size or len(hunk.new) < new_size:
            sides = {"-": [hunk.old], "+": [hunk.new]}.get(line[0], [hunk.old, hunk.new])
            for side in sides:
                side.append(line[1:] or line)
        elif line.startswith("+++ "):
            name = line[4:].rstrip("\n").split("\t")[0]
        else:
            header = _HUNK.match(line)
            if header:
                old_size = int(header[2] or 1)
                new_size = int(header[4] or 1)
                # A header numbers the hunk's first line from 1, but for an empty range it names the line before.
                number = int(header[1])
                hunk = Hunk(number - 1 if old_size else number)
                files.setdefault(name, []).append(hunk)
    return files


def apply(hunks: list[Hunk], text: str) -> str | None:
    """Return `text` after the change, or None if it is not what the hunks were made from.

    Engines make their patches from text with LF ends and no byte-order mark, and put both back when they write.
    """
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    lines = lines_of(text.removeprefix(mark).replace("\r\n", "\n"))
    result: list[str] = []
    done = 0
    for hunk in hunks:
        if lines[hunk.start : hunk.start + len(hunk.old)] != hunk.old:
            return None
        result += lines[done : hunk.start] + hunk.new
        done = hunk.start + len(hunk.old)
    changed = mark + "".join(result + lines[done:])
    return changed.replace("\n", "\r\n") if text.partition("\n")[0].endswith("\r") else changed


def excerpts(path: str, hunks: list[Hunk]) -> list[Diff]:
    return [Diff(path, "".join(hunk.old), "".join(hunk.new), hunk.start + 1) for hunk in hunks]


def git_patch(diff: Diff) -> str:
    path = _quoted(diff.path)
    header = f"new file mode 100644\n--- /dev/null\n+++ {path}\n" if diff.old is None else f"--- {path}\n+++ {path}\n"
    return f"diff --git {path} {path}\n{header}" + "".join(hunks_of(diff))


def _quoted(path: str) -> str:
    if not re.search(r'["\n\r\t]', path):
        return path
    return '"' + path.translate({92: "\\\\", 34: '\\"', 10: "\\n", 13: "\\r", 9: "\\t"}) + '"'


class _Change(NamedTuple):
    old: range
    new: range


def hunks_of(diff: Diff) -> Iterator[str]:
    """Yield the lines of a unified diff that follow its header."""
    old = lines_of(diff.old or "")
    new = lines_of(diff.new)
    groups: list[list[_Change]] = []
    for change in _changes(old, new):
        if not groups or change.old.start - groups[-1][-1].old.stop > 2 * CONTEXT:
            groups.append([])
        groups[-1].append(change)
    for group in groups:
        first = group[0]
        last = group[-1]
        before = min(CONTEXT, first.old.start)
        after = min(CONTEXT, len(old) - last.old.stop)
        old_span = range(first.old.start - before, last.old.stop + after)
        new_span = range(first.new.start - before, last.new.stop + after)
        yield f"@@ -{_header_range(old_span, diff.line)} +{_header_range(new_span, diff.line)} @@\n"
        marked = []
        done = old_span.start
        for removed, added in group:
            marked += [" " + line for line in old[done : removed.start]]
            marked += ["-" + old[at] for at in removed] + ["+" + new[at] for at in added]
            done = removed.stop
        marked += [" " + line for line in old[done : done + after]]
        yield from (line if line.endswith("\n") else f"{line}\n{NO_NEWLINE}" for line in marked)


def _header_range(span: range, first_line: int) -> str:
    """Format a range for a hunk's header, which names an empty range by the line before it."""
    start = span.start + first_line
    return f"{start if span else start - 1},{len(span)}"


def _changes(old: list[str], new: list[str]) -> Iterator[_Change]:
    """Yield the changes, which are what lies between the runs of equal lines around each anchor.

    difflib's matching is quadratic, and would stall every thread. The patiencediff package is under the GPL.
    """
    old_done = 0
    new_done = 0
    for old_at, new_at in [(0, 0), *_anchors(old, new), (len(old), len(new))]:
        if old_at < old_done or new_at < new_done:
            continue
        while old_at > old_done and new_at > new_done and old[old_at - 1] == new[new_at - 1]:
            old_at -= 1
            new_at -= 1
        if (old_at, new_at) != (old_done, new_done):
            yield _Change(range(old_done, old_at), range(new_done, new_at))
        while old_at < len(old) and new_at < len(new) and old[old_at] == new[new_at]:
            old_at += 1
            new_at += 1
        old_done = old_at
        new_done = new_at


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """Return the places of the lines that occur once on each side, as many of them as keep their order."""
    in_old = Counter(old)
    in_new = Counter(new)
    place = dict(zip(new, range(len(new)), strict=True))
    unique = [(at, place[line]) for at, line in enumerate(old) if in_old[line] == 1 == in_new.get(line)]
    if unique == sorted(unique, key=itemgetter(1)):
        return unique  # They are in order already, unless lines have moved.
    ends: list[int] = []
    chains: list[Any] = [None]  # chains[n] is the best run of n anchors, as a linked list from its last one
    for old_at, new_at in unique:
        length = bisect_left(ends, new_at)
        ends[length : length + 1] = [new_at]
        chains[length + 1 : length + 2] = [(old_at, new_at, chains[length])]
    found = []
    chain = chains[-1]
    while chain:
        found.append(chain[:2])
        chain = chain[2]
    return found[::-1]
