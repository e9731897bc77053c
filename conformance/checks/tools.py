"""How tool calls are reported."""

import binascii
import re
from typing import Any

from acptree.conformance.check import MUST, SHOULD, check
from acptree.conformance.client.recording import Line, dig, objects
from acptree.conformance.client.sessions import TOOL_UPDATES
from acptree.conformance.fixtures.context import CheckContext
from acptree.conformance.fixtures.scenarios import expect_none, heard, shell_turn
from acptree.conformance.verdicts import Failed, expect, need

FINAL = ("completed", "failed", "cancelled")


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
    turn = await shell_turn(context)
    updates = need([line for line in turn.lines if line.kind in TOOL_UPDATES], "no tool call was reported")
    statuses = [line.update["status"] for line in updates if line.update.get("status")] or ["pending"]
    expect(statuses[-1] in FINAL, f"The tool call was left {statuses[-1]}.", updates[-1], turn.end)


@check("tools.never-pending-again", "tool-calls#status", v2=MUST, phase="last")
async def never_pending_again(context: CheckContext) -> None:
    """A tool call does not go back to pending."""
    await heard(context, lambda line: line.kind in TOOL_UPDATES, "tool calls")
    for link in context.links:
        begun: dict[str, Line] = {}
        for line in link.wire.lines:
            if line.method == "session/resume":  # a replay starts each call afresh
                begun = {key: old for key, old in begun.items() if old.session != line.session}
            elif line.kind in TOOL_UPDATES and "status" in line.update:
                key = f"{line.session} {line.update.get('toolCallId')}"
                if line.update["status"] in ("pending", None):
                    expect(key not in begun, "A tool call went back to pending.", begun.get(key), line)
                else:
                    begun[key] = line


def _patches(line: Line) -> list[str]:
    content = line.update.get("content")
    patches = (item.get("patch") for item in objects([content] if isinstance(content, dict) else content))
    return [str(dig(patch, "text")) for patch in patches if dig(patch, "format") == "git_patch"]


@check("tools.patch-paths", "tool-calls#diffs", v2=MUST, phase="last")
async def patch_paths(context: CheckContext) -> None:
    """The paths in a patch are absolute, without an a/ or b/ prefix."""
    lines = await heard(context, _patches, "patches")
    relative = re.compile(r'^(?:---|\+\+\+) "?(?!/|"|[A-Za-z]:)(.*)', re.MULTILINE)
    headers = ((patch.partition("\n@@")[0], line) for line in lines for patch in _patches(line))
    expect_none((f"{path!r} is not absolute", line) for header, line in headers for path in relative.findall(header))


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
