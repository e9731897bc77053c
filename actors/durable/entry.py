"""A durable entry: the process that the editor starts, which is only a pipe to the host.

It uses the standard library and two threads, because importing Trio would take longer than all the rest of its start.
Its first line to the host holds its command line, folder and environment. The host answers with an empty line, or with
its reason to refuse, and from then on both speak ACP.
"""

import json
import os
import re
import socket
import sys
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from acptree.actors.connection import sockets
from acptree.protocol import identity
from acptree.supervision.process.spawn import FIRST_PARENT

START_SECONDS = 30
POLL_SECONDS = 0.5
READ_SIZE = 1 << 18
HOST_ENDED = "The host of durable threads has ended, and its threads were stopped. Load this thread again."
STILL_IN_A_JOB = (
    "The host of durable threads could not leave the job object of the program that started it, "
    "so its threads may end with that program."
)
_HOST_ERROR = {"code": -32603, "message": HOST_ENDED, "data": {"errorType": "hostExited"}}

# Our own code acts on these, so entries that differ in one cannot share a host.
_DECISIVE = re.compile(r"HOME|USERPROFILE|SSL_CERT_(FILE|DIR)|(HTTPS?|ALL|NO)_PROXY|PYTHON(PATH|HOME)", re.IGNORECASE)
# The host gets only these besides, so that nothing of the entry that started it reaches another's threads.
_NEEDED = re.compile(
    r"ACPTREE_(STATE_DIR|LOG)|_ACPTREE_TEST_\w+|XDG_STATE_HOME|LANG|LC_\w+|PYTHONUTF8|TMPDIR|TE?MP|USER(NAME)?|LOGNAME"
    r"|LD_LIBRARY_PATH|SYSTEMROOT|COMSPEC|(LOCAL)?APPDATA"
    + ("|PATH" if sys.platform == "win32" else "")  # where it finds libraries, which Trio cannot be imported without
)
_RESPONSE = re.compile(rb'\{"jsonrpc":"2.0","id":(-?\d+|"(?:[^"\\]|\\.)*"),"(?:result|error)"')
_STATE = re.compile(
    rb'\{"jsonrpc":"2.0","method":"session/update","params":\{"sessionId":("(?:[^"\\]|\\.)*"),'
    rb'"update":\{"sessionUpdate":"state_update","state":"(\w+)"'
)


class NoHost(Exception):
    """The host cannot be entered. The message is for the user."""


def _inherited() -> object:
    """What a host's threads inherit from its process: the umask, the priority and the resource limits.

    No process can win back a priority or a hard limit, so entries that differ in these cannot share a host either.
    """
    if sys.platform == "win32":
        import ctypes

        return ctypes.windll.kernel32.GetPriorityClass(ctypes.c_void_p(-1))
    import resource

    umask = os.umask(0o077)
    os.umask(umask)
    names = sorted(name for name in dir(resource) if name.startswith("RLIMIT_"))
    return umask, os.getpriority(os.PRIO_PROCESS, 0), [resource.getrlimit(getattr(resource, name)) for name in names]


def host_path() -> str:
    """The socket of this entry's host. An upgrade changes it, so the old host keeps its threads and gets no more."""
    decisive = sorted(item for item in os.environ.items() if _DECISIVE.fullmatch(item[0]))
    file = os.stat(identity.__file__)  # Its time alone would not do: every archive gives its files the same one.
    install = (identity.VERSION, identity.__file__, file.st_mtime_ns, file.st_ino)
    key = zlib.crc32(ascii((install, socket.gethostname(), decisive, _inherited())).encode())
    return os.path.join(sockets.sockets_folder(), f"{key:08x}.host")


def log_path() -> str:
    return os.path.join(os.path.dirname(sockets.sockets_folder()), "host.log")


