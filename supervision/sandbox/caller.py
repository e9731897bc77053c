"""The process behind a system call, as the holder sees it: its arguments, and the places that they name.

A path is read once and looked up once, into a handle on its folder. What is judged is that handle's real path, and the
work is done through the same handle, so no link and no second thread can come between the two.
"""

import ctypes
import errno
import os
import re
import stat
from contextlib import ExitStack, suppress
from typing import NamedTuple

from acptree.supervision.sandbox import seccomp

HERE = -100  # AT_FDCWD
LONGEST_PATH = 4096
MOST_LINKS = 40
_FIRST_TERMINAL = 136  # the major number of /dev/pts

# These mean something else to each process, so we must not look them up as they are.
_OWN_LINK = re.compile(r"(?:/dev|/proc/(?:self|thread-self))/(fd/\d+|cwd)(/.*)?", re.DOTALL)
# The text of such a link is no path if it stands for a pipe, or for a file that has been removed.
_DESCRIPTOR = re.compile(r"(/proc/\d+)(?:/task/\d+)?/fd/\d+")
_OWN_SETTING = re.compile(r"/proc/(?:self|thread-self)/((?:task/\d+/)?(?:comm|oom_score_adj))")


class Entry(NamedTuple):
    """A name in a folder, which may not exist yet."""

    folder: int
    name: str
    path: str  # the real one

    def status(self) -> os.stat_result | None:
        try:
            return os.stat(self.name, dir_fd=self.folder, follow_symlinks=False)
        except FileNotFoundError:
            return None


class File(NamedTuple):
    """Something that exists. It can be opened through `handle`."""

    handle: str
    path: str | None  # the real one, or None for what is in no folder, such as a pipe
    status: os.stat_result


