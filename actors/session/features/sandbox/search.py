"""Searching whole folders before each command. It looks at the disk, so it blocks."""

import os
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from acptree.protocol.json_files import ABSENT
from acptree.state.files import scan

_NOT_SEARCHED = (".git", "node_modules", "site-packages")
# Within a tick of the file system's clock, a second change leaves the same time as the first.
SETTLED_NANOSECONDS = 2_000_000_000


class _Listing(NamedTuple):
    stamp: tuple[int, int] | None
    found: list[str]
    folders: list[str]


class Search:
    """One search, which lists a folder again only if that has changed."""

    def __init__(self, is_wanted: Callable[[os.DirEntry[str]], bool]) -> None:
        self._is_wanted = is_wanted
        self._listings: dict[str, _Listing] = {}

    def within(self, tops: Iterable[str]) -> list[str]:
        """Return what is wanted in these folders, but nothing inside that.

        A folder of the user's that cannot be searched is returned too, since a command could open it again.
        """
        known = self._listings
        listings = {}
        settled = time.time_ns() - SETTLED_NANOSECONDS
        folders = list(tops)
        for folder in folders:
            try:
                status = os.stat(folder)
            except (*ABSENT, PermissionError):
                continue
            stamp = (status.st_ino, status.st_ctime_ns)  # No command can set this time.
            listing = known.get(folder)
            if listing is None or listing.stamp != stamp:
                listing = self._list(folder, status, stamp if status.st_ctime_ns < settled else None)
            listings[folder] = listing
            folders += listing.folders
        self._listings = listings
        return [path for listing in listings.values() for path in listing.found]

    def _list(self, folder: str, status: os.stat_result, stamp: tuple[int, int] | None) -> _Listing:
        listing = _Listing(stamp, [], [])
        if not os.access(folder, os.R_OK | os.X_OK):
            if status.st_uid == os.getuid():
                listing.found.append(folder)
            return listing
        for entry in scan(folder):
            if self._is_wanted(entry):
                listing.found.append(entry.path)
            elif entry.is_dir(follow_symlinks=False) and entry.name not in _NOT_SEARCHED:
                listing.folders.append(entry.path)
        return listing
