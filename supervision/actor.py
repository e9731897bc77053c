"""The tree of actors, each of which supervises its children by their policies.

A worker holds the happy path: it runs, calls `ready` once it has started, and raises. One such run is a *life*.
Counting failures, deciding on another life and passing a failure up happen here and nowhere else.
"""

import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import attrs
import trio

from acptree.supervision.policy import TEMPORARY, Policy, Restart
from acptree.supervision.process.spawn import Spawned
from acptree.supervision.watched import Watched

log = logging.getLogger(__name__)

# Children stop one by one for this long and then all at once, so that a wide tree still stops in seconds.
ORDERLY_STOP_SECONDS = 0.3
# A worker that has been told to stop gets this long for last words to its children, which are then stopped under it.
LAST_WORDS_SECONDS = 1.2


@attrs.frozen
class ChildSpec:
    kind: str
    name: str
    run: Callable[["Actor"], Awaitable[None]]
    policy: Policy
    # Told of each failure at once, before the failed life's children are stopped.
    on_failure: Callable[[BaseException], None] | None = None
    # The errors that have an outside cause. Any other is logged as a bug of ours.
    expected: tuple[type[Exception], ...] = ()


class Actor:
    """One node of the tree. `kind` and `name` say what it is; `pid`, `facts` and `failure` are for people to read."""

    _nursery: trio.Nursery

    def __init__(self, spec: ChildSpec, parent: "Actor | None") -> None:
        self.kind = spec.kind
        self.name = spec.name
        self.policy = spec.policy
        self.parent = parent
        self.started = time.time()
        self.ready_at: float | None = None  # when its newest life called `ready`
        self.children: list[Actor] = []
        self.pid: int | None = None
        self.spawned: Spawned | None = None  # if it stands for a process
        self.facts: Callable[[], dict[str, str]] = dict
        self.failure: str | None = None
        self.stop_reason: str | None = None
        self.stopped = trio.Event()
        self.gave_up = False
        self._spec = spec
        self._root: Actor = parent._root if parent else self
        # Set once the block that holds the tree is cancelled, as by a signal. A stop must then be quick.
        self.interrupted: trio.Event = parent.interrupted if parent else trio.Event()
        self._touched = trio.Event()
        # Shielded, so that a parent's cancellation reaches its children in order and not all at once.
        self._scope = trio.CancelScope(shield=True)
        self._life = trio.CancelScope()  # the newest life, which begins once the one before it is gone
        self._begun: trio.CancelScope | None = None
        self._lives = Watched()
        self._tasks: trio.Nursery | None = None
        self._early_tasks: list[Callable[[], Awaitable[None]]] = []  # given to `beside` before the first life
        self._error: BaseException | None = None  # why the newest life ended
        self._failed_starts: deque[float] = deque(maxlen=spec.policy.give_up.failures if spec.policy.give_up else 0)

    # What a parent does

    def start(self, spec: ChildSpec) -> "Actor":
        child = Actor(spec, self)
        self.children.append(child)
        self.touch()
        self._nursery.start_soon(self._supervise, child, name=f"{spec.kind} {spec.name}")
        return child

    @property
    def alive(self) -> bool:
        """Whether the actor's newest life has begun and has not been ended."""
        return self._begun is self._life and not (self._life.cancel_called or self.stop_reason)

    @property
    def wakes(self) -> bool:
        """Whether a message starts the actor again if it is down."""
        allowed = self.policy.restart is Restart.ON_NEXT_MESSAGE and not self.gave_up
        return self.stop_reason is None and (self._error is None or allowed)

    def wake(self) -> bool:
        """Start the actor again for a message, if it is down and its policy allows. Return whether it was started."""
        woken = self._life.cancel_called and self.wakes
        if woken:
            self._next_life()
        return woken

    def restart(self) -> None:
        """Start a new life at a person's request, and forget the actor's failed starts."""
        self._failed_starts.clear()
        self.gave_up = False
        self._next_life()

    def pause(self) -> None:
        """End the actor's life without counting a failure, so that any message wakes it."""
        self._life.cancel()

    def fail(self, error: BaseException) -> None:
        """End the actor's life as if it had raised `error`."""
        self._failed(self._life, error)

    def cancel(self, reason: str) -> None:
        """Tell this actor to stop for good. The first reason given is the one recorded."""
        self.stop_reason = self.stop_reason or reason
        self._scope.cancel()

    async def stop(self, reason: str) -> None:
        """Stop this actor and wait until it and all below it are gone. The wait cannot be cancelled."""
        self.cancel(reason)
        with trio.CancelScope(shield=True):
            await self.stopped.wait()

    # What a worker does

    def ready(self) -> None:
        """Say that this life has started well, so that its failure will not count as a failed start."""
        self.ready_at = time.time()

    def beside(self, work: Callable[[], Awaitable[object]], *ignored: type[Exception]) -> None:
        """Run `work` for as long as this life lasts. An error that is not `ignored` is the actor's own failure."""
        life = self._life

        async def run() -> None:
            try:
                with suppress(*ignored):
                    await work()
            except Exception as error:
                self._failed(life, error)

        if self._begun is None:
            self._early_tasks.append(run)
        elif self._tasks and self.alive:
            self._tasks.start_soon(run)

    def stopping(self) -> trio.CancelScope:
        """Return the scope for clean-up in a `finally`, which lasts as long as the policy allows."""
        return trio.move_on_after(self.policy.stop_seconds, shield=True)

    async def stop_children(self) -> None:
        """Stop every child, newest first. This also happens by itself at the end of each life."""
        reason = self.stop_reason or f"its {self.kind} ended"
        deadline = trio.current_time() + ORDERLY_STOP_SECONDS
        while children := self.children[::-1]:
            for child in children:
                child.cancel(reason)
                with trio.CancelScope(deadline=deadline, shield=True):
                    await child.stopped.wait()
            for child in children:
                await child.stop(reason)

    def touch(self) -> None:
        """Say that something which people read of this actor has changed."""
        self._root._touched.set()

    def watch(self) -> trio.Event:
        """Return an event that the next `touch` anywhere in this root's tree sets. There can be only one watcher."""
        self._touched = trio.Event()
        return self._touched

    # Supervision

    @asynccontextmanager
    async def _parenting(self) -> AsyncIterator[None]:
        async with trio.open_nursery() as self._nursery:
            try:
                yield
            finally:
                await self.stop_children()

    async def _supervise(self, child: "Actor") -> None:
        try:
            with child._scope:
                await child._live()
                while child.policy.restart is not Restart.NEVER:
                    await child._lives.until(lambda: child._life is not child._begun)
                    await child._live()
        finally:
            child.stop_reason = child.stop_reason or "finished"
            log.debug("%s %s stopped: %s", child.kind, child.name, child.stop_reason)
            self.children.remove(child)
            self.touch()
            child.stopped.set()
        if child._error and child.policy.ends_parent:
            raise ChildFailed(f"{child.kind} {child.name} failed: {child._error!r}")

    async def _live(self) -> None:
        life = self._life
        self._begun = life
        self.ready_at = None
        try:
            async with self._parenting():
                with life:
                    await self._work(life)
        except Exception as error:
            self._error = self._error or root_cause(error)
            self._failed(life, error, escalated=True)
        self.touch()

    async def _work(self, life: trio.CancelScope) -> None:
        """Run the worker, with the tasks beside it. None of them can keep its children from being stopped."""
        has_returned = trio.Event()

        async def stop_children_in_time() -> None:
            try:
                await trio.sleep_forever()
            finally:
                with trio.move_on_after(LAST_WORDS_SECONDS, shield=True):
                    await has_returned.wait()
                await self.stop_children()

        async with trio.open_nursery() as self._tasks:
            self._tasks.start_soon(stop_children_in_time)
            while self._early_tasks:
                self._tasks.start_soon(self._early_tasks.pop(0))
            try:
                await self._spec.run(self)
            except Exception as error:
                self._failed(life, error)
            finally:
                has_returned.set()
                life.cancel()

    def _next_life(self) -> None:
        self._life.cancel()
        self._life = trio.CancelScope()
        self._error = None
        self.ready_at = None
        self._lives.changed()
        self.touch()

    def _failed(self, life: trio.CancelScope, error: BaseException, *, escalated: bool = False) -> None:
        cause = root_cause(error)
        if not isinstance(cause, (ChildFailed, *self._spec.expected)):
            log.error("%s %s crashed", self.kind, self.name, exc_info=error)
        if life is not self._life or self.stop_reason or (life.cancel_called and not escalated):
            return
        life.cancel()
        self._error = cause
        if isinstance(cause, self._spec.expected):
            self.failure = str(cause)
        else:
            self.failure = f"{self.kind} {self.name} crashed: {cause!r}"
        if self.policy.restart is Restart.NEVER:
            self.stop_reason = self.failure
        limit = self.policy.give_up
        if limit and self.ready_at is None:
            now = trio.current_time()
            self._failed_starts.append(now)
            self.gave_up = len(self._failed_starts) == limit.failures and now - self._failed_starts[0] <= limit.seconds
        self.touch()
        if self._spec.on_failure:
            self._spec.on_failure(cause)


class ChildFailed(Exception):
    """The error that a parent gets when a child fails whose policy has `ends_parent`."""


async def _do_nothing(actor: Actor) -> None:
    await trio.sleep_forever()


@asynccontextmanager
async def supervising(kind: str, name: str) -> AsyncIterator[Actor]:
    """Yield the root of a tree, and stop the tree after the block. A child's ChildFailed comes out in a group."""
    root = Actor(ChildSpec(kind, name, _do_nothing, TEMPORARY), None)
    watching = trio.CancelScope()

    async def notice_interrupt() -> None:
        with watching:
            try:
                await trio.sleep_forever()
            finally:
                root.interrupted.set()

    async with root._parenting():
        root._nursery.start_soon(notice_interrupt)
        try:
            yield root
        finally:
            await root.stop_children()
            watching.cancel()


async def stop_together(actors: list[Actor], reason: str) -> None:
    for actor in actors:
        actor.cancel(reason)
    for actor in actors:
        await actor.stop(reason)


def root_cause(error: BaseException) -> BaseException:
    """Return the first real error inside the groups that nurseries wrap around it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
