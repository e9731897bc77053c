"""The seccomp filter that hands a command's writes and connections to the holder, and the calls that answer them."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
from contextlib import suppress
from typing import NamedTuple

WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# The numbers on x86_64 and on aarch64, which lacks the older calls.
_NUMBERS = {
    "open": (2, None),
    "creat": (85, None),
    "openat": (257, 56),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "link": (86, None),
    "linkat": (265, 37),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "unlink": (87, None),
    "rmdir": (84, None),
    "unlinkat": (263, 35),
    "truncate": (76, 45),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "connect": (42, 203),
    "listen": (50, 201),
    "socket": (41, 198),
    "seccomp": (317, 277),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "io_uring_setup": (425, 425),
    "openat2": (437, 437),
    "pidfd_open": (434, 434),
    "pidfd_getfd": (438, 438),
    "fchmodat2": (452, 452),
}
# The first three would get round the filter, and programs fall back on older calls. The rest reach the user's keys.
_ABSENT = ("io_uring_setup", "openat2", "fchmodat2", "add_key", "request_key", "keyctl")
_FLAGS_ARGUMENT = {"open": 1, "openat": 2}
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_X32_CALLS = 0x40000000

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_IS_WAITING = 0x40082102
_GO_ON = 1
_WAKE_ON_THIS_CPU = 1
_IN_ROOT = 0x10

_libc = ctypes.CDLL(None, use_errno=True)
_machine = _ARCHITECTURES.get(os.uname().machine)
NUMBERS = {name: both[_machine[0]] for name, both in _NUMBERS.items() if _machine and both[_machine[0]]}
_NAMES = {number: name for name, number in NUMBERS.items()}


def program() -> bytes:
    """Return the filter. A call of another architecture, such as a 32-bit one, fails."""
    if _machine is None:
        raise OSError(errno.ENOSYS, f"There is no filter for the architecture {os.uname().machine}")
    absent = (_RETURN, 0, 0, _FAIL | errno.ENOSYS)
    allow = (_RETURN, 0, 0, _ALLOW)
    notify = (_RETURN, 0, 0, _NOTIFY)
    steps: list[tuple[int, int, int, int | None]] = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _machine[1]), absent]
    steps += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32_CALLS), absent]
    for name, number in NUMBERS.items():
        if name in _FLAGS_ARGUMENT:
            body = [(_LOAD, 0, 0, 16 + 8 * _FLAGS_ARGUMENT[name]), (_IF_ANY_BIT, 0, 1, WRITES), notify, allow]
        elif name == "socket":  # No namespace confines the sockets between a virtual machine and its host.
            body = [(_LOAD, 0, 0, 16), (_IF_EQUAL, 0, 1, int(socket.AF_VSOCK)), absent, allow]
        elif name in ("seccomp", "pidfd_open", "pidfd_getfd"):
            body = [allow]
        else:
            body = [absent if name in _ABSENT else notify]
        steps += [(_IF_EQUAL, 0, len(body), number), *body]
    return b"".join(struct.pack("HBBI", *step) for step in (*steps, allow))


class Call(NamedTuple):
    """A system call for whose answer a thread of a command waits. Answering raises OSError if that has been killed."""

    listener: int
    id: int
    pid: int
    name: str
    arguments: tuple[int, ...]

    def with_own_listener(self) -> "Call":
        """Return this call for another thread, which may outlast the command, and must close that listener."""
        return self._replace(listener=os.dup(self.listener))

    def require_waiting(self) -> None:
        fcntl.ioctl(self.listener, _IS_WAITING, struct.pack("Q", self.id))

    def succeed(self, result: int = 0) -> None:
        fcntl.ioctl(self.listener, _SEND, struct.pack("QqiI", self.id, result, 0, 0))

    def fail(self, number: int) -> None:
        fcntl.ioctl(self.listener, _SEND, struct.pack("QqiI", self.id, 0, -number, 0))

    def go_on(self) -> None:
        fcntl.ioctl(self.listener, _SEND, struct.pack("QqiI", self.id, 0, 0, _GO_ON))

    def give(self, descriptor: int, flags: int) -> None:
        """Answer with one of our descriptors, which is closed here before the caller goes on.

        While we had a copy, the caller's `close` would not free its lock, nor let it run the file that it has written.
        """
        request = bytearray(struct.pack("QIIII", self.id, 0, descriptor, 0, flags & os.O_CLOEXEC))
        try:
            number = fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, request)
        finally:
            os.close(descriptor)
        self.succeed(number)


def hasten(listener: int) -> None:
    with suppress(OSError):  # Linux has had this since 6.6.
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CPU)


def receive(listener: int) -> Call:
    """Return the next call. Raises OSError if its thread has been interrupted meanwhile."""
    call_id, pid, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", fcntl.ioctl(listener, _RECEIVE, bytes(80)))
    return Call(listener, call_id, pid, _NAMES[number], tuple(arguments))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def find_folder(root: int, path: str) -> int:
    """Return a handle on a folder, which is looked up as it would be for a process with this root."""
    how = struct.pack("QQQ", os.O_PATH | os.O_DIRECTORY | os.O_CLOEXEC, 0, _IN_ROOT)
    while True:
        with suppress(BlockingIOError):  # Some rename on the machine has come between two steps.
            return _checked(_libc.syscall(NUMBERS["openat2"], root, os.fsencode(path), how, ctypes.c_long(len(how))))


def copy_descriptor(pid: int, number: int) -> int:
    # A Python that is built for old systems, as the archive's is, has no `os.pidfd_open`.
    process = _checked(_libc.syscall(NUMBERS["pidfd_open"], pid, 0))
    try:
        return _checked(_libc.syscall(NUMBERS["pidfd_getfd"], process, number, 0))
    finally:
        os.close(process)


def connect(descriptor: int, address: bytes) -> None:
    _checked(_libc.connect(descriptor, address, len(address)))


def rename(old_folder: int, old: str, new_folder: int, new: str, flags: int) -> None:
    _checked(_libc.syscall(NUMBERS["renameat2"], old_folder, os.fsencode(old), new_folder, os.fsencode(new), flags))
