"""When a thread's tools were at work, by which its changes to a file are told from other people's."""

import math
import time
from collections import deque

MOST = 1000
KEPT = 50  # of turns that have been recorded
SLACK_SECONDS = 0.03  # A file's times come from a coarser clock.


class Spans:
    def __init__(self) -> None:
        self._all: deque[tuple[float, float]] = deque(maxlen=MOST)
        self._older = 0  # how many there were when the last turn ended

    def open(self) -> None:
        if not self._all or self._all[-1][1] < math.inf:
            self._all.append((time.time() - SLACK_SECONDS, math.inf))

    def close(self) -> None:
        if self._all and self._all[-1][1] == math.inf:
            self._all[-1] = (self._all[-1][0], time.time())

    def end_turn(self) -> None:
        for _ in range(min(self._older, len(self._all)) - KEPT):
            self._all.popleft()
        self._older = len(self._all)

    def cover(self, moment: float) -> bool:
        """Some file systems keep only whole seconds, or every other one."""
        coarse = 2 if moment.is_integer() else 0
        return any(start - coarse <= moment <= end for start, end in tuple(self._all))
