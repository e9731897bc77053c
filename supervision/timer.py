"""A time limit that can be renewed cheaply and held still."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio


class Timer:
    def __init__(self, alarm: Callable[[], None]) -> None:
        self._alarm = alarm
        self._seconds = self._due = math.inf
        self._held_since: float | None = None
        self._nap = trio.CancelScope()

    def start(self, seconds: float = math.inf) -> None:
        """Replace the limit. With no argument there is none."""
        self._seconds = seconds
        self.renew()
        self._nap.deadline = min(self._nap.deadline, self._due)

    def renew(self) -> None:
        """Count from now."""
        self._due = (trio.current_time() if self._held_since is None else self._held_since) + self._seconds

    @contextmanager
    def held(self) -> Iterator[None]:
        """Time in this block does not count. One task at a time may hold it."""
        self._held_since = since = trio.current_time()
        try:
            yield
        finally:
            self._held_since = None
            self._due += trio.current_time() - since
            self._nap.cancel()

    async def run(self) -> None:
        while True:
            with trio.CancelScope(deadline=self._due if self._held_since is None else math.inf) as self._nap:
                await trio.sleep_forever()
            if self._held_since is None and trio.current_time() >= self._due:
                self.start()
                self._alarm()
