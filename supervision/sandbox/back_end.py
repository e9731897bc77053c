"""What a way of confining commands offers. Each takes the same `Policy`."""

import marshal
import os
import shlex
import sys
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from typing import NamedTuple

import trio

from acptree.supervision.actor import Actor
from acptree.supervision.sandbox.policy import Policy, Why

Serve = Callable[[trio.SocketStream], Awaitable[None]]
_HEADER_BYTES = 16  # of a compiled script


class Unavailable(Exception):
    """Commands cannot be confined on this machine. The message says why, and what to do."""


class Report(NamedTuple):
    refused: Mapping[str, Why]  # the writes since the last report
    entered: int  # how many commands have been confined so far


class BackEnd(ABC):
    """One thread's sandbox. It keeps its files in `folder`, which is private, and which commands cannot write."""

    built_on: str  # the path of the program that does the confining
    caveat: str | None = None  # what a thread must say as it opens
    forgetting_secrets = ":"  # a shell's command that unsets the secret variables that its profile has set

    def __init__(self, folder: Path, env: Mapping[str, str], warn: Callable[[str], None]) -> None:
        self.folder = folder
        self.temporary = folder / "tmp"
        self.tools = folder / "bin"  # which commands can read
        self.program = self.tools / "confine"  # It runs its arguments in the sandbox.
        self._env = env
        self._warn = warn
        self.temporary.mkdir(exist_ok=True)
        self.tools.mkdir(exist_ok=True)

    @abstractmethod
    async def start(self, parent: Actor, policy: Policy, proxy: Serve) -> None:
        """Make the sandbox, for as long as this life of `parent` lasts. Raises Unavailable or OSError."""

    @abstractmethod
    async def apply(self, policy: Policy) -> None:
        """Have a policy hold for the commands that begin from now on."""

    @abstractmethod
    async def report(self) -> Report: ...

    async def let_out(self, ports: set[int]) -> None:  # noqa: B027
        """Let commands reach these ports of the user's loopback, and no others, under their own numbers."""

    def layers(self) -> Mapping[str, Path]:
        """Return the places at which commands have files of their own, each with the folder that holds those."""
        return {}

    @property
    def cleaning_profile(self) -> str:
        """The shell's words that take the secrets out of the profile that is named after them."""
        return shlex.join(module_command("profiles", str(self.folder)))

    def write_script(self, path: Path, lines: str) -> None:
        self.replace_file(path, f"#!/bin/sh\n{lines}\n")

    def replace_file(self, path: Path, text: str) -> None:
        """Write a file. A command that is just beginning gets the old one or the new one, whole."""
        draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
        draft.write_bytes(os.fsencode(text))
        draft.chmod(0o700)
        draft.replace(path)

    def copy_tool(self, source: Path) -> str:
        """Put a script of ours where commands can read it, and return the shell's words that run it."""
        copy = self.tools / f"{source.stem}.pyc"  # Python would compile a script each time that it runs.
        code = compile(source.read_bytes(), source.name, "exec", dont_inherit=True, optimize=2)
        copy.write_bytes(MAGIC_NUMBER.ljust(_HEADER_BYTES, b"\0") + marshal.dumps(code))
        return shlex.join([os.path.realpath(sys.executable), "-I", "-S", str(copy)])


def module_command(name: str, *arguments: str) -> tuple[str, ...]:
    """Return the command line that calls `main` in a module of this package. For speed, it starts without `site`."""
    code = (
        "import sys; sys.modules['acptree'] = top = type(sys)('acptree'); top.__path__ = sys.argv[1:2]; "
        f"from acptree.supervision.sandbox.{name} import main; main(*sys.argv[2:])"
    )
    return (os.path.realpath(sys.executable), "-I", "-S", "-c", code, str(Path(__file__).parents[2]), *arguments)


def proxy_variables(port: int) -> dict[str, str]:
    address = f"http://127.0.0.1:{port}"
    variables = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), address)
    variables["no_proxy"] = "localhost,127.0.0.1,::1,0.0.0.0"
    variables |= {name.upper(): value for name, value in variables.items()}
    return {**variables, "NODE_USE_ENV_PROXY": "1", "ACPTREE_SANDBOX_PROXY": address}
