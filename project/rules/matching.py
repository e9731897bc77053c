"""Whether rules cover a call. Allow rules must cover all that it does, and a deny rule need only touch it.

Paths are looked up on the disk, so this is for use off the event loop.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterable
from functools import partial
from itertools import takewhile

from acptree.project.rules.rule import Rule
from acptree.project.rules.shell import SHELLS, WRAPPERS, Words, bare, plain_commands, possible_commands
from acptree.protocol.calls import Call
from acptree.protocol.text import is_path

# The words after these say what they run, so their name alone is never offered as a rule.
_RUNS_ANYTHING = re.compile(r"(python|node|ruby|perl|php|deno|bun|npx|uvx)[\d.]*|run|exec|-m")
_SUBCOMMAND = re.compile(r"[A-Za-z][\w:.-]*|-m")
MOST_WORDS = 3


class _Globs:
    def __init__(self, sources: dict[Rule, str], flags: int) -> None:
        self._sources = sources
        self._flags = flags | re.DOTALL
        self._any = re.compile("|".join(sources.values()) or "(?!)", self._flags)

    def matches(self, text: str) -> bool:
        return bool(self._any.fullmatch(text))

    def which(self, text: str) -> Rule | None:
        candidates = self._sources.items() if self.matches(text) else ()
        return next((rule for rule, source in candidates if re.fullmatch(source, text, self._flags)), None)


def _slashed(path: str) -> str:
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


def _path_sources(glob: str, project: str, *, deny: bool) -> str:
    """Return a regular expression for the absolute paths that a rule's glob covers.

    A name without a slash is found at any depth, and a folder stands for all that is in it.
    """
    glob = _slashed(os.path.expanduser(glob)).rstrip("/") or "/"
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
    tail = f"/{_translated(rest, hidden=deny)}" if rest else ""
    below = f"(?:/{_translated('**', hidden=deny)})?"
    return "|".join(re.escape(_slashed(each).rstrip("/")) + tail + below for each in starts)


class _Rules:
    def __init__(self, rules: Iterable[Rule], project: str, *, deny: bool) -> None:
        rules = list(rules)
        self._project = os.path.realpath(project)
        # Many file systems ignore the case of letters.
        flags = re.IGNORECASE if deny or os.name == "nt" else 0
        self._commands: dict[Words, Rule] = {}
        for rule in rules:
            if rule.kind == "run":
                program, *words = rule.words
                if deny:
                    program = bare(program)
                self._commands[program, *words] = rule
        self._lengths = sorted({len(words) for words in self._commands})

        def globs(kind: str, translate: Callable[[str], str]) -> _Globs:
            return _Globs({rule: translate(rule.pattern) for rule in rules if rule.kind == kind}, flags)

        as_path = partial(_path_sources, project=self._project, deny=deny)
        self._edits = globs("edit", as_path)
        self._reads = globs("read", as_path)
        self._tools = globs("tool", partial(_translated, hidden=True))

    def _begins(self, words: Words) -> Rule | None:
        return next(filter(None, (self._commands.get(words[:length]) for length in self._lengths)), None)


class Denied(_Rules):
    def __init__(self, rules: Iterable[Rule], project: str) -> None:
        super().__init__(rules, project, deny=True)

    def rule_against(self, call: Call) -> Rule | None:
        commands = possible_commands(call.command) if call.command and self._commands else ()
        found = [self._tools.which(call.name), *map(self._begins, commands)]
        # An edit shows the model the text around it, so a file that may not be read may not be edited either.
        for globs, paths in ((self._edits, call.writes), (self._reads, call.reads + call.writes)):
            for path in paths:
                places = (_slashed(os.path.normpath(path)), *_real_places(path))
                found += map(globs.which, places)
        return next(filter(None, found), None)


def _real_places(path: str) -> set[str]:
    """Return the real paths that a path can mean.

    `link/..` is one place to the system, and another to whoever tidies the path first.
    """
    return {_slashed(os.path.realpath(each) if is_path(each) else each) for each in (path, os.path.normpath(path))}


class Allowed(_Rules):
    def __init__(self, rules: Iterable[Rule], project: str) -> None:
        super().__init__(rules, project, deny=False)

    def covers(self, call: Call) -> bool:
        return self._tools.matches(call.name) or self.lacking(call) == []

    def lacking(self, call: Call) -> list[Rule] | None:
        """Return the narrow rules that would cover the rest of a call, or None if no such rules can."""
        if call.command is not None:
            commands = None if call.vague else plain_commands(call.command)
            if not commands:
                return None
            rest = [words for words in commands if not self._begins(words)]
            return list(dict.fromkeys(Rule("run", shlex.join(_beginning(words))) for words in rest))
        paths = call.writes or call.reads
        if not paths:
            if call.vague or not re.fullmatch(r"[\w.:-]+", call.name):
                return None
            return [Rule("tool", call.name)]
        kind = "edit" if call.writes else "read"
        globs = self._edits if call.writes else self._reads
        real = sorted({place for path in paths for place in _real_places(path)})
        outside = [path for path in real if not globs.matches(path)]
        if call.vague or any(re.search(r"[*?]|\s\Z", path) for path in outside):
            return None
        inside = _slashed(os.path.join(self._project, ""))
        return [Rule(kind, f"./{path.removeprefix(inside)}" if path.startswith(inside) else path) for path in outside]


def _beginning(words: Words) -> Words:
    """Return a command's program and subcommands, such as `npm run test`, or all of it if those say too little."""
    start = (words[0], *takewhile(_SUBCOMMAND.fullmatch, words[1:MOST_WORDS]))
    general = any(bare(word) in WRAPPERS | SHELLS for word in start) or _RUNS_ANYTHING.fullmatch(bare(start[-1]))
    return words if len(start) == 1 or general else start
