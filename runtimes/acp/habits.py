"""What an agent says and does beyond ACP v1, by which its work and its cost can be followed."""

import enum
from collections.abc import Iterable, Mapping
from typing import Any

from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.acp.relay import Relay
from acptree.runtimes.interface.guards import Cost


class Activity(enum.Enum):
    WORKING = enum.auto()
    IDLE = enum.auto()
    FAILED = enum.auto()  # Its work has ended in an error, whose words may follow as a message.
    UNCHANGED = enum.auto()  # It only gives a sign of life.
    CUT_SHORT = enum.auto()  # It has stopped a part of its work, perhaps at its budget, and may not say what that cost.


class Habits:
    """The habits of an agent of which nothing is known."""

    cost = Cost.UNKNOWN
    notices_kills = True  # as `Engine.notices_kills`
    greets_without_state = False  # whether a process that has only greeted and listed can be killed at any time
    wakes_itself = False  # whether it begins a turn when one of its background commands ends
    calls_outlive_turns = False  # whether a command that is open when its turn ends is still running
    has_child_sessions = False  # whether its subagents can only be followed and stopped as sessions of their own
    pause_seconds = 0.0  # how long it may be idle in the middle of work that it then goes on with
    cost_command: str | None = None  # a prompt that calls no model, and has it report what it has spent
    only_archives = False  # whether its `session/delete` hides a thread, and keeps all of it
    delete_command: str | None = None  # with a thread's id after it, this does what `session/delete` does not
    relay: type[Relay] = Relay

    def reporting(self, params: Json, budget: float | None) -> Json:
        """Return the params that open a session, so that it reports its activity and spends at most `budget` more."""
        return params

    def activity(self, method: str, params: Any) -> Activity | None:
        """Return what a notification says of the agent's work, if anything."""
        return None

    def spent(self, method: str, params: Any) -> float | None:
        """Return what the process has spent, if a notification other than a usage update says so."""
        return None

    def thread_files(self, env: Mapping[str, str], session_id: str) -> Iterable[str]:
        """Return the files, with one JSON object to a line, from which it continues a thread. Going through blocks."""
        return ()

    def shell(self, env: Mapping[str, str]) -> str:
        """Return the program that runs the agent's commands."""
        return "bash"
