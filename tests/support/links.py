"""The tests' own ends of a link: a proxy that cuts it, and a plain WebSocket client."""

import select
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import wsproto
from wsproto import events

from tests.support.editor import Editor

TOKEN = "a-token-for-tests"
ENV = {"ACPTREE_TOKEN": TOKEN}


def address(url):
    return urlsplit(url).hostname, urlsplit(url).port


def http(url, path="/acp", **headers):
    """The status with which the server answers a WebSocket upgrade."""
    upgrade = {"Host": "x", "Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    upgrade["Sec-WebSocket-Key"] = "dGhlIHNhbXBsZSBub25jZQ=="
    lines = [f"GET {path} HTTP/1.1", *(f"{name}: {value}" for name, value in (upgrade | headers).items()), "", ""]
    with socket.create_connection(address(url), timeout=20) as link:
        link.sendall("\r\n".join(lines).encode())
        return int(link.recv(4096).split()[1])


class Proxy:
    """Forwards to `url`. `budget[direction]` is how many more bytes may pass before the link is cut."""

    def __init__(self, url):
        self.target = address(url)
        self.passed = {"up": 0, "down": 0}
        self.budget = {}
        self.cuts = 0
        self.down = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"ws://127.0.0.1:{self._listener.getsockname()[1]}/acp"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._forward, args=[self._listener.accept()[0]], daemon=True).start()

    def _forward(self, client):
        with suppress(OSError), client, socket.create_connection(self.target) as server:
            routes = {client: ("up", server), server: ("down", client)}
            for end in routes:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not self.down:
                for source in select.select(list(routes), [], [], 0.05)[0]:
                    (direction, sink) = routes[source]
                    data = source.recv(1 << 16)
                    allowed = self.budget.get(direction, len(data))
                    sink.sendall(data[:allowed])
                    self.passed[direction] += len(data[:allowed])
                    if allowed < len(data):
                        self.budget = {}
                        self.cuts = self.cuts + 1
                    elif direction in self.budget:
                        self.budget[direction] -= len(data)
                    if not data or allowed < len(data):
                        return

    def close(self):
        self.down = True
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


class PlainSocket:
    """A wire for an Editor that speaks as the official SDKs do: one message in each text frame."""

    def __init__(self, url):
        self.socket = socket.create_connection(address(url))
        self.close_code = None
        self._ws = wsproto.WSConnection(wsproto.ConnectionType.CLIENT)
        self._lock = threading.Lock()
        self._events = self._receive()
        self.send(events.Request("x", "/acp", extra_headers=[(b"Authorization", f"Bearer {TOKEN}".encode())]))
        assert isinstance(next(self._events), events.AcceptConnection)

    def _receive(self):
        with suppress(OSError):
            while data := self.socket.recv(1 << 16):
                self._ws.receive_data(data)
                yield from self._ws.events()

    def send(self, event):
        with self._lock:
            self.socket.sendall(self._ws.send(event))

    def write(self, *frames):
        for frame in frames:
            self.send(events.TextMessage(frame.decode()))

    def read(self):
        text = ""
        for event in self._events:
            if isinstance(event, events.Ping):
                self.send(event.response())
            elif isinstance(event, events.CloseConnection):
                self.close_code = event.code
                break
            elif isinstance(event, events.TextMessage):
                text += event.data
                if event.message_finished:
                    return text.encode()
        return b""

    def close(self):
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()


def plain_editor(lab, server, version=1):
    lab.editors.append(Editor(PlainSocket(server.url), lab.project, version))
    lab.editors[-1].adapter = server.process
    return lab.editors[-1].initialize()


def allow(question):
    [option] = (option for option in question["params"]["options"] if option["kind"] == "allow_once")
    return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
