"""What a delegate may ask of its client: the files of the workspace, and terminals that are supervised children."""

import codecs
import itertools
import os
import shlex
import sys
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

import attrs
import trio

from acptree.protocol.acp import requests
from acptree.protocol.jsonrpc.errors import NOT_FOUND, Failure, invalid_params
from acptree.protocol.jsonrpc.framing import MAX_MESSAGE_BYTES, Json
from acptree.runtimes.acp.process import Services
from acptree.runtimes.interface.workspace import Workspace
from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.policy import TEMPORARY
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch

LARGEST_FILE = MAX_MESSAGE_BYTES // 4
MOST_OUTPUT = 1 << 20
MAX_TERMINALS = 64


@attrs.frozen
class _Read:
    path: str
    line: int = 1
    limit: int | None = None


@attrs.frozen
class _Write:
    path: str
    content: str


@attrs.frozen
class _Create:
    command: str
    args: tuple[str, ...] = ()
    env: tuple[requests.Pair, ...] = ()
    cwd: str = ""
    output_byte_limit: int = MOST_OUTPUT


class Terminal:
    def __init__(self, parent: Actor, launch: Launch, name: str, limit: int) -> None:
        self.child = ChildProcess(parent, name, launch, kind="terminal")
        self.reader = parent.start(ChildSpec("output", name, self._read, TEMPORARY))
        self._limit = limit
        self._output = bytearray()
        self._truncated = False

    async def _read(self, actor: Actor) -> None:
        async for data in self.child.stdout:
            self._output += data
            excess = len(self._output) - self._limit
            if excess > 0:
                del self._output[:excess]
                self._truncated = True

    def output(self) -> Json:
        # Neither end may hold half a character.
        data = self._output.lstrip(bytes(range(0x80, 0xC0))) if self._truncated else self._output
        text = codecs.getincrementaldecoder("utf-8")("replace").decode(data)
        ended = {"exitStatus": self.status()} if self.child.exit and self.reader.stopped.is_set() else {}
        return {"output": text, "truncated": self._truncated, **ended}

    def status(self) -> Json:
        assert self.child.exit is not None
        return {"exitCode": self.child.exit.code, "signal": self.child.exit.signal}

    async def wait(self) -> Json:
        await self.child.wait()
        await self.reader.stopped.wait()
        return self.status()


@attrs.define(eq=False)
class LocalServices:
    """The files and terminals that we serve to a delegate.

    Terminals get the delegate's own variables, so what was stripped from those stays away.
    """

    _actor: Actor
    _launch: Launch
    _terminals: dict[str, Terminal] = attrs.field(init=False, factory=dict)
    _numbers: Iterator[int] = attrs.field(init=False, factory=lambda: itertools.count(1))

    def services(self) -> Services:
        methods: dict[str, Callable[[Json], Awaitable[Json]]] = {
            "fs/read_text_file": self._read,
            "fs/write_text_file": self._write,
            "terminal/create": self._create,
            "terminal/output": self._output,
            "terminal/wait_for_exit": lambda request: self._terminal(request).wait(),
            "terminal/kill": self._kill,
            "terminal/release": self._release,
        }
        return Services(methods)

    def _inside(self, path: str) -> Path:
        root = self._launch.cwd
        place = None if "\0" in path else Workspace(root).within(os.path.join(root, path))
        if place is None:
            raise invalid_params(f"{path!r:.500} is outside the workspace, {root}.")
        return root / place

    def _file(self, typed: str) -> Path:
        path = self._inside(typed)
        if path.exists() and not path.is_file():
            raise invalid_params(f"{typed} is not a regular file.")
        return path

    async def _read(self, request: Json) -> Json:
        asked = requests.read(_Read, request)
        path = self._file(asked.path)
        start = max(asked.line - 1, 0)
        if not path.exists():
            raise Failure("notFound", f"There is no file {asked.path}.", code=NOT_FOUND)
        if path.stat().st_size > LARGEST_FILE:
            raise invalid_params(f"{asked.path} is larger than the limit of {LARGEST_FILE >> 20} MiB.")
        data = await trio.Path(path).read_bytes()
        lines = data.splitlines(keepends=True)[start:][: asked.limit]
        try:
            return {"content": b"".join(lines).decode()}
        except UnicodeDecodeError:
            # A lossy copy would be written back by the agent's next edit.
            raise invalid_params(f"{asked.path} is not UTF-8 text.") from None

    async def _write(self, request: Json) -> Json:
        asked = requests.read(_Write, request)
        path = trio.Path(self._file(asked.path))
        await path.parent.mkdir(parents=True, exist_ok=True)
        await path.write_bytes(asked.content.encode())
        return {}

    async def _create(self, request: Json) -> Json:
        asked = requests.read(_Create, request)
        if len(self._terminals) >= MAX_TERMINALS:
            raise Failure("tooManyTerminals", f"{MAX_TERMINALS} terminals are open, which is the limit. Release one.")
        cwd = self._inside(asked.cwd)
        if not cwd.is_dir():
            raise invalid_params(f"There is no folder {asked.cwd}.")
        env = {**self._launch.env, **{pair.name: pair.value for pair in asked.env}}
        launch = self._launch._replace(argv=_in_shell(asked.command, asked.args), cwd=str(cwd), env=env)
        name = f"terminal-{next(self._numbers)}"
        limit = min(max(asked.output_byte_limit, 0), MOST_OUTPUT)
        self._terminals[name] = Terminal(self._actor, launch, name, limit)
        return {"terminalId": name}

    def _terminal(self, request: Json) -> Terminal:
        name = str(request.get("terminalId"))
        if name not in self._terminals:
            raise Failure("notFound", f"There is no terminal {name!r:.100}.", code=NOT_FOUND)
        return self._terminals[name]

    async def _output(self, request: Json) -> Json:
        return self._terminal(request).output()

    async def _kill(self, request: Json) -> Json:
        self._terminal(request).child.kill()
        return {}

    async def _release(self, request: Json) -> Json:
        terminal = self._terminal(request)
        del self._terminals[request["terminalId"]]
        terminal.child.kill()
        await terminal.reader.stop("released")
        await terminal.child.stop("released")
        return {}


def _in_shell(command: str, arguments: tuple[str, ...]) -> tuple[str, ...]:
    """Return the shell's command line that runs a command with both outputs on one pipe, in their true order.

    An agent that gives no arguments sends a whole command line as `command`.
    """
    if sys.platform == "win32":
        return (os.environ.get("COMSPEC", "cmd.exe"), "/d", "/c", command, *arguments, "<NUL", "2>&1")
    line = shlex.join((command, *arguments)) if arguments or os.path.isfile(command) else command
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    return (shell, "-c", f"exec </dev/null 2>&1\n{line}")
