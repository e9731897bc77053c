"""The outcome of a run, in the form that every report is made from and that `--json` stores."""

import enum
from collections import Counter

import attrs

from acptree.conformance.check import Level
from acptree.conformance.client.recording import Line

SHOWN_LINES = 6
SHOWN_CHARACTERS = 500


class Outcome(enum.StrEnum):
    PASS = "pass"
    FAIL = "fail"
    SKIP = "skip"


@attrs.frozen
class Result:
    id: str
    version: int
    level: Level
    outcome: Outcome
    rule: str
    spec: str = ""
    detail: str = ""  # what was expected and seen, why it was skipped, or a measured figure
    wire: tuple[str, ...] = ()
    known: bool = False  # the baseline lists it

    @property
    def name(self) -> str:
        return f"{self.id}@v{self.version}"

    @property
    def area(self) -> str:
        return self.id.partition(".")[0]

    @property
    def failed(self) -> bool:
        return self.outcome is Outcome.FAIL


@attrs.frozen
class Report:
    agent: str
    target: str
    suite: str
    versions: tuple[int, ...]  # those that the agent speaks
    seconds: float
    checks: tuple[Result, ...]
    error: str | None = None  # why the agent could not be judged at all

    @property
    def broken(self) -> list[Result]:
        return [result for result in self.checks if result.failed and result.level is Level.MUST]

    @property
    def verdict(self) -> str:
        return "could not start" if self.error else "not conformant" if self.broken else "conformant"

    @property
    def qualifier(self) -> str:
        """What belongs beside the verdict: how much it rests on."""
        if self.error:
            return ""
        musts = [one for one in self.checks if one.level is Level.MUST and one.version in self.versions]
        judged = sum(one.outcome is not Outcome.SKIP for one in musts)
        known = sum(one.known for one in self.broken)
        failed = f"{len(self.broken)} failed{f', {known} of them known' if known else ''}; " if self.broken else ""
        return f" ({failed}{judged} of {len(musts)} musts exercised, in {self.seconds:g} s)"

    @property
    def exit_code(self) -> int:
        return 2 if self.error else int(any(not result.known for result in self.broken))

    def tally(self, version: int, level: Level) -> str:
        counts = Counter(one.outcome for one in self.checks if (one.version, one.level) == (version, level))
        return ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome if counts[outcome]) or "none"


def printable(text: str, limit: int = 1500) -> str:
    """An agent's text made fit for any report: short, on one line, and with control characters spelled out."""
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text[:limit])
    return shown + "…" if len(text) > limit else shown


def printable_lines(text: str, limit: int = 1500) -> str:
    """The same for a text that may have a traceback in it, whose lines are set off so that none can pass for ours."""
    return "\n  | ".join(map(printable, text[:limit].rstrip().split("\n"))) + "…" * (len(text) > limit)


def excerpt(lines: list[Line]) -> tuple[str, ...]:
    """Wire lines as a failure shows them: `→` went to the agent, `←` came from it."""
    shown = sorted(list(dict.fromkeys(lines))[:SHOWN_LINES], key=lambda line: line.at)
    return tuple(
        f"{'→' if line.outgoing else '←'} "
        + printable(line.raw[: 4 * SHOWN_CHARACTERS].decode(errors="backslashreplace"), SHOWN_CHARACTERS)
        for line in shown
    )
