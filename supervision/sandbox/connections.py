"""Judging and carrying out each `connect` of a command. Standard library only, for the holder.

A read-only mount does not keep a command from a Unix socket, and a mask covers only a name that was known beforehand.
So the file that a path leads to must belong to a socket of the sandbox's own network. The holder makes every
connection itself, since a second thread could change the address or the socket of a call that it had only looked at.
"""

import ctypes
import errno
import os
import socket
import stat
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

from acptree.supervision.sandbox import seccomp
from acptree.supervision.sandbox.caller import HERE, Caller, File
from acptree.supervision.sandbox.policy import Why

LONGEST_ADDRESS = 128
_UNIX = struct.pack("H", socket.AF_UNIX)
_SOCK_DIAG = 4
# A request for all the Unix sockets of our network, each with the file that it is bound to.
_LIST_SOCKETS = struct.pack("IHHII BBHIIIQ", 40, 20, 0x301, 0, 0, socket.AF_UNIX, 0, 0, 0xFFFFFFFF, 0, 2, 0)
_FAILED, _DONE = 2, 3
_BOUND_FILE = 1


def serve(call: seccomp.Call, refused: Callable[[str, Why], None]) -> None:
    """Have one call answered. That is done in a thread, since a connection can wait for its server."""
    try:
        threading.Thread(target=_answer, args=(call.with_own_listener(), refused), daemon=True).start()
    except RuntimeError:
        call.fail(errno.EAGAIN)


def _answer(call: seccomp.Call, refused: Callable[[str, Why], None]) -> None:
    with suppress(OSError):
        try:
            with Caller(call.pid) as caller:
                _connect(call, caller, refused)
        except OSError as error:
            call.fail(error.errno or errno.EIO)
        except Exception:  # A call with no answer would wait for ever.
            call.fail(errno.EIO)
        else:
            call.succeed()
    os.close(call.listener)


def _connect(call: seccomp.Call, caller: Caller, refused: Callable[[str, Why], None]) -> None:
    descriptor = caller.descriptor(ctypes.c_int(call.arguments[0]).value)
    size = call.arguments[2] & 0xFFFFFFFF
    if size > LONGEST_ADDRESS:
        raise OSError(errno.EINVAL, "")
    address = caller.bytes_at(call.arguments[1], size)
    path = address[2:].partition(b"\0")[0]
    if address.startswith(_UNIX) and path:
        found = caller.followed(caller.absolute(HERE, os.fsdecode(path)))
        if not isinstance(found, File):
            raise OSError(errno.ENOENT, "")
        if stat.S_ISSOCK(found.status.st_mode) and not _is_own(found, caller):
            _require_server(found)
            refused(found.path or os.fsdecode(path), Why.SOCKET)
            raise OSError(errno.EACCES, "")
        address = _UNIX + found.handle.encode()
    call.require_waiting()
    seccomp.connect(descriptor, address)


def _require_server(found: File) -> None:
    """Raise what the system would for a file that a server has left behind, which is how the next one tells it."""
    # No server hears of this, since it sends nothing, and makes no connection to a socket of another type.
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        if probe.connect_ex(found.handle) == errno.ECONNREFUSED:
            raise OSError(errno.ECONNREFUSED, "")


def _is_own(found: File, caller: Caller) -> bool:
    devices = {device for inode, device in own_files() if inode == found.status.st_ino & 0xFFFFFFFF}
    # On btrfs and in an overlay, a file's status names another device than its file system's.
    return bool(devices) and (found.status.st_dev in devices or caller.device_of(found) in devices)


def own_files() -> Iterator[tuple[int, int]]:
    """Yield the inode and the device of each file to which a socket of our network is bound."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG) as kernel:
        kernel.send(_LIST_SOCKETS)
        while True:
            for kind, message in _parts(kernel.recv(1 << 16), "IH10x"):
                if kind == _DONE:
                    return
                if kind == _FAILED:
                    raise OSError(errno.ENOSYS, "The kernel does not list Unix sockets. It needs its module unix_diag.")
                for attribute, value in _parts(message[16:], "HH"):
                    if attribute == _BOUND_FILE:
                        inode, device = struct.unpack("II", value)
                        yield inode, os.makedev(device >> 20, device & 0xFFFFF)


def _parts(data: bytes, header: str) -> Iterator[tuple[int, bytes]]:
    """Yield the kind and the body of each of netlink's messages or attributes."""
    at = 0
    while at < len(data):
        size, kind = struct.unpack_from(header, data, at)
        yield kind, data[at + struct.calcsize(header) : at + size]
        at += (size + 3) & ~3
