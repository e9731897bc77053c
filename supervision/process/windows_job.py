"""Windows: a Job object that holds a child's whole tree, and kills it when its last handle closes."""

import ctypes
import subprocess
import sys
from collections.abc import Mapping, Sequence

assert sys.platform == "win32"

from ctypes import wintypes  # noqa: E402

CREATE_SUSPENDED = 0x4
EXTENDED_LIMIT_INFORMATION = 9
KILL_ON_JOB_CLOSE = 0x2000

kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
kernel32.CreateJobObjectW.restype = wintypes.HANDLE


class Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with only the field that we set named."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("process_limit", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", wintypes.DWORD * 2),
        ("io", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


def _check(result: int | None) -> None:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())


class Job:
    def __init__(self) -> None:
        self._handle = wintypes.HANDLE(kernel32.CreateJobObjectW(None, None))
        _check(self._handle.value)
        limits = Limits(flags=KILL_ON_JOB_CLOSE)
        size = ctypes.sizeof(limits)
        _check(kernel32.SetInformationJobObject(self._handle, EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), size))

    def start(
        self, argv: Sequence[str], cwd: str, env: Mapping[str, str], pipes: tuple[int, int, int]
    ) -> subprocess.Popen[bytes]:
        # Suspended, so that it cannot start anything before it is in the job.
        flags = CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW
        process = subprocess.Popen(
            argv, cwd=cwd, env=env, stdin=pipes[0], stdout=pipes[1], stderr=pipes[2], creationflags=flags
        )
        handle = wintypes.HANDLE(int(vars(process)["_handle"]))
        try:
            _check(kernel32.AssignProcessToJobObject(self._handle, handle))
            _check(ctypes.WinDLL("ntdll").NtResumeProcess(handle) == 0)
        except OSError:
            process.kill()
            raise
        return process

    def close(self) -> None:
        """Kill everything in the job."""
        if self._handle.value:
            kernel32.TerminateJobObject(self._handle, 1)
            kernel32.CloseHandle(self._handle)
            self._handle = wintypes.HANDLE()
