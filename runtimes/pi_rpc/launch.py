"""How pi, or a fork of it, is started. Standard library only, so that it can start before Trio is imported."""

import os
from typing import NamedTuple

from acptree.protocol.json_files import read_object
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.discovery.npm import Package, Program, find_program
from acptree.runtimes.interface.permission_modes import Mode
from acptree.supervision.process.exempt import EXEMPT
from acptree.supervision.process.spawn import Launch

PI = Package("pi", "pi", "@earendil-works/pi-coding-agent", (22, 19), "ACPTREE_PI_COMMAND", oldest=(0, 81))
HOOK = os.path.join(os.path.dirname(__file__), "extension", "hook.mjs")
CLASSES_BY_NAME = os.path.join(os.path.dirname(HOOK), "classes_by_name.mjs")
# The extension that `acptree setup pi-extension` installs.
DELEGATION_FILE = "acptree-delegation.js"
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
    permission: Mode = Mode.FULL  # the thread's, as a process starts
    guarded: bool = False  # whether any call might be stopped, in whichever mode
    mcp: bool = False  # whether the editor's MCP servers are started
    extension: bool = True  # whether ours is loaded

    def program(self) -> Program:
        """Find the engine.

        It is looked up each time, so that one installed while the editor is open is found. This may run `node
        --version`.
        """
        return find_program(self.package, self.machine, self.command, self.node)

    def launch(self, cwd: str, *session: str) -> Launch:
        program = self.program()
        extension: list[str] = []
        if self.extension:
            extension += ["-e", HOOK]
            if len(program.argv) == 1:  # It may be one compiled file.
                extension += ["-e", CLASSES_BY_NAME]
        trust = ["--approve"] if self._inherits_trust(cwd) else []
        argv = (*program.argv, "--mode", "rpc", "--no-themes", *extension, *session, *trust, *self.arguments)
        env = program.environment(self.machine) | ({GATE_VARIABLE: "1"} if self.guarded else {})
        return Launch(argv, os.path.realpath(cwd), env, self.keep)

    def _inherits_trust(self, cwd: str) -> bool:
        """Return whether `cwd` is in a worktree of ours, whose project the user has told the engine to trust."""
        from pathlib import PurePath  # The first start does not wait for these.

        from acptree.state.worktrees import project_of

        project = project_of(cwd)
        if project == cwd or {"--no-approve", "-na"} & set(self.arguments):
            return False
        decisions = read_object(os.path.join(self.agent_folder, "trust.json"))
        nearest_first = (decisions.get(str(each)) for each in (PurePath(project), *PurePath(project).parents))
        return next((each for each in nearest_first if isinstance(each, bool)), False)

    def argument(self, flag: str) -> str | None:
        """Return the value that the user's own arguments give one of the engine's flags."""
        values = [value for name, value in zip(self.arguments, self.arguments[1:], strict=False) if name == flag]
        values += [word.partition("=")[2] for word in self.arguments if word.startswith(f"{flag}=")]
        return values[-1] if values else None

    def settings_folders(self, cwd: str, *, trusted: bool = True) -> list[str]:
        """Return the user's folder of settings, and the project's if that is trusted."""
        folders = [self.agent_folder]
        if trusted:
            folders.append(os.path.join(cwd, f".{self.package.command}"))
        return folders

    @property
    def agent_folder(self) -> str:
        name = self.package.command
        env = self.machine.env
        # A fork's variable also answers to pi's spelling.
        chosen = (
            self.argument("--agent-dir")
            or env.get(f"{name.upper()}_CODING_AGENT_DIR")
            or env.get("PI_CODING_AGENT_DIR")
        )
        return self.machine.expand(chosen or f"~/.{name}/agent")
