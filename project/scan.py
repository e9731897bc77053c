"""Walking a tree to find the entries that may differ from what the journal last saw. No file is read."""

import os
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

import attrs

from acptree.project import known, versions
from acptree.project.git import Git
from acptree.project.ignores import Ignores
from acptree.project.known import Entry, Kept
from acptree.project.paths import TEMPORARY, child, true_path
from acptree.project.recorder import Suspects
from acptree.project.store import Store
from acptree.project.versions import Kind

MOST_FILES = 500_000
GONE = -1  # stands in the place of a size for an entry that has gone


class TooManyFiles(Exception):
    pass


@attrs.define
class Scan:
    """A walk that collects the suspects of a tree. `entering` is called for each folder just before it is listed."""

    store: Store
    git: Git
    ignores: Ignores
    spared: Collection[str]
    entering: Callable[[str], None]
    count: int = 0
    files: dict[str, dict[str, int]] = attrs.Factory(dict)  # by folder: each suspect's name and size
    folders: dict[str, Kept] = attrs.Factory(dict)  # the suspects that are folders
    listed: dict[str, bool] = attrs.Factory(dict)  # by folder: the `listed` of its `Suspects`
    skipped: set[str] = attrs.Factory(set)
    repositories: set[str] = attrs.Factory(set)  # the folders that have a `.git`
    linked: set[str] = attrs.Factory(set)  # the files that have further names

    def whole(self, root: str) -> None:
        parent, name = os.path.split(root)
        self._walk(parent, {name}, root=root)

    def part(self, folder: str, names: set[str]) -> None:
        """Scan these entries of a folder, and all that is below them."""
        with self.store.reading() as database:
            entry = known.entry_at(database, folder)
        if entry and entry.kept == Kept.LISTED and folder not in self.listed:
            self._walk(folder, names)

    def file_suspects(self) -> Iterator[Suspects]:
        return (Suspects(folder, names, self.listed[folder]) for folder, names in self.files.items())

    def folder_suspects(self) -> Iterator[Suspects]:
        """Return the folders that may have changed.

        The deepest come first, so that a folder counts as listed only once all below it is.
        """
        by_parent: dict[str, list[str]] = {}
        for path in sorted(self.folders, key=lambda path: -path.count(os.sep)):
            parent, name = os.path.split(path)
            by_parent.setdefault(parent, []).append(name)
        return (Suspects(parent, names, self.listed[parent]) for parent, names in by_parent.items())

    def _walk(self, top: str, only: set[str], root: str | None = None) -> None:
        with self.store.reading() as database:
            self.listed[top] = known.is_listed(database, top)
        waiting = self._compare(top, _some_entries(top, only), only, root)
        while waiting:
            self.git.raise_if_stopped()
            folder = waiting.pop()
            self.entering(folder)
            waiting += self._compare(folder, _all_entries(folder), None, root)

    def _compare(
        self, folder: str, found: Iterator[tuple[str, os.stat_result]], only: set[str] | None, root: str | None
    ) -> list[str]:
        """Note the suspects among the entries of one folder, and return the folders to walk next."""
        with self.store.reading() as database:
            if only is None:
                stamps = known.stamps(database, folder)
            else:
                stamps = {name: entry.stamp for name, entry in known.entries(database, folder, only).items()}
        suspects: dict[str, int] = {}
        outdated = []  # the suspects that the journal has an entry for
        folders = {}
        try:
            for name, status in found:
                self.count += 1
                stamp = stamps.pop(name, None)
                if name == ".git":
                    self.repositories.add(folder)
                if stat.S_ISDIR(status.st_mode) and versions.kind_of(status) is Kind.FOLDER:
                    folders[name] = status
                    continue
                if status.st_nlink > 1:
                    self.linked.add(child(folder, name))
                if (
                    stamp == versions.stamp_of(status)
                    or name.startswith(TEMPORARY)
                    or child(folder, name) in self.spared
                ):
                    continue
                suspects[name] = status.st_size
                if stamp is not None:
                    outdated.append(name)
        except OSError:
            stamps = {}  # The folder cannot be listed, so none of its entries counts as gone.
        suspects |= dict.fromkeys(stamps, GONE)
        if suspects:
            self.files.setdefault(folder, {}).update(suspects)
        deeper = self._compare_folders(folder, folders, [*outdated, *stamps], root)
        if self.count > MOST_FILES:
            raise TooManyFiles(f"it has over {MOST_FILES:,} files outside its ignored folders")
        return deeper

    def _compare_folders(
        self, parent: str, folders: dict[str, os.stat_result], no_folders: list[str], root: str | None
    ) -> list[str]:
        if not (folders or no_folders):
            return []
        with self.store.reading() as database:
            entries = known.entries(database, parent, [*folders, *no_folders])
        for name in no_folders:
            self._note_vanished(child(parent, name), entries.get(name))
        deeper = []
        for name, status in folders.items():
            path = child(parent, name)
            if self._note_folder(path, status, entries.get(name), root):
                deeper.append(path)
        return deeper

    def _note_folder(self, path: str, status: os.stat_result, entry: Entry | None, root: str | None) -> bool:
        """Note a folder as a suspect if it has changed, and return whether to walk it.

        A folder that was listed stays so, whatever the ignore rules say now.
        """
        if path in self.spared:
            return False
        was_folder = entry is not None and entry.is_folder
        was_listed = entry is not None and entry.kept == Kept.LISTED
        wanted = was_listed or path == root or not self.ignores.skips_folder(path)
        version = versions.version_of(path, status, b"" if wanted else None)
        if entry is None or entry.encoded != versions.encode(version) or wanted != was_listed:
            self.folders[path] = Kept.LISTED if wanted else Kept.IGNORED
        if wanted:
            self.listed[path] = was_listed if was_folder else self.listed[os.path.dirname(path)]
        else:
            self.skipped.add(path)
        return wanted

    def _note_vanished(self, path: str, entry: Entry | None) -> None:
        """Suspect all that was below a path which is no longer a folder."""
        waiting = [(path, entry)]
        while waiting:
            folder, entry = waiting.pop()
            if entry and entry.is_folder:
                with self.store.reading() as database:
                    entries = known.entries(database, folder)
                self.listed[folder] = entry.kept == Kept.LISTED
                self.files[folder] = dict.fromkeys(entries, GONE)
                waiting += [(os.path.join(folder, name), each) for name, each in entries.items()]


def _all_entries(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            try:
                yield entry.name, entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue


def _some_entries(folder: str, names: set[str]) -> Iterator[tuple[str, os.stat_result]]:
    if true_path(folder) == folder:
        for name in names:
            status = versions.status_in(folder, name)
            if status:
                yield name, status
