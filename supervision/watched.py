"""Waiting until some state is as wanted."""

from collections.abc import Callable

import trio


class Watched:
    """A way to wait on some state: whoever changes it calls `changed`, and any number of tasks wait in `until`."""

    def __init__(self) -> None:
        self._waiting = trio.lowlevel.ParkingLot()

    def changed(self) -> None:
        self._waiting.unpark_all()

    async def until(self, wanted: Callable[[], object]) -> None:
        """Wait until `wanted` is true. If it is so already, return at once without letting other tasks run."""
        while not wanted():
            await self._waiting.park()
