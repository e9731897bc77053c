"""Our hold on one child's process tree: through its keeper, or on Windows through its Job object."""

import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import attrs
import trio

from acptree.supervision import keeper, spawn
from acptree.supervision.pipes import PipeReader
from acptree.supervision.spawn import MARKER_PREFIX, Spawned, keepers, spawning


@attrs.frozen
class Exit:
    """How a child ended: with a code, by a signal, or with `cause` if it never ran or we lost sight of it."""

    code: int | None = None
    signal: str | None = None
    cause: str | None = None

    @classmethod
    def of(cls, status: int) -> "Exit":
        if status >= 0:
            return cls(code=status)
        return cls(signal=next((known.name for known in signal.Signals if known == -status), f"signal {-status}"))

    def __str__(self) -> str:
        return self.cause or (f"was killed by {self.signal}" if self.signal else f"exited with code {self.code}")


if sys.platform == "win32":

    class Tree:
        def __init__(self, spawned: Spawned) -> None:
            self._spawned = spawned
            self._patience = trio.CancelScope()

        async def watch(self, started: Callable[[int], None], exited: Callable[[Exit], None]) -> None:
            process = self._spawned.process
            started(process.pid)
            with self._patience:
                await trio.lowlevel.WaitForSingleObject(int(vars(process)["_handle"]))
            self.kill()
            exited(Exit(code=await trio.to_thread.run_sync(process.wait)))

        def hold(self, descriptor: int) -> None:
            """Nothing to do: the job ends with us, so our own hold is enough."""

        def release(self) -> None:
            self._patience.relative_deadline = keeper.TERMINATE_AFTER

        def kill(self) -> None:
            self._spawned.job.close()

else:

    class Tree:
        def __init__(self, spawned: Spawned) -> None:
            self._spawned = spawned
            self._orders: int | None = spawned.orders
            self._reporting = True
            self._patience = trio.CancelScope()

        async def watch(self, started: Callable[[int], None], exited: Callable[[Exit], None]) -> None:
            """Report the child's id and its exit, and return once its whole tree is gone."""
            process = self._spawned.process
            async with PipeReader(self._spawned.reports) as reports:
                # A keeper that ends with holds unread resets the connection.
                with self._patience, suppress(trio.BrokenResourceError):
                    async for data in reports:
                        for line in data.decode(errors="replace").splitlines():
                            match line.split(" ", 1):
                                case ["pid", number]:
                                    started(int(number))
                                case ["exit", status]:
                                    exited(Exit.of(int(status)))
                                case ["error", text]:
                                    exited(Exit(cause=f"could not be started ({text})"))
                self._reporting = False
            if self._patience.cancelled_caught:
                process.kill()
            self.release()
            # Its pipe has closed, so it is within moments of its end.
            while process.poll() is None:
                await trio.sleep(0.001)
            keepers.discard(process.pid)
            if process.returncode:
                exited(Exit(cause=f"was stopped because its keeper {Exit.of(process.returncode)}"))
                await trio.to_thread.run_sync(self._sweep, limiter=trio.CapacityLimiter(1))
            _reap_adopted()

        def hold(self, descriptor: int) -> None:
            """Keep a descriptor open for as long as the keeper lives.

            The keeper never reads it. It stays open in the keeper's socket, where no child can inherit it.
            """
            if self._reporting:
                with socket.socket(fileno=os.dup(self._spawned.reports)) as reports, suppress(ConnectionError):
                    socket.send_fds(reports, [b"h"], [descriptor])

        def release(self) -> None:
            """Have the tree stopped politely, as if we had died. A keeper that does not manage it is replaced."""
            if self._orders is not None:
                os.close(self._orders)
                self._orders = None
                self._patience.relative_deadline = keeper.KILL_AFTER + 0.7

        def kill(self) -> None:
            if self._orders is not None:
                with suppress(BrokenPipeError):
                    os.write(self._orders, b"k")
            self.release()

        def _sweep(self) -> None:
            from acptree.supervision.sweep import sweep

            grace = 0 if self._patience.cancelled_caught else keeper.KILL_AFTER - keeper.TERMINATE_AFTER
            mine = partial(_inherited, self._spawned.marker)
            sweep(self._spawned.marker, self._spawned.launch.keep, children=mine, kill_at=time.monotonic() + grace)

    def _inherited(marker: str, pid: int) -> bool:
        """Whether a child of ours came from the keeper with `marker`, and is no keeper or other child's leftover."""
        import psutil

        if not spawn.adopting:
            return False
        with spawning, suppress(psutil.Error):
            if pid not in keepers:
                markers = {name for name in psutil.Process(pid).environ() if name.startswith(MARKER_PREFIX)}
                return marker in markers or not markers.difference(os.environ)
        return False

    def _reap_adopted() -> None:
        with suppress(ChildProcessError):
            while spawn.adopting and (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
                if ended.si_pid in keepers:
                    break
                os.waitpid(ended.si_pid, 0)
