"""The least MCP server that an agent will talk to. It notes how it was reached, and has no tools.

As a script it serves stdio, and writes its further arguments and its key to the file named by the first.
"""

import json
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any


def reply(data: bytes) -> bytes:
    """The response to one message, or nothing if it needs none."""
    body: dict[str, Any]
    match message := json.loads(data):
        case {"id": _, "method": "initialize", "params": {"protocolVersion": version}}:
            info = {"name": "witness", "version": "1"}
            body = {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}}
        case {"id": _, "method": "tools/list"}:
            body = {"result": {"tools": []}}
        case {"id": _, "method": _}:
            body = {"error": {"code": -32601, "message": "Method not found"}}
        case _:
            return b""
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], **body}).encode() + b"\n"


class HttpWitness(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Exchange)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.seen: list[dict[str, str]] = []


class _Exchange(BaseHTTPRequestHandler):
    server: HttpWitness

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        self.send_error(405)

    def do_POST(self) -> None:
        self.server.seen.append({name.lower(): value for name, value in self.headers.items()})
        with suppress(ValueError, ConnectionError):
            body = reply(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response(200 if body else 202)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)


@contextmanager
def serve_http() -> Iterator[HttpWitness]:
    with HttpWitness() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        draft = Path(f"{sys.argv[1]}.{os.getpid()}")
        draft.write_text(json.dumps({"arguments": sys.argv[2:], "key": os.environ.get("WITNESS_KEY")}))
        draft.replace(sys.argv[1])
        sys.stdout.buffer.write(reply(line))
        sys.stdout.buffer.flush()
