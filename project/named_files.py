"""The files that a shell command seems to change. The journal follows those too, wherever they are."""

import glob
import os
import re
from collections.abc import Iterator
from itertools import islice

from acptree.project.paths import true_name, true_path

MOST_FILES = 200

_LONGEST_COMMAND = 100_000
_PROGRAMS = ("mv", "cp", "rm", "unlink", "tee", "truncate", "sed", "perl")
_MAY_NAME_FILES = re.compile(rf">(?!&\d| ?/dev/null)|\b({'|'.join(_PROGRAMS)})\b")
_IN_PLACE = re.compile(r"-\w*i|--in-place")
# What looks like a file there is the system's, or is another for each process.
_NO_FILES = ("/dev/std", "/dev/fd/", "/proc/", "/sys/")


def named_files(command: str, cwd: str, home: str) -> set[str]:
    """Return the existing files that a command removes or writes, and both ends of each file that it moves."""
    if not _MAY_NAME_FILES.search(command):
        return set()
    return set(islice(_named(command[:_LONGEST_COMMAND], cwd, home), MOST_FILES))


def _named(script: str, start: str, home: str) -> Iterator[str]:
    from acptree.project.shell_words import commands  # Its grammar takes 10 ms to import.

    for cwd, words, outputs in commands(script, start, home):
        yield from map(true_path, _files([os.path.join(cwd, word) for word in outputs]))
        # A program can come after another, such as `sudo`, `xargs` or `git`.
        places = (place for place, word in enumerate(words) if os.path.basename(word) in _PROGRAMS)
        for place in islice(places, 3):
            yield from _named_by(os.path.basename(words[place]), words[place + 1 :], cwd)


def _named_by(program: str, arguments: list[str], cwd: str) -> Iterator[str]:
    paths = [os.path.join(cwd, word) for word in arguments if not word.startswith("-")]
    match program, paths:
        case "rm" | "unlink", _:
            yield from map(true_name, _files(paths))
        case "tee" | "truncate", _:
            yield from map(true_path, _files(paths))
        case "sed" | "perl", _ if any(map(_IN_PLACE.match, arguments)):
            yield from map(true_name, _files(paths))
        case "cp", [*sources, target]:
            yield from map(true_path, _files([_place_in(target, source) for source in _files(sources)]))
        case "mv", [*sources, target]:
            for source in _files(sources):
                yield true_name(source)
                yield true_name(_place_in(target, source))


def _files(patterns: list[str]) -> Iterator[str]:
    for pattern in patterns:
        if not (pattern.startswith(_NO_FILES) or "\0" in pattern):
            yield from filter(os.path.isfile, [pattern] if os.path.lexists(pattern) else glob.iglob(pattern))


def _place_in(target: str, source: str) -> str:
    return os.path.join(target, os.path.basename(source)) if os.path.isdir(target) else target
