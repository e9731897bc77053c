"""Finding what a turn changes: how the files stood before its first tool call, and how they stand at its end."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial

import attrs

from acptree.protocol.events import Diff
from acptree.runtimes.checkpoints import versions
from acptree.runtimes.checkpoints.git import GitFailed, NoRepository, Repository
from acptree.runtimes.checkpoints.store import MOST_BYTES, Change, Store
from acptree.runtimes.checkpoints.versions import Contents, NotCovered, Version

# A file that changed this shortly before it was read may change again with the same times.
SETTLED_SECONDS = 2
OPEN = "open turn"

Signature = tuple[int, ...] | None


@attrs.frozen
class _Unkept:
    """A file that is not covered. Its signature still tells whether it has changed."""

    signature: Signature


State = Version | _Unkept | None


@attrs.define
class _Before:
    began: float
    files: dict[str, State] = attrs.Factory(dict)
    repositories: list[Repository] = attrs.Factory(list)
    folders: set[str] = attrs.Factory(set)


def _signature(path: str, real: Callable[[str], str]) -> Signature:
    with suppress(OSError):
        if status := versions.status_of(path, real):
            return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino, status.st_mode
    return None


class Recorder:
    """`git` is None where there is none. `scratch` is a private folder that is this object's alone."""

    def __init__(self, store: Store, git: str | None, env: Mapping[str, str], scratch: str) -> None:
        self._store, self._git, self._env, self._scratch = store, git, env, scratch
        self._repositories: dict[str, Repository] = {}
        self._known: dict[str, tuple[Signature, Version | None]] = {}  # so that no file is read twice
        self._room = 0
        self._real = cache(os.path.realpath)  # of folders, for the length of one look at the files
        self._before: _Before | None = None

    def begin(self, folders: Sequence[str]) -> GitFailed | None:
        """A repository that git fails on counts as outside git, and the failure is returned."""
        before, self._room, failure = _Before(time.time()), MOST_BYTES, None
        self._real.cache_clear()
        waiting = list(dict.fromkeys(map(os.path.realpath, folders)))
        with self._store.together():
            for folder in waiting:
                try:
                    if (repository := self._repository(folder)) is None:
                        continue
                    repository.take_index()
                    listing = repository.listing()
                except GitFailed as error:
                    failure, before.files[os.path.join(folder, "")] = error, _Unkept(())
                    continue
                before.repositories.append(repository)
                before.folders |= listing.folders | {folder}
                before.files |= {path: self._state(path) for path in listing.differing}
                waiting += listing.repositories.difference(waiting)
            self._note(before)
        self._before = before
        return failure

    def _note(self, before: _Before) -> None:
        """So that a turn can be undone even if the adapter is killed in it."""
        files = {
            path: {"unkept": old.signature} if isinstance(old, _Unkept) else old for path, old in before.files.items()
        }
        self._store.set(
            OPEN, [before.began, files, [each.folder for each in before.repositories], list(before.folders)]
        )

    def recover(self, last_alive: float) -> None:
        """End the turn that a killed adapter left open. What has changed since then is somebody else's work."""
        if noted := self._store.get(OPEN):
            began, files, repositories, folders = noted
            states: dict[str, State] = {
                path: _Unkept(old["unkept"] and tuple(old["unkept"]))
                if isinstance(old, dict)
                else old and Version(*old)
                for path, old in files.items()
            }
            self._before = _Before(began, states, list(filter(None, map(self._repository, repositories))), set(folders))
            self.end(lambda changed: changed <= last_alive, min(last_alive, time.time()), long_ago=True)

    def _repository(self, folder: str) -> Repository | None:
        if self._git and folder not in self._repositories and _has_repository(folder):
            scratch = os.path.join(self._scratch, hashlib.sha256(os.fsencode(folder)).hexdigest()[:16])
            with suppress(NoRepository):
                self._repositories[folder] = Repository(self._git, folder, self._env, scratch)
        return self._repositories.get(folder) if _has_repository(folder) else None

    def _state(self, path: str) -> State:
        signature = _signature(path, self._real)
        if signature and self._known.get(path, (None,))[0] == signature:
            return self._known[path][1]
        if signature and self._room <= 0:
            return _Unkept(signature)
        try:
            contents = versions.read(path, self._real)
        except NotCovered:
            return _Unkept(signature)
        self._room -= len(contents.data) if contents else 0
        version = self._store.keep(contents)
        if signature and signature[0] < (time.time() - SETTLED_SECONDS) * 1e9:
            self._known[path] = (signature, version)
        return version

    def _holder(self, path: str) -> Repository | None:
        """The innermost repository whose listing would show this file."""
        assert self._before is not None
        holders = [each for each in self._before.repositories if path.startswith(os.path.join(each.folder, ""))]
        return max(holders, key=lambda each: len(each.folder), default=None)

    def will_change(self, paths: Iterable[str]) -> None:
        """An edit tool names its files, so they are covered even where git does not look."""
        for path in map(os.path.realpath, paths):
            self._cover(path, partial(self._state, path))

    def heard_of(self, diffs: Iterable[Diff]) -> None:
        """The same for an engine that does not wait for us, and so may have made these changes already."""
        for diff in diffs:
            self._cover(path := os.path.realpath(diff.path), partial(self._before_diff, path, diff))

    def _before_diff(self, path: str, diff: Diff) -> State:
        assert self._before is not None
        state = self._state(path)
        if not isinstance(state, Version) or _changed_at(path) < self._before.began:
            return state
        now, new = self._store.contents(state), diff.new.encode(errors="replace")
        if diff.old is None or not new or now.data.count(new) != 1:
            return _Unkept(())  # No old text may also mean that it is not known.
        return self._store.keep(now._replace(data=now.data.replace(new, diff.old.encode(errors="replace"))))

    def _cover(self, path: str, state: Callable[[], State]) -> None:
        if self._before and path not in self._before.files:
            self._real.cache_clear()
            holder = self._holder(path)
            # A project in an ignored folder, as under a repository of dotfiles, is outside git in effect.
            if holder is None or holder.ignores_all:
                self._before.files[path] = state()
                self._before.folders.add(next(filter(os.path.isdir, _folders_of(path))))
                self._note(self._before)

    def earlier(self, path: str) -> Contents | None:
        """The file as it was when this turn began, if that is known."""
        if self._before is None:
            return None
        if path in self._before.files:
            state = self._before.files[path]
            return self._store.contents(state) if isinstance(state, Version) else None
        holder = self._holder(path)
        return dict(holder.indexed({path})).get(path) if holder else None

    def was(self, path: str, text: str | None, changed: float) -> None:
        """Somebody else's work is about to mingle with this turn's in a file. `changed` is when, or 0 if it is unsaved.

        An undo then brings the file back to `text`, or with None leaves it alone.
        """
        before, path = self._before, os.path.realpath(path)
        if before and not 0 < changed < before.began:
            now = versions.read(path) or Contents(versions.FILE, b"")
            before.files[path] = _Unkept(()) if text is None else self._store.keep(now._replace(data=text.encode()))
            self._note(before)

    def end(self, ours: Callable[[float], bool], ended: float, *, long_ago: bool = False) -> None:
        """`ours` says of the moment at which a file last changed whether that was the turn's doing."""
        before, self._room = self._before, MOST_BYTES
        if before is None:
            return
        self._real.cache_clear()
        try:
            with self._store.together():
                changes, not_covered = [], []
                for path, old in sorted(self._candidates(before).items()):
                    new = self._state(path) if not isinstance(old, _Unkept) else _Unkept(_signature(path, self._real))
                    if old == new:
                        continue
                    gone = new is None and not long_ago  # Nothing tells when.
                    if isinstance(old, _Unkept) or isinstance(new, _Unkept) or not (gone or ours(_changed_at(path))):
                        not_covered.append(path)
                    else:
                        changes.append(Change(path, old, new))
                if changes or not_covered:
                    parents = {folder for change in changes for folder in _folders_of(change.path)}
                    self._store.add(before.began, ended, changes, not_covered, sorted(before.folders & parents))
                self._known = {path: known for path, known in self._known.items() if path in before.files}
                self._store.set(OPEN, None)
                self._store.trim(version for _, version in self._known.values())
        except BaseException:
            self._known = {}  # What they refer to may not have been stored.
            raise
        finally:
            self._before = None

    def _candidates(self, before: _Before) -> dict[str, State]:
        """Every file that may have changed, as it was."""
        found = dict(before.files)
        for repository in before.repositories:
            if not os.path.isdir(repository.folder):
                found[os.path.join(repository.folder, "")] = _Unkept(())
                continue
            listing = repository.listing()
            fresh = listing.differing - found.keys()
            for path, contents in repository.indexed(fresh):
                found[path] = self._store.keep(contents) or _Unkept(())
            created = fresh - found.keys()
            found |= dict.fromkeys(created)
            # A file that has only stopped being ignored is not new, and must not be deleted by an undo.
            rules = {path: old for path, old in found.items() if os.path.basename(path) == ".gitignore"}
            if created and any(old != self._state(path) for path, old in rules.items()):
                texts = {
                    path: self._store.contents(old).data if isinstance(old, Version) else None
                    for path, old in rules.items()
                }
                for path in repository.ignored(created, texts):
                    del found[path]
            known = {each.folder for each in before.repositories}
            found |= {os.path.join(folder, ""): _Unkept(()) for folder in listing.repositories - known}
        return found


def _changed_at(path: str) -> float:
    """For a file that has gone, when its folder last changed."""
    return os.lstat(next(filter(os.path.lexists, (path, *_folders_of(path))))).st_ctime


def _folders_of(path: str) -> Iterator[str]:
    while (folder := os.path.dirname(path)) != path:
        yield (path := folder)


def _has_repository(folder: str) -> bool:
    """Without starting git, which most threads outside a repository would then do in every turn."""
    return any(os.path.lexists(os.path.join(each, ".git")) for each in (folder, *_folders_of(folder)))
