"""How tool calls are reported."""

import binascii
import os
import re
from typing import Any

from acptree.conformance.check import MUST, SHOULD, check
from acptree.conformance.client.recording import Line, dig, objects
from acptree.conformance.client.sessions import TOOL_UPDATES, Turn
from acptree.conformance.fixtures.context import CheckContext
from acptree.conformance.fixtures.scenarios import expect_none, heard, shell_turn, tour
from acptree.conformance.verdicts import Failed, expect, need
from acptree.protocol.jsonrpc.framing import Json

FINAL = ("completed", "failed", "cancelled")
PATCHED_PATH = re.compile(r'^(?:---|\+\+\+|(?:rename|copy) (?:from|to)) "?([^"\t\n]+)', re.MULTILINE)


@check("tools.turn-ends", "prompt-turn", v1=MUST, v2=MUST)
async def turn_ends(context: CheckContext) -> None:
    """A turn with a tool call goes back to the model with the result, and ends with end_turn."""
    turn = await shell_turn(context)
    expect(turn.cue.calls[-1].results, "The turn ended before the model had the tool's result.", turn.request, turn.end)


@check("tools.reported", "tool-calls", v1=SHOULD, v2=SHOULD)
async def reported(context: CheckContext) -> None:
    """The model's tool call is reported to the client."""
    turn = await shell_turn(context)
    expect(any(line.kind in TOOL_UPDATES for line in turn.lines), "Expected a tool call.", turn.request, turn.end)


@check("tools.finished", "tool-calls#status", v1=SHOULD, v2=SHOULD)
async def finished(context: CheckContext) -> None:
    """A tool call that has run has a final status when the turn ends."""
    expect_finished(await shell_turn(context))


def expect_finished(turn: Turn) -> None:
    updates = need([line for line in turn.lines if line.kind in TOOL_UPDATES], "no tool call was reported")
    statuses = [line.update["status"] for line in updates if line.update.get("status")] or ["pending"]
    expect(statuses[-1] in FINAL, f"The tool call was left {statuses[-1]}.", updates[-1], turn.end)


@check("tools.described", "tool-calls#reporting", v2=SHOULD)
async def described(context: CheckContext) -> None:
    """A tool call's first update has its title and its name, which does not change. A terminal's has its command."""
    turn = await shell_turn(context)
    calls = need([line for line in turn.lines if line.kind in TOOL_UPDATES], "no tool call was reported")
    expect(calls[0].update.get("title"), "The first update of a tool call has no title.", calls[0])
    expect(calls[0].update.get("name"), "The first update of a tool call does not name the tool.", calls[0])
    named = [
        line for line in calls if line.update.get("name") and line.update["toolCallId"] == calls[0].update["toolCallId"]
    ]
    expect(len({line.update["name"] for line in named}) <= 1, "The tool's name changed.", *named)
    for first in [line for line in turn.lines if line.kind == "terminal_update"][:1]:
        expect(first.update.get("command"), "The first update of a terminal has no command.", first)


async def _status_changes(context: CheckContext) -> list[tuple[Line, Line]]:
    """Return each update that gives a tool call a status, paired with the update that gave it the status before."""
    await heard(context, lambda line: line.kind in TOOL_UPDATES, "tool calls")
    changes = []
    for link in context.links:
        latest: dict[str, Line] = {}
        children = list[Any]()
        for line in link.wire.lines:
            if line.method == "session/resume":  # a replay starts each call afresh
                latest = {key: old for key, old in latest.items() if old.session not in (line.session, *children)}
            elif line.kind == "subagent_update":
                children.append(line.update.get("sessionId"))
            elif line.kind in TOOL_UPDATES and "status" in line.update:
                key = f"{line.session} {line.update.get('toolCallId')}"
                earlier = latest.get(key)
                if earlier:
                    changes.append((earlier, line))
                latest[key] = line
    return changes


@check("tools.never-pending-again", "tool-calls#status", v2=MUST, phase="last")
async def never_pending_again(context: CheckContext) -> None:
    """A tool call does not go back to pending."""
    for earlier, line in await _status_changes(context):
        was, now = (each.update["status"] in ("pending", None) for each in (earlier, line))
        expect(was or not now, "A tool call went back to pending.", earlier, line)


@check("tools.stays-final", "tool-calls#status", v2=SHOULD, phase="last")
async def stays_final(context: CheckContext) -> None:
    """A final status does not change."""
    for earlier, line in await _status_changes(context):
        was = earlier.update["status"]
        expect(was not in FINAL or line.update["status"] == was, f"The tool call was {was} already.", earlier, line)


