"""The tree of actors. Each one has a name and a policy, contains its own failure, and outlives its children."""

import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import trio

from acptree.supervision.policy import NEVER, Policy

log = logging.getLogger(__name__)

# Children stop one by one for this long and then all at once, so that a wide tree still stops in seconds.
ORDERLY_STOP_SECONDS = 0.3


class Actor:
    """One node of the tree. `kind` and `name` say what it is; `pid`, `facts` and `failure` are for people to read."""

    _nursery: trio.Nursery

    def __init__(self, kind: str, name: str, policy: Policy = NEVER) -> None:
        self.kind = kind
        self.name = name
        self.policy = policy
        self.started = time.time()
        self.children: list[Actor] = []
        self.pid: int | None = None
        self.facts: Callable[[], dict[str, str]] = dict
        self.failure: str | None = None
        self.stop_reason: str | None = None
        self.stopped = trio.Event()
        self._root = self
        self._changed = trio.Event()
        # Shielded, so that a parent's cancellation reaches its children in order and not all at once.
        self._scope = trio.CancelScope(shield=True)

    def start(self, kind: str, name: str, run: Callable[["Actor"], Awaitable[None]], policy: Policy = NEVER) -> "Actor":
        """Start `run` as a child. If it raises, that is logged and recorded, and nothing else is disturbed."""
        child = Actor(kind, name, policy)
        child._root = self._root
        self.children.append(child)
        self.touch()
        self._nursery.start_soon(self._supervise, child, run, name=f"{kind} {name}")
        return child

    def touch(self) -> None:
        """Say that something which people read of this actor has changed."""
        self._root._changed.set()

    def watch(self) -> trio.Event:
        """An event that the next `touch` anywhere in this root's tree sets. For one watcher."""
        self._changed = trio.Event()
        return self._changed

    def cancel(self, reason: str) -> None:
        """Tell this actor to stop. The first reason given is the one recorded."""
        self.stop_reason = self.stop_reason or reason
        self._scope.cancel()

    async def stop(self, reason: str) -> None:
        """Stop this actor and wait until it and all below it are gone. The wait cannot be cancelled."""
        self.cancel(reason)
        with trio.CancelScope(shield=True):
            await self.stopped.wait()

    async def stop_children(self) -> None:
        """Stop every child, newest first. This also happens by itself when the actor's `run` ends."""
        reason = self.stop_reason or f"its {self.kind} ended"
        patience = trio.current_time() + ORDERLY_STOP_SECONDS
        while children := self.children[::-1]:
            for child in children:
                child.cancel(reason)
                with trio.CancelScope(deadline=patience, shield=True):
                    await child.stopped.wait()
            for child in children:
                await child.stop(reason)

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Actor"]:
        """Give this actor a nursery for the length of the block. Only a root needs to call it."""
        async with trio.open_nursery() as self._nursery:
            try:
                yield self
            finally:
                await self.stop_children()

    async def _supervise(self, child: "Actor", run: Callable[["Actor"], Awaitable[None]]) -> None:
        try:
            with child._scope:
                async with child.running():
                    await run(child)
        except Exception as error:
            log.exception("%s %s crashed", child.kind, child.name)
            child.stop_reason = self.failure = f"{child.kind} {child.name} crashed: {root_cause(error)!r}"
        finally:
            child.stop_reason = child.stop_reason or "finished"
            log.debug("%s %s stopped: %s", child.kind, child.name, child.stop_reason)
            self.children.remove(child)
            self.touch()
            child.stopped.set()


def root_cause(error: BaseException) -> BaseException:
    """The first real error inside the groups that nurseries wrap around it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
