"""A tool call as the gate and the rules judge it, in no engine's terms."""

import os
import re
import shlex
from collections.abc import Callable

from attrs import evolve, frozen

from acptree.protocol.events import Diff, ToolCall, ToolKind

_FOLDER_KEYS = ("cwd", "workdir", "dir_path", "directory", "working_directory")
# Gemini CLI's card has no input, and says this in its text.
_FOLDER_IN_TEXT = re.compile(r"\[in (.+?)\](?= \(| \[background\]|$)")


@frozen
class Call:
    """A tool call in no engine's terms. Whatever an engine leaves out counts against the call."""

    name: str
    card: ToolCall  # what the user is shown
    harmless: bool = False  # it is known to change nothing
    command: str | None = None  # what it gives to a shell
    shell: str = "bash"  # the name or the path of that shell
    folder: str | None = None  # where the command begins, if that is known. Otherwise it is taken to be the project.
    writes: tuple[str, ...] = ()  # the absolute paths that it is known to change
    reads: tuple[str, ...] = ()  # the absolute paths that it is known to read
    # It may do more than its command or its paths say, so an allow rule for those does not cover it.
    vague: bool = False
    # Whatever else decides what it does. "Allow for this thread" covers calls with the same name, command and scope.
    scope: tuple[str, ...] = ()
    other_names: tuple[str, ...] = ()  # of the tool that it may call in turn. Only deny rules look at these.
    unguardable: str | None = None  # why it may run only with full access
    unconfinable: str | None = None  # why it may not run in a thread with a sandbox
    is_confined: bool = False  # whether its processes go into the sandbox, although `command` is not known
    # These two may read the disk, so they are called off the event loop, and only when needed. `edits_workspace` says
    # whether the call only changes ordinary files of the workspace, however the engine may read their paths.
    edits_workspace: Callable[[], bool] = lambda: False
    preview: Callable[[], tuple[str | Diff, ...]] = tuple


def call_shown_as(card: ToolCall, cwd: str) -> Call:
    """Make a Call from a card, for a tool call of which we know only what its agent shows."""
    given = card.input if isinstance(card.input, dict) else {}
    folder = os.path.join(cwd, _folder_on(card))
    named = [place.path for place in card.locations or ()]
    named += [item.path for item in card.content or () if isinstance(item, Diff)]
    named += [given[key] for key in ("file_path", "filePath", "filepath", "path") if isinstance(given.get(key), str)]
    paths = tuple(dict.fromkeys(os.path.join(folder, os.path.expanduser(path)) for path in named if "\0" not in path))
    name = card.name or ""
    match card.kind, given.get("command", given.get("cmd")):
        case ToolKind.EXECUTE, str(command):
            return Call(name, card, command=command, folder=folder, vague="powershell" in name.lower())
        case ToolKind.EXECUTE, list(words):
            return Call(name, card, command=shlex.join(map(str, words)), folder=folder)
        case ToolKind.EXECUTE, _:
            return Call(name, card, command=card.title or "", folder=folder, vague=True)
        case ToolKind.EDIT | ToolKind.DELETE | ToolKind.MOVE, _:
            return Call(name, card, writes=paths, vague=not paths or card.kind is ToolKind.MOVE)
        case ToolKind.READ | ToolKind.SEARCH, _:
            return Call(name, card, reads=paths)
    return Call(name, card)


def _folder_on(card: ToolCall) -> str:
    """Return the folder that a card names for its call to work in, or an empty string."""
    folders: list[object] = []
    if isinstance(card.input, dict):
        folders += map(card.input.get, _FOLDER_KEYS)
    elif card.kind is ToolKind.EXECUTE:
        texts = (item for item in card.content or () if isinstance(item, str))
        folders += [found[1] for found in map(_FOLDER_IN_TEXT.match, texts) if found]
    return next((each for each in folders if each and isinstance(each, str) and "\0" not in each), "")


def with_all_known(later: ToolCall, known: ToolCall | None) -> ToolCall:
    """Return a call as an update or a request shows it, with what an earlier card had and this one leaves empty."""
    if known is None:
        return later
    whole = known.changed_by(later)
    given = {**known.input, **later.input} if isinstance(known.input, dict) and isinstance(later.input, dict) else None
    return evolve(whole, locations=later.locations or known.locations, input=given or whole.input)
