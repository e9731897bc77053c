"""Which of a tree's files are copied, which are borrowed from git, and which do not fit."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress

from acptree.project import known
from acptree.project.git import GitFailed
from acptree.project.known import Kept
from acptree.project.paths import child, folders_of
from acptree.project.repository import Committed, Repository
from acptree.project.scan import GONE, Scan
from acptree.project.versions import LARGEST_FILE

MOST_BYTES = 192 << 20  # the size of one tree's copies
LARGEST_IGNORED_FILE = 1 << 20
# Up to this much of a repository is copied even if git has it, so that it outlives `rm -rf .git`.
ALWAYS_COPIED_FILES = 2000
ALWAYS_COPIED_BYTES = 16 << 20


class Budget:
    """Decides how each suspect of one scan is kept. `spent` is at least the size of the tree's copies."""

    def __init__(self, root: str, scan: Scan, repositories: Mapping[str, Repository], spent: int | None) -> None:
        self._scan = scan
        self._lenders = _lenders(scan, repositories)
        self._largest = LARGEST_FILE
        self._room_for_largest = MOST_BYTES
        wanted = [
            size
            for folder, sizes in scan.files.items()
            for name, size in sizes.items()
            if size != GONE and self._wanted(folder, child(folder, name), size) is Kept.COPIED
        ]
        if spent is None or spent + sum(wanted) > MOST_BYTES:
            stored = [copy.size for copy in self._lasting_copies(root)]
            spent = sum(stored)
            if spent + sum(wanted) > MOST_BYTES:
                self._make_room(root, stored, wanted)
        self.spent: int = spent + sum(wanted)

    def _lasting_copies(self, root: str) -> Iterator[known.Copy]:
        """Yield the tree's copies, apart from those of suspects.

        The copy of a suspect is about to be replaced, and is needed until its change has been recorded.
        """
        with self._scan.store.reading() as database:
            for copy in known.copies_below(database, root):
                if copy.name not in self._scan.files.get(copy.folder, ()):
                    yield copy

    def _make_room(self, root: str, stored: list[int], wanted: list[int]) -> None:
        """Spend the budget on the smallest files first, old or new."""
        room = MOST_BYTES
        for size in sorted([*stored, *wanted]):
            self._largest = size
            if size > room:
                break
            room -= size
        self._room_for_largest = MOST_BYTES - sum(size for size in (*stored, *wanted) if size < self._largest)
        unwanted = [copy for copy in self._lasting_copies(root) if not self._take_room_for(copy.size)]
        with self._scan.store.writing() as database:
            known.drop_copies(database, unwanted)

    def _take_room_for(self, size: int) -> bool:
        """Take room for a file, and return whether it fits. Of files of exactly the largest size, only the first do."""
        if size != self._largest:
            return size < self._largest
        self._room_for_largest -= size
        return self._room_for_largest >= 0

    def _wanted(self, folder: str, path: str, size: int) -> Kept:
        if size > LARGEST_IGNORED_FILE and self._scan.ignores.ignores_file(path):
            return Kept.IGNORED
        if size > LARGEST_FILE:
            return Kept.NOT
        lender = self._lenders.get(folder)
        return Kept.BORROWED if lender and lender.may_have(path, size) else Kept.COPIED

    def keeping(self, path: str, status: os.stat_result) -> Kept:
        if path in self._scan.folders:
            return self._scan.folders[path]
        size = status.st_size
        wanted = self._wanted(path.rpartition(os.sep)[0], path, size)
        if wanted is Kept.COPIED and not self._take_room_for(size):
            return Kept.NOT
        return wanted

    def can_borrow(self, path: str, digest: str) -> bool:
        """Return whether the commit that is checked out has a file's bytes.

        The digest is of the bytes that we have read, so no filter or conversion of git's can mislead us.
        """
        return self._lenders[path.rpartition(os.sep)[0]].has(digest)


def _lenders(scan: Scan, repositories: Mapping[str, Repository]) -> dict[str, Committed]:
    """Return, by folder, the commit to borrow from, for each repository that has too many suspects to copy."""
    folders: dict[str, list[str]] = {}
    for folder in scan.files:
        top = next((each for each in (folder, *folders_of(folder)) if each in repositories), None)
        if top:
            folders.setdefault(top, []).append(folder)
    found: dict[str, Committed] = {}
    for top, its_folders in folders.items():
        sizes = [size for folder in its_folders for size in scan.files[folder].values() if 0 <= size <= LARGEST_FILE]
        if len(sizes) > ALWAYS_COPIED_FILES or sum(sizes) > ALWAYS_COPIED_BYTES:
            with suppress(GitFailed):
                found |= dict.fromkeys(its_folders, repositories[top].committed(scan.git))
    return found
