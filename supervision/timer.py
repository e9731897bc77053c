"""A time limit that can be renewed cheaply and held still."""

import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import trio
from attrs import define, field


@define(eq=False)
class Timer:
    """A time limit that calls `alarm` when it has passed. Its task is given to `beside` when it first gets a limit."""

    _beside: Callable[[Callable[[], Awaitable[None]]], None]
    _alarm: Callable[[], None]
    _seconds: float = field(init=False, default=math.inf)
    _due: float = field(init=False, default=math.inf)
    _held_since: float | None = field(init=False, default=None)
    _sleep_scope: trio.CancelScope = field(init=False, factory=trio.CancelScope)
    _is_running: bool = field(init=False, default=False)

    def start(self, seconds: float = math.inf) -> None:
        """Replace the limit. With no argument there is none."""
        self._seconds = seconds
        self.renew()
        self._sleep_scope.deadline = min(self._sleep_scope.deadline, self._due)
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
            self._sleep_scope.cancel()

    async def _run(self) -> None:
        while True:
            deadline = self._due if self._held_since is None else math.inf
            with trio.CancelScope(deadline=deadline) as self._sleep_scope:
                await trio.sleep_forever()
            if self._held_since is None and trio.current_time() >= self._due:
                self.start()
                self._alarm()
