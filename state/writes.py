"""Writes to the state folder, which happen off the event loop and, for each thread, in the order of their calls.

A slow disk therefore holds up only what waits for that thread's writes, and never a cancel or a stop. A write that has
been asked for is carried out even if its caller is cancelled.
"""

import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

import trio
from attrs import Factory, define, field

from acptree.supervision.blocking import PATIENCE_SECONDS, USE_THREADS

log = logging.getLogger(__name__)

T = TypeVar("T")


@define
class _Write(Generic[T]):
    _work: Callable[[], T]
    _failed: Callable[[Exception], object]
    ended: trio.Event = Factory(trio.Event)
    result: T = field(init=False)
    _error: Exception | None = field(init=False, default=None)

    def run(self) -> None:
        try:
            self.result = self._work()
        except Exception as error:
            self._error = error

    def report(self) -> None:
        if self._error:
            self._failed(self._error)
        self.ended.set()


# By thread id, the writes that have not ended. The first of each is under way.
_QUEUES = trio.lowlevel.RunVar[dict[str, deque[_Write[Any]]]]("writes")


def soon(thread_id: str, work: Callable[[], object], failed: Callable[[Exception], object] | None = None) -> None:
    """Have a write done without waiting for it. Its error goes to `failed`, on the event loop, or else to the log."""

    def log_it(error: Exception) -> None:
        log.warning("Could not update what is stored of thread %s: %s", thread_id, error)

    _put(thread_id, _Write(work, failed or log_it))


async def now(thread_id: str, work: Callable[[], T]) -> T:
    """Have a write done after the thread's earlier ones, and return its result or raise its error."""
    errors: list[Exception] = []
    write = _Write(work, errors.append)
    _put(thread_id, write)
    await write.ended.wait()
    if errors:
        raise errors[0]
    return write.result


async def done(thread_id: str) -> None:
    """Wait for the writes that a thread has asked for so far."""
    queue = _queues().get(thread_id)
    if queue:
        await queue[-1].ended.wait()


async def done_or_late(thread_id: str | None = None) -> None:
    """Wait for the writes of one thread or of all, but no longer than a disk may hold up an answer."""
    with trio.move_on_after(PATIENCE_SECONDS):
        for each in list(_queues()) if thread_id is None else [thread_id]:
            await done(each)


def _queues() -> dict[str, deque[_Write[Any]]]:
    try:
        return _QUEUES.get()
    except LookupError:
        _QUEUES.set({})
        return _QUEUES.get()


def _put(thread_id: str, write: _Write[Any]) -> None:
    # A caller that is off the event loop already may as well wait.
    if not (trio.lowlevel.in_trio_run() and USE_THREADS.get()):
        write.run()
        write.report()
        return
    queue = _queues().setdefault(thread_id, deque())
    queue.append(write)
    if len(queue) == 1:
        _begin(thread_id, write)


def _begin(thread_id: str, write: _Write[Any]) -> None:
    token = trio.lowlevel.current_trio_token()

    def has_run(_: object = None) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(_end, thread_id)

    try:
        trio.lowlevel.start_thread_soon(write.run, has_run)
    except RuntimeError:
        # The system's limits leave no room for a worker. A claim that was never released would be worse than a wait.
        write.run()
        has_run()


def _end(thread_id: str) -> None:
    queue = _queues()[thread_id]
    write = queue.popleft()
    if queue:
        _begin(thread_id, queue[0])
    else:
        del _queues()[thread_id]
    write.report()
