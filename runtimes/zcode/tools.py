"""ZCode's tool calls as cards: what each is about, and what came of it."""

import os
import re
from contextlib import suppress
from typing import Any

from attrs import evolve, frozen

from acptree.protocol.events import Block, Diff, Location, ToolCall, ToolKind, ToolStatus
from acptree.protocol.structure import lenient, named
from acptree.protocol.text import fenced, title_from, without_escapes
from acptree.protocol.titles import title_of
from acptree.runtimes.zcode.records import Amount, Display, Part, Todo, ToolEvent

MAX_SHOWN_OUTPUT = 16_000
MAX_PREVIEW_BYTES = 1 << 20

# A tool's kind, the words of its title, and the input that completes them.
_TOOLS = {
    "Bash": (ToolKind.EXECUTE, "", "command"),
    "Read": (ToolKind.READ, "Read", "file_path"),
    "Write": (ToolKind.EDIT, "Write", "file_path"),
    "Edit": (ToolKind.EDIT, "Edit", "file_path"),
    "Glob": (ToolKind.SEARCH, "Find", "pattern"),
    "Grep": (ToolKind.SEARCH, "Search for", "pattern"),
    "WebFetch": (ToolKind.FETCH, "Fetch", "url"),
    "WebSearch": (ToolKind.FETCH, "Search the web for", "query"),
    "TodoWrite": (ToolKind.THINK, "Update the plan", ""),
    # Not THINK, which would tell the journal that no file changes while it runs.
    "Agent": (ToolKind.OTHER, "Agent:", "description"),
    "Skill": (ToolKind.OTHER, "Skill:", "skill"),
    "AskUserQuestion": (ToolKind.OTHER, "Ask a question", ""),
    "EnterPlanMode": (ToolKind.SWITCH_MODE, "Start planning", ""),
    "ExitPlanMode": (ToolKind.SWITCH_MODE, "Propose a plan", ""),
}

# By their first words, the results that are orders to the model, and what a person is shown instead.
_FOR_THE_MODEL = {
    "The user doesn't want to proceed": "Not allowed.",
    "Async agent launched": "It was started in the background.",
}
_FAILED_COMMAND = re.compile(r"Exit code [1-9]\d*$|Command timed out after", re.MULTILINE)


@frozen
class Arguments:
    """The arguments of a call that matter beyond its title."""

    command: str = ""
    file_path: str = named("file_path", default="")
    offset: Amount = None
    replace_all: Any = named("replace_all", default=None)
    plan: str = ""
    todos: tuple[Todo, ...] = ()


def card(call_id: str, name: str, arguments: Any, cwd: str) -> ToolCall:
    kind, words, key = _TOOLS.get(name, (ToolKind.OTHER, title_of(name, arguments), ""))
    given = lenient(Arguments, arguments)
    locations = None
    subject = lenient(dict[str, str], arguments).get(key, "")
    if subject and key == "file_path":
        path = _absolute(subject, cwd)
        locations = (Location(path, int(given.offset or 0) or None),)
        subject = path.removeprefix(os.path.join(cwd, ""))
    title = subject if kind is ToolKind.EXECUTE else f"{words} {title_from(subject)}"
    plan = given.plan if name == "ExitPlanMode" else ""
    return ToolCall(
        call_id,
        ToolStatus.PENDING,
        title.strip(" :") or name or "Tool call",
        name or None,
        kind,
        content=(plan,) if plan else None,
        locations=locations,
        input=arguments,
    )


def progress(call_id: str, report: ToolEvent) -> ToolCall | None:
    """Return the update for a running call.

    The engine reports the ends of a command's output, not what is new, so each report replaces the last.
    """
    tails = (report.stdout_tail.rstrip(), report.stderr_tail.rstrip())
    shown = _output("\n".join(filter(None, tails)) or report.message)
    return ToolCall(call_id, content=shown) if shown else None


def result_status(report: ToolEvent) -> ToolStatus:
    """Return how a call with a result has ended. The engine calls any command a success that it was able to start."""
    has_failed = report.exit_code or report.command_status in ("failed", "timed_out") or not report.success
    return ToolStatus.FAILED if has_failed else ToolStatus.COMPLETED


def stored_status(part: Part) -> ToolStatus:
    """Return how a stored call has ended. Of a command, only the first line of its output tells that."""
    has_failed = part.status != "completed" or (part.tool == "Bash" and _FAILED_COMMAND.match(part.output))
    return ToolStatus.FAILED if has_failed else ToolStatus.COMPLETED


def result(call: ToolCall, status: ToolStatus, output: str, display: Display, cwd: str) -> ToolCall:
    succeeded = status is ToolStatus.COMPLETED
    hunks = display.structured_patch
    if succeeded and display.kind == "file_diff" and hunks:
        path = _absolute(display.file_path or lenient(Arguments, call.input).file_path, cwd)
        content: tuple[Block | Diff, ...] = tuple(_hunk(path, hunk.lines) for hunk in hunks)
        if display.truncated:
            content += ("ZCode left out the rest of this change.",)
        line = int(hunks[0].new_start or 0) or None
        return ToolCall(call.id, status, content=content, locations=(Location(path, line),))
    change = _stated_change(call) if succeeded and call.kind is ToolKind.EDIT else None
    if change:
        return ToolCall(call.id, status, content=(change,))
    if call.name == "Agent" or not succeeded:
        output = next((words for start, words in _FOR_THE_MODEL.items() if output.startswith(start)), output)
    return ToolCall(call.id, status, content=(call.content or ()) + _output(output))


def with_preview(call: ToolCall) -> ToolCall:
    """Return the card with what the call would do, for a person to approve. It reads the file that would change."""
    if call.kind is ToolKind.EXECUTE:
        return evolve(call, content=(fenced(lenient(Arguments, call.input).command),))
    change = _stated_change(call)
    if change is None:
        return call
    with suppress(OSError, ValueError):
        if os.path.isfile(change.path) and os.path.getsize(change.path) <= MAX_PREVIEW_BYTES:
            with open(change.path, encoding="utf-8", newline="") as file:
                old = file.read()
            if change.old is None:
                change = Diff(change.path, old, change.new)
            elif change.old and change.old in old:
                times = -1 if lenient(Arguments, call.input).replace_all else 1
                change = Diff(change.path, old, old.replace(change.old, change.new, times))
    return evolve(call, content=(change,))


def _stated_change(call: ToolCall) -> Diff | None:
    match call.name, call.locations, call.input:
        case "Write", [Location(path)], {"content": str(new)}:
            return Diff(path, None, new)
        case "Edit", [Location(path)], {"old_string": str(old), "new_string": str(new)}:
            return Diff(path, old, new)
    return None


def _hunk(path: str, lines: tuple[str, ...]) -> Diff:
    old, new = ("".join(f"{line[1:]}\n" for line in lines if line[:1] in ("", " ", sign)) for sign in "-+")
    return Diff(path, old or None, new)


def _absolute(path: str, cwd: str) -> str:
    return os.path.normpath(os.path.join(cwd, path))


def _output(output: str) -> tuple[str, ...]:
    if len(output) > MAX_SHOWN_OUTPUT:
        half = MAX_SHOWN_OUTPUT // 2
        output = f"{output[:half]}\n[{len(output) - 2 * half:,} characters left out]\n{output[-half:]}"
    return (fenced(without_escapes(output)),) if output.strip() else ()
