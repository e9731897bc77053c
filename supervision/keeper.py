"""The keeper: a tiny process that starts one child, and sees to it that the child's whole tree ends.

It runs in a session of its own, so a kill of the adapter's process group misses it. It reads *orders* from one pipe:
what to start, then `k` to kill at once, or end of file to stop politely, which is also how it learns that the adapter
has died. It writes *reports* to another, one a line: `pid N`, then `exit N` or `error TEXT`. It exits with 0 once
the tree is gone. It is run as a script, and imports next to nothing until it has to sweep.
"""

import marshal
import os
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # `signal` pulls in `enum`, which doubles this program's start-up time.

TERMINATE_AFTER = 2.0
KILL_AFTER = 3.0
PR_SET_CHILD_SUBREAPER = 36


def become_subreaper() -> bool:
    """On Linux, inherit the orphans among our descendants, so that none can slip out of the tree."""
    if sys.platform != "linux":
        return False
    import ctypes

    return bool(ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


class Keeper:
    def __init__(self, orders: int, reports: int) -> None:
        self.orders, self.reports = orders, reports
        self.child: int | None = None
        self.wake, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, lambda *_: None)
        for descriptor in (orders, reports):
            os.set_inheritable(descriptor, False)

    def run(self) -> None:
        argv, cwd, env, marker, keep = marshal.loads(self.read(int(self.read(10))))
        sees_all = become_subreaper()
        self.start(argv, cwd, env)
        deadline = self.watch()
        if sees_all and not has_children():
            return
        import site

        site.main()
        from acptree.supervision.sweep import sweep

        sweep(marker, keep, children=lambda pid: True, kill_at=deadline, reap=self.reap, child=self.child)

    def read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            data += os.read(self.orders, size - len(data)) or sys.exit(0)
        return data

    def report(self, text: str) -> None:
        try:  # noqa: SIM105 (contextlib is slow to import)
            os.write(self.reports, text.encode(errors="replace") + b"\n")
        except ConnectionError:
            pass

    def start(self, argv: tuple[str, ...], cwd: str, env: dict[str, str]) -> None:
        try:
            os.chdir(cwd)
            os.environ["PATH"] = env.get("PATH", os.defpath)
            ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
            # A group, since Pythons that are built for old systems, such as conda's, refuse `setsid` here.
            self.child = os.posix_spawnp(argv[0], argv, env, setpgroup=0, setsigdef=ignored_by_python)
            self.report(f"pid {self.child}")
        except (OSError, ValueError) as error:
            self.report(f"error {error}")
        # The child's pipes must close when it ends, and its folder must stay free to be removed or unmounted.
        null = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(null, descriptor)
        os.chdir("/")

    def watch(self) -> float:
        """Wait until the child exits or must be made to. Returns the time at which whatever is left is killed."""
        terminate_at = None
        sources = [self.orders, self.wake]
        while self.child is not None:
            timeout = None if terminate_at is None else max(0.0, terminate_at - time.monotonic())
            ready = wait_readable(sources, timeout)
            if not ready:
                break
            told_to_stop = self.wake in ready and set(os.read(self.wake, 4096)) != {signal.SIGCHLD}
            if self.orders in ready:
                sources.remove(self.orders)
                told_to_stop = True
                if os.read(self.orders, 1) == b"k":
                    os.kill(self.child, signal.SIGKILL)
            if told_to_stop and terminate_at is None:
                terminate_at = time.monotonic() + TERMINATE_AFTER
            self.reap()
        return time.monotonic() + KILL_AFTER - TERMINATE_AFTER

    def reap(self) -> None:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.child:
                    self.child = None
                    self.report(f"exit {os.waitstatus_to_exitcode(ended[1])}")
        except ChildProcessError:
            pass


def wait_readable(descriptors: list[int], timeout: float | None) -> list[int]:
    # `select` refuses descriptors above 1023, and ours keep the numbers that they had in the adapter.
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poller.poll(None if timeout is None else timeout * 1000)]


if __name__ == "__main__":
    Keeper(int(sys.argv[1]), int(sys.argv[2])).run()
    os._exit(0)
