"""One folder whose every change the journal notices, as this process follows it."""

import os
import sys
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

from acptree.project import known, versions
from acptree.project.budget import Budget
from acptree.project.git import Git, GitFailed
from acptree.project.ignores import RULES, Ignores, belongs_to_a_tool, package_folders
from acptree.project.recorder import Recorder
from acptree.project.repository import Head, Repository, is_repository, top_of
from acptree.project.scan import Scan, TooManyFiles
from acptree.project.surroundings import IgnoredFolders, Sight, stamps_of
from acptree.supervision.paths import is_within

if TYPE_CHECKING:
    from acptree.project.linux import Watcher

# A smaller tree is scanned whole at every look, which takes a few milliseconds.
WATCHED_FROM_FILES = 300
# git may prune what a rewritten history had, so the borrowed files are checked then, and also this often.
BORROWED_SECONDS = 24 * 3600
# A tree that has too many files is not counted again for this long.
REFUSED_SECONDS = 600


class _IsLarge(Exception):
    """The scan stops, because the tree has turned out to be worth watching."""


class Tree:
    """A folder that the journal follows whole. The threads of one process share it, and look at it one at a time."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._looking = threading.Lock()
        self._repositories: dict[str, Repository] = {}
        self._exclude_files: dict[str, list[str]] = {}
        self._skipped: set[str] = set()
        self._ignored: set[str] = set()  # those of the skipped folders that may hold somebody's work
        self._ignored_folders = IgnoredFolders()
        self._packages: set[str] = set()  # the folders of installed packages
        self._linked: set[str] = set()
        self._postponed: set[str] = set()
        self._tracked: dict[str, tuple[int | None, frozenset[str]]] = {}
        self._spent: int | None = None
        self._borrowed_checked = 0.0
        self._pruning_stamps: dict[str, object] = {}  # by repository, as of the last look
        self._refusal: tuple[float, str] | None = None
        self._watcher: Watcher | None = None
        self._can_watch = sys.platform == "linux"
        # The root's inode, for as long as the watcher has missed nothing since the last look.
        self._watched_inode: int | None = None
        self._closed = False

    def close(self) -> None:
        """Stop watching the tree. If a look is under way, that look closes the watcher as it ends."""
        self._closed = True
        if self._looking.acquire(blocking=False):
            self._stop_watching()
            self._looking.release()

    @contextmanager
    def _exclusively(self, git: Git) -> Iterator[None]:
        while not self._looking.acquire(timeout=0.05):
            git.raise_if_stopped()
        try:
            yield
        finally:
            self._looking.release()
            if self._closed:
                self.close()

    def look(self, recorder: Recorder, spared: Collection[str]) -> None:
        """Record every change since the last look. Raises TooManyFiles."""
        if self._refusal and time.monotonic() < self._refusal[0]:
            raise TooManyFiles(self._refusal[1])
        with self._exclusively(recorder.git):
            try:
                self._look(recorder, spared)
                # A change through one name of a file is not reported for its others.
                if self._watcher and recorder.linked - self._linked:
                    self._watched_inode = None
                    self._look(recorder, spared)
            except TooManyFiles as error:
                self._stop_watching()
                self._refusal = (time.monotonic() + REFUSED_SECONDS, f"{self.root} is not covered, since {error}")
                raise TooManyFiles(self._refusal[1]) from None

    def _look(self, recorder: Recorder, spared: Collection[str]) -> None:
        git = recorder.git
        watched = self._watched_inode
        self._watched_inode = None  # If this look fails, the events that it took are lost.
        status = versions.status_of(self.root)
        changed = self._watcher.changed() if self._watcher else None
        if self._check_borrowed(recorder) or not status or status.st_ino != watched:
            changed = None
        whole = changed is None or any(RULES in names for names in changed.values())
        scan = self._scan(recorder, spared, None if whole else changed)
        new_repositories = filter(is_repository, scan.repositories - self._repositories.keys())
        self._repositories |= {top: Repository(top) for top in new_repositories}
        for top, repository in self._repositories.items():
            if top not in self._pruning_stamps:
                self._pruning_stamps[top] = repository.pruning_stamp
        budget = Budget(self.root, scan, self._repositories, self._spent)
        self._spent = budget.spent
        repositories = list(self._repositories.values())
        recorder.record(scan.file_suspects(), budget.keeping, budget.can_borrow, repositories)
        recorder.record(scan.folder_suspects(), budget.keeping)
        ignored = {folder for folder in scan.skipped if not belongs_to_a_tool(folder)}
        packages = {each for folder in scan.skipped - ignored for each in package_folders(folder)}
        if whole:
            self._ignored = ignored
            self._packages = packages
            self._skipped = scan.skipped
            self._linked = scan.linked
        else:
            # These two are replaced and not changed in place, since `sight` reads them without the lock.
            self._ignored = self._ignored | ignored
            self._packages = self._packages | packages
            self._skipped |= scan.skipped
            recorder.linked |= scan.linked
        self._postponed = set(recorder.postponed)
        self._watched_inode = status.st_ino if status and self._watcher else None
        self._find_tracked(git)

    def _scan(self, recorder: Recorder, spared: Collection[str], changed: dict[str, set[str]] | None) -> Scan:
        ignores = Ignores(self.root, lambda top: self._exclude_files_of(top, recorder.git))

        def watch_if_large(folder: str) -> None:
            if not self._watcher and self._can_watch and scan.count >= WATCHED_FROM_FILES:
                raise _IsLarge
            self._watch(folder)

        scan = Scan(recorder.store, recorder.git, ignores, spared, watch_if_large)
        if changed is None:
            try:
                scan.whole(self.root)
                watch_if_large(self.root)
            except _IsLarge:
                # A folder must be watched before it is listed, so the scan begins again.
                self._start_watching()
                return self._scan(recorder, spared, None)
            return scan
        for path in (*self._linked, *self._postponed):
            folder, name = os.path.split(path)
            changed.setdefault(folder, set()).add(name)
        # A folder comes before those below it, which need no scan of their own if it has had one.
        for folder in sorted(changed):
            scan.part(folder, changed[folder])
        return scan

    # Watching

    def _start_watching(self) -> None:
        from acptree.project.linux import Watcher

        try:
            self._watcher = Watcher()
        except OSError:
            self._can_watch = False

    def _watch(self, folder: str) -> None:
        try:
            if self._watcher:
                self._watcher.add(folder)
        except OSError:
            self._can_watch = False
            self._stop_watching()

    def _stop_watching(self) -> None:
        if self._watcher:
            self._watcher.close()
            self._watcher = None

    # Repositories

    def _exclude_files_of(self, top: str, git: Git) -> list[str]:
        if top not in self._exclude_files:
            with suppress(GitFailed):
                self._exclude_files[top] = Repository(top).exclude_files(git)
        return self._exclude_files.setdefault(top, [])

    def _check_borrowed(self, recorder: Recorder) -> bool:
        """Have the files that git may have lost read again, and return whether there are any."""
        intact = {top: each for top, each in self._repositories.items() if each.is_intact}
        stamps = {top: each.pruning_stamp for top, each in intact.items()}
        if stamps == self._pruning_stamps and time.time() < self._borrowed_checked + BORROWED_SECONDS:
            return False

        @cache
        def committed(top: str | None) -> set[bytes]:
            with suppress(GitFailed):
                return Repository(top).committed_digests(recorder.git) if top else set()
            return set()

        with recorder.store.reading() as database:
            borrowed = dict(known.borrowed(database, self.root))
        lost = {folder: set(digests) - committed(top_of(folder)) for folder, digests in borrowed.items()}
        lost = {folder: digests for folder, digests in lost.items() if digests}
        if lost:
            with recorder.store.writing() as database:
                for folder, digests in lost.items():
                    known.read_again(database, folder, digests)
        self._repositories = intact
        self._pruning_stamps = stamps
        self._borrowed_checked = time.time()
        return bool(lost)

    def heads(self, git: Git) -> dict[str, Head]:
        """Return the head of each repository in the tree, apart from those for which git fails."""
        found = {}
        for top, repository in list(self._repositories.items()):
            with suppress(GitFailed):
                found[top] = repository.head(git)
        return found

    def sight(self, git: Git) -> Sight:
        refs = {}
        singles = list(self._packages)
        for top, repository in list(self._repositories.items()):
            singles += repository.state_files
            with suppress(GitFailed):
                refs[top] = repository.refs(git)
        return Sight(refs, stamps_of(singles) | self._ignored_folders.stamps(self._ignored))

    def _find_tracked(self, git: Git) -> None:
        for top, repository in self._repositories.items():
            stamp = repository.index_stamp
            if top not in self._tracked or self._tracked[top][0] != stamp:
                inside = (each for each in self._skipped if is_within(each, top) and os.path.basename(each) != ".git")
                skipped = tuple(os.path.join(folder, "") for folder in inside)
                paths: frozenset[str] = frozenset()
                with suppress(GitFailed):
                    tracked = repository.tracked(git) if skipped else ()
                    paths = frozenset(path for path in tracked if path.startswith(skipped))
                self._tracked[top] = (stamp, paths)

    @property
    def tracked_in_skipped_folders(self) -> set[str]:
        return {path for _, paths in list(self._tracked.values()) for path in paths}
