"""Holds: shared locks on a file, which the system drops when their last descriptor closes."""

import os
import sys
import time

# `is_held` takes the file for itself for a moment.
PROBE_SECONDS = 1.0


def take_hold(path: str | os.PathLike[str]) -> int:
    """Hold a file, which is created if it is missing, and return the descriptor. Raises OSError."""
    deadline = time.monotonic() + PROBE_SECONDS
    while True:
        try:
            return _open_shared(path)
        except _BUSY:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.001)


if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _BUSY = PermissionError
    GENERIC_READ = 0x80000000
    OPEN_EXISTING = 3
    SHARING_VIOLATION = 32
    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel32.CreateFileW.restype = ctypes.c_ssize_t

    def _open_shared(path: str | os.PathLike[str]) -> int:
        return os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)

    def is_held(path: str | os.PathLike[str]) -> bool:
        """Return whether any process holds the file. It never waits."""
        handle = _kernel32.CreateFileW(os.fspath(path), wintypes.DWORD(GENERIC_READ), 0, None, OPEN_EXISTING, 0, None)
        if handle == -1:
            return ctypes.get_last_error() == SHARING_VIOLATION
        _kernel32.CloseHandle(wintypes.HANDLE(handle))
        return False

else:
    import fcntl

    _BUSY = BlockingIOError

    def _open_locked(path: str | os.PathLike[str], flags: int, lock: int) -> int:
        descriptor = os.open(path, os.O_RDWR | flags, 0o600)
        try:
            fcntl.flock(descriptor, lock | fcntl.LOCK_NB)
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def _open_shared(path: str | os.PathLike[str]) -> int:
        return _open_locked(path, os.O_CREAT, fcntl.LOCK_SH)

    def is_held(path: str | os.PathLike[str]) -> bool:
        """Return whether any process holds the file. It never waits, and raises OSError if it cannot tell."""
        try:
            os.close(_open_locked(path, 0, fcntl.LOCK_EX))
        except BlockingIOError:
            return True
        except (FileNotFoundError, NotADirectoryError):
            pass
        return False
