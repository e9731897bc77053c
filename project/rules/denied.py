"""Whether a deny rule touches a call. Paths are looked up on the disk, so this blocks."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from acptree.project.rules.generous import Named, Reading, pieces, read_generously
from acptree.project.rules.globs import GlobRules, real_places, slashed
from acptree.project.rules.programs import bare, is_bash
from acptree.project.rules.rule import Rule, Words
from acptree.protocol.calls import Call
from acptree.protocol.text import is_path

MOST_FOLDERS = 16
MOST_MATCHES = 1_000  # of one wildcard
LONGEST_PATH = 4_096

_SHORT_FLAGS = re.compile(r"-([A-Za-z0-9]+)")
# Most programs that have these flags take either spelling.
_SAME_FLAG = {"--force": "-f", "--recursive": "-r", "-R": "-r"}


class _Pattern(NamedTuple):
    """What a `run` rule looks for after its program."""

    rule: Rule
    flags: set[str]
    others: Words


class Denied:
    def __init__(self, rules: Sequence[Rule], project: str) -> None:
        self.rules = rules
        self._project = os.path.realpath(project)
        self._globs = GlobRules(rules, self._project, deny=True)
        self._has_paths = any(rule.kind in ("edit", "read") for rule in rules)
        self._patterns: dict[str, list[_Pattern]] = {}  # by program
        for rule in rules:
            if rule.kind == "run":
                program, *words = rule.words
                flags = {flag for word in words for flag in _flags_in(word)}
                others = tuple(word for word in words if not _flags_in(word))
                self._patterns.setdefault(bare(program), []).append(_Pattern(rule, flags, others))

    def rule_against(self, call: Call) -> Rule | None:
        return next(filter(None, self._findings(call)), None)

    def _findings(self, call: Call) -> Iterator[Rule | None]:
        yield from map(self._globs.tools.which, (call.name, *call.other_names))
        for path in call.reads + call.writes:
            yield from self._against_path(path, may_change=path in call.writes)
        if not call.command or not (self._patterns or self._has_paths):
            return
        reading = read_generously(call.command, is_bash=is_bash(call.shell) and not call.vague)
        yield from self._against_runs(reading)
        yield from self._against_loose_words(reading.loose)
        if self._has_paths:
            folders = _folders(call.folder or self._project, reading.folders)
            for named in reading.named:
                for path in _paths(named, folders):
                    yield from self._against_path(path, may_change=named.may_change)

    def _against_path(self, path: str, *, may_change: bool) -> Iterator[Rule | None]:
        places = {slashed(os.path.normpath(path)), *real_places(path)}
        if is_path(path) and os.path.isdir(path):  # Whatever is given `src` is given `src/**`.
            places |= {f"{place}/" for place in places}
        if may_change:
            yield from map(self._globs.edits.which, places)
        # An edit shows the model the text around it, so a file that may not be read may not be edited either.
        yield from map(self._globs.reads.which, places)

    def _against_runs(self, reading: Reading) -> Iterator[Rule]:
        for words, wraps in reading.runs:
            names = [bare(word) for word in (words if wraps else words[:1])]
            for name in filter(self._patterns.__contains__, dict.fromkeys(names)):
                arguments = words[names.index(name) + 1 :]
                flags = _flags_among(arguments)
                for pattern in self._patterns[name]:
                    if pattern.flags <= flags and _has_in_order(arguments, pattern.others):
                        yield pattern.rule

    def _against_loose_words(self, words: set[str]) -> Iterator[Rule]:
        flags = _flags_among(words)
        names = set(map(bare, words))
        for name, patterns in self._patterns.items() if words else ():
            if names.issuperset(pieces(name)):
                for pattern in patterns:
                    wanted_flags = {flag.partition("=")[0] for flag in pattern.flags}
                    if wanted_flags <= flags and words.issuperset(pieces(" ".join(pattern.others))):
                        yield pattern.rule


def _flags_in(word: str) -> list[str]:
    """Return each flag that a word sets, in one spelling."""
    if _SHORT_FLAGS.fullmatch(word):
        return [_SAME_FLAG.get(f"-{letter}", f"-{letter}") for letter in word[1:]]
    if word.startswith("--") and word != "--":
        return [_SAME_FLAG.get(word, word)]
    return []


def _flags_among(words: Iterable[str]) -> set[str]:
    """Return the flags of a command. `-ofile.txt` also sets `-o`, and `--force-with-lease=x` also sets `--force`."""
    flags: set[str] = set()
    for word in words:
        short = _SHORT_FLAGS.match(word)
        spellings = [short[0]] if short else [word, word.partition("=")[0], *re.findall(r"^--force\b", word)]
        flags.update(flag for each in spellings for flag in _flags_in(each))
    return flags


def _has_in_order(words: Words, wanted: Words) -> bool:
    rest = (part for word in words for part in (word, *re.findall(r"^--[\w-]+=(.*)", word)))
    return all(word in rest for word in wanted)


def _folders(start: str, moves: list[str]) -> list[str]:
    """Return the folders in which a line's commands may run."""
    folders = [start]
    for move in filter(is_path, moves):
        reached = [os.path.normpath(os.path.join(folder, os.path.expanduser(move))) for folder in folders[::-1]]
        folders = list(dict.fromkeys([*folders, *reached[:MOST_FOLDERS]]))
        del folders[1:-MOST_FOLDERS]
    return folders


def _paths(named: Named, folders: list[str]) -> Iterator[str]:
    """Yield the paths that a word may mean, also as in `--file=PATH`, `HEAD:PATH` and `@PATH`."""
    if len(named.text) > LONGEST_PATH or not is_path(named.text):
        return
    for text in {named.text, *re.split(r"[=:@]", named.text), re.sub(r"^-\w", "", named.text)} - {""}:
        for folder in folders:
            path = os.path.join(folder, os.path.expanduser(text))
            # Most plain words are no files, such as the `status` of `git status`.
            if named.is_path or re.search(r"[./]", text) or os.path.lexists(path):
                yield path
            if re.search(r"[*?\[]", text):
                matches = glob.iglob(os.path.expanduser(text), root_dir=folder)
                yield from (os.path.join(folder, each) for each in islice(matches, MOST_MATCHES))
