"""The names that symbolic links give to a file. An editor may have a buffer under each of them."""

import os
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice

from acptree.project.ignores import GENERATED, OTHER_TOOLS
from acptree.project.paths import folders_of, true_path

MOST_ENTRIES = 2_000  # that one search looks at, since a read or an edit waits for it
MOST_NAMES = 10  # of one file

_SKIPPED = (*OTHER_TOOLS, *GENERATED)


def links_in(folder: str, *, below: bool) -> dict[str, str]:
    """Return the true path to which each link in a folder leads. With `below`, look in its subfolders too."""
    entries = islice(_entries(folder, below=below), MOST_ENTRIES)
    return {entry.path: true_path(entry.path) for entry in entries if entry.is_symlink()}


def _entries(folder: str, *, below: bool) -> Iterator[os.DirEntry[str]]:
    """Yield the entries of a folder, those nearest to the top first."""
    waiting = deque([folder])
    while waiting:
        with suppress(OSError, ValueError), os.scandir(waiting.popleft()) as entries:
            for entry in entries:
                yield entry
                if below and entry.is_dir(follow_symlinks=False) and entry.name not in _SKIPPED:
                    waiting.append(entry.path)


def names_through(links: Mapping[str, str], real: str) -> list[str]:
    """Return the names that these links give to a true path, by leading to it or to a folder that holds it."""
    ends = {real, *folders_of(real)} if links else set()
    names = (link + real.removeprefix(target) for link, target in links.items() if target in ends)
    return sorted(names, key=len)[:MOST_NAMES]
