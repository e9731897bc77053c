"""The keeper: a tiny process that starts one child, and sees to it that the child's whole tree ends.

It runs in a session of its own, so a kill of the adapter's process group misses it. It reads *orders* from one pipe:
`l` to look at the tree shortly, `k` to kill at once, or end of file to stop politely, which is also how it learns that
the adapter has died. It writes *reports* to a socket, one a line: `pid N`, then `exit N` or `error TEXT`. It exits with
0 once the tree is gone.

Its code comes from the adapter's memory (`keeper_code.py`), since acptree may be upgraded or removed while it runs. So
its modules import only one another and the few that Python starts quickly, and nothing after the child has started.
"""

import os
import select
import time

from acptree.supervision.process.local import local_system
from acptree.supervision.process.members import Members
from acptree.supervision.process.record import NOTES, Record, record_path
from acptree.supervision.process.sweep import sweep

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # `signal` pulls in `enum`, which doubles this program's start-up time.

TERMINATE_AFTER = 2.0
KILL_AFTER = 3.0
LOOK_AFTER = 0.1
# While a build forks without pause, looking takes at most one part in this many of our time.
LOOKING_SHARE = 10
NEVER = float("inf")


class Keeper:
    def __init__(self, orders: int, reports: int, marker: str, keep: frozenset[str], cwd: str) -> None:
        self.orders = orders
        self.reports = reports
        self.child: int | None = None
        self.system = local_system()
        self.sees_all = self.system.become_subreaper()
        self.members = Members(self.system, marker, keep, cwd)
        self.members.adopted = lambda process: process.parent == os.getpid()
        self.record: Record | None = None
        self.look_at = 0.0
        self.rested_at = 0.0
        self.watched: set[tuple[int, int]] = set()
        self.jobs: set[tuple[int, int]] = set()  # what has left the child's group, as its commands do
        self.wake, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, lambda *_: None)
        for descriptor in (orders, reports):
            os.set_inheritable(descriptor, False)

    def run(self, argv: tuple[str, ...], env: dict[str, str], adapter: int, records: str | None) -> None:
        path = records and record_path(records, os.getpid(), self.members.marker)
        self.system.stamp(self.members.marker)
        self.start(argv, {**env, self.members.marker: path + NOTES if path else "1"})
        self.system.stamp(None)
        if path:
            parent, me = (self.system.process(pid) for pid in (adapter, os.getpid()))
            self.record = Record(path, self.members, *(each.identity if each else (0, 0) for each in (parent, me)))
            self.record.create()
        self.watch()
        kill_at = time.monotonic() + KILL_AFTER - TERMINATE_AFTER
        self.members.note(os.getpid(), self.system.now())
        sweep(self.system, (self.record or self.members).find, kill_at=kill_at, surely_gone=self.surely_gone)
        self.reap()
        if self.record:
            self.record.remove()

    def report(self, text: str) -> None:
        try:  # noqa: SIM105 (contextlib is slow to import)
            os.write(self.reports, text.encode(errors="replace") + b"\n")
        except OSError:
            pass

    def start(self, argv: tuple[str, ...], env: dict[str, str]) -> None:
        try:
            os.chdir(self.members.project)
            os.environ["PATH"] = env.get("PATH", os.defpath)
            ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
            # A group, since Pythons that are built for old systems, such as conda's, refuse `setsid` here.
            self.child = os.posix_spawnp(argv[0], argv, env, setpgroup=0, setsigdef=ignored_by_python)
            self.report(f"pid {self.child}")
            self.members.child = self.child
            self.members.project = os.getcwd()
            for pid in (self.child, os.getpid()):
                self.members.note(pid, self.system.now())
        except (OSError, ValueError) as error:
            self.report(f"error {error}")
        # The child's pipes must close when it ends, and its folder must stay free to be removed or unmounted.
        null = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(null, descriptor)
        os.chdir("/")

    def watch(self) -> None:
        """Wait until the child exits or must be made to."""
        terminate_at = NEVER
        self.look_at = NEVER if self.sees_all else 0.0
        sources = [self.orders, self.wake]
        while self.child is not None and time.monotonic() < terminate_at:
            # A fork that is not yet dealt with keeps its descriptor readable.
            forks = [] if self.system.forks is None or self.look_at <= self.rested_at else [self.system.forks]
            ready = wait_readable(sources + forks, min(terminate_at, self.look_at) - time.monotonic())
            told_to_stop = self.wake in ready and set(os.read(self.wake, 4096)) != {signal.SIGCHLD}
            orders = os.read(self.orders, 4096) if self.orders in ready else None
            if orders == b"":
                sources.remove(self.orders)
                told_to_stop = True
            elif orders and b"k" in orders:
                self.kill(self.child)
            elif orders:
                self.look_at = min(self.look_at, time.monotonic() + LOOK_AFTER)
            if self.system.forks in ready:
                self.look_at = min(self.look_at, self.rested_at)
            if told_to_stop and terminate_at == NEVER:
                terminate_at = time.monotonic() + TERMINATE_AFTER
                self.look_at = 0.0
            if time.monotonic() >= self.look_at:
                self.look()
            self.reap()

    def kill(self, child: int) -> None:
        # The tree is listed first, while the child's commands can still be traced to it.
        try:
            os.kill(child, signal.SIGSTOP)
            self.look()
            os.kill(child, signal.SIGKILL)
        except PermissionError:
            return

    def look(self) -> None:
        """Remember the tree as it is now, for a time when its members can no longer be traced to us."""
        began = time.process_time()
        # An engine that was started ahead of time moves to its project later.
        folder = self.system.folder(self.members.child)
        if folder not in ("", "/"):
            self.members.project = folder
        self.members.note(os.getpid(), self.system.now())
        if self.record:
            self.record.read_notes()
        tree = self.members.look()
        jobs = {each.identity for each in tree if each.group not in (self.members.child, os.getpid())}
        for pid, _ in jobs - self.jobs:
            self.system.make_expendable(pid)
        self.jobs = jobs
        if self.record:
            self.record.take_in_nested(tree)
            self.record.save()
        now = time.monotonic()
        self.rested_at = now + (time.process_time() - began) * LOOKING_SHARE
        if self.system.forks is None:
            self.look_at = NEVER if self.sees_all else max(now + LOOK_AFTER, self.rested_at)
            return
        before = self.watched
        self.watched = {process.identity for process in tree}
        new = [pid for pid, _ in self.watched - before]
        # Whatever forked while we looked, or before we watched it, takes another look.
        missed = self.system.watch_forks(new)
        self.look_at = self.rested_at if new or missed else NEVER

    def reap(self) -> bool:
        """Collect the children that have ended, and return whether any is left."""
        try:
            while True:
                ended = os.waitpid(-1, os.WNOHANG)
                if not ended[0]:
                    break
                if ended[0] == self.child:
                    self.child = None
                    self.report(f"exit {os.waitstatus_to_exitcode(ended[1])}")
        except ChildProcessError:
            return False
        return True

    def surely_gone(self) -> bool:
        return not self.reap() and self.sees_all


def wait_readable(descriptors: list[int], seconds: float) -> list[int]:
    # `select` refuses descriptors above 1023, and ours keep the numbers that they had in the adapter.
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poller.poll(None if seconds == NEVER else max(0.0, seconds) * 1000)]


def main(
    orders: int,
    reports: int,
    argv: tuple[str, ...],
    cwd: str,
    env: dict[str, str],
    marker: str,
    keep: frozenset[str],
    adapter: int,
    records: str | None,
) -> None:
    Keeper(orders, reports, marker, keep, cwd).run(argv, env, adapter, records)
    os._exit(0)
