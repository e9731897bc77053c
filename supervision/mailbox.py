"""An actor's queue of commands."""

from collections import deque
from typing import Generic, Self, TypeVar

import trio

T = TypeVar("T")


class Mailbox(Generic[T]):
    """Posting never blocks, so a slow actor cannot stall its sender. One task receives, with `async for`."""

    def __init__(self) -> None:
        self._messages: deque[T] = deque()
        self._arrived = trio.lowlevel.ParkingLot()

    def post(self, message: T) -> None:
        self._messages.append(message)
        self._arrived.unpark()

    def drain(self) -> list[T]:
        """Take what was never received, so that an actor that is ending can still answer it."""
        left = list(self._messages)
        self._messages.clear()
        return left

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        await trio.lowlevel.checkpoint()
        while not self._messages:
            await self._arrived.park()
        return self._messages.popleft()