def enter(name: str, argv: Sequence[str], host_command: Sequence[str]) -> socket.socket:
    """A connection on which the host speaks ACP as `acptree NAME *argv` would. Starts the host if need be."""
    # ssh sets this on the far side, where the editor's files are not ours.
    local = "SSH_CONNECTION" not in os.environ
    hello = {"engine": name, "argv": argv, "folder": os.getcwd(), "env": dict(os.environ), "local": local}
    path = host_path()
    line = json.dumps(hello).encode() + b"\n"
    try:
        # A host that holds nothing may be leaving just as we come.
        for _ in range(3):
            with suppress(ConnectionError), _connect(path, host_command, line) as host:
                host.sendall(line)
                with host.makefile("rb", buffering=0) as answers:
                    answer = answers.readline()
                if answer == b"\n":
                    host.settimeout(None)
                    return host.dup()
                if answer:
                    raise NoHost(answer.decode(errors="replace").strip())
    except OSError as error:
        raise NoHost(f"The host of durable threads cannot be reached: {error}.") from None
    raise NoHost(f"The host of durable threads ended as soon as it had started. See {log_path()}.")


def _connect(path: str, host_command: Sequence[str], hello: bytes) -> socket.socket:
    with suppress(FileNotFoundError, ConnectionRefusedError):
        return sockets.connect(path, START_SECONDS)
    import filelock

    sockets.make_folder()
    with filelock.FileLock(os.path.join(os.path.dirname(path), "start.lock"), START_SECONDS, mode=0o600):
        with suppress(FileNotFoundError, ConnectionRefusedError):
            return sockets.connect(path, START_SECONDS)
        _start_host(host_command, path, hello)
        try:
            return sockets.connect(path, START_SECONDS)
        except FileNotFoundError:
            raise NoHost(f"The host of durable threads could not start. See {log_path()}.") from None


def _start_host(host_command: Sequence[str], path: str, hello: bytes) -> None:
    """Start a host, and return once it listens, which it shows with a line of output, or has failed."""
    import subprocess

    from acptree.actors.durable.code_copy import copy_for

    command = [*host_command, path]
    env = {name: value for name, value in os.environ.items() if _DECISIVE.fullmatch(name) or _NEEDED.fullmatch(name)}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, (copy_for(path), env.get("PYTHONPATH"))))
    if "ACPTREE_STATE_DIR" in env:
        env["ACPTREE_STATE_DIR"] = os.path.dirname(sockets.sockets_folder())  # It may have been relative.
    with open(log_path(), "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
        if log.tell() > 1 << 20:
            log.truncate(0)

        def start(**how: Any) -> "subprocess.Popen[bytes]":
            pipe = subprocess.PIPE
            root = os.path.abspath(os.sep)
            return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, cwd=root, env=env, **how)

        if sys.platform == "win32":
            try:
                host = start(creationflags=subprocess.CREATE_NO_WINDOW | subprocess.CREATE_BREAKAWAY_FROM_JOB)
            except PermissionError:
                raise NoHost("This editor ends every program that it starts, so no thread can outlive it.") from None
            if _is_in_a_job(host.pid):
                print(f"acptree: {STILL_IN_A_JOB}", file=sys.stderr)
        else:
            host = start(start_new_session=True)
    assert host.stdin and host.stdout
    with suppress(OSError), host.stdin:
        host.stdin.write(hello)
    with host.stdout:
        host.stdout.readline()
    if sys.platform != "win32":
        host.wait()  # for the first of its two processes


if sys.platform == "win32":

    def _is_in_a_job(pid: int) -> bool:
        """Whether a process is in a job object. One that breaks away stays in the outer jobs that forbid it."""
        import ctypes

        kernel = ctypes.WinDLL("kernel32")
        kernel.OpenProcess.restype = ctypes.c_void_p
        process = ctypes.c_void_p(kernel.OpenProcess(0x1000, False, pid))  # PROCESS_QUERY_LIMITED_INFORMATION
        is_inside = ctypes.c_int()
        kernel.IsProcessInJob(process, None, ctypes.byref(is_inside))
        kernel.CloseHandle(process)
        return bool(is_inside.value)


