"""One life of a thread's engine: from the start of its process to its end."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from acptree.protocol.calls import Disconnected
from acptree.protocol.errors import Failure, RpcError, as_failure
from acptree.supervision.child import Child
from acptree.supervision.policy import Policy
from acptree.supervision.supervisor import Actor, root_cause

log = logging.getLogger(__name__)


class Life:
    """An actor that runs `live` until that raises, and then tells `ended` why. A life that is stopped tells nobody."""

    def __init__(
        self,
        parent: Actor,
        name: str,
        policy: Policy,
        live: Callable[[trio.Nursery], Awaitable[None]],
        ended: Callable[[Failure], None],
    ) -> None:
        self.process: Child | None = None
        self.over = False
        self._live = live
        self._ended = ended
        self._tasks: trio.Nursery | None = None
        self.actor = parent.start("engine", name, self._run, policy)

    def stop(self, reason: str, *, kill: bool = False) -> None:
        self.over = True
        if kill and self.process:
            self.process.kill()
        self.actor.cancel(reason)

    def beside(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` for as long as the process lasts."""

        async def run() -> None:
            with suppress(Disconnected):
                await work()

        if self._tasks and not self.over:
            self._tasks.start_soon(run)

    async def _run(self, actor: Actor) -> None:
        try:
            async with trio.open_nursery() as self._tasks:
                try:
                    await self._live(self._tasks)
                    await trio.sleep_forever()
                finally:
                    self._tasks = None
        except* Exception as group:
            error = root_cause(group)
            if not isinstance(error, RpcError | OSError):
                log.error("The %s engine crashed", actor.name, exc_info=error)
            if not self.over:
                self.over = True
                actor.stop_reason = as_failure(error).message
                self._ended(as_failure(error))
