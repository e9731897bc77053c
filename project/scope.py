"""Which files a thread's commands are held to change."""

import os
from collections.abc import Iterable

import attrs

from acptree.project.paths import folders_of, is_within_any, true_path
from acptree.project.repository import is_repository
from acptree.supervision.paths import is_within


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
            roots.append(top)
            if _is_ignored(top, folder):
                roots.append(folder)
        return cls(tuple(dict.fromkeys(roots)), tuple(homes), frozenset(map(true_path, spared)))

    def spares(self, path: str, spared: Iterable[str]) -> bool:
        """Return whether a path is in one of the `spared` folders, which the journal stays out of.

        A project that lies in a spared folder, as a worktree of `run` does, is followed all the same.
        """
        holders = [folder for folder in spared if is_within(path, folder)]
        roots = [root for root in self.roots if is_within(path, root)]
        return any(not any(is_within(root, folder) for root in roots) for folder in holders)

    def holds(self, path: str) -> bool:
        return is_within_any(path, self.roots)


def _is_ignored(top: str, folder: str) -> bool:
    from acptree.project.ignores import Ignores

    ignores = Ignores(top, lambda each: [os.path.join(each, ".git", "info", "exclude")])
    return any(ignores.skips_folder(each) for each in (folder, *folders_of(folder)) if len(each) > len(top))
