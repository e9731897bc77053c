"""The holder's own mounts. Standard library only.

They need capabilities, which the holder must not use when it works in a command's place.
"""

import ctypes
import errno
import os
import struct
import threading
from collections.abc import Iterable

_SYS_CHROOT = 1 << 18
_SYS_ADMIN = 1 << 21
_CAPABILITIES_V3 = 0x20080522
_REMOUNT = ctypes.c_ulong(32 | os.ST_NOSUID | os.ST_NODEV)
_BIND = ctypes.c_ulong(4096)
_OWN_ROOT = 0x200  # CLONE_FS

_libc = ctypes.CDLL(None, use_errno=True)


def _use(capabilities: int) -> None:
    """Have only these in effect, in the calling thread."""
    sets = struct.pack("6I", capabilities, _SYS_ADMIN | _SYS_CHROOT, 0, 0, 0, 0)
    if _libc.capset(struct.pack("Ii", _CAPABILITIES_V3, 0), sets):
        raise OSError(ctypes.get_errno(), "The holder could not set its capabilities")


def set_capabilities_aside() -> None:
    _use(0)


def renew(overlays: Iterable[str]) -> None:
    """Bring the overlays of the caches up to date with the user's own.

    An overlay remembers each name that it has looked up, also a missing one, until it is remounted.
    """
    _use(_SYS_ADMIN)
    for each in overlays:
        _libc.mount(None, os.fsencode(each), None, _REMOUNT, None)
    set_capabilities_aside()


def mask(pid: int, masks: Iterable[tuple[bytes, bytes]]) -> None:
    """Cover each place with its mask, among the mounts of a command that has not begun yet, or raise OSError.

    bubblewrap reads the whole table of mounts for each one that it adds, so thousands would take it minutes.
    """
    outcomes: list[OSError | None] = []

    def work() -> None:
        try:
            outcomes.append(_mask(namespace.fileno(), masks))
        except OSError as error:
            outcomes.append(error)

    with open(f"/proc/{pid}/ns/mnt", "rb", buffering=0) as namespace:
        # The thread that has joined those mounts is not used again.
        thread = threading.Thread(target=work)
        try:
            thread.start()
        except RuntimeError:
            raise OSError(errno.EAGAIN, "The limit on processes has been reached") from None
        thread.join()
    if outcomes != [None]:
        raise OSError(*outcomes)


def _mask(namespace: int, masks: Iterable[tuple[bytes, bytes]]) -> OSError | None:
    _use(_SYS_ADMIN | _SYS_CHROOT)
    if _libc.unshare(_OWN_ROOT) or _libc.setns(namespace, 0):
        return _failure("The holder could not join its mounts")
    for place, cover in masks:
        if _libc.mount(cover, place, None, _BIND, None):
            failure = _failure(f"{os.fsdecode(place)} could not be hidden")
            if failure.errno != errno.ENOENT or os.path.exists(place):
                return failure
    return None


def _failure(what: str) -> OSError:
    return OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")
