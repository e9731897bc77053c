"""One writer for each stored thread."""

import os
from contextlib import suppress
from pathlib import Path

import filelock

from acptree.protocol.errors import Failure
from acptree.runtimes.storage import file_name, make_private_folder, write_private


class Claim:
    """The right to write one thread. The system holds it for us, so an owner that dies blocks nobody."""

    def __init__(self, folder: Path, thread_id: str) -> None:
        """Take the claim at once, or raise a Failure that names the process that has it."""
        make_private_folder(folder)
        self._path = folder / file_name(thread_id, ".lock")
        self._owner = folder / file_name(thread_id, ".owner")
        self._lock = filelock.FileLock(self._path, mode=0o600, thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            owner = "unknown"
            with suppress(OSError):
                owner = self._owner.read_text()
            message = f"Thread {thread_id} is open in another acptree (process {owner}). Close it there first."
            raise Failure("threadLocked", message, sessionId=thread_id) from None
        with suppress(OSError):
            write_private(self._owner, str(os.getpid()).encode())

    def release(self) -> None:
        if self._lock.is_locked:
            with suppress(OSError):
                self._owner.unlink()
                # While it is still held, so that filelock turns away whoever has just opened it. Windows refuses.
                self._path.unlink()
            self._lock.release()

    def __enter__(self) -> "Claim":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
