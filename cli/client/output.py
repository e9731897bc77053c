"""Standard output and standard error, written by threads, so that a pipe which nobody reads holds nothing up."""

import math
import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TextIO

from acptree.protocol.transport.lines import HIGH_WATER_BYTES
from acptree.supervision.blocking import off_loop

PIECE_BYTES = 1 << 14
# Once there is no more time to wait, a reader that takes nothing for this long is given up.
STALLED_SECONDS = 0.5


class _Writer:
    """A thread that writes what it is given, in order. It is a daemon, so a blocked write cannot delay the exit."""

    def __init__(self, on_broken: Callable[[], None]) -> None:
        self.unwritten = 0
        self.error: OSError | None = None
        self._on_broken = on_broken
        self._queue: deque[tuple[TextIO, bytes]] = deque()
        self._changed = threading.Condition()
        self._progressed = time.monotonic()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def put(self, stream: TextIO, data: bytes) -> None:
        with self._changed:
            if not self.unwritten:
                self._progressed = time.monotonic()
            self._queue.append((stream, data))
            self.unwritten += len(data)
            self._changed.notify_all()
        if self._thread.ident is None:
            self._thread.start()

    def wait_for_room(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.unwritten <= HIGH_WATER_BYTES)

    def drain(self, deadline: float) -> bool:
        """Wait until all is written. After `deadline` only a reader that keeps reading is waited for."""
        with self._changed:
            while self.unwritten:
                if time.monotonic() > max(deadline, self._progressed + STALLED_SECONDS):
                    return False
                self._changed.wait(STALLED_SECONDS / 2)
        return True

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue)
                stream, data = self._queue.popleft()
            rest = memoryview(data)
            while rest:
                written = self._write(stream, rest)
                rest = rest[written:]
                with self._changed:
                    self.unwritten -= written
                    self._progressed = time.monotonic()
                    self._changed.notify_all()

    def _write(self, stream: TextIO, data: memoryview) -> int:
        """Write a piece, and return how much of `data` is dealt with. What cannot be written is dropped."""
        # Past the buffer, whose lock Python would wait for as it exits.
        raw: Any = getattr(stream.buffer, "raw", stream.buffer)
        try:
            written: int | None = raw.write(data[:PIECE_BYTES])
            if written is None:
                select.select([], [raw], [])
            return written or 0
        except OSError as error:
            if stream is sys.stdout:
                self.error = error
                self._on_broken()
            return len(data)


class Output:
    """Both streams. `on_broken` is called, from another thread, when standard output takes nothing more."""

    def __init__(self) -> None:
        self.on_broken: Callable[[], None] = lambda: None
        self._out = _Writer(lambda: self.on_broken())
        self._err = self._out if _go_to_one_place() else _Writer(lambda: None)

    @property
    def error(self) -> OSError | None:
        """Why standard output could not be written, as on a full disk. A reader that has had enough is no error."""
        return None if isinstance(self._out.error, BrokenPipeError) else self._out.error

    def write(self, data: bytes) -> None:
        self._out.put(sys.stdout, data)

    def write_error(self, text: str) -> None:
        if sys.stderr:
            self._err.put(sys.stderr, text.encode(sys.stderr.encoding, errors="backslashreplace"))

    async def room(self) -> None:
        """Wait until the readers are no longer far behind."""
        for writer in (self._out, self._err):
            if writer.unwritten > HIGH_WATER_BYTES:
                await off_loop(writer.wait_for_room, abandon=True)

    def drain(self, deadline: float = math.inf) -> bool:
        """Block until all is written, or until a reader stands still after `deadline`. False if output was lost."""
        is_whole = self._out.drain(deadline)
        self._err.drain(deadline)
        return is_whole


def _go_to_one_place() -> bool:
    """Whether the two streams have one reader, which must get them in order."""
    with suppress(OSError):
        return (os.isatty(1) and os.isatty(2)) or os.path.sameopenfile(1, 2)
    return False
