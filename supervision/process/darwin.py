"""The processes of macOS, from sysctl and libproc. Part of the keeper, and bound by its rule on imports."""

import ctypes
import os
import select
import sys
import time

from acptree.supervision.process.system import Process, System

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

KERN_PROC_PID = (1, 14, 1)
KERN_PROCARGS2 = (1, 49)
LONGEST_ARGUMENTS = 1 << 20  # ARG_MAX since macOS 11
KINFO_PROC_SIZE = 648
SZOMB = 5
PROC_PIDVNODEPATHINFO = 9
VNODEPATHINFO_SIZE = 2352
FOLDER_OFFSET = 152
LAUNCHD = 1


def _number(data: bytes, offset: int, size: int = 4) -> int:
    return int.from_bytes(data[offset : offset + size], "little")


def _text(data: bytes) -> str:
    return os.fsdecode(data.partition(b"\0")[0])


class Darwin(System):
    def __init__(self, libc: "Any", events: "Any") -> None:
        """Set up the calls into the system. `events` is the `select` module."""
        self._libc = libc
        self._events = events
        self._queue = events.kqueue()
        self.forks = self._queue.fileno()

    @classmethod
    def here(cls) -> "Darwin":
        return cls(ctypes.CDLL(None), select)

    def now(self) -> int:
        return time.time_ns() // 1_000_000

    def namespace(self) -> str:
        return sys.platform

    def boot(self) -> str:
        buffer = ctypes.create_string_buffer(64)
        size = ctypes.pointer(ctypes.c_size_t(64))
        self._libc.sysctlbyname(b"kern.bootsessionuuid", buffer, size, None, ctypes.c_size_t(0))
        return _text(buffer.raw)

    def _sysctl(self, name: tuple[int, ...], room: int) -> bytes:
        buffer = ctypes.create_string_buffer(room)
        size = ctypes.c_size_t(room)
        words = (ctypes.c_int * len(name))(*name)
        failed = self._libc.sysctl(words, len(name), buffer, ctypes.pointer(size), None, ctypes.c_size_t(0))
        return b"" if failed else ctypes.string_at(buffer, size.value)

    def pids(self) -> set[int]:
        count = max(0, self._libc.proc_listallpids(None, 0))
        found = (ctypes.c_int * (count + 256))()
        count = max(0, self._libc.proc_listallpids(found, ctypes.sizeof(found)))
        return set(found[:count]) - {0}

    def process(self, pid: int) -> Process | None:
        info = self._sysctl((*KERN_PROC_PID, pid), KINFO_PROC_SIZE)
        if len(info) < KINFO_PROC_SIZE or _number(info, 40) != pid:
            return None
        try:
            session = os.getsid(pid)
        except OSError:
            session = 0
        started = _number(info, 0, 8) * 1000 + _number(info, 8) // 1000
        parent = _number(info, 560)
        group = _number(info, 564)
        return Process(pid, parent, group, session, started, _text(info[243:260]), info[36] == SZOMB)

    def program(self, pid: int) -> str:
        buffer = ctypes.create_string_buffer(4096)
        return _text(buffer.raw) if self._libc.proc_pidpath(pid, buffer, len(buffer)) > 0 else ""

    def arguments(self, pid: int) -> list[str]:
        # The block has the count, the program's path, padding, the arguments, and the environment if we may see it.
        block = self.environment(pid)
        words = block[4:].partition(b"\0")[2].lstrip(b"\0").split(b"\0")
        return [os.fsdecode(word) for word in words[: _number(block, 0)]]

    def environment(self, pid: int) -> bytes:
        return self._sysctl((*KERN_PROCARGS2, pid), LONGEST_ARGUMENTS)

    def folder(self, pid: int) -> str:
        buffer = ctypes.create_string_buffer(VNODEPATHINFO_SIZE)
        size = self._libc.proc_pidinfo(pid, PROC_PIDVNODEPATHINFO, ctypes.c_uint64(0), buffer, len(buffer))
        return _text(buffer.raw[FOLDER_OFFSET:]) if size > 0 else ""

    def watch_forks(self, pids: list[int]) -> bool:
        events = self._events
        for pid in pids:
            flags = events.KQ_EV_ADD | events.KQ_EV_CLEAR
            try:
                self._queue.control([events.kevent(pid, events.KQ_FILTER_PROC, flags, events.KQ_NOTE_FORK)], 0, 0)
            except OSError:
                continue  # It has gone, or is another user's.
        return bool(self._queue.control(None, 1024, 0))

    def opened_by_desktop(self, process: Process) -> bool:
        # `open` hands its environment on. Python runs from a bundle too, but nobody opens that.
        bundle, found, _ = self.program(process.pid).rpartition(".app/Contents/MacOS/")
        return process.parent == LAUNCHD and bool(found) and not bundle.endswith("/Python")
