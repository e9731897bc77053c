"""Ends what is left of a tree, politely first. Part of the keeper, and bound by its rule on imports."""

import os
import time

from acptree.supervision.process.local import local_system
from acptree.supervision.process.members import Members
from acptree.supervision.process.system import Process, System, Table

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable

    import psutil
else:
    import _signal as signal

# A process stuck in the kernel cannot be killed, and must not hold up the sweeper for ever.
GIVE_UP_AFTER = 1.5
# One empty table proves little, since a program that hands over to a new process again and again can slip through it.
QUIET_ROUNDS = 3


def sweep(
    system: System,
    find: "Callable[[Table], list[Process]]",
    *,
    kill_at: float,
    surely_gone: "Callable[[], bool]" = lambda: False,
) -> None:
    """Send SIGTERM to what `find` finds, and SIGKILL to what is still there at the monotonic time `kill_at`.

    The tree is found anew on each round, since it may fork while it dies.
    """
    warned: set[tuple[int, int]] = set()
    quiet = 0
    pause = 0.002
    while not surely_gone() and time.monotonic() < kill_at + GIVE_UP_AFTER:
        table = system.table()
        tree = find(table)
        new = [process for process in tree if process.identity not in warned]
        if warned and time.monotonic() >= kill_at:
            _send(tree, table, signal.SIGKILL)
        else:
            _send(new, table, signal.SIGTERM, signal.SIGCONT)
        warned.update(process.identity for process in new)
        living = any(not process.zombie for process in tree)
        quiet = 0 if new or living else quiet + 1
        if quiet == QUIET_ROUNDS:
            return
        pause = min(pause * 2, 0.1) if living and not new else 0.002
        time.sleep(pause)


def _send(targets: list[Process], table: Table, *signals: int) -> None:
    """Send signals to processes. A group that holds nothing else is signalled as a whole, which no fork can outrun."""
    pids = {process.pid for process in targets}
    mixed = {0, 1} | {process.group for process in table.values() if process.pid not in pids and not process.zombie}
    for receiver in {process.pid if process.group in mixed else -process.group for process in targets}:
        for number in signals:
            try:
                os.kill(receiver, number)
            except OSError:
                break


def members(marker: str, keep: frozenset[str], children: "Callable[[int], bool]") -> "list[psutil.Process]":
    """Return the live processes that carry `marker` or are among our `children`, and all below them.

    This is for code that only looks at a tree.
    """
    import psutil

    tree = Members(local_system(), marker, keep, "/")
    tree.adopted = lambda process: process.parent == os.getpid() and children(process.pid)
    living = {process.pid for process in tree.find(tree.system.table()) if not process.zombie}
    found = []
    for pid in living:
        try:
            found.append(psutil.Process(pid))
        except psutil.Error:
            continue
    return found
