"""What an agent says and does beyond ACP v1, by which its work and its cost can be followed."""

import enum
from collections.abc import Mapping
from typing import Any

from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.acp.relay import Relay
from acptree.runtimes.interface.guards import Cost


class Activity(enum.Enum):
    WORKING = enum.auto()
    IDLE = enum.auto()
    FAILED = enum.auto()  # Its work has ended in an error, whose words may follow as a message.


class Habits:
    """The habits of an agent of which nothing is known."""

    cost = Cost.UNKNOWN
    notices_kills = True  # as `Engine.notices_kills`
    calls_outlive_turns = False  # whether a command that is open when its turn ends is still running
    relay: type[Relay] = Relay

    def reporting(self, params: Json, budget: float | None) -> Json:
        """Return the params that open a session, so that it reports its activity and spends at most `budget` more."""
        return params

    def activity(self, method: str, params: Any) -> Activity | None:
        """Return what a notification says of the agent's work, if anything."""
        return None

    def shell(self, env: Mapping[str, str]) -> str:
        """Return the program that runs the agent's commands."""
        return "bash"
