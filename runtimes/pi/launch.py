"""How pi, or a fork of it, is started. Standard library only, so that it can start before Trio is imported."""

import os
from contextlib import suppress
from typing import NamedTuple

from acptree.runtimes.modes import Mode
from acptree.runtimes.node import Machine
from acptree.runtimes.programs import Package, Program, find_program
from acptree.supervision.spared import SPARED
from acptree.supervision.spawn import Launch

PI = Package("pi", "pi", "@earendil-works/pi-coding-agent", (22, 19), "PI_ACP_PI_COMMAND")
RELAY = os.path.join(os.path.dirname(__file__), "relay.mjs")
# Has the extension guard tool calls from its first moment, before the adapter can tell it anything.
GATE_VARIABLE = "ACPTREE_GATE"

# These choose the mode or the session, or end the program at once. The adapter manages all that.
MANAGED_FLAGS = frozenset(
    {"--", "--mode", "-p", "--print", "--export", "--list-models", "-h", "--help", "-v", "--version"}
    | {"--session", "--session-id", "--no-session", "-c", "--continue", "-r", "--resume", "--fork"}
)


class Settings(NamedTuple):
    package: Package = PI
    command: str | None = None
    node: str | None = None
    arguments: tuple[str, ...] = ()
    keep: frozenset[str] = SPARED
    rpc_timeout: float = 30
    embedded_context: bool = False
    version_check: bool = False
    machine: Machine = Machine()
    permission: Mode = Mode.FULL
    mcp: bool = False  # whether the editor's MCP servers are started

    def program(self) -> Program:
        """Looked up each time, so that an engine installed while the editor is open is found."""
        return find_program(self.package, self.machine, self.command, self.node)

    def launch(self, cwd: str, *session: str) -> Launch:
        program = self.program()
        argv = (*program.argv, "--mode", "rpc", "--no-themes", "-e", RELAY, *session, *self.arguments)
        real = os.path.realpath(cwd)
        env = program.environment(self.machine) | ({} if self.permission is Mode.FULL else {GATE_VARIABLE: "1"})
        return Launch(argv, real, env, self.keep, (program.version, self._stamp(real)))

    def argument(self, flag: str) -> str | None:
        """The value that the user's own arguments give one of the engine's flags."""
        values = [value for name, value in zip(self.arguments, self.arguments[1:], strict=False) if name == flag]
        values += [word.partition("=")[2] for word in self.arguments if word.startswith(f"{flag}=")]
        return values[-1] if values else None

    @property
    def agent_folder(self) -> str:
        name, env = self.package.command, self.machine.env
        # A fork's variable also answers to pi's spelling.
        chosen = (
            self.argument("--agent-dir")
            or env.get(f"{name.upper()}_CODING_AGENT_DIR")
            or env.get("PI_CODING_AGENT_DIR")
        )
        return self.machine.expand(chosen or f"~/.{name}/agent")

    def _stamp(self, cwd: str) -> list[tuple[str, int]]:
        """The files that a running pi does not read again for a new session: trust decisions and extensions' code."""
        paths = [os.path.join(self.agent_folder, "trust.json")]
        for top in (self.agent_folder, os.path.join(cwd, f".{self.package.command}")):
            for folder, below, names in os.walk(os.path.join(top, "extensions")):
                below[:] = [name for name in below if name not in ("node_modules", ".git") and len(paths) < 500]
                paths += [os.path.join(folder, name) for name in names if name.endswith(("js", "ts"))]
        stamp = []
        for path in paths:
            with suppress(OSError):
                stamp.append((path, os.stat(path).st_mtime_ns))
        return stamp
