"""Who may open a WebSocket: judged from the head of the HTTP request, before any more is read. No I/O."""

import hmac
import re
from http import HTTPStatus

import attrs
import h11

from acptree.protocol.transport.resumable import LINK_HEADER, RESUME_HEADER

ACP_PATH = "/acp"
HEALTH_PATH = "/health"
MAX_HEAD_BYTES = 16 << 10


@attrs.frozen
class Reply:
    """A plain HTTP answer, after which the connection is closed."""

    status: int
    text: str

    def __bytes__(self) -> bytes:
        body = f"{self.text}\n".encode()
        lines = [f"HTTP/1.1 {self.status} {HTTPStatus(self.status).phrase}", "Content-Type: text/plain; charset=utf-8"]
        if self.status == 401:
            lines.append("WWW-Authenticate: Bearer")
        lines.append(f"Content-Length: {len(body)}")
        return "\r\n".join([*lines, "Connection: close", "", ""]).encode() + body


@attrs.frozen
class Admitted:
    link: str | None  # the id of the resumable stream that this socket is to carry
    resumes: bool


@attrs.frozen
class AccessPolicy:
    token: str = attrs.field(repr=False)
    origins: frozenset[str] = frozenset()

    def judge(self, head: bytes, *, draining: bool) -> Admitted | Reply:
        parser = h11.Connection(h11.SERVER, MAX_HEAD_BYTES)
        parser.receive_data(head)
        try:
            request = parser.next_event()
        except h11.RemoteProtocolError:
            request = None
        if not isinstance(request, h11.Request):
            return Reply(400, "This is not an HTTP request.")
        headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        path = request.target.decode().partition("?")[0]
        # Any web page can open a socket to loopback, and only this header gives it away.
        if any(
            name == b"origin" and value.decode("latin-1").lower() not in self.origins for name, value in request.headers
        ):
            return Reply(403, "This origin is not allowed.")
        if path == HEALTH_PATH:
            return Reply(503, "draining") if draining else Reply(200, "ok")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(token.strip().encode(), self.token.encode()):
            return Reply(401, "A bearer token is needed.")
        if path != ACP_PATH:
            return Reply(404, f"ACP is at {ACP_PATH}.")
        if request.method != b"GET" or headers.get("upgrade", "").lower() != "websocket":
            return Reply(426, "Only WebSocket is served here.")
        link = headers.get(LINK_HEADER)
        if link is not None and not re.fullmatch(r"[0-9a-f]{32}", link):
            return Reply(400, f"{LINK_HEADER} is malformed.")
        resumes = link is not None and RESUME_HEADER in headers
        return Reply(503, "The server is stopping.") if draining and not resumes else Admitted(link, resumes)
