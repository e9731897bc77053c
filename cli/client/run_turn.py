"""The steps of a run once it has a terminal. They are the same wherever the thread is."""

import math
from contextlib import suppress

import trio

from acptree.cli.client.run_options import Result, RunOptions
from acptree.cli.client.terminal import Terminal
from acptree.cli.client.turn_printer import TextConsole
from acptree.protocol.acp import terminals
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.protocol.jsonrpc.framing import Json

REPORT_SECONDS = 3
# As pi counts them, and as an ACP agent's result does.
TOKENS = {
    "input": "inputTokens",
    "output": "outputTokens",
    "cacheRead": "cachedReadTokens",
    "cacheWrite": "cachedWriteTokens",
}


async def configure(terminal: Terminal, options: RunOptions, *, is_new: bool) -> None:
    """Give the thread the run's model and name."""
    if options.model:
        await terminal.call("session/set_model", modelId=options.model)
    if options.name and is_new and "title" in terminal.capabilities["sessionCapabilities"]:
        await terminal.call("session/set_title", title=options.name)


async def take_turn(terminal: Terminal, prompt: str, console: TextConsole, result: Result) -> None:
    """Send the prompt and wait for its turn. `result` gets the facts however that ends."""
    answer: Json = {}
    try:
        answer = await terminal.prompt_or_stop(prompt)
        result.stop_reason = answer["stopReason"]
    except trio.Cancelled:
        await _report(terminal, console, result, answer, seconds=REPORT_SECONDS)
        raise
    except RpcError as error:
        result.error = error
    await _report(terminal, console, result, answer, seconds=math.inf)


async def _report(terminal: Terminal, console: TextConsole, result: Result, answer: Json, *, seconds: float) -> None:
    # All of the turn is in the view by now, and the report must not wait behind that.
    terminal.wait_for_view_until(-math.inf)
    with trio.move_on_after(seconds, shield=seconds < math.inf), suppress(RpcError):
        report = await terminal.call(terminals.REPORT, files=console.lists_files, hasRefused=result.refused)
        result.cost = report["cost"]
        result.files = report["files"]
        result.limited = report["limited"]
        result.tokens = _tokens(report["tokens"], answer.get("usage"))


def _tokens(counted: Json | None, reported: object) -> dict[str, int] | None:
    """The tokens of one turn, from the thread's totals or else from the agent's result."""
    if counted:
        return {name: counted.get(name, 0) for name in TOKENS}
    if isinstance(reported, dict):
        return {name: reported.get(key) or 0 for name, key in TOKENS.items()}
    return None


async def discard(terminal: Terminal, engine: str, console: TextConsole) -> None:
    """Close and delete the thread, even while the run is being interrupted."""
    from acptree.cli.client.kept_by_agent import kept_after_delete  # Other runs do not wait for it.

    terminal.wait_for_view_until(-math.inf)
    with trio.CancelScope(shield=True):
        if not (await terminal.call(terminals.DISCARD))["deleted"]:
            console.warn("--no-save: the agent did not delete the thread, so it may still be in its history.")
        elif kept := kept_after_delete(engine, terminal.thread_id):
            console.warn(f"--no-save: {kept}")
