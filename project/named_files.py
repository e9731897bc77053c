"""The files that a shell command seems to change. The journal follows those too, wherever they are."""

import glob
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from acptree.project.paths import true_name, true_path

MOST_FILES = 200

_LONGEST_COMMAND = 10_000
_MAY_NAME_FILES = re.compile(r">|\b(mv|cp|rm|unlink|tee|truncate|sed|perl)\b")
_REDIRECTIONS = (">", ">>", ">|", "&>", "&>>")
_IN_PLACE = re.compile(r"-[a-z]*i|--in-place")
# What looks like a file there is the system's, or is another for each process.
_NO_FILES = ("/dev/std", "/dev/fd/", "/proc/", "/sys/")


class _Simple(NamedTuple):
    words: list[str]
    outputs: list[str]


def named_files(command: str, cwd: str, home: str) -> set[str]:
    """The existing files that a command removes or writes, and both ends of each file that it moves."""
    found: set[str] = set()
    if _MAY_NAME_FILES.search(command):
        # A line that cannot be read to its end has still named the files before that.
        with suppress(ValueError):
            for path in islice(_named(command[:_LONGEST_COMMAND], cwd, home), MOST_FILES):
                found.add(path)
    return found


def _named(command: str, cwd: str, home: str) -> Iterator[str]:
    for words, outputs in _simple_commands(command):
        flags = [word for word in words[1:] if word.startswith("-")]
        paths = [os.path.join(cwd, _at_home(word, home)) for word in words[1:] if not word.startswith("-")]
        yield from map(true_path, _files([os.path.join(cwd, _at_home(word, home)) for word in outputs]))
        match words[:1], paths:
            case ["cd"], [folder]:
                cwd = folder
            case ["rm" | "unlink"], _:
                yield from map(true_name, _files(paths))
            case ["tee" | "truncate"], _:
                yield from map(true_path, _files(paths))
            case ["sed" | "perl"], _ if any(map(_IN_PLACE.match, flags)):
                yield from map(true_name, _files(paths))
            case ["cp"], [*sources, target]:
                yield from map(true_path, _files([_place_in(target, source) for source in _files(sources)]))
            case ["mv"], [*sources, target]:
                for source in _files(sources):
                    yield true_name(source)
                    yield true_name(_place_in(target, source))


def _files(patterns: list[str]) -> Iterator[str]:
    for pattern in patterns:
        if not pattern.startswith(_NO_FILES):
            yield from filter(os.path.isfile, [pattern] if os.path.lexists(pattern) else glob.iglob(pattern))


def _place_in(target: str, source: str) -> str:
    return os.path.join(target, os.path.basename(source)) if os.path.isdir(target) else target


def _at_home(word: str, home: str) -> str:
    first, slash, rest = word.partition("/")
    return home + slash + rest if first in ("~", "$HOME", "${HOME}") else word


def _simple_commands(command: str) -> Iterator[_Simple]:
    words = shlex.shlex(f"{command}\n".replace("\n", " ; "), posix=True, punctuation_chars=True)
    words.whitespace_split = True
    words.commenters = ""
    simple = _Simple([], [])
    for word in words:
        if word in _REDIRECTIONS:
            simple.outputs.append(next(words, ""))
        elif word.strip(words.punctuation_chars):
            simple.words.append(word)
        elif word:
            yield simple
            simple = _Simple([], [])
