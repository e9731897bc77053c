"""The HTTP proxy that is a confined command's only way to the network."""

import base64
import re
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import NamedTuple, Protocol
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import h11
import trio

from acptree.supervision.sandbox.streams import BROKEN, join

# A connection to this name is for the adapter itself. No real host can have it.
ADAPTER = "acptree.invalid"
CONNECT_SECONDS = 30
NEXT_ADDRESS_SECONDS = 5
_OPENED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_FOR_THE_PROXY = (b"connection", b"proxy-connection", b"proxy-authorization", b"host")


class Place(NamedTuple):
    host: str  # in lower case, with no dot at its end
    port: int


class Judge(Protocol):
    async def against(self, place: Place) -> str | None:
        """Return the reason for which a command may not connect to a place. A person may be asked first."""

    async def usable(self, place: Place, addresses: list[str]) -> list[str] | str:
        """Return those of an allowed place's addresses that may be connected to, or the reason why none may."""


class Refused(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status = status
        self.reason = reason


def place_in(address: SplitResult) -> Place:
    """Return the place that an address names, in one spelling. Raises ValueError if it names none."""
    host = (address.hostname or "").removesuffix(".")
    with suppress(OSError):  # The system also takes such forms as `0x7f.1` for numbers.
        host = str(socket.getaddrinfo(host, None, flags=socket.AI_NUMERICHOST)[0][4][0])
    if not re.fullmatch(r"[a-z0-9_.:-]{1,253}", host):
        raise ValueError(host)
    return Place(host, address.port or (80 if address.scheme == "http" else 443))


class Proxy:
    """`env` names the user's own proxy, if any. `adapter` serves the connections to ADAPTER."""

    def __init__(
        self, judge: Judge, env: Mapping[str, str], adapter: Callable[[trio.SocketStream], Awaitable[None]]
    ) -> None:
        self._judge = judge
        self._adapter = adapter
        names = ("http", "https", "no")
        self._upstream = {name: env.get(f"{name}_proxy") or env.get(f"{name.upper()}_PROXY", "") for name in names}

    async def serve(self, command: trio.SocketStream) -> None:
        try:
            await self._serve(command, *await _read_request(command))
        except Refused as refusal:
            await _refuse(command, refusal)

    async def _serve(self, command: trio.SocketStream, request: h11.Request, address: SplitResult, rest: bytes) -> None:
        is_tunnel = request.method == b"CONNECT"
        place = place_in(address)
        if place.host == ADAPTER:
            await command.send_all(_OPENED)
            await self._adapter(command)
            return
        reason = await self._judge.against(place)
        if reason:
            raise Refused(403, reason)
        upstream = self._upstream["https" if is_tunnel else "http"]
        if upstream and not proxy_bypass_environment(f"{place.host}:{place.port}", self._upstream):
            parent = _parent_proxy(upstream)
            server = await _connect(place, [parent.hostname or ""], parent.port or 80)
            first = _passed_on(request, address, request.target, _credentials(parent))
        else:
            server = await _connect(place, await self._addresses(place), place.port)
            path = address._replace(scheme="", netloc="").geturl() or "/"
            first = b"" if is_tunnel else _passed_on(request, address, path.encode(), [])
        async with server:
            if not first:
                await command.send_all(_OPENED)
            await server.send_all(first + rest)
            await join(command, server)

    async def _addresses(self, place: Place) -> list[str]:
        """Look a name up once, so that what is judged is what is connected to."""
        try:
            found = await trio.socket.getaddrinfo(place.host, place.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise Refused(502, f"The name {place.host} was not found.") from None
        usable = await self._judge.usable(place, list(dict.fromkeys(str(each[4][0]) for each in found)))
        if isinstance(usable, str):
            raise Refused(403, usable)
        return usable


async def _read_request(command: trio.SocketStream) -> tuple[h11.Request, SplitResult, bytes]:
    """Return a request's head, the address that it is for, and the bytes that came after it."""
    parser = h11.Connection(h11.SERVER)
    with suppress(h11.ProtocolError, ValueError):
        request = parser.next_event()
        while request is h11.NEED_DATA:
            parser.receive_data(bytes(await command.receive_some()))
            request = parser.next_event()
        if isinstance(request, h11.Request):
            target = request.target.decode("ascii")
            is_tunnel = request.method == b"CONNECT"
            address = urlsplit(f"//{target}" if is_tunnel else target)
            if place_in(address) and (is_tunnel or address.scheme == "http"):
                return request, address, parser.trailing_data[0]
    raise Refused(400, "That is no request for a proxy.")


def _passed_on(request: h11.Request, address: SplitResult, target: bytes, extra: list[tuple[bytes, bytes]]) -> bytes:
    """Return a request's head for the next hop. The connection then closes, since its next request may be another's."""
    headers = [(name, value) for name, value in request.headers.raw_items() if name.lower() not in _FOR_THE_PROXY]
    headers += [(b"Host", address.netloc.rpartition("@")[2].encode()), *extra]
    if request.method != b"CONNECT":
        is_upgrade = any(name == b"upgrade" for name, _ in request.headers)
        headers.append((b"Connection", b"upgrade" if is_upgrade else b"close"))
    return h11.Connection(h11.CLIENT).send(h11.Request(method=request.method, target=target, headers=headers))


def _parent_proxy(setting: str) -> SplitResult:
    with suppress(ValueError):
        address = urlsplit(setting if "://" in setting else f"http://{setting}")
        if address.scheme == "http" and place_in(address):
            return address
    raise Refused(502, "The user's own proxy is not an http:// address, so it cannot be used from the sandbox.")


def _credentials(proxy: SplitResult) -> list[tuple[bytes, bytes]]:
    if proxy.username is None:
        return []
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair.encode()))]


async def _connect(place: Place, addresses: list[str], port: int) -> trio.SocketStream:
    cause = "it did not answer"
    for address in addresses:
        try:
            with trio.move_on_after(CONNECT_SECONDS if address == addresses[-1] else NEXT_ADDRESS_SECONDS):
                return await trio.open_tcp_stream(address, port)
        except OSError as error:
            cause = str(error)
    raise Refused(502, f"{place.host} could not be reached: {cause}.")


async def _refuse(command: trio.SocketStream, refusal: Refused) -> None:
    body = f"acptree's sandbox: {refusal.reason}\n".encode()
    head = f"HTTP/1.1 {refusal.status} Refused by acptree's sandbox\r\nContent-Length: {len(body)}\r\nConnection: close"
    with suppress(*BROKEN):
        await command.send_all(f"{head}\r\n\r\n".encode() + body)
