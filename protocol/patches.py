"""Unified diffs: reading the ones that engines report, and writing the ones that ACP v2 wants."""

import re
from collections.abc import Iterator

from attrs import define, field

from acptree.protocol.events import Diff

CONTEXT = 3
NO_NEWLINE = "\\ No newline at end of file\n"

_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")


@define
class Hunk:
    """The lines `old`, which begin at the 0-based index `start`, become the lines `new`."""

    start: int
    old: list[str] = field(factory=list)
    new: list[str] = field(factory=list)


def lines_of(text: str) -> list[str]:
    """Lines with their ends. Only LF ends one, as for diff and git."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def read_patch(patch: str) -> dict[str, list[Hunk]]:
    """The hunks of a unified diff, by the file name on their `+++` line."""
    files: dict[str, list[Hunk]] = {}
    name, hunk, old_size, new_size = "", Hunk(0), 0, 0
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
        elif header := _HUNK.match(line):
            old_size, new_size = int(header[2] or 1), int(header[4] or 1)
            hunk = Hunk(int(header[1]) - bool(old_size))
            files.setdefault(name, []).append(hunk)
    return files


def apply(hunks: list[Hunk], text: str) -> str | None:
    """`text` after the change, or None if it is not what the hunks were made from.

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
    return f"diff --git {path} {path}\n{header}" + "".join(_hunks(diff))


def _quoted(path: str) -> str:
    if not re.search(r'["\n\r\t]', path):
        return path
    return '"' + path.translate({92: "\\\\", 34: '\\"', 10: "\\n", 13: "\\r", 9: "\\t"}) + '"'


def _hunks(diff: Diff) -> Iterator[str]:
    from difflib import SequenceMatcher

    old, new = lines_of(diff.old or ""), lines_of(diff.new)
    # The matcher is quadratic at worst, so it sees only what lies between the first and the last change.
    shortest = min(len(old), len(new))
    head = next((at for at in range(shortest) if old[at] != new[at]), shortest)
    tail = next((at for at in range(shortest - head) if old[-1 - at] != new[-1 - at]), shortest - head)
    head, tail = max(0, head - CONTEXT), max(0, tail - CONTEXT)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]

    def span(first: int, end: int) -> str:
        return f"{first + head + diff.line - (first == end)},{end - first}"

    for group in SequenceMatcher(None, old, new).get_grouped_opcodes(CONTEXT):
        yield f"@@ -{span(group[0][1], group[-1][2])} +{span(group[0][3], group[-1][4])} @@\n"
        for tag, old_from, old_to, new_from, new_to in group:
            marked = [(" " if tag == "equal" else "-") + line for line in old[old_from:old_to]]
            if tag != "equal":
                marked += ["+" + line for line in new[new_from:new_to]]
            yield from (line if line.endswith("\n") else f"{line}\n{NO_NEWLINE}" for line in marked)
