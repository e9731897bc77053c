"""Work that takes time and must be done one piece after another."""

from collections import deque
from collections.abc import Awaitable, Callable

import trio

from acptree.supervision.actor import Actor


class InOrder:
    """A queue of work that is run beside an actor, one piece at a time."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self._undone: deque[Callable[[], Awaitable[None]]] = deque()

    @property
    def busy(self) -> bool:
        return bool(self._undone)

    def put(self, work: Callable[[], Awaitable[None]]) -> None:
        self._undone.append(work)
        if len(self._undone) == 1:
            self._actor.beside(self._run)

    def mark(self) -> trio.Event:
        """Return an event that is set once all the work that has been put so far is done."""
        reached = trio.Event()

        async def reach() -> None:
            reached.set()

        if self.busy:
            self.put(reach)
        else:
            reached.set()
        return reached

    async def _run(self) -> None:
        while self._undone:
            await trio.lowlevel.checkpoint_if_cancelled()
            await self._undone[0]()
            self._undone.popleft()
