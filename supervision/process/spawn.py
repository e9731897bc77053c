"""The one way in which a child process starts. Standard library only, so that it can run before Trio is imported."""

import _socket  # `socket` takes several times as long to import.
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import NamedTuple

from acptree.supervision.process import keeper_code
from acptree.supervision.process.exempt import EXEMPT
from acptree.supervision.process.local import local_system
from acptree.supervision.state_folder import state_path

MARKER_PREFIX = "ACPTREE_TREE_"
WIDE_PIPE = 1 << 18
# Noted this early because a launcher may be killed while we are still starting.
FIRST_PARENT = os.getppid()

# The children of this process that it started itself. Any other was inherited from a keeper that died.
keepers: set[int] = set()
# Held while a keeper exists but is not yet listed, so that a sweep in another thread cannot take it for an orphan.
spawning = threading.Lock()
adopting = False
# Where this program's keepers record their trees, if they do.
records: str | None = None


def records_folder() -> str:
    return os.path.join(state_path(), "trees")


def adopt_orphans() -> None:
    """Provide for keepers that are killed: have each record its tree, and on Linux inherit that tree whole.

    For a program that starts every child through `Spawned`. One that already has other children inherits nothing,
    since their orphans could not be told from ours.
    """
    global adopting, records
    if sys.platform != "win32":
        records = records_folder()
    if sys.platform == "linux":
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            adopting = local_system().become_subreaper()


def widen(pipe: int) -> None:
    """Give a pipe room for WIDE_PIPE bytes, where that can be done. Each user has only so much of such room."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, WIDE_PIPE)


class Launch(NamedTuple):
    """What to start. Equal launches give interchangeable processes."""

    argv: tuple[str, ...]
    cwd: str
    env: Mapping[str, str]
    # Programs to spare, by name. An absolute folder spares a `postgres` whose data is at or below it.
    keep: frozenset[str] = EXEMPT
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
        # A marker's value says where the engine notes what it starts, and only the nearest keeper's is wanted.
        env = {name: "1" if name.startswith(MARKER_PREFIX) else value for name, value in launch.env.items()}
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
                from acptree.supervision.process.windows_job import Job

                self.job = Job()
                ours.callback(self.job.close)
                self.process = self.job.start(
                    launch.argv, launch.cwd, {**env, self.marker: "1"}, (stdin, stdout, stderr)
                )
            else:
                self.orders, orders = pipe(inward=False)
                # A socket, so that descriptors can be sent the other way: see `Tree.hold`.
                self.reports, reports = (end.detach() for end in _socket.socketpair())
                ours.callback(os.close, self.reports)
                theirs.callback(os.close, reports)
                to_keeper, payload_pipe = pipe(inward=False)
                widen(to_keeper)  # so that we need not wait for the keeper to start reading
                self.process = subprocess.Popen(
                    keeper_code.command(payload_pipe),
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    pass_fds=(orders, reports, payload_pipe),
                    start_new_session=True,
                )
                keepers.add(self.process.pid)
                # Through the pipe, because the environment may hold secrets and a command line is public.
                order = (orders, reports, launch.argv, launch.cwd, env, self.marker, launch.keep, os.getpid(), records)
                theirs.close()
                with suppress(BrokenPipeError), open(to_keeper, "wb", closefd=False) as file:
                    file.write(keeper_code.payload(*order))
                theirs.callback(os.close, to_keeper)
                os.set_blocking(self.orders, False)
            ours.pop_all()

    def facts(self) -> dict[str, str]:
        """Return the pid of the keeper, below which the whole tree lies. On Windows that is the child itself."""
        return {"keeper": str(self.process.pid)}
