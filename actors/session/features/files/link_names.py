"""The other names under which the editor may have a file open."""

import os
from collections.abc import Callable, Sequence
from functools import partial

import trio

from acptree.project.links import links_in, names_through
from acptree.project.paths import true_path
from acptree.supervision.blocking import off_loop


class LinkNames:
    """Knows the links near the top of the thread's `folders`, those beside a file, and those that tools have used.

    A folder is searched once, until `search_again`.
    """

    def __init__(self, folders: Callable[[], Sequence[str]]) -> None:
        self._folders = folders
        self._links: dict[str, str] = {}  # by name, the true path to which it led when last seen
        self._searched: set[tuple[str, bool]] = set()
        self._searching = trio.StrictFIFOLock()

    def search_again(self) -> None:
        self._searched = set()

    def note_use(self, name: str, real: str) -> None:
        self._links[name] = real

    async def of(self, real: str) -> list[str]:
        """Return the names that links give to a true path."""
        for folder in self._folders():
            await self._search(folder, below=True)
        await self._search(os.path.dirname(real), below=False)
        # A link may have been switched since it was seen.
        return [name for name in names_through(self._links, real) if true_path(name) == real]

    async def _search(self, folder: str, *, below: bool) -> None:
        if (folder, below) in self._searched:
            return
        async with self._searching:
            if (folder, below) not in self._searched:
                self._links |= await off_loop(partial(links_in, folder, below=below), abandon=True)
                self._searched.add((folder, below))
