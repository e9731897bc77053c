"""A process with the engine's code loaded ahead of time, so that the next thread does not wait for that."""

import logging
from collections.abc import Callable

import trio

from acptree.protocol.jsonrpc.errors import Failure
from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.blocking import off_loop
from acptree.supervision.policy import TEMPORARY
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch, Spawned

log = logging.getLogger(__name__)

KEPT_SECONDS = 600
KEEPER_CHECK_SECONDS = 1
# A client that leaves after one turn should not have to wait for a spare to start and stop.
TURN_DELAY = 0.25
# Nor should it slow down a prompt that follows the opening of a thread at once.
IDLE_DELAY = 1.5


class _Waiting:
    """One process, from before its start until it is adopted or dropped. Its output waits in its pipes till then."""

    def __init__(
        self, parent: Actor, source: Spawned | Callable[[], Launch | None], wanted: Callable[[], bool], delay: float = 0
    ) -> None:
        self.delay = trio.CancelScope(deadline=trio.current_time() + delay)
        self._wanted = wanted
        self._source = source
        self._spawned = source if isinstance(source, Spawned) else None
        self.actor = parent.start(ChildSpec("spare", "for the next thread", self._run, TEMPORARY))

    def take(self, launch: Launch) -> Spawned | None:
        """The process, if it was started from this same launch. Either way this actor ends."""
        spawned = self._spawned if self._spawned and self._spawned.launch == launch else None
        if spawned:
            self._spawned = None
        self.actor.cancel("adopted" if spawned else "did not fit")
        return spawned

    async def _run(self, actor: Actor) -> None:
        try:
            if not isinstance(self._source, Spawned):
                with self.delay:
                    await trio.sleep_forever()
                launch = await off_loop(self._source, abandon=True)
                self._spawned = launch and Spawned(launch)
            if self._spawned:
                actor.facts = self._spawned.facts
                actor.touch()
            # Nothing reads its pipes, so nothing else would notice that its keeper has been killed.
            while self._spawned and self._spawned.process.poll() is None and self._wanted():
                await trio.sleep(KEEPER_CHECK_SECONDS)
        except (OSError, Failure) as error:
            log.debug("Could not start a process ahead of time: %s", error)
        finally:
            if self._spawned:
                ChildProcess(actor, "spare", self._spawned)  # which is stopped with this actor
                self._spawned = None


class Prestart:
    """The owner of an engine's spare process, of which there is at most one."""

    def __init__(self, parent: Actor, *, enabled: bool, early: Spawned | None = None) -> None:
        self._parent = parent
        self._enabled = enabled
        self._kept_until = trio.current_time() + KEPT_SECONDS
        self._sleepers: set[Callable[[], bool]] = set()
        self._waiting = _Waiting(parent, early, self._wanted) if early else None

    def _wanted(self) -> bool:
        self._sleepers = {is_asleep for is_asleep in self._sleepers if is_asleep()}
        return bool(self._sleepers) or trio.current_time() < self._kept_until

    def take(self, launch: Launch) -> Spawned | None:
        waiting = self._waiting
        self._waiting = None
        return waiting.take(launch) if waiting else None

    def want(self, launch: Callable[[], Launch | None], delay: float, asleep: Callable[[], bool] | None = None) -> None:
        """Have a spare for the next ten minutes, and for as long as the thread that asks is `asleep`."""
        self._kept_until = trio.current_time() + KEPT_SECONDS
        if asleep and self._enabled:
            self._sleepers.add(asleep)
        if self._waiting and not self._waiting.actor.stopped.is_set():
            self._waiting.delay.deadline = min(self._waiting.delay.deadline, trio.current_time() + delay)
        elif self._enabled:
            self._waiting = _Waiting(self._parent, launch, self._wanted, delay)
