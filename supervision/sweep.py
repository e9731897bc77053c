"""Finds what is left of one child's tree and ends it, politely first. Nothing outside that tree is signalled."""

import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress

import psutil

from acptree.supervision.spared import is_kept_database, is_spared

# A process stuck in the kernel cannot be killed, and must not hold up the sweeper for ever.
GIVE_UP_AFTER = 1.5


def sweep(
    marker: str,
    keep: frozenset[str],
    *,
    children: Callable[[int], bool],
    kill_at: float,
    reap: Callable[[], None] = lambda: None,
    child: int | None = None,
) -> None:
    """SIGTERM the tree, and SIGKILL what is still there at the monotonic time `kill_at`.

    The tree is found anew on each round, since it may fork while it dies. `child`, which must not have been waited
    for yet, is ended even if its name is spared.
    """
    # Without a subreaper, nothing else ties an unmarked process to the tree once its parent has gone.
    known = {psutil.Process(child)} if child else set()
    warned: set[psutil.Process] = set()
    pause = 0.005
    while (tree := members(marker, keep, children, known)) and time.monotonic() < kill_at + GIVE_UP_AFTER:
        known.update(tree)
        overdue = bool(warned) and time.monotonic() >= kill_at
        for process in tree:
            with suppress(psutil.Error):
                if overdue:
                    process.kill()
                elif process not in warned:
                    warned.add(process)
                    process.terminate()
                    process.send_signal(signal.SIGCONT)
        time.sleep(pause)
        pause = min(pause * 2, 0.1)
        reap()
    reap()


def members(
    marker: str, keep: frozenset[str], children: Callable[[int], bool], known: Collection[psutil.Process] = ()
) -> list[psutil.Process]:
    """The live processes that are `known`, carry `marker` or are among our `children`, and all that descend from them.

    A spared program is left out with all below it, also when it was running before and only its child is marked.
    """
    me = os.getpid()
    parents: dict[psutil.Process, int] = {}
    below: defaultdict[int, list[psutil.Process]] = defaultdict(list)
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                parents[process] = process.ppid()
                below[parents[process]].append(process)

    # The editor above us is on the spared list too, but that must not shelter our own tree.
    alive = {process.pid: parent for process, parent in parents.items()}
    lineage, pid = set(), me
    while pid not in lineage:
        lineage.add(pid)
        pid = alive.get(pid, pid)
    found: list[psutil.Process] = []
    pending = [(process, False) for process, parent in parents.items() if parent not in alive or parent == process.pid]
    seen: set[int] = set()
    while pending:
        process, ours = pending.pop()
        if process.pid in seen:
            continue
        seen.add(process.pid)
        if process.pid not in lineage:
            if process in known:
                ours = True
            elif _spared(process, keep):
                continue
            ours = ours or (parents[process] == me and children(process.pid)) or _marked(process, marker)
            if ours:
                found.append(process)
        pending.extend((child, ours) for child in below[process.pid])
    return found


def _marked(process: psutil.Process, marker: str) -> bool:
    with suppress(psutil.Error, OSError):
        return marker in process.environ()
    return False


def _spared(process: psutil.Process, keep: frozenset[str]) -> bool:
    with suppress(psutil.Error, OSError):
        name, arguments = process.name(), process.cmdline()
        return is_spared(name, arguments, keep) or is_kept_database(name, arguments or [""], process.cwd(), keep)
    return False
