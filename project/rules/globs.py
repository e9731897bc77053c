"""The globs of rules, and the paths that they are matched against."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile

from acptree.project.rules.rule import Rule
from acptree.protocol.text import is_path


class Globs:
    def __init__(self, sources: dict[Rule, str], flags: int) -> None:
        self._sources = sources
        self._flags = flags | re.DOTALL
        self.source = "|".join(sources.values()) or "(?!)"
        self.pattern = re.compile(self.source, self._flags)

    def matches(self, text: str) -> bool:
        return bool(self.pattern.fullmatch(text))

    def which(self, text: str) -> Rule | None:
        candidates = self._sources.items() if self.matches(text) else ()
        return next((rule for rule, source in candidates if re.fullmatch(source, text, self._flags)), None)


def slashed(path: str) -> str:
    return path.replace(os.sep, "/")


def _translated(glob: str, *, hidden: bool) -> str:
    """Return a regular expression for a glob.

    `*` and `?` stay within a name, and `**` crosses folders. Unless `hidden` is set, none of them stands for a leading
    dot.
    """
    visible = "" if hidden else r"(?!(?<=/)\.)"
    folders = f"(?:{visible}[^/]+/)*"
    parts = {"**/": folders, "**": f"{folders}{visible}[^/]*", "*": f"{visible}[^/]*", "?": f"{visible}[^/]"}
    return "".join(parts.get(part) or re.escape(part) for part in re.split(r"(\*\*/?|\*|\?)", glob))


def anchored(glob: str, project: str, *, deny: bool) -> tuple[set[str], str]:
    """Return the absolute paths that the part of a rule's glob before its first wildcard means, and the rest.

    A name without a slash is found at any depth.
    """
    glob = slashed(os.path.expanduser(glob)).rstrip("/") or "/"
    if "/" not in glob and glob not in (".", ".."):
        project = os.path.abspath(os.sep) if deny else project
        glob = f"**/{glob}"
    fixed = "/".join(takewhile(lambda name: not re.search(r"[*?]", name), glob.split("/")))
    rest = glob[len(fixed) :].lstrip("/")
    if not fixed and glob.startswith("/"):
        fixed = "/"
    start = os.path.join(project, fixed)
    starts = {os.path.normpath(start)}
    # A link in the project must not carry an allow rule to some other place.
    if deny or os.path.isabs(glob):
        starts.add(os.path.realpath(start))
    return starts, rest


def _path_sources(glob: str, project: str, *, deny: bool) -> str:
    """Return a regular expression for the absolute paths that a rule's glob covers, with all that is in a folder."""
    starts, rest = anchored(glob, project, deny=deny)
    tail = f"/{_translated(rest, hidden=deny)}" if rest else ""
    below = f"(?:/{_translated('**', hidden=deny)})?"
    return "|".join(re.escape(slashed(each).rstrip("/")) + tail + below for each in sorted(starts))


def real_places(path: str) -> set[str]:
    """Return the real paths that a path can mean.

    `link/..` is one place to the system, and another to whoever tidies the path first.
    """
    return {slashed(os.path.realpath(each) if is_path(each) else each) for each in (path, os.path.normpath(path))}


class GlobRules:
    """The rules for files and for tools, ready to be matched."""

    def __init__(self, rules: Sequence[Rule], project: str, *, deny: bool) -> None:
        # Many file systems ignore the case of letters.
        flags = re.IGNORECASE if deny or os.name == "nt" else 0

        def globs(kind: str, translate: Callable[[str], str]) -> Globs:
            return Globs({rule: translate(rule.pattern) for rule in rules if rule.kind == kind}, flags)

        as_path = partial(_path_sources, project=project, deny=deny)
        self.edits = globs("edit", as_path)
        self.reads = globs("read", as_path)
        self.tools = globs("tool", partial(_translated, hidden=True))
