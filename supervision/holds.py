"""Holds: shared locks on a file, which the system drops when their last descriptor closes."""

import os
import sys
import time

# `is_held` takes the file for itself for a moment.
PROBE_SECONDS = 1.0


def take_hold(path: str | os.PathLike[str]) -> int:
    """A descriptor that holds the file, which is created if it is missing. Raises OSError."""
    deadline = time.monotonic() + PROBE_SECONDS
    while True:
        try:
            return _open_shared(path)
        except _BUSY:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.001)


if sys.platform == "win32":
    import _winapi

    _BUSY = PermissionError
    SHARING_VIOLATION = 32

    def _open_shared(path: str | os.PathLike[str]) -> int:
        return os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)

    def is_held(path: str | os.PathLike[str]) -> bool:
        """Whether any process holds the file. It never waits."""
        try:
            handle = _winapi.CreateFile(os.fspath(path), _winapi.GENERIC_READ, 0, 0, _winapi.OPEN_EXISTING, 0, 0)
        except OSError as error:
            return error.winerror == SHARING_VIOLATION
        _winapi.CloseHandle(handle)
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
        """Whether any process holds the file. It never waits."""
        try:
            os.close(_open_locked(path, 0, fcntl.LOCK_EX))
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False
