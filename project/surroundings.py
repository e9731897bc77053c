"""What a command can change and an undo cannot take back, but must name: git's references, and ignored folders."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import attrs

from acptree.project import versions
from acptree.project.records import RefStep

# In an ignored folder beyond these limits, only a change to the folder's own list of entries is noticed.
MOST_ENTRIES = 300
MOST_FOLDERS = 20
# If more files of one folder have changed, the folder is named in their place.
MOST_NAMED = 5


class Sight(NamedTuple):
    """The state of git's references and of the ignored folders at one moment."""

    refs: dict[str, dict[str, str]]  # by repository, as `Repository.refs` gives them
    stamps: dict[str, dict[str, int]]  # by ignored folder, and then by path

    def over(self, other: "Sight") -> "Sight":
        """Return this sight, filled in with what only the other one has."""
        return Sight(other.refs | self.refs, other.stamps | self.stamps)

    def ref_steps(self, later: "Sight") -> Iterator[RefStep]:
        """Yield the references that have come, gone or moved."""
        for top in self.refs.keys() & later.refs.keys():
            differing = self.refs[top].items() ^ later.refs[top].items()
            for name in sorted({name for name, _ in differing}):
                yield RefStep(top, name, self.refs[top].get(name), later.refs[top].get(name))

    def changed_files(self, later: "Sight", followed: Collection[str]) -> Iterator[str]:
        """Yield the files of ignored folders that have changed, apart from those which the journal has `followed`."""
        for folder in self.stamps.keys() & later.stamps.keys():
            differing = self.stamps[folder].items() ^ later.stamps[folder].items()
            paths = {path for path, _ in differing if path not in followed}
            if len(paths) <= MOST_NAMED and folder not in paths:
                yield from sorted(paths)
            else:
                yield folder
                # One deleted file is named too, since a deletion makes an undo more careful.
                unseen = sorted(paths - later.stamps[folder].keys() - {folder})
                yield from islice((path for path in unseen if not os.path.lexists(path)), 1)

    def missing_from(self, later: "Sight") -> list[str]:
        return [folder for folder, stamps in self.stamps.items() if stamps and not later.stamps.get(folder)]

    def with_folders_of(self, earlier: "Sight", moved_to: Mapping[str, str]) -> "Sight":
        """Return this sight, with the folders that have moved or are no longer ignored, under their old names."""
        stamps = self.stamps.copy()
        for folder in earlier.missing_from(self):
            place = moved_to.get(folder, folder)
            if not os.path.isdir(place):
                continue
            if folder in earlier.stamps[folder]:
                found = stamps_of([place])[place]
            else:
                found = IgnoredFolders().stamps([place]).get(place, {})
            stamps[folder] = {folder + path.removeprefix(place): stamp for path, stamp in found.items()}
        return Sight(self.refs, stamps)


def stamps_of(paths: Iterable[str]) -> dict[str, dict[str, int]]:
    """Return the stamps of single files or folders, in the form of a Sight's. A path that is missing has none."""
    found: dict[str, dict[str, int]] = {}
    for path in paths:
        found[path] = {}
        with suppress(OSError):
            found[path][path] = versions.stamp_of(os.lstat(path))
    return found


@attrs.define
class IgnoredFolders:
    """Takes the stamps of the files in ignored folders, for as long as that is quick."""

    _large: set[str] = attrs.Factory(set)

    def stamps(self, folders: Collection[str]) -> dict[str, dict[str, int]]:
        self._large.update(sorted(folders)[MOST_FOLDERS:])
        found = {}
        for folder in folders:
            with suppress(OSError):
                found[folder] = self._stamps_in(folder)
        return found

    def _stamps_in(self, folder: str) -> dict[str, int]:
        if folder not in self._large:
            entries = list(islice(_entries_below(folder), MOST_ENTRIES))
            if len(entries) < MOST_ENTRIES:
                files = (entry for entry in entries if not entry.is_dir(follow_symlinks=False))
                return {entry.path: versions.stamp_of(entry.stat(follow_symlinks=False)) for entry in files}
            self._large.add(folder)
        return {folder: versions.stamp_of(os.lstat(folder))}


def _entries_below(folder: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            yield entry
            if entry.is_dir(follow_symlinks=False) and entry.name != "__pycache__":
                yield from _entries_below(entry.path)
