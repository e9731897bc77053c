"""Just enough HTTP, since importing http.client would double the time that this agent takes to start."""

import json
import socket


def post(url, body, headers=()):
    """The connected socket, once the request is sent."""
    address, _, path = url.removeprefix("http://").partition("/")
    host, port = address.split(":")
    connection = socket.socket()
    connection.connect((host, int(port)))
    data = json.dumps(body).encode()
    head = "".join(f"{name}: {value}\r\n" for name, value in [("Content-Length", len(data)), *headers])
    connection.sendall(f"POST /{path} HTTP/1.1\r\n{head}\r\n".encode() + data)
    return connection
