"""The pattern of a `host:` rule, and the hosts and ports that it covers. Standard library only."""

import ipaddress
import re
from argparse import ArgumentTypeError
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

LOCALHOST = "localhost"
_FORM = re.compile(r"(?:\[([\da-f:.]+)\]|([a-z\d*_-]+(?:\.[a-z\d*_-]+)*)\.?)(?::(\d{1,5}))?")


def canonical(host: str) -> str:
    """Return a host in the spelling of rules, in which this machine has one name."""
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        return LOCALHOST if str(address) in ("127.0.0.1", "::1") else str(address)
    return host


class HostPattern(NamedTuple):
    host: str  # in which `*` stands for any characters
    port: int | None = None  # None for every port

    @classmethod
    def read(cls, text: str) -> "HostPattern":
        found = None
        with suppress(UnicodeError):
            found = _FORM.fullmatch(text.encode("idna").decode().lower())
        if not (found and 0 < int(found[3] or 1) < 1 << 16):
            examples = "host:example.com, host:*.example.com or host:localhost:5432"
            raise ArgumentTypeError(f"'host:{text}' is not a name with no scheme and no path, as in {examples}")
        pattern = cls(canonical(found[1] or found[2]), int(found[3]) if found[3] else None)
        if pattern == (LOCALHOST, None):
            raise ArgumentTypeError(f"'host:{text}' needs the port of the service, as in host:localhost:5432")
        return pattern

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    def covers(self, host: str, port: int) -> bool:
        return self.port in (None, port) and fnmatchcase(canonical(host), self.host)

    def names(self, host: str, port: int) -> bool:
        """Return whether the pattern covers a host by its very name, and not by a wildcard."""
        return "*" not in self.host and self.covers(host, port)
