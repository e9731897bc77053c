"""Keeping the overlays of the caches up to date with the user's own. Standard library only, for the holder.

An overlay remembers each name that it has looked up, also a missing one, and does not notice a change below it. A
remount has it forget them. That needs a capability, which the holder must not use when it works in a command's place.
"""

import ctypes
import os
import struct
from collections.abc import Iterable

_SYS_ADMIN = 1 << 21
_CAPABILITIES_V3 = 0x20080522
_REMOUNT = 32 | os.ST_NOSUID | os.ST_NODEV

_libc = ctypes.CDLL(None, use_errno=True)


def _use(capabilities: int) -> None:
    """Have only these in effect, in the calling thread."""
    sets = struct.pack("6I", capabilities, _SYS_ADMIN, 0, 0, 0, 0)
    if _libc.capset(struct.pack("Ii", _CAPABILITIES_V3, 0), sets):
        raise OSError(ctypes.get_errno(), "The holder could not set its capabilities")


def set_capability_aside() -> None:
    _use(0)


def renew(overlays: Iterable[str]) -> None:
    _use(_SYS_ADMIN)
    for each in overlays:
        _libc.mount(None, os.fsencode(each), None, ctypes.c_ulong(_REMOUNT), None)
    set_capability_aside()