def _content(line: Line) -> list[Json]:
    content = line.update.get("content")
    return objects([content] if isinstance(content, dict) else content)


def _diffs(line: Line) -> list[Json]:
    return [item for item in _content(line) if item.get("type") == "diff"]


def _patch(diff: Json) -> str:
    return str(dig(diff, "patch", "text")) if dig(diff, "patch", "format") == "git_patch" else ""


def _patched_paths(diff: Json) -> list[str]:
    """Return the paths in the header of each section of a patch, still escaped if they were quoted."""
    headers = (section.partition("\n@@")[0] for section in _patch(diff).split("\ndiff --git "))
    return [path for header in headers for path in PATCHED_PATH.findall(header) if path != "/dev/null"]


@check("tools.patch-paths", "tool-calls#diffs", v2=MUST, phase="last")
async def patch_paths(context: CheckContext) -> None:
    """The paths in a patch are absolute, without an a/ or b/ prefix."""
    lines = await heard(context, lambda line: any(map(_patch, _diffs(line))), "patches")
    paths = ((path, line) for line in lines for diff in _diffs(line) for path in _patched_paths(diff))
    expect_none((f"{path!r} is not absolute", line) for path, line in paths if not re.match("/|[A-Za-z]:", path))


@check("tools.diff-changes", "tool-calls#diffs", v2=MUST, phase="last")
async def diff_changes(context: CheckContext) -> None:
    """A diff has at least one change. Its patch is about those files alone, with no commit or mail around it."""
    for line in await heard(context, _diffs, "diffs"):
        for diff in _diffs(line):
            changed = {change.get(key) for change in objects(diff.get("changes")) for key in ("path", "oldPath")}
            expect(changed, "The diff has no changes.", line)
            expect(not re.match("From |commit ", _patch(diff)), "The patch begins with a commit or a mail.", line)
            others = [
                path for path in _patched_paths(diff) if path[0] == "/" and "\\" not in path and path not in changed
            ]
            expect(not others, f"The patch is about {others}, which `changes` does not have.", line)


@check("tools.diff-patch", "tool-calls#diffs", v2=SHOULD)
async def diff_patch(context: CheckContext) -> None:
    """The diff of a text file comes with a patch."""
    context.tool("write")
    turn = need((await tour(context)).write, "no file was written")
    lines = need([line for line in turn.lines if _diffs(line)], "the agent shows no diff")
    expect(any(diff.get("patch") for line in lines for diff in _diffs(line)), "Expected a patch.", lines[-1])


@check("tools.icons", "schema#icon", v2=SHOULD, phase="last")
async def icons(context: CheckContext) -> None:
    """The size of an icon is written as 48x48, or is `any`."""

    def sizes(line: Line) -> list[Any]:
        blocks = (item.get("content", item) for item in _content(line))
        return [size for block in blocks for icon in objects(dig(block, "icons")) for size in icon.get("sizes") or ()]

    given = ((str(size), line) for line in await heard(context, sizes, "icons") for size in sizes(line))
    expect_none((f"{size!r} is no size", line) for size, line in given if not re.fullmatch(r"any|\d+x\d+", size))


@check("tools.terminal-exit", "tool-calls#display-only-terminals", v2=SHOULD, phase="last")
async def terminal_exit(context: CheckContext) -> None:
    """A terminal's output comes before its exit, and a signal that ended it is named as in SIGTERM."""
    await heard(context, lambda line: line.update.get("exitStatus") is not None, "exit of a terminal")
    for link in context.links:
        exits: dict[str, Line] = {}
        for line in link.wire.lines:
            key = f"{line.session} {line.update.get('terminalId')}"
            if line.method == "session/resume":
                exits.clear()
            elif line.update.get("exitStatus") is not None:
                exits[key] = line
                signal = str(dig(line.update, "exitStatus", "signal") or "SIG")
                expect(signal.startswith("SIG") or os.name == "nt", f"{signal!r} is not the name of a signal.", line)
            elif line.kind == "terminal_output_chunk":
                expect(key not in exits, "Output came after the exit.", exits.get(key), line)


@check("tools.terminal-bytes", "tool-calls#display-only-terminals", v2=MUST, phase="last")
async def terminal_bytes(context: CheckContext) -> None:
    """Each chunk of terminal output is valid base64 by itself."""

    def data(line: Line) -> Any:
        return line.kind.startswith("terminal_") and (line.update.get("data") or dig(line.update, "output", "data"))

    for line in await heard(context, data, "terminal output"):
        try:
            binascii.a2b_base64(data(line), strict_mode=True)
        except ValueError as error:
            raise Failed(f"The output is not base64: {error}.", line) from None
