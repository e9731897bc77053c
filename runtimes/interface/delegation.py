"""Handing a task to another agent, as an engine sees it. The delegate is a child of the engine's session."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.interface.gate import Gate


def callers_offer(*, is_guarded: bool) -> Json:
    """Return the client capabilities that tell an acptree that it is a delegate, and whether its caller has a guard."""
    return {"_meta": {"acptree": {"caller": {"guarded": is_guarded}}}}


def is_a_caller(offers: Mapping[str, Any]) -> bool:
    """Return whether the client with these capabilities is a delegate's caller, whose prompts a model writes."""
    match offers:
        case {"_meta": {"acptree": {"caller": dict()}}}:
            return True
    return False


def has_guarded_caller(offers: Mapping[str, Any]) -> bool:
    match offers:
        case {"_meta": {"acptree": {"caller": {"guarded": True}}}}:
            return True
    return False


class Handover(NamedTuple):
    """One call of a delegation tool."""

    tool: str
    arguments: Any
    call: str | None  # the id of its card
    gate: Gate
    cwd: str
    env: Mapping[str, str]
    keep: frozenset[str]


class Kill(NamedTuple):
    """A command that a limit has ended."""

    program: int  # the process that we started, and below which it ran
    is_awaited: bool  # whether it was run by an agent that would go on waiting for it


class Delegation(Protocol):
    """A thread's delegates. They last as long as one life of the engine."""

    async def call(self, handover: Handover) -> Json:
        """Run a delegation tool, and return its result as MCP spells it. Cancelling cancels the delegate's turn."""

    def cancel(self, subagent_id: str) -> None:
        """Stop that delegate's turn, and nothing else."""

    def command_killed(self, kill: Kill) -> bool:
        """Return whether the command was a delegate's, and end that one's task if it would wait for the command."""

    @property
    def at_work_on_own_budget(self) -> str | None:
        """The name of a delegate that is at work, and takes a budget only as it starts."""

    async def confine(self) -> None:
        """Leave no delegate with a wider permission mode than the thread's, which has just changed."""