def _batches(read: Callable[[int], bytes]) -> Iterator[bytes]:
    """Whole lines, as many at a time as have come."""
    pieces: list[bytes] = []
    with suppress(OSError):
        while data := read(READ_SIZE):
            end = data.rfind(b"\n") + 1
            if end:
                yield b"".join([*pieces, data[:end]])
                pieces = []
            pieces.append(data[end:])


def failed_turn(thread_id: str) -> dict[str, object]:
    """The update that ends a turn in ACP v2, once its host has gone."""
    idle = {"sessionUpdate": "state_update", "state": "idle", "stopReason": "error", "error": _HOST_ERROR}
    return {"sessionId": thread_id, "update": idle}


class _Pipe:
    """The pipe between an editor and the host. It ends the editor's open requests and turns if the host dies."""

    def __init__(self, host: socket.socket, tap: Callable[[bool, bytes], None] | None) -> None:
        self.ended = threading.Event()
        self.editor_left = False
        self._open: set[int | str] = set()
        self._running: dict[str, bool] = {}  # by thread, in ACP v2, where a prompt is answered before its turn
        self._host = host
        self._tap = tap
        self._tapping = threading.Lock()

    def _lines(self, batch: bytes, *, out: bool) -> list[bytes]:
        lines = batch.split(b"\n")[:-1]
        if self._tap:
            with self._tapping:
                for line in lines:
                    self._tap(out, line)
        return lines

    def from_editor(self) -> None:
        for batch in _batches(lambda size: os.read(0, size)):
            for line in self._lines(batch, out=False):
                with suppress(ValueError, RecursionError):
                    match json.loads(line):
                        case {"id": int(request_id) | str(request_id), "method": _}:
                            self._open.add(request_id)
            with suppress(OSError):
                self._host.sendall(batch)
        self.editor_left = True
        with suppress(OSError):
            self._host.shutdown(socket.SHUT_WR)

    def from_host(self) -> None:
        try:
            for batch in _batches(self._host.recv):
                self.write(batch)
        except OSError:
            self.editor_left = True
        finally:
            self.ended.set()

    def write(self, batch: bytes) -> None:
        for line in self._lines(batch, out=True):
            response = _RESPONSE.match(line)
            if response:
                self._open.discard(json.loads(response[1]))
                continue
            state = _STATE.match(line)
            if state:
                self._running[json.loads(state[1])] = state[2] != b"idle"
        rest = memoryview(batch)
        while rest:
            rest = rest[os.write(1, rest) :]

    def fail_everything(self) -> None:
        turns = [failed_turn(thread) for thread, running in self._running.items() if running]
        last: list[dict[str, object]] = [{"method": "session/update", "params": turn} for turn in turns]
        last += [{"id": request_id, "error": _HOST_ERROR} for request_id in list(self._open)]
        for each in last:
            self.write(json.dumps({"jsonrpc": "2.0", **each}).encode() + b"\n")


def pipe_to_host(program: str, name: str, argv: list[str], host_command: Sequence[str], *, traced: bool) -> int:
    """Join standard input and output to the host until either side goes. Returns the exit status."""
    try:
        host = enter(name, argv, host_command)
    except NoHost as error:
        print(f"{program}: {error}", file=sys.stderr)
        return 1
    tap = None
    if traced:
        from acptree.protocol.trace import recorder

        tap = recorder.active.tap("editor") if recorder.active else None
    for descriptor in (0, 1) if sys.platform != "win32" else ():
        os.set_blocking(descriptor, True)
    pipe = _Pipe(host, tap)
    for work in (pipe.from_editor, pipe.from_host):
        threading.Thread(target=work, daemon=True).start()
    while not pipe.ended.wait(POLL_SECONDS):
        # Another process can hold our input open after the editor's death.
        if pipe.editor_left or os.getppid() != FIRST_PARENT:
            pipe.ended.wait(POLL_SECONDS)
            return 0
    if pipe.editor_left:
        return 0
    pipe.fail_everything()
    print(f"{program}: {HOST_ENDED}", file=sys.stderr)
    return 1