class Caller(ExitStack):
    """Leaving its block closes the handles that it has made."""

    def __init__(self, pid: int) -> None:
        super().__init__()
        self._proc = f"/proc/{pid}"

    def _kept(self, descriptor: int) -> int:
        self.callback(os.close, descriptor)
        return descriptor

    def _read(self, name: str, size: int, at: int = 0) -> bytes:
        return os.pread(self._kept(os.open(f"{self._proc}/{name}", os.O_RDONLY)), size, at)

    def text_at(self, address: int) -> str:
        try:
            text, end, _ = self._read("mem", LONGEST_PATH, address).partition(b"\0")
        except (OSError, OverflowError):
            raise OSError(errno.EFAULT, "") from None
        if not end:
            raise OSError(errno.ENAMETOOLONG, "")
        return os.fsdecode(text)

    def bytes_at(self, address: int, size: int) -> bytes:
        with suppress(OSError, OverflowError):
            data = self._read("mem", size, address)
            if len(data) == size:
                return data
        raise OSError(errno.EFAULT, "")

    def descriptor(self, number: int) -> int:
        """Return a copy of one of the caller's descriptors."""
        process = int(self._read("status", 512).partition(b"\nTgid:")[2].split()[0])
        return self._kept(seccomp.copy_descriptor(process, number))

    def device_of(self, found: File) -> int | None:
        """Return the device of the file system that holds a file."""
        with open(found.handle.replace("/fd/", "/fdinfo/"), "rb") as facts:
            mount = facts.read().partition(b"mnt_id:")[2].split()[0]
        with open(f"{self._proc}/mountinfo", "rb") as table:
            devices = (row[2].split(b":") for row in map(bytes.split, table) if row[0] == mount)
            return next((os.makedev(int(major), int(minor)) for major, minor in devices), None)

    def adopt_umask(self) -> None:
        status = self._read("status", 256)
        os.umask(int(status.partition(b"\nUmask:")[2][:5], 8))

    def has_signal(self) -> bool:
        """Return whether a signal waits for this thread. One for its whole process goes to the first thread."""
        lines = self._read("status", 1 << 16).splitlines()
        status = {name: value for name, _, value in (line.partition(b":") for line in lines)}
        pending = int(status[b"SigPnd"], 16)
        if status[b"Pid"] == status[b"Tgid"]:
            pending |= int(status[b"ShdPnd"], 16)
        return bool(pending & ~int(status[b"SigBlk"], 16))

    def absolute(self, folder: int, path: str) -> str:
        """Return a path that may be relative to one of the caller's descriptors as one from its root."""
        if not path:
            raise OSError(errno.ENOENT, "")
        if path.startswith("/"):
            return path
        folder = ctypes.c_int(folder).value
        return self._from_link("cwd" if folder == HERE else f"fd/{folder}", path)

    def _from_link(self, link: str, path: str) -> str:
        """Return a path that begins at the folder behind one of the caller's links in /proc as one from its root."""
        try:
            folder = os.readlink(f"{self._proc}/{link}")
        except FileNotFoundError:
            raise OSError(errno.EBADF, "") from None
        if not folder.startswith("/"):
            raise OSError(errno.ENOTDIR, "")
        if folder.endswith(" (deleted)") and not os.stat(f"{self._proc}/{link}").st_nlink:
            # Nothing is in a folder that has been removed, but a path can still lead out of it.
            first, _, rest = path.partition("/")
            if first != "..":
                raise OSError(errno.ENOENT, "")
            return f"{os.path.dirname(folder)}/{rest}"
        return f"{folder}/{path}"

    def entry(self, path: str) -> Entry:
        """Look up an absolute path, all but its last name."""
        own = _OWN_LINK.fullmatch(path)
        if own and own[2]:
            path = self._from_link(own[1], own[2][1:])
        above, _, name = path.rstrip("/").rpartition("/")
        root = self._kept(os.open(f"{self._proc}/root", os.O_PATH))
        folder = self._kept(seccomp.find_folder(root, above or "/"))
        real = os.path.normpath(os.path.join(os.readlink(f"/proc/self/fd/{folder}"), name))
        return Entry(folder, name or ".", real)

    def followed(self, path: str, *, follow: bool = True) -> File | Entry:
        """Look up an absolute path whole. The result is an Entry if nothing is there."""
        must_be_folder = False
        for _ in range(MOST_LINKS):
            must_be_folder = must_be_folder or path.endswith("/")
            own = _OWN_LINK.fullmatch(path)
            if own and not own[2]:
                return self.behind(own[1])
            setting = _OWN_SETTING.fullmatch(path)
            if setting:
                return self.behind(setting[1])._replace(path=None)
            entry = self.entry(self._terminal() if path == "/dev/tty" else path)
            try:
                found = self._file(os.open(entry.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=entry.folder))
            except FileNotFoundError:
                if must_be_folder:
                    raise
                return entry
            if not ((follow or must_be_folder) and stat.S_ISLNK(found.status.st_mode)):
                if must_be_folder and not stat.S_ISDIR(found.status.st_mode):
                    raise OSError(errno.ENOTDIR, "")
                return found
            descriptor = _DESCRIPTOR.fullmatch(entry.path)
            if descriptor:
                self._require_same_command(descriptor[1])
                return self._file(os.open(entry.name, os.O_PATH, dir_fd=entry.folder))
            path = os.path.join(os.path.dirname(entry.path), os.readlink(entry.name, dir_fd=entry.folder))
        raise OSError(errno.ELOOP, "")

    def _require_same_command(self, process: str) -> None:
        """The holder can open the descriptors of every process, also its own. The caller could not."""
        if os.readlink(f"{process}/ns/user") != os.readlink(f"{self._proc}/ns/user"):
            raise OSError(errno.EACCES, "")

    def behind(self, link: str) -> File:
        """Return what one of the caller's own links in /proc stands for, such as `fd/1`."""
        return self._file(os.open(f"{self._proc}/{link}", os.O_PATH))

    def _file(self, descriptor: int) -> File:
        handle = f"/proc/self/fd/{self._kept(descriptor)}"
        path = os.readlink(handle)
        status = os.fstat(descriptor)
        return File(handle, path if path.startswith("/") and status.st_nlink else None, status)

    def _terminal(self) -> str:
        device = int(self._read("stat", 512).rpartition(b")")[2].split()[4])
        if os.major(device) != _FIRST_TERMINAL:
            raise OSError(errno.ENXIO, "")
        return f"/dev/pts/{os.minor(device)}"
