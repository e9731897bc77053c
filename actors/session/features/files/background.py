"""Work on the journal that goes on beside a session, even when whoever began it has been cancelled."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from acptree.protocol.jsonrpc.errors import RpcError
from acptree.protocol.jsonrpc.pending import Awaited, Disconnected
from acptree.supervision.actor import Actor
from acptree.supervision.watched import Watched

T = TypeVar("T")


class BackgroundWork:
    def __init__(self, session: Actor) -> None:
        self._session = session
        self._pending = 0
        self._progress = Watched()

    def start(self, work: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            try:
                await work()
            finally:
                self._pending -= 1
                self._progress.changed()

        self._pending += 1
        self._session.beside(run)

    async def finish(self, work: Callable[[], Awaitable[T]]) -> T:
        """Start work and wait for its result. If the wait is cancelled, the work goes on."""
        done = Awaited()

        async def run() -> None:
            try:
                done.give(await work())
            except (RpcError, OSError, Disconnected) as error:
                done.give(error)

        self.start(run)
        result: T = await done.result()
        return result

    async def until_idle(self) -> None:
        await self._progress.until(lambda: not self._pending)
