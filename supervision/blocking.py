"""Work that blocks, such as reading files of any size, kept off the event loop."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import trio

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# A run on a mock clock turns this off, since that clock would not wait for a thread.
USE_THREADS = trio.lowlevel.RunVar("use threads", default=True)


async def off_loop(work: Callable[[*Arguments], T], *arguments: *Arguments, abandon: bool = False) -> T:
    """A cancel waits for `work` to end, unless it may be abandoned."""
    if USE_THREADS.get():
        return await trio.to_thread.run_sync(work, *arguments, abandon_on_cancel=abandon)
    await trio.lowlevel.checkpoint()
    return work(*arguments)
