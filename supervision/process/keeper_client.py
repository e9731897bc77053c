"""Our hold on one child's process tree: through its keeper, or on Windows through its Job object."""

import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import attrs
import trio

from acptree.supervision.process import keeper, keeper_code, spawn
from acptree.supervision.process.exempt import is_exempt
from acptree.supervision.process.local import local_system
from acptree.supervision.process.members import Members
from acptree.supervision.process.pipes import PipeReader
from acptree.supervision.process.record import Record, record_path, remove_record
from acptree.supervision.process.spawn import MARKER_PREFIX, Spawned, keepers, spawning
from acptree.supervision.process.sweep import sweep
from acptree.supervision.process.system import Process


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
            """Do nothing: the job ends with us, so our own hold is enough."""

        def release(self) -> None:
            self._patience.relative_deadline = keeper.TERMINATE_AFTER

        def kill(self) -> None:
            self._spawned.job.close()

else:
    # Both read our files, which an upgrade may replace at any moment from now on.
    keeper_code.modules()
    _system = local_system()
    # What any of our trees has spared, by project. We inherit those programs when their keepers end.
    _spared_by: set[tuple[frozenset[str], str]] = set()

    class Tree:
        def __init__(self, spawned: Spawned) -> None:
            self._spawned = spawned
            self._orders: int | None = spawned.orders
            self._reporting = True
            self._next_look = 0.0
            _spared_by.add((spawned.launch.keep, spawned.launch.cwd))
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
            unreaped = _system.now()
            # Its pipe has closed, so it is within moments of its end.
            while process.poll() is None:
                await trio.sleep(0.001)
            keepers.discard(process.pid)
            if process.returncode:
                exited(Exit(cause=f"was stopped because its keeper {Exit.of(process.returncode)}"))
                await trio.to_thread.run_sync(self._sweep, unreaped, limiter=trio.CapacityLimiter(1))
            _reap_adopted()

        def hold(self, descriptor: int) -> None:
            """Keep a descriptor open for as long as the keeper lives.

            The keeper never reads it. It stays open in the keeper's socket, where no child can inherit it.
            """
            if self._reporting:
                with socket.socket(fileno=os.dup(self._spawned.reports)) as reports, suppress(ConnectionError):
                    socket.send_fds(reports, [b"h"], [descriptor])

        def look(self) -> None:
            """Have the keeper record the tree shortly. One look serves all calls until it happens."""
            now = time.monotonic()
            if now >= self._next_look:
                self._next_look = now + keeper.LOOK_AFTER
                self._order(b"l")

        def _order(self, order: bytes) -> None:
            if self._orders is not None:
                with suppress(BrokenPipeError, BlockingIOError):
                    os.write(self._orders, order)

        def release(self) -> None:
            """Have the tree stopped politely, as if we had died. A keeper that does not manage it is replaced."""
            if self._orders is not None:
                os.close(self._orders)
                self._orders = None
                self._patience.relative_deadline = keeper.KILL_AFTER + 0.7

        def kill(self) -> None:
            self._order(b"k")
            self.release()

        def _sweep(self, unreaped: int) -> None:
            """Sweep in the place of the keeper, whose id was still its own at the time `unreaped`."""
            pid = self._spawned.process.pid
            marker = self._spawned.marker
            launch = self._spawned.launch
            path = spawn.records and record_path(spawn.records, pid, marker)
            record = Record.load(path, _system) if path else None
            members = record.members if record else Members(_system, marker, launch.keep, launch.cwd)
            members.note(pid, unreaped)
            members.adopted = self._inherited
            grace = 0 if self._patience.cancelled_caught else keeper.KILL_AFTER - keeper.TERMINATE_AFTER
            sweep(_system, (record or members).find, kill_at=time.monotonic() + grace)
            if path:
                remove_record(path)

        def _inherited(self, process: Process) -> bool:
            """Return whether a process is a child of ours that came from this keeper, and not from another."""
            if not spawn.adopting or process.parent != os.getpid():
                return False
            with spawning:
                if process.pid in keepers:
                    return False
            names = (os.fsdecode(entry.partition(b"=")[0]) for entry in _system.environment(process.pid).split(b"\0"))
            markers = {name for name in names if name.startswith(MARKER_PREFIX)}.difference(os.environ)
            if markers:
                return self._spawned.marker in markers
            return not any(is_exempt(process, _system, keep, project) for keep, project in _spared_by.copy())

    def _reap_adopted() -> None:
        with suppress(ChildProcessError):
            while spawn.adopting:
                ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                if ended is None:
                    break
                with spawning:  # A quick child can end before the thread that starts it has noted it.
                    if ended.si_pid in keepers:
                        break
                os.waitpid(ended.si_pid, 0)
