"""The one way in which a child process starts. Standard library only, so that it can run before Trio is imported."""

import _socket  # `socket` takes several times as long to import.
import marshal
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import NamedTuple

from acptree.supervision import keeper
from acptree.supervision.spared import SPARED

MARKER_PREFIX = "ACPTREE_TREE_"

# The children of this process that it started itself. Any other was inherited from a keeper that died.
keepers: set[int] = set()
# Held while a keeper exists but is not yet listed, so that a sweep in another thread cannot take it for an orphan.
spawning = threading.Lock()
adopting = False


def adopt_orphans() -> None:
    """Inherit the tree of a keeper that is killed, so that even its unmarked members can be swept.

    For a program that starts every child through `Spawned`. One that already has other children does without, since
    their orphans could not be told from ours.
    """
    global adopting
    if sys.platform == "linux" and not keeper.has_children():
        adopting = keeper.become_subreaper()


class Launch(NamedTuple):
    """What to start. Equal launches give interchangeable processes."""

    argv: tuple[str, ...]
    cwd: str
    env: Mapping[str, str]
    # Programs to spare, by name. An absolute folder spares a `postgres` whose data is at or below it.
    keep: frozenset[str] = SPARED
    # Whatever else the program reads only at its start, so that a change there makes the launches differ.
    stamp: object = None


class Spawned:
    """A started child: our ends of its pipes, and what owns its tree (a keeper, or a Job object on Windows).

    Raises OSError if nothing could be started. On POSIX a program that cannot be run is reported later, as its exit.
    """

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.started = time.monotonic()
        self.marker = MARKER_PREFIX + os.urandom(8).hex().upper()
        env = {**launch.env, self.marker: "1"}
        with spawning, ExitStack() as theirs, ExitStack() as ours:

            def pipe(*, inward: bool) -> tuple[int, int]:
                read, write = os.pipe()
                our_end, their_end = (read, write) if inward else (write, read)
                ours.callback(os.close, our_end)
                theirs.callback(os.close, their_end)
                return our_end, their_end

            self.stdin, stdin = pipe(inward=False)
            self.stdout, stdout = pipe(inward=True)
            self.stderr, stderr = pipe(inward=True)
            if sys.platform == "win32":
                from acptree.supervision.job import Job

                self.job = Job()
                ours.callback(self.job.close)
                self.process = self.job.start(launch.argv, launch.cwd, env, (stdin, stdout, stderr))
            else:
                self.orders, orders = pipe(inward=False)
                # A socket, so that descriptors can be sent the other way: see `Tree.hold`.
                self.reports, reports = (end.detach() for end in _socket.socketpair())
                ours.callback(os.close, self.reports)
                theirs.callback(os.close, reports)
                self.process = subprocess.Popen(
                    [sys.executable, "-S", "-P", keeper.__file__, str(orders), str(reports)],
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    pass_fds=(orders, reports),
                    start_new_session=True,
                )
                keepers.add(self.process.pid)
                # Through the pipe, because the environment may hold secrets and a command line is public.
                order = marshal.dumps((launch.argv, launch.cwd, env, self.marker, launch.keep))
                theirs.close()
                with suppress(BrokenPipeError), open(self.orders, "wb", closefd=False) as orders_file:
                    orders_file.write(b"%10d" % len(order) + order)
            ours.pop_all()

    def facts(self) -> dict[str, str]:
        """The process below which the whole tree lies. On Windows that is the child itself."""
        return {"keeper": str(self.process.pid)}
