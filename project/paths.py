"""Paths as the journal names them: absolute, with no link among their folders, and spelt as the disk spells them."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

from acptree.supervision.paths import is_within

# How the name begins under which an undo writes a file, before it takes the place of the old one.
TEMPORARY = ".acptree-restoring"


def true_path(path: str) -> str:
    """Follow every link, and correct the letter case on a disk that ignores it."""
    return _respelled(os.path.realpath(path))


def is_true(path: str) -> bool:
    """Return whether a path is its own `true_path`. An undo asks this many times for each file."""
    if sys.platform == "win32" or path != os.path.abspath(path):
        return true_path(path) == path
    folder = os.sep
    for name in filter(None, path.split(os.sep)):
        below = child(folder, name)
        if os.path.islink(below) or stored_name(folder, name) != name:
            return False
        folder = below
    return True


def true_name(path: str) -> str:
    """Return a path as `true_path` does, except that a link at the end of the path stays a link."""
    folder, name = os.path.split(os.path.abspath(path))
    folder = true_path(folder)
    return os.path.join(folder, stored_name(folder, name))


def _respelled(path: str) -> str:
    folder, name = os.path.split(path)
    if not name:
        return path
    folder = _respelled(folder)
    return os.path.join(folder, stored_name(folder, name))


def stored_name(folder: str, name: str) -> str:
    """Return the name under which `folder` lists the entry that `name` reaches."""
    other = name.swapcase()
    if other == name or not os.access(child(folder, other), os.F_OK):
        return name
    with suppress(OSError):
        names = os.listdir(folder)
        if name not in names and os.path.lexists(os.path.join(folder, name)):
            return next((each for each in names if each.casefold() == name.casefold()), name)
    return name


def child(folder: str, name: str) -> str:
    """Join a folder and a name as `os.path.join` does, which is too slow to call for each file of a tree."""
    return folder + name if folder[-1] == os.sep else folder + os.sep + name


def folders_of(path: str) -> Iterator[str]:
    """Yield each folder above `path`, nearest first."""
    folder = os.path.dirname(path)
    while folder != path:
        yield folder
        path = folder
        folder = os.path.dirname(path)


def is_within_any(path: str, folders: Iterable[str]) -> bool:
    return any(is_within(path, folder) for folder in folders)
