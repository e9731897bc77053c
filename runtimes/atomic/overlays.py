"""Commands that open an overlay, which only Atomic's terminal can show."""

import math
from collections.abc import Awaitable, Callable

import trio

from acptree.protocol.events import Outcome
from acptree.protocol.jsonrpc.errors import Failure

# A command that can do without its overlay has answered, or asked something else, by then.
GRACE_SECONDS = 1.0

_INSTEAD = {
    "mcp": "Here, `/mcp tools` lists the tools and `/mcp reconnect` connects the servers again.",
    "mcp-auth": "Here, name the server: `/mcp-auth NAME`.",
    "workflow": "Here, `/workflow status` lists the runs, and the other actions take a run's id.",
}


def needs_terminal(command: str) -> Failure:
    advice = _INSTEAD.get(command, "")
    text = f"This command needs Atomic's own terminal. Run `atomic` in this folder to use it. {advice}"
    return Failure("unsupported", text.strip())


class Overlays:
    """A guard against commands that open an overlay.

    Atomic's commands wait for ever for an overlay that never opened.
    """

    def __init__(self) -> None:
        self._waiting = trio.CancelScope()

    async def unless_stuck(self, command: str, send: Callable[[], Awaitable[Outcome]]) -> Outcome:
        with trio.CancelScope() as self._waiting:
            return await send()
        return needs_terminal(command)

    def opened(self) -> None:
        self._waiting.deadline = trio.current_time() + GRACE_SECONDS

    def went_on(self) -> None:
        self._waiting.deadline = math.inf
