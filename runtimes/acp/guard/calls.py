"""A call of another ACP agent as the gate judges it."""

import json
import os
import re
from functools import partial

import attrs

from acptree.protocol import events as ev
from acptree.protocol.calls import Call, call_shown_as
from acptree.protocol.text import fenced
from acptree.runtimes.acp.guard.hook_server import HookCall
from acptree.runtimes.acp.guard.levers import Levers
from acptree.runtimes.acp.guard.reading_commands import only_reads
from acptree.runtimes.discovery.engine_folders import engine_folders
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.sensitive import runs_code_later
from acptree.runtimes.interface.workspace import Workspace

_HARMLESS_KINDS = (ev.ToolKind.READ, ev.ToolKind.SEARCH, ev.ToolKind.THINK)
_PATCHED_FILE = re.compile(r"^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to):(.*)$", re.MULTILINE)
# A path that an agent may tidy before it opens the file.
_UNCLEAR_PATH = re.compile(r"^[\s@~]|\s$|://|[^\S ]")


def patch_card(call: HookCall, patch: str) -> ev.ToolCall:
    """Return the card of a patch in the format that Codex and OpenCode share."""
    locations = tuple(ev.Location(name.strip()) for name in _PATCHED_FILE.findall(patch))
    return ev.ToolCall(
        call.id, name="apply_patch", kind=ev.ToolKind.EDIT, content=(fenced(patch),), locations=locations
    )


def from_hook(asked: HookCall, levers: Levers, workspace: Workspace, machine: Machine) -> Call:
    card = levers.card(asked)
    call = _described(card, asked.folder_of(card), workspace, machine)
    reads = levers.reads_by_shell and only_reads(call.command or "")
    paths = call.writes or call.reads
    title = call.command or " ".join([call.name, *paths])
    locations = tuple(map(ev.Location, paths))
    card = attrs.evolve(card, status=ev.ToolStatus.PENDING, title=title, locations=locations)
    return attrs.evolve(call, card=card, shell=levers.shell(machine.env), harmless=reads or levers.is_harmless(asked))


def from_card(card: ev.ToolCall, workspace: Workspace, machine: Machine) -> Call:
    """Describe a call of which we know only what its agent shows."""
    call = _described(card, workspace.cwd, workspace, machine)
    name = call.name or (card.kind or ev.ToolKind.OTHER).value
    # Without a name, nothing says that another call is of the same tool.
    scope = call.scope if call.name or call.command or call.writes else (card.title or "", json.dumps(card.input))
    return attrs.evolve(call, name=name, scope=scope, harmless=card.kind in _HARMLESS_KINDS)


def _described(card: ev.ToolCall, cwd: str, workspace: Workspace, machine: Machine) -> Call:
    call = call_shown_as(card, cwd)
    if call.command:
        return attrs.evolve(call, scope=(os.path.normpath(call.folder or cwd),))
    typed = [place.path for place in card.locations or ()]
    if isinstance(card.input, dict):
        typed += [value for key, value in card.input.items() if key.lower().endswith("path") and type(value) is str]
    if call.vague or (call.writes and any(map(_UNCLEAR_PATH.search, typed))):
        return attrs.evolve(call, vague=True)
    return attrs.evolve(call, edits_workspace=partial(_edits_workspace, call.writes, workspace, machine))


def _edits_workspace(paths: tuple[str, ...], workspace: Workspace, machine: Machine) -> bool:
    roots = (workspace.cwd, *workspace.extra_directories)
    # `link/..` is one place to the system, and another to whoever tidies the path first.
    readings = {*paths, *map(os.path.normpath, paths)}
    folders = [folder for folder in engine_folders(machine) if os.path.isdir(folder)] or [os.devnull]

    def is_ordinary(path: str) -> bool:
        if not workspace.within(path) or (os.path.isfile(path) and os.stat(path).st_nlink > 1):
            return False
        return not any(runs_code_later(path, roots, folder, machine) for folder in folders)

    try:
        return bool(paths) and all(map(is_ordinary, readings))
    except (OSError, ValueError):
        return False
