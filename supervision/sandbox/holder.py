"""The holder: the first process in a thread's namespaces, which its commands join. Standard library only.

It adopts what they leave running, hides files from them, serves their writes and connections, and makes sockets in
their network for the adapter. Commands run in user namespaces below its own, so they can neither look into it nor
signal it. When it ends, the system kills them.

The adapter sends one JSON object to a packet, and each gets one answer. A line on standard output says that a command
has begun to listen on a socket.
"""

import json
import os
import resource
import select
import signal
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from acptree.supervision.sandbox import connections, enter, mounting, seccomp, writes
from acptree.supervision.sandbox.policy import Policy, Why

MOST_REFUSALS = 20


class Holder:
    def __init__(self, adapter: socket.socket) -> None:
        self._adapter = adapter
        self._filter = b"%d\0%s" % (seccomp.NUMBERS.get("seccomp") or 0, seccomp.program())
        self._policy = Policy()
        self._masks: list[tuple[bytes, bytes]] = []
        self._refused: dict[str, str] = {}  # since the last report
        self._entered = 0
        self._poll = select.epoll()
        self._handlers: dict[int, Callable[[int], None]] = {}
        self._door = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._door.bind(enter.ADDRESS)
        self._door.listen(128)
        self._watch(adapter.fileno(), self._answer)
        self._watch(self._door.fileno(), self._admit)
        self._watch(sys.stdin.fileno(), self._finish)
        self._is_finishing = False

    def run(self) -> None:
        """Serve until the adapter has let go, and what the commands have left has ended."""
        while not self._is_finishing or _has_children():
            for descriptor, events in self._poll.poll(0.02 if self._is_finishing else None, 1):
                self._handlers[descriptor](events)

    def _watch(self, descriptor: int, handler: Callable[[int], None]) -> None:
        self._handlers[descriptor] = handler
        self._poll.register(descriptor, select.EPOLLIN)

    def _forget(self, descriptor: int) -> None:
        del self._handlers[descriptor]
        self._poll.unregister(descriptor)

    def _finish(self, events: int) -> None:
        self._forget(sys.stdin.fileno())
        self._is_finishing = True

    # The adapter

    def _answer(self, events: int) -> None:
        packet = b""
        with suppress(ConnectionError):
            packet = self._adapter.recv(enter.LARGEST_PACKET)
        match json.loads(packet or "null"):
            case {"policy": str(path)}:
                with open(path, "rb") as file:
                    policy = Policy(*json.load(file))
                self._policy = policy._replace(hidden=frozenset(policy.hidden))
                self._reply({})
            case {"masks": str(path)}:
                with open(path, "rb") as file:
                    self._masks = [(os.fsencode(place), os.fsencode(cover)) for place, cover in json.load(file).items()]
                self._reply({})
            case {"renew": list(merged)}:
                mounting.renew(merged)
                self._reply({})
            case {"socket": int(family)}:
                try:
                    with socket.socket(family) as made:
                        self._reply({}, made.fileno())
                except OSError as error:
                    self._reply({"errno": error.errno})
            case {"report": True}:
                refused = {path: self._refused.pop(path) for path in list(self._refused)}  # Other threads add to it.
                self._reply({"refused": refused, "entered": self._entered})
            case _:
                self._forget(self._adapter.fileno())

    def _reply(self, answer: object, *descriptors: int) -> None:
        with suppress(ConnectionError):
            socket.send_fds(self._adapter, [json.dumps(answer).encode()], descriptors)

    # A command that begins. Any command can connect too, and gains nothing by that.

    def _admit(self, events: int) -> None:
        with suppress(OSError):
            peer, _ = self._door.accept()
            peer.setblocking(False)
            self._watch(peer.fileno(), partial(self._hear, peer))

    def _hear(self, peer: socket.socket, events: int) -> None:
        with suppress(OSError):
            packet, descriptors, _, _ = socket.recv_fds(peer, enter.LARGEST_PACKET, 1)
            if packet and not descriptors:
                pairs = (each.partition("=") for each in os.fsdecode(packet).split("\0") if "=" in each)
                given = {name: value for name, _, value in pairs}
                # A command that asks again keeps what its profile has made of the sandbox's own variables.
                policy = self._policy._replace(variables={}) if _is_from_command(peer) else self._policy
                env = policy.environment(given)
                peer.send(os.fsencode("\0".join(f"{name}={value}" for name, value in env.items())))
                peer.send(self._filter)
                return
            for listener in descriptors:
                peer.send(self._take_on(peer, listener))
        self._forget(peer.fileno())
        peer.close()

    def _take_on(self, peer: socket.socket, listener: int) -> bytes:
        """Make a command ready to begin, and return the answer that says whether it may."""
        try:
            if _is_from_command(peer) or os.readlink(f"/proc/self/fd/{listener}") != "anon_inode:seccomp notify":
                raise OSError("It is in the sandbox already.")
            mounting.mask(_pid_of(peer), self._masks)
        except OSError as error:
            os.close(listener)
            return os.fsencode(str(error))
        seccomp.hasten(listener)
        self._watch(listener, partial(self._serve, listener))
        self._entered += 1
        return enter.READY

    # Its calls

    def _serve(self, listener: int, events: int) -> None:
        if not events & select.EPOLLIN:  # The last process of that command has gone.
            self._forget(listener)
            os.close(listener)
            return
        with suppress(OSError):
            call = seccomp.receive(listener)
            if call.name == "listen":
                call.go_on()
                os.write(sys.stdout.fileno(), b"\n")
            elif call.name == "connect":
                connections.serve(call, self._note)
            else:
                writes.serve(call, self._policy, self._note)

    def _note(self, path: str, why: Why) -> None:
        # Python tries to write these beside each installed module, and does without them.
        if len(self._refused) < MOST_REFUSALS and "/__pycache__" not in path:
            self._refused[path] = why.name


def _pid_of(peer: socket.socket) -> int:
    return int(struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])


def _is_from_command(peer: socket.socket) -> bool:
    """Return whether a peer is a command that has begun, whose connections the holder makes itself."""
    return _pid_of(peer) == os.getpid()


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def main(folder: str) -> None:
    mounting.set_capabilities_aside()
    list(connections.own_files())  # A kernel that cannot tell them fails here, and not in some command.
    # The first process gets no signal from inside that it has no handler for.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    os.set_blocking(sys.stdout.fileno(), False)
    os.chdir(folder)  # A socket's path must be short.
    adapter = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    adapter.connect("socket")
    Holder(adapter).run()
