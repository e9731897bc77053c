"""How pi, or a fork of it, is started. Standard library only, so that it can start before Trio is imported."""

import os
import re
from typing import NamedTuple

from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.discovery.npm import Package, Program, find_program
from acptree.runtimes.permission_modes import Mode
from acptree.supervision.process.exempt import EXEMPT
from acptree.supervision.process.spawn import Launch

PI = Package("pi", "pi", "@earendil-works/pi-coding-agent", (22, 19), "PI_ACP_PI_COMMAND")
HOLD = os.path.join(os.path.dirname(os.path.dirname(__file__)), "pi", "hold.mjs")
HOOK = os.path.join(os.path.dirname(__file__), "extension", "hook.mjs")
# Has the extension guard tool calls from its first moment, before the adapter can tell it anything.
GATE_VARIABLE = "ACPTREE_GATE"

# These choose the mode or the session, or end the program at once. The adapter manages all that.
MANAGED_FLAGS = frozenset(
    {"--", "--mode", "-p", "--print", "--export", "--list-models", "-h", "--help", "-v", "--version"}
    | {"--session", "--session-id", "--no-session", "-c", "--continue", "-r", "--resume", "--fork"}
)


class PiConfig(NamedTuple):
    package: Package = PI
    command: str | None = None
    node: str | None = None
    arguments: tuple[str, ...] = ()
    keep: frozenset[str] = EXEMPT
    rpc_timeout: float = 30
    embedded_context: bool = True
    version_check: bool = False
    machine: Machine = Machine()
    permission: Mode = Mode.FULL
    mcp: bool = False  # whether the editor's MCP servers are started
    extension: bool = True  # whether ours is loaded

    def program(self) -> Program:
        """Looked up each time, so that an engine installed while the editor is open is found."""
        return find_program(self.package, self.machine, self.command, self.node)

    def launch(self, cwd: str, *session: str) -> Launch:
        program = self.program()
        extension = ("-e", HOOK) if self.extension else ()
        argv = (*program.argv, "--mode", "rpc", "--no-themes", *extension, *session, *self.arguments)
        env = program.environment(self.machine) | ({} if self.permission is Mode.FULL else {GATE_VARIABLE: "1"})
        return Launch(argv, os.path.realpath(cwd), env, self.keep)

    def held(self) -> Launch | None:
        """Node with pi's code loaded, which can start pi in any folder. None for a pi that is laid out otherwise."""
        program = self.program()
        if not (program.root and program.node):
            return None
        script, env = program.argv[-1], program.environment(self.machine)
        bundled = script == os.path.join(program.root, "dist", "bundle", "cli.js")
        if not (bundled and os.path.isfile(script.removesuffix(".js") + "-runtime.js")):
            return None
        # These run code of the user's before ours, and a version manager's shim picks its Node by the folder.
        preloads = re.search(r"(^|\s)(-r|--require|--import|--(experimental-)?loader)\b", env.get("NODE_OPTIONS", ""))
        if preloads or not os.path.realpath(program.node.path).endswith(("bin/node", "node.exe")):
            return None
        # With the version in it, one that was started before an upgrade no longer fits.
        return Launch((program.node.path, HOLD, script, str(program.version)), os.path.dirname(script), env, self.keep)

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
