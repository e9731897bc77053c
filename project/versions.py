"""One path at one moment: its kind, its bytes and its whole mode."""

import enum
import hashlib
import os
import stat
import sys
import time
from functools import partial
from typing import NamedTuple

from acptree.project.paths import child, is_true, stored_name

LARGEST_FILE = 8 << 20
DIGEST_LENGTH = 40

# The stamp of a file that must be read again, whatever its times say.
UNSETTLED = 0

_UNREAD = "~"
_LOWEST_63_BITS = (1 << 63) - 1
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class Kind(enum.StrEnum):
    FILE = "file"
    LINK = "link"
    FOLDER = "folder"


class Version(NamedTuple):
    """What a path holds at one moment. Where there is nothing at a path, None stands in the place of a version."""

    kind: Kind
    mode: int
    digest: str  # git's id for the bytes, or for where a link leads. A folder has none.

    @property
    def unread(self) -> bool:
        """Whether the entry is known only by its size and times, as a large file or an ignored folder is."""
        return self.digest.startswith(_UNREAD)

    @property
    def has_bytes(self) -> bool:
        return self.kind is not Kind.FOLDER and not self.unread


def encode(version: Version | None) -> str | None:
    return f"{version.kind} {version.mode} {version.digest}" if version else None


def decode(text: str | None) -> Version | None:
    if text is None:
        return None
    kind, mode, digest = text.split(" ")
    return Version(Kind(kind), int(mode), digest)


def same_bytes(one: Version | None, other: Version | None) -> bool:
    """Return whether two versions differ at most in their modes."""
    if one is None or other is None:
        return one is other
    return one.kind is other.kind and one.digest == other.digest


def digest_of(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()


def kind_of(status: os.stat_result) -> Kind | None:
    """Return an entry's kind, or None for what the journal passes over, such as a socket or a Windows junction."""
    if stat.S_ISREG(status.st_mode):
        return Kind.FILE
    if stat.S_ISDIR(status.st_mode) and not getattr(status, "st_reparse_tag", 0):
        return Kind.FOLDER
    return Kind.LINK if stat.S_ISLNK(status.st_mode) else None


def version_of(path: str, status: os.stat_result, data: bytes | None) -> Version:
    """Return the version of an entry with these bytes.

    Without them it is unread, and keeps its digest through a rename.
    """
    kind = kind_of(status) or Kind.FILE
    mode = 0 if kind is Kind.LINK else stat.S_IMODE(status.st_mode)
    if data is not None:
        return Version(kind, mode, "" if kind is Kind.FOLDER else digest_of(data))
    if kind is Kind.FOLDER:
        # A new folder can get the inode of one that was just deleted.
        return Version(kind, mode, f"{_UNREAD}{status.st_ino}:{born_at(path, status)}")
    return Version(kind, mode, f"{_UNREAD}{status.st_ino}:{status.st_size}:{status.st_mtime_ns}")


def unknown_file() -> Version:
    """Return the version of a file that was there, and that nobody looked at."""
    return Version(Kind.FILE, 0, _UNREAD)


def inode_of(status: os.stat_result) -> int:
    return status.st_ino & _LOWEST_63_BITS


def stamp_of(status: os.stat_result) -> int:
    """Return a number that changes whenever the file does, so that a file with its old stamp need not be read."""
    if sys.platform == "win32":
        # A listing there has no inodes, and guesses the executable bits in another way than `lstat`.
        return hash((status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_mode & ~0o111))
    return hash((status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino, status.st_mode))


def changed_at(status: os.stat_result) -> float:
    """Return when an entry last changed. On Windows `st_ctime` is the time of its creation."""
    return max(status.st_mtime, status.st_ctime) if sys.platform == "win32" else status.st_ctime


def born_at(path: str, status: os.stat_result) -> float | None:
    """Return when an entry was made, or None if that is not known."""
    born: float | None = getattr(status, "st_birthtime", None)
    if sys.platform == "linux":
        from acptree.project.linux import birth_time

        born = birth_time(path)
    elif sys.platform == "win32":
        born = None  # Windows gives a new file the birth time of one that had its name a moment ago.
    return born


def clock_error(status: os.stat_result) -> float:
    """Return how far a file's times can lag behind the clock. Some file systems keep only every other second."""
    return 2.0 if status.st_mtime.is_integer() and status.st_ctime.is_integer() else 0.02


def settled_stamp(status: os.stat_result, read_at: float) -> int:
    """Return a file's stamp, or UNSETTLED if the file changed just before it was read.

    Such a file may change again and keep its times.
    """
    return stamp_of(status) if changed_at(status) < read_at - clock_error(status) else UNSETTLED


def status_of(path: str) -> os.stat_result | None:
    """Return the status of a path, or None if nothing is there.

    The result is also None for a path that leads through a link, or that the disk spells in another letter case.
    """
    folder, name = os.path.split(path)
    return status_in(folder, name) if is_true(folder) else None


def status_in(folder: str, name: str) -> os.stat_result | None:
    """Return an entry's status as `status_of` does, for a folder whose path is known to be true."""
    try:
        status = os.lstat(child(folder, name))
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status if stored_name(folder, name) == name else None


def read(path: str, status: os.stat_result) -> bytes | None:
    """Return the bytes of an entry, which for a folder are empty, or None if it is too large or cannot be read."""
    kind = kind_of(status)
    try:
        if kind is Kind.LINK:
            return os.fsencode(os.readlink(path))
        if kind is Kind.FILE and status.st_size <= LARGEST_FILE:
            descriptor = os.open(path, _READ_FLAGS)
            try:
                data = os.read(descriptor, status.st_size + 1)
                if len(data) != status.st_size:
                    data += b"".join(iter(partial(os.read, descriptor, 1 << 20), b""))
                return data
            finally:
                os.close(descriptor)
    except OSError:
        return None
    return b"" if kind is Kind.FOLDER else None


def version_on_disk(path: str) -> Version | None:
    status = status_of(path)
    return version_of(path, status, read(path, status)) if status else None


def last_change(path: str) -> float:
    """Return when a path last changed. For a path that has gone, that is when the nearest folder above it did."""
    while True:
        try:
            return changed_at(os.lstat(path))
        except OSError:
            if os.path.dirname(path) == path:
                return time.time()
            path = os.path.dirname(path)
