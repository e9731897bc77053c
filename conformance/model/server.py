"""The scripted model's HTTP server. It runs on threads, so that scripts may block and any test can use it."""

import contextlib
import json
import select
import socket
import socketserver
import threading
import time
from collections.abc import Iterable
from http.server import BaseHTTPRequestHandler
from typing import Any, Self
from urllib.parse import urlsplit

from acptree.conformance.model.chat_completions import ChatCompletions
from acptree.conformance.model.dialect import Dialect
from acptree.conformance.model.generate_content import GenerateContent
from acptree.conformance.model.messages import Messages
from acptree.conformance.model.requests import Request
from acptree.conformance.model.responses import Responses
from acptree.conformance.model.scripts import ByPrompt, Script
from acptree.conformance.model.steps import Drop, Fail, Finish, Pause, Step

DIALECTS: dict[str, type[Dialect]] = {  # by how the path ends
    "/chat/completions": ChatCompletions,
    "/messages": Messages,
    "/responses": Responses,
    ":streamGenerateContent": GenerateContent,
}
POLL_SECONDS = 0.01


class ScriptedModel(socketserver.ThreadingTCPServer):
    """A server that answers from `script` at `url` while it is entered. `script` may be replaced at any time.

    `requests` holds every model call so far. If a script raises, its call gets HTTP 400 and the exception is raised
    again on leaving.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, script: Script | None = None) -> None:
        super().__init__(("127.0.0.1", 0), _Exchange)
        self.script = ByPrompt() if script is None else script
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.requests: list[Request] = []
        self.closed = threading.Event()
        self.faults: list[Exception] = []

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[POLL_SECONDS], name="scripted model", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.closed.set()
        self.shutdown()
        self.server_close()
        if self.faults:
            raise self.faults[0]


class _Exchange(BaseHTTPRequestHandler):
    server: ScriptedModel
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    streaming = False

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            self.handle_one_request()

    def do_POST(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            return
        path = urlsplit(self.path).path
        kind = next((kind for ending, kind in DIALECTS.items() if path.endswith(ending)), None)
        if kind is None:
            self._send_json(404, {"error": {"message": f"The scripted model does not serve {path}"}})
            return
        try:
            dialect = kind(path, json.loads(body))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            self._send_json(400, {"error": {"message": f"The scripted model cannot read this request: {error!r}"}})
            return
        self.server.requests.append(dialect.request)
        try:
            self._play(dialect, self.server.script(dialect.request))
        except ConnectionError:
            dialect.request.hung_up.set()
        except Exception as error:
            self.server.faults.append(error)
            self._play(dialect, [Fail(400, f"The script raised {error!r}")])

    def _play(self, dialect: Dialect, steps: Iterable[Step]) -> None:
        last: Finish | Fail = Finish()
        for step in steps:
            if isinstance(step, Drop):
                return
            if isinstance(step, Finish | Fail):
                last = step
                break
            if isinstance(step, Pause):
                self._pause(step)
            else:
                self._begin(dialect)
                self._send_chunk(dialect.write(step))
        if isinstance(last, Fail) and not self.streaming:
            self._send_json(last.status, dialect.refusal(last))
            return
        self._begin(dialect)
        self._send_chunk(dialect.write(last), end=b"0\r\n\r\n")

    def _pause(self, pause: Pause) -> None:
        deadline = time.monotonic() + pause.seconds
        while (left := deadline - time.monotonic()) > 0 and not (pause.until and pause.until.is_set()):
            readable, _, _ = select.select([self.connection], [], [], min(left, POLL_SECONDS))
            if self.server.closed.is_set() or (readable and not self.connection.recv(1, socket.MSG_PEEK)):
                raise ConnectionAbortedError

    def _begin(self, dialect: Dialect) -> None:
        if not self.streaming:
            self.streaming = True
            self._send_head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
            self._send_chunk(dialect.begin())

    def _send_chunk(self, events: str, end: bytes = b"") -> None:
        if events:  # an empty chunk would end the body
            self.wfile.write(b"%x\r\n%b\r\n%b" % (len(events), events.encode("ascii"), end))

    def _send_json(self, status: int, body: dict[str, Any]) -> None:
        data = json.dumps(body).encode("ascii")
        self._send_head(status, {"Content-Type": "application/json", "Content-Length": str(len(data))})
        self.wfile.write(data)

    def _send_head(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {**headers, "Connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()
