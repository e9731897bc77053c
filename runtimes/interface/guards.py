"""How far each engine can keep a guard. `doctor` and the manual say what is here. Standard library only."""

import enum
from typing import NamedTuple

from acptree.protocol.jsonrpc.errors import Failure


class Asks(enum.Enum):
    """Which of an engine's calls come to the gate, and so are judged by the permission mode and the rules."""

    EVERY_CALL = "hold for every call"
    ITS_CHOICE = "hold only for the calls that the agent asks about"
    IF_NAMED = "are refused without --asking-mode, and then hold for the calls that the agent asks about"


class Cost(enum.Enum):
    """How far `--max-cost` holds."""

    EACH_STEP = "is checked before each call of the model"
    OWN_BUDGET = "becomes the agent's own budget, which is checked after each call of the model"
    EACH_TURN = "stops a turn only for its subagents' cost, since the rest is reported only at the end of a turn"
    UNKNOWN = "holds only as far as a cost is reported, which may be once a turn or never"
    NEVER = "is refused, since the agent reports no cost"

    def caveat(self, title: str) -> str | None:
        """Return what a thread with a limit on cost says when it opens. Raises a Failure if the limit cannot hold."""
        words = f"For {title}, --max-cost {self.value}."
        if self is Cost.NEVER:
            raise Failure("unguardable", f"{words} Use --max-time instead.")
        return words if self in (Cost.EACH_TURN, Cost.UNKNOWN) else None


class Sandboxing(enum.Enum):
    """How far `--sandbox` holds."""

    OURS = "holds for every command and file tool"
    ITS_OWN = (
        "keeps the agent in its own sandbox, in which commands can read your keys, cannot commit and have no network, "
        "and it asks you about each command that is to run outside"
    )
    IF_KNOWN = "is refused, unless the agent is Claude or Codex"
    NEVER = "is refused, since acptree has no way to confine its commands"

    def in_words(self, title: str) -> str:
        advice = " It holds for pi, Atomic, Claude and Codex." if self is Sandboxing.NEVER else ""
        return f"For {title}, --sandbox {self.value}.{advice}"


class Guards(NamedTuple):
    asks: Asks
    cost: Cost
    sandbox: Sandboxing = Sandboxing.NEVER

    def in_words(self) -> list[str]:
        return [
            f"Permission modes and rules {self.asks.value}.",
            f"--max-cost {self.cost.value}.",
            f"--sandbox {self.sandbox.value}.",
            "--max-time, --max-memory and --max-processes hold.",
        ]
