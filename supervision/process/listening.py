"""The TCP sockets that listen in a process's network. On Linux, psutil sees only those in our own."""

import ipaddress
import os
import socket
import struct
import sys
from contextlib import suppress
from typing import NamedTuple

import psutil

_LISTENING = "0A"
_TABLES = {"tcp6": (socket.AF_INET6, "::1"), "tcp": (socket.AF_INET, "127.0.0.1")}


class Listening(NamedTuple):
    family: socket.AddressFamily
    address: str  # at which it can be reached
    port: int
    inode: int


def listening(pid: int) -> list[Listening]:
    found = []
    for name, (family, loopback) in _TABLES.items():
        with suppress(OSError), open(f"/proc/{pid}/net/{name}") as table:
            for _, local, _, state, *rest in map(str.split, table):
                if state == _LISTENING:
                    digits, _, port = local.partition(":")
                    words = (struct.pack("I", int(digits[at : at + 8], 16)) for at in range(0, len(digits), 8))
                    address = ipaddress.ip_address(b"".join(words))
                    reached_at = loopback if address.is_unspecified else str(address)
                    found.append(Listening(family, reached_at, int(port, 16), int(rest[5])))
    return found


def ports_of(process: psutil.Process) -> set[int]:
    """Return the ports on which one process listens. Raises psutil.Error or OSError."""
    if sys.platform != "linux":
        return {each.laddr[1] for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN}
    held = set()
    for entry in list(os.scandir(f"/proc/{process.pid}/fd")):
        with suppress(FileNotFoundError):
            held.add(os.readlink(entry.path))
    return {each.port for each in listening(process.pid) if f"socket:[{each.inode}]" in held}
