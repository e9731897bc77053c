"""Looking at the disk for one thread's spans: at the files, at git's heads and references, and at ignored folders."""

import math
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import attrs

from acptree.project import known, spans, users, versions
from acptree.project.git import Git, GitFailed
from acptree.project.known import Kept
from acptree.project.recorder import Recorder, Suspects
from acptree.project.records import Cause, Span
from acptree.project.repository import Head, Repository, is_repository, top_above
from acptree.project.scope import Scope
from acptree.project.shared import Shared
from acptree.project.surroundings import Sight, stamps_of
from acptree.project.tree import Tree


@attrs.define
class Observer:
    """Makes the looks of one thread's journal. Its methods may run in several OS threads at once."""

    _shared: Shared
    _trees: dict[str, Tree]  # the thread's own trees, by their roots
    _scope: Scope
    _git: Git
    _locks: Path
    _user_id: str
    latest_heads: dict[str, Head] = attrs.Factory(dict)
    latest_sight: Sight = attrs.Factory(lambda: Sight({}, {}))
    _repositories: dict[str, Repository] = attrs.Factory(dict)
    # By home folder: the stamp of git's index, and the files that it tracks.
    _tracked_at_home: dict[str, tuple[int | None, set[str]]] = attrs.Factory(dict)

    # Files

    def look(self, span: Span, git: Git, until: float = math.inf) -> None:
        """Record each change to the trees and files that a span covers. Changes after `until` are left for later."""
        with self._shared.store.reading() as database:
            spared = users.gathered(database, "spared")
            others = {each.user for each in spans.open_spans(database)} - {self._user_id}
        dead = {user for user in others if users.is_dead(self._locks, user)}
        recorder = Recorder(self._shared.store, git, span, dead, until)
        trees = self._shared.follow(span.roots)
        try:
            for tree in trees.values():
                tree.look(recorder, spared - trees.keys())
        finally:
            self._shared.unfollow(trees)
        self._look_at_files(recorder, span, spared)

    def _look_at_files(self, recorder: Recorder, span: Span, spared: Collection[str]) -> None:
        def keeping(path: str, status: os.stat_result) -> Kept:
            if versions.kind_of(status) is versions.Kind.FOLDER:
                return Kept.LISTED if path in new_folders else Kept.IGNORED
            return Kept.IGNORED if self._scope.spares(path, spared) else Kept.COPIED

        by_folder: dict[str, list[str]] = {}
        for path in sorted(span.paths):
            folder, name = os.path.split(path)
            by_folder.setdefault(folder, []).append(name)
        suspects = []
        new_folders = set()
        for folder, names in by_folder.items():
            with self._shared.store.reading() as database:
                listed = known.is_listed(database, folder)
                entries = known.entries(database, folder, names)
            # A thread that keeps no turns only tells the others what it does in their trees.
            if listed or span.turn or span.callers:
                wanted = [name for name in names if span.cause is Cause.EDIT or _may_differ(folder, name, entries)]
                suspects.append(Suspects(folder, wanted, listed))
            if listed and span.began is not None:
                new_folders |= {os.path.join(folder, name) for name in names if name not in entries}
        recorder.record(suspects, keeping)

    def tracked_in_homes(self, git: Git) -> set[str]:
        """Return the files that git tracks in the thread's home folders, which are not followed whole."""
        for home in filter(is_repository, self._scope.homes):
            repository = self._repository(home)
            stamp = repository.index_stamp
            if home not in self._tracked_at_home or self._tracked_at_home[home][0] != stamp:
                with suppress(GitFailed):
                    tracked = {
                        path for path in repository.tracked(git) if not self._scope.spares(path, self._scope.spared)
                    }
                    self._tracked_at_home[home] = (stamp, tracked)
        return {path for _, paths in self._tracked_at_home.values() for path in paths}

    # Repositories

    def _repository(self, top: str) -> Repository:
        return self._repositories.setdefault(top, Repository(top))

    def repository_of(self, path: str) -> Repository | None:
        top = top_above(path)
        return self._repository(top) if top else None

    def head_of(self, top: str) -> Head | None:
        if is_repository(top):
            with suppress(GitFailed):
                return self._repository(top).head(self._git)
        return None

    def heads(self, span: Span, git: Git) -> dict[str, Head]:
        """Return the heads of the repositories in a span's trees, and of the one that holds one of its files."""
        if span.turn is None:
            return {}
        heads = {top: head for root in span.roots for top, head in self._trees[root].heads(git).items()}
        any_path = next(iter(span.paths), None)
        repository = self.repository_of(any_path) if any_path else None
        if repository:
            with suppress(GitFailed):
                heads.setdefault(repository.top, repository.head(git))
        self.latest_heads |= heads
        return heads

    def sight(self, span: Span, git: Git, further: Collection[str] = ()) -> Sight:
        """Return the present surroundings of a span's trees, with the stamps of the `further` paths."""
        sight = Sight({}, {})
        if span.turn:
            for root in span.roots:
                sight = self._trees[root].sight(git).over(sight)
        self.latest_sight = sight.over(self.latest_sight)
        return sight.over(Sight({}, stamps_of(further)))


def _may_differ(folder: str, name: str, entries: dict[str, known.Entry]) -> bool:
    with suppress(OSError):
        return name not in entries or entries[name].stamp != versions.stamp_of(os.lstat(os.path.join(folder, name)))
    return True
