"""One file at one moment."""

import hashlib
import os
import stat
from collections.abc import Callable
from typing import NamedTuple

LARGEST_FILE = 8 << 20

FILE, EXECUTABLE, LINK = "file", "executable", "link"


class Version(NamedTuple):
    """Where there is no file, there is None in its place."""

    kind: str
    digest: str


class Contents(NamedTuple):
    kind: str
    data: bytes  # for a link, where it leads
    permissions: int | None = None

    @property
    def version(self) -> Version:
        return Version(self.kind, hashlib.sha256(self.data).hexdigest())


class NotCovered(Exception):
    """The file is too large, cannot be read, or is no file or link."""


def status_of(path: str, real: Callable[[str], str] = os.path.realpath) -> os.stat_result | None:
    """None for a folder too, and for a file that is reached only through a link which has replaced its folder."""
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    folder = os.path.dirname(path)
    return None if stat.S_ISDIR(status.st_mode) or real(folder) != folder else status


def read(path: str, real: Callable[[str], str] = os.path.realpath) -> Contents | None:
    """`path` has no link among its folders. Raises NotCovered."""
    try:
        if (status := status_of(path, real)) is None:
            return None
        if stat.S_ISLNK(status.st_mode):
            return Contents(LINK, os.fsencode(os.readlink(path)))
        if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_FILE:
            raise NotCovered
        with open(path, "rb") as file:
            kind = EXECUTABLE if status.st_mode & stat.S_IXUSR else FILE
            return Contents(kind, file.read(), stat.S_IMODE(status.st_mode))
    except OSError as error:
        raise NotCovered from error


def version_of(contents: Contents | None) -> Version | None:
    return contents and contents.version
