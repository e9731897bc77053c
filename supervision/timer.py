"""A time limit that can be renewed cheaply and held still."""

import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import trio


class Timer:
    """Calls `alarm` when its limit has passed. It gives `beside` its task when it is first given a limit."""

    def __init__(self, beside: Callable[[Callable[[], Awaitable[None]]], None], alarm: Callable[[], None]) -> None:
        self._beside = beside
        self._alarm = alarm
        self._seconds = math.inf
        self._due = math.inf
        self._held_since: float | None = None
        self._nap = trio.CancelScope()
        self._is_running = False

    def start(self, seconds: float = math.inf) -> None:
        """Replace the limit. With no argument there is none."""
        self._seconds = seconds
        self.renew()
        self._nap.deadline = min(self._nap.deadline, self._due)
        if seconds < math.inf and not self._is_running:
            self._is_running = True
            self._beside(self._run)

    def renew(self) -> None:
        """Count the same limit again from now."""
        now = trio.current_time() if self._held_since is None else self._held_since
        self._due = now + self._seconds

    @contextmanager
    def held(self) -> Iterator[None]:
        """Leave the time of a block out of the count. One task at a time may hold the timer."""
        since = trio.current_time()
        self._held_since = since
        try:
            yield
        finally:
            self._held_since = None
            self._due += trio.current_time() - since
            self._nap.cancel()

    async def _run(self) -> None:
        while True:
            with trio.CancelScope(deadline=self._due if self._held_since is None else math.inf) as self._nap:
                await trio.sleep_forever()
            if self._held_since is None and trio.current_time() >= self._due:
                self.start()
                self._alarm()
