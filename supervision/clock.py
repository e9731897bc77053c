"""A clock for time limits that leaves out the time in which this process was suspended."""

import math
import time

import trio

# A wait is cut into this many naps, so that a suspension shows as one nap that took too long.
NAPS = 10
SHORTEST_NAP = 0.25
LATE_SECONDS = 0.5


class AwakeClock(trio.abc.Clock):
    """When a laptop sleeps or a whole tree is stopped, the engine stands still with us, and is not to blame for it."""

    def __init__(self) -> None:
        self._seen = time.monotonic()
        self._nap = math.inf
        self._suspended = 0.0

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        before = self._seen
        self._seen = time.monotonic()
        if self._seen - before > self._nap + LATE_SECONDS:
            self._suspended += self._seen - before - self._nap
        return self._seen - self._suspended

    def deadline_to_sleep_time(self, deadline: float) -> float:
        left = max(0.0, deadline - self.current_time())
        self._nap = min(left, max(SHORTEST_NAP, left / NAPS))
        return self._nap
