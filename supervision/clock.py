"""A clock for time limits that leaves out the time in which this process was suspended."""

import math
import time

import trio

# A wait is cut into this many sleeps, so that a suspension shows as one sleep that took too long.
SLEEPS_PER_WAIT = 10
SHORTEST_SLEEP = 0.25
LATE_SECONDS = 0.5


class AwakeClock(trio.abc.Clock):
    """A clock that stands still while this process is suspended.

    When a laptop sleeps or a whole tree is stopped, the engine stands still with us, and is not to blame for it.
    """

    def __init__(self) -> None:
        self._seen = time.monotonic()
        self._sleep_seconds = math.inf
        self._suspended = 0.0

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        before = self._seen
        self._seen = time.monotonic()
        if self._seen - before > self._sleep_seconds + LATE_SECONDS:
            self._suspended += self._seen - before - self._sleep_seconds
        return self._seen - self._suspended

    def deadline_to_sleep_time(self, deadline: float) -> float:
        left = max(0.0, deadline - self.current_time())
        self._sleep_seconds = min(left, max(SHORTEST_SLEEP, left / SLEEPS_PER_WAIT))
        return self._sleep_seconds
