"""Linux's processes, from /proc. Part of the keeper, and bound by its rule on imports."""

import os
import resource
import time

from acptree.supervision.process.system import Process, System

PR_SET_CHILD_SUBREAPER = 36
# A limit that every process inherits, and that Linux has not enforced since 2.4. A huge one can carry a number.
RLIMIT_LOCKS = 10
# Out of 1000. The out-of-memory killer then reckons as if a process held this further share of all memory.
OOM_HANDICAP = 500


def _as_limit(marker: str) -> int:
    return 1 << 62 | int.from_bytes(marker.encode()) % ((1 << 61) - 1)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def _link(path: str) -> str:
    try:
        return os.readlink(path).removesuffix(" (deleted)")
    except OSError:
        return ""


class Linux(System):
    def __init__(self) -> None:
        self._ticks = os.sysconf("SC_CLK_TCK")

    def now(self) -> int:
        return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1_000_000

    def namespace(self) -> str:
        return _link("/proc/self/ns/pid") or "linux"

    def boot(self) -> str:
        return _read("/proc/sys/kernel/random/boot_id").decode().strip()

    def pids(self) -> set[int]:
        return {int(name) for name in os.listdir("/proc") if name.isdecimal()}

    def process(self, pid: int) -> Process | None:
        head, _, tail = _read(f"/proc/{pid}/stat").rpartition(b")")
        fields = tail.split(maxsplit=20)
        if len(fields) < 20:
            return None
        # A process whose first thread has ended looks like a zombie.
        zombie = fields[0] in b"ZX" and int(fields[17]) <= 1
        started = int(fields[19]) * 1000 // self._ticks
        name = os.fsdecode(head.partition(b"(")[2])
        return Process(pid, int(fields[1]), int(fields[2]), int(fields[3]), started, name, zombie)

    def program(self, pid: int) -> str:
        return _link(f"/proc/{pid}/exe")

    def arguments(self, pid: int) -> list[str]:
        return os.fsdecode(_read(f"/proc/{pid}/cmdline")).rstrip("\0").split("\0")

    def environment(self, pid: int) -> bytes:
        return _read(f"/proc/{pid}/environ")

    def folder(self, pid: int) -> str:
        return _link(f"/proc/{pid}/cwd")

    def stamp(self, marker: str | None) -> None:
        try:  # noqa: SIM105 (contextlib is slow to import)
            resource.setrlimit(RLIMIT_LOCKS, (_as_limit(marker) if marker else -1, -1))
        except (OSError, ValueError):
            pass

    def is_marked(self, pid: int, marker: str) -> bool:
        return super().is_marked(pid, marker) or b" %d " % _as_limit(marker) in _read(f"/proc/{pid}/limits")

    def make_expendable(self, pid: int) -> None:
        try:
            wanted = min(1000, int(_read("/proc/self/oom_score_adj")) + OOM_HANDICAP)
            if int(_read(f"/proc/{pid}/oom_score_adj")) < wanted:
                with open(f"/proc/{pid}/oom_score_adj", "wb", buffering=0) as file:
                    file.write(b"%d" % wanted)
        except (OSError, ValueError):
            pass

    def become_subreaper(self) -> bool:
        import ctypes

        return bool(ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


class Blindfolded(Linux):
    """Linux with no more to go on than macOS gives for Apple's own programs."""

    def environment(self, pid: int) -> bytes:
        return b""

    def stamp(self, marker: str | None) -> None:
        pass

    def become_subreaper(self) -> bool:
        return False
