"""One of pi's tool calls as the gate judges it, by the strictest reading of its paths."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import attrs

from acptree.protocol import events as ev
from acptree.protocol.calls import Call
from acptree.protocol.text import is_path
from acptree.runtimes.interface.sensitive import runs_code_later
from acptree.runtimes.interface.workspace import Workspace
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.runtimes.pi_rpc.tools import KINDS, SHELLS, Tool

OUT_OF_REACH = "Subagents cannot be made to ask in this version, so they run only with full access and no deny rule."

# Atomic would give these variables to the programs that build the sandbox, and opens a terminal in native code.
SET_IN_COMMAND = "In the sandbox, leave out `env` and `pty`. Set variables in the command itself."

LARGEST_FILE = 8 << 20

# Engines rewrite these before they open a file: a URL, a leading @, and spaces other than the plain one.
_REWRITTEN = re.compile(r"^@|://|[^\S ]|\0")


def describe(
    tool: Tool,
    workspace: Workspace,
    config: PiConfig,
    unsaved: Mapping[str, str | None],
    *,
    builtin: bool,
    guards_subagents: bool,
) -> Call:
    """Describe a tool call for the gate.

    An extension's tool can have any name, so only a `builtin` one is known to do what its name says.
    """
    shell = tool.name in SHELLS
    arguments = {key: value for key, value in sorted(tool.arguments.items()) if key != "timeout"}
    edits = tool.name in ("edit", "write")
    typed = tool.written() if edits else [path for path in [tool.argument("path")] if path and tool.name in KINDS]
    # pi drops a leading @. A replacement for a tool is taken at its word by deny rules alone.
    readings = (each for path in typed for each in (tool.placed(path), tool.placed(path.removeprefix("@"))))
    paths = tuple(path for path in dict.fromkeys((*tool.paths(), *tool.searched(), *readings)) if is_path(path))
    unclear = edits and (not typed or any(map(_REWRITTEN.search, typed)))
    return Call(
        tool.name,
        tool.describe(ev.ToolStatus.PENDING),
        harmless=tool.harmless(builtin=builtin),
        command=tool.line() if shell else None,
        shell=_shell_of(tool) if shell else "",
        folder=tool.folder(),
        writes=paths if edits else (),
        reads=() if edits else paths,
        vague=unclear or (not builtin and bool(paths)) or (shell and (tool.name != "bash" or len(arguments) > 1)),
        scope=(os.path.realpath(tool.cwd), json.dumps(arguments)) if shell else (),
        other_names=tuple(tool.other_names()),
        unguardable=OUT_OF_REACH if tool.starts_subagents and not guards_subagents else None,
        unconfinable=SET_IN_COMMAND if shell and (arguments.get("env") or arguments.get("pty")) else None,
        is_confined=runs_command(tool),
        edits_workspace=lambda: builtin and _edits_workspace(tool, workspace, config),
        preview=partial(_preview, tool, unsaved),
    )


def runs_command(tool: Tool) -> bool:
    return tool.name in SHELLS or (bool(tool.argument("command")) and not tool.name.startswith("mcp__"))


def _shell_of(tool: Tool) -> str:
    if tool.name != "bash":
        return tool.name
    # With no choice of the user's, pi takes `sh` on a system that has no bash.
    return tool.shell or ("bash" if os.name == "nt" or os.path.exists("/bin/bash") or shutil.which("bash") else "sh")


def _edits_workspace(tool: Tool, workspace: Workspace, config: PiConfig) -> bool:
    written = tool.written()
    try:
        return bool(written) and all(_ordinary(tool, path, workspace, config) for path in written)
    except (OSError, ValueError):
        return False


def _ordinary(tool: Tool, typed: str, workspace: Workspace, config: PiConfig) -> bool:
    path = tool.absolute(typed)
    # For an edit of a file that is not there, pi tries other spellings.
    if _REWRITTEN.search(typed) or (tool.name == "edit" and not os.path.exists(path)):
        return False
    if os.path.isfile(path) and os.stat(path).st_nlink > 1:
        return False
    roots = (workspace.cwd, *workspace.extra_directories)
    # `link/..` is one place to the system, and another to whoever tidies the path first. The engine starts from
    # the real working directory.
    readings = {path, tool.placed(typed), attrs.evolve(tool, cwd=os.path.realpath(tool.cwd)).absolute(typed)}
    return all(
        workspace.within(each) and not runs_code_later(each, roots, config.agent_folder, config.machine)
        for each in readings
    )


def _preview(tool: Tool, unsaved: Mapping[str, str | None]) -> tuple[str | ev.Diff, ...]:
    texts: dict[str, str | None] = {}
    edited = tool.paths() if tool.name in ("edit", "write") else []
    for path in edited:
        with suppress(OSError, ValueError):
            if unsaved.get(path) is not None or not os.path.exists(path):
                texts[path] = unsaved.get(path)
            elif os.path.isfile(path) and os.path.getsize(path) <= LARGEST_FILE:
                with open(path, encoding="utf-8", errors="replace", newline="") as file:
                    texts[path] = file.read()
    return (*tool.preview(texts), *([tool.origin] if tool.origin else []))
