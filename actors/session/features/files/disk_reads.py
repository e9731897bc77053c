"""Reading text files off the event loop. A model reads many at once, and those share one trip to a thread."""

import attrs
import trio

from acptree.project import text_files
from acptree.project.text_files import NotText, TextFile
from acptree.supervision.blocking import off_loop


@attrs.define(eq=False)
class _Read:
    path: str
    done: bool = False
    found: TextFile | NotText | None = None


class DiskReads:
    def __init__(self) -> None:
        self._asked: list[_Read] = []
        self._reading = trio.StrictFIFOLock()

    async def read(self, path: str) -> TextFile | None:
        """Read a file as `text_files.read` does. The result is never from before this call began."""
        read = _Read(path)
        self._asked.append(read)
        async with self._reading:
            if not read.done:
                await off_loop(_read_all, self._asked.copy())
                self._asked = [each for each in self._asked if not each.done]
        if isinstance(read.found, NotText):
            raise read.found
        return read.found


def _read_all(reads: list[_Read]) -> None:
    for read in reads:
        try:
            read.found = text_files.read(read.path)
        except NotText as error:
            read.found = error
        read.done = True
