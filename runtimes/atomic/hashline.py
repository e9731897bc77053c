"""Atomic's edit scripts: which files one names, and what it would do to them. No I/O.

A script has a section for each file. A section is a header `[path#TAG]`, where the tag is a hash of the text that the
model saw, and then steps such as `replace 2..3:`, each with its new lines after a `+`.
"""

import re
from collections.abc import Mapping

from attrs import define, field
from xxhash import xxh32_intdigest

from acptree.protocol.diffs import Hunk, lines_of

_SPACE = r"[\s\ufeff]"
_HEADER = re.compile(rf"{_SPACE}*\[(.*?)(?:#([0-9A-Fa-f]{{4}})\s*)?\]{_SPACE}*")
# Atomic drops what models carry over from other patch formats, such as `*** Update File:`.
_LEAD_IN = re.compile(
    r"[*\s\ufeff]*(?:(?:update|add|delete|move)[\W_]*(?:(?:file|to)[\W_]*)?:)?[*\s\ufeff]*", re.I | re.A
)
_RANGE = r"([1-9]\d{0,8})(?:(?:\.\.|[-… ])+([1-9]\d{0,8}))?"
_STEP = re.compile(rf"(replace|delete|insert before|insert after) +{_RANGE} *:?|insert (head|tail) *:?")
_ENVELOPE = ("", "*** Begin Patch", "*** End Patch")
_COPIED_HEADER = re.compile(r"(?:[ \t\r]*\n|# .*\n)*\[[^\]\n]+#[0-9A-Fa-f]{4}\]\r?(?:\n|\Z)")
_COPIED_ROW = re.compile(r"^[* ]?\d+:(.*?)\r?$", re.MULTILINE)


@define
class Section:
    typed: str
    tag: str | None
    lines: list[str] = field(factory=list)

    @property
    def path(self) -> str:
        """Return the header's path without the wrapping that Atomic takes off."""
        path = _without_lead_in(self.typed)
        return _without_lead_in(path[1:-1]) if re.fullmatch(r"""(["']).*\1""", path) else path

    @property
    def plain(self) -> bool:
        """Return whether the header can be read in only one way."""
        odd = re.search(r"""^[*"']|["']$|[#\ufeff]|^(update|add|delete|move)[^/]*:""", self.typed, re.IGNORECASE)
        return bool(self.tag and self.typed) and self.path == self.typed and not odd

    def hunks(self, old: Mapping[int, str], length: int | None) -> list[Hunk] | None:
        """Return the section's changes to a file with these lines, by index.

        The result is None if it takes more than that to know them.
        """
        steps: list[tuple[int, int, list[str]]] = []
        for line in self.lines:
            if line.startswith("+") and steps:
                steps[-1][2].append(f"{line[1:]}\n")
                continue
            step = _STEP.fullmatch(line.strip())
            if step:
                if step[4] == "tail" and length is None:
                    return None
                first = 0
                if step[2]:
                    first = int(step[2]) - 1
                elif step[4] == "tail":
                    first = length or 0
                if step[1] == "insert after":
                    first += 1
                steps.append((first, int(step[3] or step[2]) if step[1] in ("replace", "delete") else first, []))
            elif line.strip() not in _ENVELOPE:
                return None
        hunks = []
        done = 0
        for first, end, new in sorted(steps, key=lambda step: step[:2]):
            if not (done <= first <= end and all(index in old for index in range(first, end))):
                return None
            hunks.append(Hunk(first, [old[index] for index in range(first, end)], new))
            done = end
        return hunks or None


def _without_lead_in(path: str) -> str:
    path = path.strip()
    lead_in = _LEAD_IN.match(path)
    return path[lead_in.end() if lead_in else 0 :].strip()


def sections(script: str) -> list[Section]:
    found: list[Section] = []
    for line in re.split(r"\r?\n", script):
        header = _HEADER.fullmatch(line)
        if header:
            found.append(Section(header[1], header[2] and header[2].upper()))
        elif re.match(rf"{_SPACE}*\[", line):
            found.append(Section("", None, [line]))  # It could name any file.
        elif found:
            found[-1].lines.append(line)
    return found


def plain_lines(text: str) -> list[str]:
    """Split a text into lines as Atomic does for an edit."""
    return lines_of(text.removeprefix("\ufeff").replace("\r\n", "\n"))


def tag_of(text: str) -> str:
    """Return the low half of the XXH32 of the text, without the spaces at the ends of its lines."""
    lines = text.removeprefix("\ufeff").split("\n")
    data = "\n".join(line.rstrip(" \t\r") for line in lines).encode(errors="replace")
    return f"{xxh32_intdigest(data) & 0xFFFF:04X}"


def copied_rows(content: str) -> list[str] | None:
    """Return the lines of `content` without the header and line numbers of a `read`, if it has those."""
    header = _COPIED_HEADER.match(content)
    return _COPIED_ROW.findall(content[header.end() :]) if header else None
