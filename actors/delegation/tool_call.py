"""One call of a delegation tool, from its arguments to its result, whoever makes it."""

from collections.abc import Awaitable, Callable
from typing import Any

import trio

from acptree.actors.delegation.caller import Task
from acptree.protocol.jsonrpc.errors import RpcError, as_failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.trace.redact import without

PROGRESS_SECONDS = 0.1
# MCP clients give up on a call that is silent for about a minute, and an agent's command can take longer.
HEARTBEAT_SECONDS = 10

BAD_ARGUMENTS = "The tool needs a `prompt` with some text, and `session` must be a string."


def read_arguments(arguments: Any) -> tuple[str, str | None] | None:
    """The prompt and the session."""
    match arguments:
        case {"prompt": str(prompt), **rest} if prompt.strip() and isinstance(rest.get("session") or "", str):
            return prompt, str(rest.get("session") or "").strip() or None
    return None


def result(text: str, *, failed: bool) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": failed}


async def run(carry_out: Callable[[Task], Awaitable[None]], task: Task, progress: Callable[[str], None] | None) -> Json:
    problem = None
    async with trio.open_nursery() as nursery:
        if progress:
            nursery.start_soon(_stream, task, progress)
        try:
            await carry_out(task)
        except (RpcError, OSError) as error:
            problem = as_failure(error).message
        task.report.close()
    text = "\n\n".join(filter(None, (problem, task.report.answer, *task.notes))) or "(no answer)"
    text = without(task.entry.secrets(), text)
    if not task.delivered:
        return result(text, failed=True)
    answer = result(f"{text}\n\nsession: {task.session}", failed=problem is not None)
    return {**answer, "structuredContent": {"text": text, "session": task.session}}


async def _stream(task: Task, progress: Callable[[str], None]) -> None:
    pause = 0.0
    report = task.report
    secrets = task.entry.secrets()
    while not report.closed:
        with trio.move_on_after(HEARTBEAT_SECONDS):
            await report.changed.wait()
        with trio.move_on_after(pause):
            await report.ended.wait()
        pause = PROGRESS_SECONDS
        progress(without(secrets, report.latest()))
