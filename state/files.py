"""Our own files: private, and written atomically."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import quote

from acptree.protocol.json_files import ABSENT
from acptree.protocol.jsonrpc.errors import is_shortage
from acptree.supervision.state_folder import state_path

log = logging.getLogger(__name__)


def state_folder() -> Path:
    return Path(state_path())


def file_name(thread_id: str, suffix: str) -> str:
    """Return a file name for a thread that stays inside its folder, whatever the id holds."""
    return quote(thread_id, safe="", errors="replace")[:200] + suffix


def exists(path: str | Path) -> bool:
    """Return whether a file is there. Raises OSError if the system cannot say, which `os.path.exists` would hide."""
    try:
        os.stat(path)
    except ABSENT:
        return False
    return True


@contextmanager
def passing_over_unreadable() -> Iterator[None]:
    """Leave one file of many out if it cannot be read. A shortage still raises, since that is no fault of the file."""
    try:
        yield
    except ABSENT:
        pass
    except OSError as error:
        if is_shortage(error):
            raise
        log.warning("A file that cannot be read is left out: %s", error)


def scan(folder: str | Path) -> list[os.DirEntry[str]]:
    """List a folder. A missing folder is empty, and an unreadable one raises, which `Path.glob` would hide."""
    try:
        return list(os.scandir(folder))
    except ABSENT:
        return []


def matching(folder: Path, pattern: str) -> list[Path]:
    return [Path(entry) for entry in scan(folder) if fnmatchcase(entry.name, pattern)]


def make_private_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def flush_to_drive(descriptor: int) -> None:
    """Return once what was written would survive a power cut."""
    if sys.platform == "darwin":
        import fcntl

        # There fsync leaves the data in the drive's cache. Some file systems offer nothing stronger.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def flush_folder(folder: Path) -> None:
    """Make a new name in a folder survive a power cut. Windows, and some file systems, cannot be asked."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            flush_to_drive(descriptor)
        finally:
            os.close(descriptor)


def flush_file(path: Path) -> None:
    """Make a file and its name survive a power cut."""
    with open(path, "r+b") as file:
        flush_to_drive(file.fileno())
    flush_folder(path.parent)


def write_private(path: Path, data: bytes, *, durable: bool = False) -> None:
    """Replace `path` in one step, or leave it as it was. If `durable`, the data is on disk when this returns."""
    make_private_folder(path.parent)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f"{path.stem}-", suffix=".tmp")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                flush_to_drive(descriptor)
        os.replace(temporary, path)
        if durable:
            flush_folder(path.parent)
    except OSError as error:
        with suppress(OSError):
            os.unlink(temporary)
        raise OSError(error.errno, error.strerror, str(path)) from None
