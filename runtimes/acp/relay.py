"""A way beside ACP by which one process of an agent reports what it tells no client."""

from collections.abc import Awaitable, Callable

import attrs

from acptree.protocol.events import StopReason, ToolCall
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Permission
from acptree.runtimes.interface.session import Session
from acptree.supervision.process.spawn import Launch


@attrs.define
class Relay:
    """The relay of an agent that needs none."""

    session: Session
    # Has a request answered as one through ACP is. It is also given the id by which the hook knows the call.
    permit: Callable[[Permission, str | None], Awaitable[str | None]]
    add_cost: Callable[[float], None]  # for US dollars that the agent's own figure leaves out

    async def prepare(self, launch: Launch) -> Launch:
        """Return what to start."""
        return launch

    def prompt_begins(self) -> None:
        """Forget how the last turn has ended."""

    async def true_ending(self, given: StopReason) -> StopReason:
        """Return how a prompt's turn has really ended, given what the agent has answered."""
        return given

    async def calls_in(self, prompt: list[Json]) -> list[ToolCall]:
        """Return the calls that the agent would make unasked on taking a prompt. Warn of what the guard cannot see."""
        return []
