"""Notices that whatever started us has gone, even though our input is still open."""

import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress

import trio

from acptree.supervision.process.spawn import FIRST_PARENT

POLL_SECONDS = 0.5


def _runs_us(arguments: list[str]) -> bool:
    """Return whether a command line, such as `sh -c "uvx acptree pi"`, is there to run ours."""
    line = " ".join(arguments).rstrip("\"' ")
    last_word = sys.argv[-1] if sys.argv[1:] else os.path.basename(sys.argv[0])
    return "acptree" in line and line.endswith(last_word)


if sys.platform == "win32":

    def _launchers() -> dict[int, Callable[[], bool]]:
        import psutil

        found: dict[int, Callable[[], bool]] = {}
        with suppress(psutil.Error, OSError):
            for process in psutil.Process().parents():
                if found and not _runs_us(process.cmdline()):
                    break
                found[process.pid] = process.is_running
        return found

else:
    from functools import partial

    from acptree.supervision.process.local import local_system

    def _shares_our_input(pid: int) -> bool:
        with suppress(OSError):
            return not os.isatty(0) and os.path.samestat(os.stat(f"/proc/{pid}/fd/0"), os.fstat(0))
        return False

    def _launchers() -> dict[int, Callable[[], bool]]:
        system = local_system()
        found: dict[int, Callable[[], bool]] = {}
        pid = os.getppid()
        while pid > 1 and (process := system.process(pid)):
            if found:
                is_launcher = _shares_our_input(pid) if sys.platform == "linux" else _runs_us(system.arguments(pid))
                if not is_launcher:
                    break
            found[pid] = partial(system.is_alive, process.identity)
            pid = process.parent
        return found


class Launchers:
    """Our parent, and the launchers above it that only pass the editor's pipes on. Create it before `take_stdio`.

    They are watched as processes, so neither the end of the thread that started us nor an `exec` counts.
    """

    def __init__(self) -> None:
        self._alive = _launchers()

    async def wait_for_loss(self) -> None:
        if os.getppid() != FIRST_PARENT:
            return
        async with trio.open_nursery() as nursery:

            async def watch(pid: int, alive: Callable[[], bool]) -> None:
                await _wait_for_exit(pid, alive)
                nursery.cancel_scope.cancel()

            for pid, alive in self._alive.items():
                nursery.start_soon(watch, pid, alive)
            await trio.sleep_forever()


async def _wait_for_exit(pid: int, alive: Callable[[], bool]) -> None:
    if sys.platform == "linux":
        with suppress(OSError, AttributeError), io.FileIO(os.pidfd_open(pid)) as handle:
            if alive():
                await trio.lowlevel.wait_readable(handle)
            return
    while alive():
        await trio.sleep(POLL_SECONDS)
