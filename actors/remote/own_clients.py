"""Tells a client that this server's own agent has started. Such a one can read the token, as its user can."""

from contextlib import suppress

import psutil


def is_own(client_port: int, server_port: int) -> bool:
    """Whether a process below ours holds the other end of a connection, or may have and has let go of it. It blocks."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if _states(process, client_port, server_port):
                return True
    # A client could send its requests behind the handshake, and be gone before it is looked for.
    return psutil.CONN_CLOSE_WAIT in _states(psutil.Process(), server_port, client_port)


def _states(process: psutil.Process, near: int, far: int) -> list[str]:
    """The states of a process's connections between two ports. The ends can spell an address differently."""
    held = process.net_connections("tcp")
    return [each.status for each in held if each.raddr and (each.laddr.port, each.raddr.port) == (near, far)]
