"""Which folders the journal stays out of, and which files the project ignores."""

import os
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from acptree.project.paths import folders_of
from acptree.project.repository import is_repository

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

RULES = ".gitignore"

# The folders of version control, and those that say of themselves that a tool can make them again.
OTHER_TOOLS = (".git", ".hg", ".svn", ".jj")
_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg")
# Outside a repository there are seldom rules for these.
GENERATED = ("node_modules", "__pycache__")


class Ignores:
    """The ignore rules below `root`, as they stand during one look.

    `exclude_files` gives the files that hold a repository's further rules.
    """

    def __init__(self, root: str, exclude_files: Callable[[str], list[str]]) -> None:
        self._root = root
        self._exclude_files = exclude_files
        self._rules_in = cache(_rules_in)
        self._is_repository = cache(is_repository)

    def skips_folder(self, path: str) -> bool:
        if _is_marked(path):
            return True
        if os.path.basename(path) in GENERATED and not any(map(self._is_repository, self._folders_above(path))):
            return True
        return self._matches(path, is_folder=True)

    def ignores_file(self, path: str) -> bool:
        return self._matches(path, is_folder=False)

    def _matches(self, path: str, *, is_folder: bool) -> bool:
        for folder in self._folders_above(path):
            files = [os.path.join(folder, RULES)]
            if self._is_repository(folder):
                files += self._exclude_files(folder)
            name = path.removeprefix(os.path.join(folder, "")).replace(os.sep, "/")
            for lines in filter(None, map(self._rules_in, files)):
                verdict = _compiled(lines, is_folder).check_file(name).include
                if verdict is not None:
                    return verdict
        return False

    def _folders_above(self, path: str) -> Iterator[str]:
        """Yield the folders whose rules count for a path, nearest first."""
        for folder in folders_of(path):
            yield folder
            if folder == self._root or self._is_repository(folder):
                return


def _is_marked(folder: str) -> bool:
    return os.path.basename(folder) in OTHER_TOOLS or _has_marker(folder)


def _has_marker(folder: str) -> bool:
    return any(os.path.lexists(os.path.join(folder, marker)) for marker in _MARKERS)


def is_made_by_a_tool(top: str, name: str, tracked: Container[str]) -> bool:
    """Return whether a path below `top` is, or lies in, a folder that a tool can make again. No `tracked` one is."""
    parts = name.split("/")
    names = ("/".join(parts[: count + 1]) for count in range(len(parts)))
    folders = (os.path.join(top, each) for each in names if each not in tracked)
    return any(os.path.basename(each) in GENERATED or _has_marker(each) for each in folders)


def package_folders(folder: str) -> list[str]:
    """Return the folders, at or below `folder`, that have an entry for each installed package."""
    if os.path.basename(folder) == "node_modules":
        return [folder]
    if not os.path.exists(os.path.join(folder, "pyvenv.cfg")):
        return []
    patterns = ("lib/python*/site-packages", "Lib/site-packages")
    return [str(each) for pattern in patterns for each in Path(folder).glob(pattern)]


def belongs_to_a_tool(folder: str) -> bool:
    """Return whether a folder is known to hold nothing that a person has written."""
    return os.path.basename(folder) in GENERATED or _is_marked(folder)


def _rules_in(file: str) -> tuple[str, ...]:
    with suppress(OSError):
        if os.path.isfile(file):
            lines = os.fsdecode(Path(file).read_bytes()).removeprefix("\ufeff").splitlines()
            return tuple(line for line in lines if line.strip() and not line.startswith("#"))
    return ()


@lru_cache(maxsize=1024)
def _compiled(lines: tuple[str, ...], for_folders: bool) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    if for_folders:
        # pathspec judges only files. Asked about `data/`, it answers for what is in that folder.
        lines = tuple(line.rstrip(" ").removesuffix("/") for line in lines)
    readable = []
    for line in lines:
        # git passes over a line that it cannot read, and so do we.
        with suppress(ValueError):
            GitIgnoreSpec.from_lines([line])
            readable.append(line)
    return GitIgnoreSpec.from_lines(readable)
