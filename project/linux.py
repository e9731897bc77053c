"""What Linux can tell about files and Python cannot: when a file was made, whether it is open, and what has changed."""

import ctypes
import os
import signal
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

_CURRENT_FOLDER = -100
_NO_FOLLOW = 0x100
_BIRTH_TIME = 0x800
_BIRTH_TIME_OFFSET = 80

# A change of contents or attributes, the close of a written file, both ends of a move, a creation and a deletion.
_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200
_ONLY_REAL_FOLDERS = 0x1000000 | 0x2000000
_NOT_DELETED_FILES = 0x4000000
_EVENTS_LOST = 0x2000 | 0x4000  # by an unmount or a full queue
_WATCH_ENDED = 0x8000
_EVENT = struct.Struct("iIII")

# ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS, F2FS and bcachefs. Another machine can change a shared disk unseen.
_LOCAL_FILE_SYSTEMS = {0xEF53, 0x58465342, 0x9123683E, 0x1021994, 0x794C7630, 0x2FC12FC1, 0xF2F52010, 0xCA451A4E}
# The user's editor needs watches too.
_SHARE_OF_WATCHES = 4


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def birth_time(path: str) -> float | None:
    """Return when a file was made, or None if the system or the disk does not record that."""
    found = ctypes.create_string_buffer(256)
    statx = getattr(_libc(), "statx", None)
    if statx is None or statx(_CURRENT_FOLDER, os.fsencode(path), _NO_FOLLOW, _BIRTH_TIME, found) != 0:
        return None
    if not struct.unpack_from("I", found)[0] & _BIRTH_TIME:
        return None
    seconds, nanoseconds = struct.unpack_from("qI", found, _BIRTH_TIME_OFFSET)
    return float(seconds + nanoseconds / 1e9) or None


def is_open_for_writing(path: str) -> bool:
    """Return whether any process is known to have a file open for writing.

    The kernel refuses a lease on such a file. It answers only the file's owner, and a shared disk refuses any lease.
    """
    import fcntl

    if _file_system(path) not in _LOCAL_FILE_SYSTEMS:
        return False
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError:
        return False
    try:
        # A writer that comes during the lease causes a signal. SIGIO would end us, while SIGURG is ignored.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False


def _file_system(path: str) -> int | None:
    """Return the number of the type of a path's file system, or None if the path has gone."""
    about = ctypes.create_string_buffer(256)
    if _libc().statfs(os.fsencode(path), about) != 0:
        return None
    number: int = struct.unpack_from("I", about)[0]
    return number


class Watcher:
    """Watches folders through inotify, which has queued a change by the time that the call which made it returns.

    It raises OSError where a change could go unreported.
    """

    def __init__(self) -> None:
        with open("/proc/sys/fs/inotify/max_user_watches") as limit:
            self._most = int(limit.read()) // _SHARE_OF_WATCHES
        self._descriptor: int = _libc().inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._descriptor < 0:
            raise OSError(ctypes.get_errno(), "inotify is not available")
        self._folders: dict[int, str] = {}

    def close(self) -> None:
        os.close(self._descriptor)

    def add(self, folder: str) -> None:
        """Watch the entries of one folder. A folder that has moved keeps its watch, under its new path."""
        path = os.fsencode(folder)
        file_system = _file_system(folder)
        if file_system is None:
            return  # The folder has gone, which its parent's watch reports.
        if file_system not in _LOCAL_FILE_SYSTEMS or len(self._folders) >= self._most:
            raise OSError(f"{folder} is on a shared disk, or is one folder too many")
        watch = _libc().inotify_add_watch(self._descriptor, path, _CHANGES | _ONLY_REAL_FOLDERS | _NOT_DELETED_FILES)
        if watch >= 0:
            self._folders[watch] = folder
        elif os.access(folder, os.R_OK) and os.path.isdir(folder):
            raise OSError(ctypes.get_errno(), "inotify refused a folder", folder)

    def changed(self) -> dict[str, set[str]] | None:
        """Return the names in each folder that have changed since the last call, or None if events were lost."""
        found: dict[str, set[str]] = {}
        complete = True
        for watch, mask, name in self._events():
            if mask & _EVENTS_LOST:
                complete = False
            elif mask & _WATCH_ENDED:
                self._folders.pop(watch, None)
            elif name and watch in self._folders:
                found.setdefault(self._folders[watch], set()).add(name)
        return found if complete else None

    def _events(self) -> Iterator[tuple[int, int, str]]:
        with suppress(BlockingIOError):
            # A program that writes without a pause must not keep us here, so one read takes the whole queue.
            data = os.read(self._descriptor, _queued_bytes(self._descriptor) or _EVENT.size + 256)
            at = 0
            while at < len(data):
                watch, mask, _, length = _EVENT.unpack_from(data, at)
                at += _EVENT.size + length
                yield watch, mask, os.fsdecode(data[at - length : at].rstrip(b"\0"))


def _queued_bytes(descriptor: int) -> int:
    import fcntl
    import termios

    count: int = struct.unpack("i", fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))[0]
    return count
