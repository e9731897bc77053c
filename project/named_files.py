"""The files that a shell command seems to change. The journal follows those too, wherever they are."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from acptree.project.paths import true_name, true_path

MOST_FILES = 200

_MOST_NAMES = 1000
_LONGEST_COMMAND = 100_000
_PROGRAMS = ("mv", "cp", "rm", "unlink", "tee", "truncate", "sed", "perl")
_MAY_NAME_FILES = re.compile(rf">(?!&\d| ?/dev/null)|\b({'|'.join(_PROGRAMS)})\b")
_IN_PLACE = re.compile(r"-\w*i|--in-place")
# What looks like a file in these places belongs to the system, or differs from one process to the next.
_NO_FILES = ("/dev/std", "/dev/fd/", "/proc/", "/sys/")


class Named(NamedTuple):
    """The paths that a command line says it changes."""

    files: frozenset[str] = frozenset()  # the existing files that it removes or writes, and both ends of each move
    further: frozenset[str] = frozenset()  # the folders that it removes or moves, or names too many files in


def named_files(command: str, cwd: str, variables: Mapping[str, str]) -> Named:
    if not _MAY_NAME_FILES.search(command):
        return Named()
    named = _named(command[:_LONGEST_COMMAND], cwd, variables)
    paths = list(dict.fromkeys(islice(named, _MOST_NAMES)))
    folders = dict.fromkeys(filter(_is_folder, paths))
    files = [path for path in paths if path not in folders]
    surplus = files[MOST_FILES:]
    further = dict.fromkeys((*folders, *surplus[:1], *map(os.path.dirname, surplus)))
    return Named(frozenset(files[:MOST_FILES]), frozenset(islice(further, MOST_FILES)))


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _named(script: str, start: str, variables: Mapping[str, str]) -> Iterator[str]:
    from acptree.project.shell_words import commands  # Its grammar takes 10 ms to import.

    for cwd, words, outputs in commands(script, start, variables):
        yield from map(true_path, _files([os.path.join(cwd, word) for word in outputs]))
        # A program can come after another, such as `sudo`, `xargs` or `git`.
        places = (place for place, word in enumerate(words) if os.path.basename(word) in _PROGRAMS)
        for place in islice(places, 3):
            yield from _named_by(os.path.basename(words[place]), words[place + 1 :], cwd)


def _named_by(program: str, arguments: list[str], cwd: str) -> Iterator[str]:
    if program in ("cp", "mv") and "-t" in arguments[:-1]:
        place = arguments.index("-t")
        arguments = [*arguments[:place], *arguments[place + 2 :], arguments[place + 1]]
    paths = [os.path.join(cwd, word) for word in arguments if not word.startswith("-")]
    match program, paths:
        case "rm" | "unlink", _:
            yield from map(true_name, _existing(paths))
        case "tee" | "truncate", _:
            yield from map(true_path, _files(paths))
        case "sed" | "perl", _ if any(map(_IN_PLACE.match, arguments)):
            yield from map(true_name, _files(paths))
        case "cp", [*sources, target]:
            yield from map(true_path, _replaced(sources, target))
            for folder in filter(_is_folder, _existing(sources)):
                yield from map(true_path, _replaced_below(folder, _place_in(target, folder)))
        case "mv", [*sources, target]:
            for source in _existing(sources):
                yield true_name(source)
                yield true_name(_place_in(target, source))
            yield from map(true_name, _replaced(sources, target))


def _existing(patterns: list[str]) -> Iterator[str]:
    """Yield the files and folders that these patterns match."""
    for pattern in patterns:
        if not (pattern.startswith(_NO_FILES) or "\0" in pattern):
            matches = [pattern] if os.path.lexists(pattern) else glob.iglob(pattern)
            yield from (path for path in matches if os.path.isfile(path) or _is_folder(path))


def _files(patterns: list[str]) -> Iterator[str]:
    return filter(os.path.isfile, _existing(patterns))


def _replaced(sources: list[str], target: str) -> Iterator[str]:
    """Yield the files that a copy or a move overwrites. A source may yet have to be made by an earlier command."""
    return _files([_place_in(target, source) for source in (*sources, *_files(sources))])


def _replaced_below(folder: str, target: str) -> Iterator[str]:
    """Yield the files that a copy of a folder overwrites."""
    for place, _, names in islice(os.walk(folder), _MOST_NAMES if os.path.isdir(target) else 0):
        twins = (os.path.join(target, os.path.relpath(place, folder), name) for name in names)
        yield from filter(os.path.isfile, twins)


def _place_in(target: str, source: str) -> str:
    return os.path.join(target, os.path.basename(source)) if os.path.isdir(target) else target
