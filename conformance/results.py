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
    versions: tuple[int, ...]  # the ACP versions that the agent speaks
    seconds: float
    checks: tuple[Result, ...]
    error: str | None = None  # why the agent could not be judged at all

    @property
    def broken(self) -> list[Result]:
        return [result for result in self.checks if result.failed and result.level is Level.MUST]

    @property
    def verdict(self) -> str:
        if self.error:
            return "could not start"
        return "not conformant" if self.broken else "conformant"

    @property
    def qualifier(self) -> str:
        """The words beside the verdict, which say how much it rests on."""
        if self.error:
            return ""
        musts = [one for one in self.checks if one.level is Level.MUST and one.version in self.versions]
        judged = sum(one.outcome is not Outcome.SKIP for one in musts)
        known = sum(one.known for one in self.broken)
        of_them_known = f", {known} of them known" if known else ""
        failed = f"{len(self.broken)} failed{of_them_known}; " if self.broken else ""
        return f" ({failed}{judged} of {len(musts)} musts exercised, in {self.seconds:g} s)"

    @property
    def exit_code(self) -> int:
        if self.error:
            return 2
        return 1 if any(not result.known for result in self.broken) else 0

    def tally(self, version: int, level: Level) -> str:
        counts = Counter(one.outcome for one in self.checks if (one.version, one.level) == (version, level))
        return ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome if counts[outcome]) or "none"


def printable(text: str, limit: int = 1500) -> str:
    """Make an agent's text fit for any report: short, on one line, and with control characters spelled out."""
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text[:limit])
    return shown + "…" if len(text) > limit else shown


def printable_lines(text: str, limit: int = 1500) -> str:
    """Make a text that may hold a traceback printable. Its lines are set off, so that none can pass for ours."""
    lines = text[:limit].rstrip().split("\n")
    shown = "\n  | ".join(map(printable, lines))
    return shown + "…" if len(text) > limit else shown


def excerpt(lines: list[Line]) -> tuple[str, ...]:
    """Return wire lines as a failure shows them: `→` went to the agent, `←` came from it."""
    shown = sorted(list(dict.fromkeys(lines))[:SHOWN_LINES], key=lambda line: line.at)
    return tuple(
        f"{'→' if line.outgoing else '←'} "
        + printable(line.raw[: 4 * SHOWN_CHARACTERS].decode(errors="backslashreplace"), SHOWN_CHARACTERS)
        for line in shown
    )
