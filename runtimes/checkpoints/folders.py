"""Where each thread's checkpoints are, and keeping all of them together within bounds."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from acptree.runtimes.storage.files import file_name, scan, state_folder

KEPT_SECONDS = 30 * 24 * 3600
MOST_BYTES_IN_ALL = 2 << 30
# One that was used this lately may belong to a turn under way.
IN_USE_SECONDS = 3600


def folder_of(engine: str, thread_id: str) -> Path:
    return state_folder() / "checkpoints" / file_name(f"{engine}-{thread_id}", "")


def seen_file(engine: str, thread_id: str) -> Path:
    """Has what each file was when the thread last read or wrote it."""
    return state_folder() / engine / "seen" / file_name(thread_id, ".json")


def delete(engine: str, thread_id: str) -> None:
    seen_file(engine, thread_id).unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        shutil.rmtree(folder_of(engine, thread_id))


def delete_oldest() -> None:
    """The checkpoints of the threads that have been unused for longest go first."""
    found = []
    for entry in scan(state_folder() / "checkpoints"):
        with suppress(OSError):
            files = [os.lstat(os.path.join(top, name)) for top, _, names in os.walk(entry) for name in names]
            found.append((entry.stat().st_mtime, sum(file.st_size for file in files), entry.path))
    size = 0
    for used, its_size, path in sorted(found, reverse=True):
        size += its_size
        if time.time() - used > (IN_USE_SECONDS if size > MOST_BYTES_IN_ALL else KEPT_SECONDS):
            shutil.rmtree(path, ignore_errors=True)
