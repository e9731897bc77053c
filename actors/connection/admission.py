"""Who gets in through a private socket: only the same user, and an agent's own commands only to look."""

import hmac
import logging
import os
import socket
import struct
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from acptree.actors.connection import sockets
from acptree.protocol.jsonrpc.framing import MAX_MESSAGE_BYTES
from acptree.supervision.blocking import off_loop, tidy_up
from acptree.supervision.process import spawn

log = logging.getLogger(__name__)

SECRET_SECONDS = 5
HELLO_SECONDS = 10
INSIDE = "This command was started by an agent that acptree runs, so it may not change a thread. Use your own terminal."

if sys.platform == "win32":
    import psutil

    def caller(connection: trio.socket.SocketType | socket.socket) -> int | None:
        ends = (connection.getpeername(), connection.getsockname())
        with suppress(psutil.Error):
            for each in psutil.net_connections("tcp4"):
                if (each.laddr, each.raddr) == ends and each.pid:
                    return each.pid if psutil.Process(each.pid).username() == psutil.Process().username() else None
        return None

    def inside_a_tree(pid: int) -> bool:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            lineage = [process, *process.parents()]
            marked = any(name.startswith(spawn.MARKER_PREFIX) for name in process.environ())
            return marked or any(each.pid == os.getpid() for each in lineage)
        return True

else:
    from acptree.supervision.process.local import local_system
    from acptree.supervision.process.record import Record, recorded

    def caller(connection: trio.socket.SocketType | socket.socket) -> int | None:
        """The id of the process at the other end. None if that is another user's."""
        if sys.platform == "darwin":
            # At SOL_LOCAL: LOCAL_PEERCRED, whose second field is the user, and LOCAL_PEERPID.
            user = struct.unpack_from("2I", connection.getsockopt(0, 1, 76))[1]
            pid = connection.getsockopt(0, 2)
        else:
            pid, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        return int(pid) if user == os.getuid() else None

    def inside_a_tree(pid: int) -> bool:
        """Whether a process belongs to a tree of any adapter with our state folder, or cannot be seen not to."""
        system = local_system()
        loaded = (Record.load(path, system) for path in recorded(spawn.records_folder()))
        records = [record for record in loaded if record]
        asker = system.process(pid)
        if asker is None or asker.zombie:
            return True
        if any(system.is_marked(pid, record.members.marker) for record in records):
            return True
        process = system.process(pid)
        while process:
            if process.pid in spawn.keepers or any(
                process.identity == record.keeper or process.started <= record.members.known.get(process.pid, -1)
                for record in records
            ):
                return True
            process = system.process(process.parent) if process.parent > 1 else None
        return not system.is_alive(asker.identity)


async def first_line(stream: trio.SocketStream) -> bytes:
    """Read the first line between an entry and a host, whose sender sends no more until it is answered."""
    line = bytearray()
    with trio.move_on_after(HELLO_SECONDS):
        async for data in stream:
            line += data
            if b"\n" in data or len(line) >= MAX_MESSAGE_BYTES:
                break
    return bytes(line)


def _identity(path: str) -> tuple[int, int] | None:
    try:
        file = os.stat(path)
    except OSError:
        return None
    return file.st_ino, file.st_mtime_ns


class PrivateListener:
    """A private socket. It listens from its creation, which raises OSError if it cannot, until `close`."""

    def __init__(self, path: str) -> None:
        self._path: str | None = path
        server, self._secret = sockets.listen(path)
        self._file = _identity(path)
        self._listener = trio.SocketListener(trio.socket.from_stdlib_socket(server))

    def is_reachable(self) -> bool:
        """Whether the socket's name still leads here, and has not been deleted or taken by a successor."""
        return self._path is not None and _identity(self._path) == self._file

    def close(self) -> None:
        """Stop listening. The name goes first, so that it is never that of a successor which we remove."""
        self._remove_name()
        self._stop_listening()

    def _remove_name(self) -> None:
        path = self._path
        if path and _identity(path) == self._file:
            sockets.remove(path)

    def _stop_listening(self) -> None:
        self._path = None
        self._listener.socket.close()

    async def run(self, serve: Callable[[trio.SocketStream, int, bool], Awaitable[None]]) -> None:
        """Give `serve` each admitted connection, its process id, and whether that is inside one of our trees."""

        async def admit(stream: trio.SocketStream) -> None:
            try:
                if not await self._knows_secret(stream):
                    return
                pid = await off_loop(caller, stream.socket)
                if pid is not None:
                    await serve(stream, pid, await off_loop(inside_a_tree, pid))
            except* (trio.BrokenResourceError, trio.ClosedResourceError, OSError) as lost:
                log.debug("A local client went away: %r", lost.exceptions[0])
            except* Exception:
                log.exception("A local client's connection failed")

        try:
            async with trio.open_nursery() as connections:
                try:
                    await trio.serve_listeners(admit, [self._listener], handler_nursery=connections)
                except* trio.ClosedResourceError:
                    pass  # by `close`, which leaves the connections alone
        finally:
            await tidy_up(self._remove_name)
            self._stop_listening()

    async def _knows_secret(self, stream: trio.SocketStream) -> bool:
        sent = b""
        with trio.move_on_after(SECRET_SECONDS):
            while len(sent) < len(self._secret):
                data = await stream.receive_some(len(self._secret) - len(sent))
                if not data:
                    break
                sent += data
        return hmac.compare_digest(sent, self._secret)
