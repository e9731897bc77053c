"""Sockets in a private folder. Standard library only, since a durable entry starts with nothing else.

Python has no Unix sockets on Windows. There the file in the folder holds a port of loopback and a secret, which a
client sends before anything else.
"""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from acptree.supervision.process.spawn import records_folder

LONGEST_PATH = 100  # macOS allows 104 bytes
BACKLOG = 128
SECRET_BYTES = 32


def sockets_folder() -> str:
    if sys.platform == "win32":
        from acptree.state.files import state_folder

        return str(state_folder() / "sockets")
    return os.path.join(os.path.dirname(records_folder()), "sockets")


def make_folder() -> None:
    from pathlib import Path

    from acptree.state.files import make_private_folder

    folder = Path(sockets_folder())
    make_private_folder(folder)
    folder.chmod(0o700)  # which raises if it is another user's


def remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


if sys.platform == "win32":

    def listen(path: str) -> tuple[socket.socket, bytes]:
        from pathlib import Path

        from acptree.state.files import write_private

        make_folder()
        server = socket.create_server(("127.0.0.1", 0), backlog=BACKLOG)
        secret = os.urandom(SECRET_BYTES // 2).hex()
        write_private(Path(path), f"{server.getsockname()[1]} {os.getpid()} {secret}".encode())
        return server, secret.encode()

    def connect(path: str, seconds: float) -> socket.socket:
        import psutil

        with open(path, "rb") as file:
            port, pid, secret = file.read().split()
        # The port of an adapter that was killed may be anybody's by now.
        if not any(
            each.laddr and each.laddr.port == int(port) and each.pid == int(pid) for each in psutil.net_connections()
        ):
            raise ConnectionRefusedError(path)
        client = socket.create_connection(("127.0.0.1", int(port)), seconds)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        client.sendall(secret)
        return client

else:

    @contextmanager
    def _short(path: str) -> Iterator[str]:
        """A name for `path` that fits in a socket's address."""
        if len(os.fsencode(path)) <= LONGEST_PATH:
            yield path
            return
        folder = f"/tmp/acptree-{os.urandom(8).hex()}"
        os.symlink(os.path.dirname(path), folder)
        try:
            yield os.path.join(folder, os.path.basename(path))
        finally:
            os.unlink(folder)

    def listen(path: str) -> tuple[socket.socket, bytes]:
        """A listening socket in place of whatever was at `path`, and what a client must send first."""
        make_folder()
        remove(path)
        with socket.socket(socket.AF_UNIX) as server, _short(path) as name:
            server.bind(name)
            os.chmod(path, 0o600)
            server.listen(BACKLOG)
            return server.dup(), b""

    def connect(path: str, seconds: float) -> socket.socket:
        """Connect, which can block. Raises FileNotFoundError or ConnectionRefusedError if nobody listens."""
        if os.stat(path).st_uid != os.getuid():
            raise PermissionError(f"{path} belongs to another user")
        with socket.socket(socket.AF_UNIX) as client, _short(path) as name:
            client.settimeout(seconds)
            client.connect(name)
            return client.dup()
