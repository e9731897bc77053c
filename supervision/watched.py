"""Waiting until some state is as wanted."""

from collections.abc import Callable

import trio


class Watched:
    """Whoever changes the state calls `changed`, and any number of tasks wait in `until`."""

    def __init__(self) -> None:
        self._waiting = trio.lowlevel.ParkingLot()

    def changed(self) -> None:
        self._waiting.unpark_all()

    async def until(self, wanted: Callable[[], object]) -> None:
        """Returns at once, without letting other tasks run, if it is so already."""
        while not wanted():
            await self._waiting.park()
