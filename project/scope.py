"""Which files a thread's commands are held to change."""

import glob
import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import attrs

from acptree.project.paths import folders_of, is_within, is_within_any, true_name, true_path
from acptree.project.repository import is_repository

MOST_MOVED_FILES = 200


@attrs.frozen
class Scope:
    roots: tuple[str, ...]  # the trees that are followed whole
    homes: tuple[str, ...]  # the folders of which only the tracked files are followed
    spared: frozenset[str]  # our own folder and those of engines

    @classmethod
    def of(cls, folders: Iterable[str], home: str, spared: Iterable[str]) -> "Scope":
        """Follow the repository that holds each folder, and the folder itself in case the repository ignores it."""
        home = true_path(home)
        roots = []
        homes = []
        for folder in map(true_path, folders):
            if is_within(home, folder):
                homes.append(folder)
                continue
            # A repository of dotfiles does not make the whole home folder a project.
            above = (each for each in (folder, *folders_of(folder)) if not is_within(home, each))
            top = next(filter(is_repository, above), folder)
            roots += [top, folder] if _is_ignored(top, folder) else [top]
        return cls(tuple(dict.fromkeys(roots)), tuple(homes), frozenset(map(true_path, spared)))

    def spares(self, path: str, spared: Iterable[str]) -> bool:
        """A project that lies in a spared folder, as a worktree of `run` does, is followed all the same."""
        holders = [folder for folder in spared if is_within(path, folder)]
        roots = [root for root in self.roots if is_within(path, root)]
        return any(not any(is_within(root, folder) for root in roots) for folder in holders)

    def holds(self, path: str) -> bool:
        return is_within_any(path, self.roots)


def _is_ignored(top: str, folder: str) -> bool:
    from acptree.project.ignores import Ignores

    ignores = Ignores(top, lambda each: [os.path.join(each, ".git", "info", "exclude")])
    return any(ignores.skips_folder(each) for each in (folder, *folders_of(folder)) if len(each) > len(top))


def moved_files(command: str, cwd: str, home: str) -> set[str]:
    """The files that a shell command seems to move, and where to. Following those too lets a move be taken back."""
    found: set[str] = set()
    with suppress(ValueError):
        for words in _operands_of_mv(command) if "mv" in command else ():
            *sources, target = (os.path.join(cwd, _at_home(word, home)) for word in words)
            matches = (
                path for source in sources for path in ([source] if os.path.lexists(source) else glob.iglob(source))
            )
            for source in islice(filter(os.path.isfile, matches), MOST_MOVED_FILES):
                into = os.path.join(target, os.path.basename(source)) if os.path.isdir(target) else target
                found |= {true_name(source), true_name(into)}
    return found


def _at_home(word: str, home: str) -> str:
    first, slash, rest = word.partition("/")
    return home + slash + rest if first in ("~", "$HOME", "${HOME}") else word


def _operands_of_mv(command: str) -> Iterator[list[str]]:
    words = shlex.shlex(command[:10_000].replace("\n", ";"), posix=True, punctuation_chars=True)
    words.whitespace_split = True
    simple: list[str] = []
    for word in (*words, ";"):
        if word.strip(words.punctuation_chars):
            simple.append(word)
            continue
        operands = [each for each in simple[1:] if not each.startswith("-")]
        if simple[:1] == ["mv"] and len(operands) > 1:
            yield operands
        simple = []
