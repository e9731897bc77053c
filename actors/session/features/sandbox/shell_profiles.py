"""The files that the user's shells read as they start, and that can set secret variables again. It blocks."""

import glob
import os
import re
import stat
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from acptree.actors.session.features.sandbox import defaults
from acptree.runtimes.discovery.node import Machine
from acptree.supervision.sandbox.profiles import without_secrets

MOST_PROFILES = 200
LARGEST_PROFILE = 4 << 20
_SOURCED = re.compile(r"(?m)(?:^|[;&|{]|\bthen|\bdo)[ \t]*(?:source|\\?\.)[ \t]+([^\s;&|]+)")
_LOOP = re.compile(r"\bfor[ \t]+(\w+)[ \t]+in[ \t]+([^\n;&|]+)")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?-([^{}]*))?\}")


class _Profile(NamedTuple):
    cleaned: str | None  # its text without its secrets, if it has any
    named: list[str]  # the words that name further profiles


def stand_ins(machine: Machine, secret_variable: str) -> Iterator[tuple[str, str]]:
    """Yield each profile that spells out a secret variable, with the rest of its text."""
    paths = [path for word in defaults.PROFILES for path in _expanded(word, machine)]
    for path in islice(paths, MOST_PROFILES):
        profile = _profile(path, secret_variable)
        if profile.cleaned is not None:
            yield os.path.realpath(path), profile.cleaned
        paths += [each for word in profile.named for each in _expanded(word, machine) if each not in paths]


def snapshots_with_secrets(machine: Machine, secret_variable: str) -> list[str]:
    """Return those of Claude's copies of a profile that were made for other threads, and have a secret."""
    paths = _expanded(defaults.SNAPSHOTS, machine)
    return [os.path.realpath(each) for each in paths if _profile(each, secret_variable).cleaned is not None]


def _expanded(word: str, machine: Machine) -> list[str]:
    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        given = machine.home if name == "HOME" else machine.env.get(name)
        return glob.escape(given) if given else _VARIABLE.sub(value, match[3] or "\0")

    pattern = _VARIABLE.sub(value, re.sub("^~/", "$HOME/", re.sub("[\"']", "", word)))
    if "\0" in pattern or not os.path.isabs(pattern):
        return []
    return sorted(glob.glob(pattern))


def _profile(path: str, secret_variable: str) -> _Profile:
    try:
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size <= LARGEST_PROFILE:
            return _read(path, (status.st_ino, status.st_size, status.st_ctime_ns), secret_variable)
    except (FileNotFoundError, PermissionError):
        pass
    return _Profile(None, [])


@lru_cache(maxsize=4096)
def _read(path: str, stamp: object, secret_variable: str) -> _Profile:
    text = os.fsdecode(Path(path).read_bytes())
    cleaned = without_secrets(text, secret_variable)
    named = _SOURCED.findall(text)
    variables = {word.strip('"${}') for word in named}
    named += [word for variable, words in _LOOP.findall(text) if variable in variables for word in words.split()]
    return _Profile(None if cleaned == text else cleaned, named)
