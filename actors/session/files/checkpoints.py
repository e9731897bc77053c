"""A checkpoint around each turn that calls a tool. One that fails costs a notice, and never the turn."""

import os
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.checkpoints import folders
from acptree.runtimes.checkpoints.git import GitFailed
from acptree.runtimes.checkpoints.thread import ThreadCheckpoints
from acptree.supervision.blocking import off_loop
from acptree.supervision.timer import Timer

T = TypeVar("T")

# While a turn is open its folder is touched, which tells a later adapter until when the turn was at work.
ALIVE_SECONDS = 2

_tidy_once = cache(folders.delete_oldest)


class Checkpoints:
    """The store is opened when first needed. Its work is done in order, off the loop.

    `ours` says of the moment at which a file changed whether that was the thread's doing.
    """

    def __init__(
        self, folder: Path, env: Mapping[str, str], ours: Callable[[float], bool], tell: Callable[[ev.Notice], None]
    ) -> None:
        self.alive = Timer(self._show_alive)
        self._folder, self._env, self._ours, self._tell = folder, env, ours, tell
        self._opened: ThreadCheckpoints | None = None
        self._in_order = trio.StrictFIFOLock()
        self._taken = self._failed = False  # in the turn under way
        self._ended: float | None = None  # when a turn did whose changes have yet to be looked for

    @property
    def exist(self) -> bool:
        return self._folder.exists()

    async def use(self, work: Callable[[ThreadCheckpoints], T]) -> T:
        """Raises a Failure if the store or git does."""
        async with self._in_order:
            await self._record_ended()
            return await off_loop(self._use, work)

    def _use(self, work: Callable[[ThreadCheckpoints], T]) -> T:
        try:
            if self._opened and not self.exist:
                self._opened.store.close()  # It has been tidied away.
                self._opened = None
            self._opened = self._opened or ThreadCheckpoints(self._folder, self._env)
            return work(self._opened)
        except (OSError, sqlite3.Error, GitFailed) as error:
            raise Failure("checkpoint", str(error)) from error

    async def before_call(self, roots: Sequence[str], written: Sequence[str]) -> None:
        """Returns once the files are as safe as they can be made."""

        def take(thread: ThreadCheckpoints) -> GitFailed | None:
            os.utime(self._folder)
            failure = thread.recorder.begin(roots) if first else None
            thread.recorder.will_change(written)
            return failure

        async with self._in_order:
            await self._record_ended()
            first, self._taken = not self._taken, True
            if not self._failed and (first or written):
                self.alive.start(ALIVE_SECONDS)
                self._failed = not await self._or_warn(take)

    async def during_turn(self, work: Callable[[ThreadCheckpoints], None]) -> None:
        if self._taken and not self._failed:
            with suppress(Failure):
                await self.use(work)

    def end_turn(self) -> bool:
        """Nobody waits for its changes to be found. True if there is that to do, by `settle` or by the next use."""
        taken, self._taken, self._failed = self._taken, False, False
        if taken:
            self._ended = time.time()
            self.alive.start()
        return taken

    async def settle(self) -> None:
        async with self._in_order:
            await self._record_ended()

    async def _record_ended(self) -> None:
        def end(thread: ThreadCheckpoints) -> None:
            thread.recorder.end(self._ours, ended or 0)
            _tidy_once()

        if self._ended and self._opened:
            await trio.lowlevel.checkpoint_if_cancelled()
            ended, self._ended = self._ended, None
            with trio.CancelScope(shield=True):
                await self._or_warn(end)

    async def close(self) -> None:
        self.end_turn()
        if self._opened:
            with trio.CancelScope(shield=True), suppress(Failure):
                await self.use(ThreadCheckpoints.close)

    def _show_alive(self) -> None:
        with suppress(OSError):
            os.utime(self._folder)
        self.alive.start(ALIVE_SECONDS)

    async def _or_warn(self, work: Callable[[ThreadCheckpoints], GitFailed | None]) -> bool:
        try:
            if partly := await off_loop(self._use, work):
                self._tell(ev.warning(f"/undo cannot put back what commands change in this turn.\ngit says: {partly}"))
        except Failure as failure:
            self._tell(ev.warning(f"/undo cannot put back the files of this turn.\n{failure.message}"))
            return False
        return True
