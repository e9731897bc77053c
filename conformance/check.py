"""What a check is."""

import enum
import inspect
from collections.abc import Awaitable, Callable
from typing import Literal

import attrs

from acptree.conformance.fixtures.context import CheckContext

SPEC = "https://agentclientprotocol.com/protocol"
MOVED_IN_V2 = {"prompt-turn": "prompt-lifecycle", "#loading-sessions": "#resuming-sessions", "#prompt-capabilities": ""}


class Level(enum.StrEnum):
    MUST = "must"
    SHOULD = "should"
    BEYOND = "beyond"


MUST, SHOULD, BEYOND = Level

# A check passes by returning, perhaps with a figure to show.
Judge = Callable[[CheckContext], Awaitable[str | None]]

# `alone` runs before the rest, for timings. `last` reads what all the others put on the wire.
Phase = Literal["alone", "together", "last"]


@attrs.frozen
class Check:
    id: str
    levels: dict[int, Level]  # by the ACP versions that it applies to
    place: str
    rule: str
    judge: Judge
    phase: Phase

    def spec(self, version: int) -> str:
        """Return the address of the rule in the spec, or an empty string if the spec does not have the rule."""
        if not self.place or self.place.startswith("https:"):
            return self.place
        page = self.place
        if version == 2:
            for old, new in MOVED_IN_V2.items():
                page = page.replace(old, new)
        return f"{SPEC}/v{version}/{page}"


def check(
    id: str, place: str = "", *, v1: Level | None = None, v2: Level | None = None, phase: Phase = "together"
) -> Callable[[Judge], Check]:
    """Make a check of a function, whose docstring is the rule. `place` is a page of the spec."""
    levels = {version: level for version, level in ((1, v1), (2, v2)) if level}

    def make(judge: Judge) -> Check:
        rule = " ".join((inspect.getdoc(judge) or "").split())
        return Check(id, levels, place, rule, judge, phase)

    return make
