"""Work that takes time and must be done one piece after another."""

import math
from collections.abc import Awaitable, Callable

import trio


class InOrder:
    def __init__(self) -> None:
        self._outbox, self._inbox = trio.open_memory_channel[Callable[[], Awaitable[None]]](math.inf)
        self._undone = 0

    @property
    def busy(self) -> bool:
        return self._undone > 0

    def put(self, work: Callable[[], Awaitable[None]]) -> None:
        self._undone += 1
        self._outbox.send_nowait(work)

    def mark(self) -> trio.Event:
        """An event that is set once all that has been put so far is done."""
        reached = trio.Event()

        async def reach() -> None:
            reached.set()

        self.put(reach) if self.busy else reached.set()
        return reached

    async def run(self) -> None:
        async for work in self._inbox:
            await work()
            self._undone -= 1
