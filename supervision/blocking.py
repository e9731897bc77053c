"""Work that blocks, such as reading files of any size, kept off the event loop."""

import errno
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar, TypeVarTuple

import trio

if TYPE_CHECKING:
    from outcome import Outcome

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# A cancel waits this long for work that should not be left half done. No disk can hold a stop up for longer.
PATIENCE_SECONDS = 1.5

# A run on a mock clock turns this off, since that clock would not wait for a thread.
USE_THREADS = trio.lowlevel.RunVar("use threads", default=True)


async def off_loop(work: Callable[[*Arguments], T], *arguments: *Arguments, abandon: bool = False) -> T:
    """Run `work` in a thread. Unless it may be abandoned at once, a cancel first waits a while for its result."""
    if not USE_THREADS.get():
        await trio.lowlevel.checkpoint()
        return work(*arguments)
    token = trio.lowlevel.current_trio_token()
    done = trio.Event()
    outcomes: list[Outcome[T]] = []

    def deliver(outcome: "Outcome[T]") -> None:
        outcomes.append(outcome)
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(done.set)

    # Abandoned work gives up its place in the limiter, so a disk that hangs for one thread holds up no other.
    async with trio.to_thread.current_default_thread_limiter():
        try:
            trio.lowlevel.start_thread_soon(partial(work, *arguments), deliver)
        except RuntimeError:
            raise OSError(
                errno.EAGAIN, "The system's limit on memory or processes leaves no room for a worker"
            ) from None
        try:
            await done.wait()
        except trio.Cancelled:
            with trio.move_on_after(0 if abandon else PATIENCE_SECONDS, shield=True):
                await done.wait()
            if abandon or not outcomes:
                raise
    return outcomes.pop().unwrap()


async def tidy_up(work: Callable[[], object]) -> None:
    """Run `work` in a thread even during a stop, and wait a while for it. What it fails to remove is left."""
    with trio.move_on_after(PATIENCE_SECONDS, shield=True), suppress(OSError):
        await off_loop(work, abandon=True)
