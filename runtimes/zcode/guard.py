"""The deny rules of one thread. ZCode decides by itself what it asks about, and a rule can answer only that.

So a rule that could stop nothing in the thread's mode is refused, one that holds in part is named, and the cards are
watched for a denied call that runs all the same.
"""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import partial

from attrs import Factory, define

from acptree.protocol import events as ev
from acptree.protocol.calls import call_shown_as
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.text import coded
from acptree.runtimes.interface.gate import Gate
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.session import Session
from acptree.runtimes.interface.unasked import UnaskedCalls

# By kind of rule, what ZCode runs unasked in every mode.
_GAPS = {
    "read": "It never asks before it reads or searches files, so it cannot keep {}.",
    "run": "It never asks about a command that only reads, such as `cat` or `git status`, even if that breaks {}.",
    "tool": "It never asks about a tool that only reads, even if that breaks {}.",
}
IN_PART = (
    "ZCode keeps deny rules only where it asks.\n{} If a card shows that a denied call has run, the turn is stopped."
)


@define
class Guard:
    _session: Session
    _gate: Gate
    _cwd: str
    _named: set[str] = Factory(set)  # the rules of which the user has been warned
    granted: set[str] = Factory(set)  # the calls that are allowed for as long as the thread is open

    @property
    def has_rules(self) -> bool:
        return self._gate.guarded

    async def require_start(self, mode: Mode) -> None:
        """Raise a Failure unless a thread can open in `mode`."""
        await self._require(mode, "Start it with --permission={}.")

    async def require_mode(self, mode: Mode) -> None:
        """Raise a Failure unless an open thread can work in `mode`."""
        await self._require(mode, "Use `/mode {}`, or see `/rules` to remove a rule.")

    async def _require(self, mode: Mode, advice: str) -> None:
        rules = await self._gate.deny_rules()
        edits = list(filter(_is_about_edits, rules))
        if mode is Mode.FULL and rules:
            problem = f"With full access ZCode asks about nothing, so it cannot keep {_listed(rules)}."
        elif mode is Mode.ACCEPT_EDITS and edits:
            problem = f"While it accepts edits ZCode asks about none, so it cannot keep {_listed(edits)}."
        else:
            self._name_gaps(rules)
            return
        widest = Mode.ASK if edits else Mode.ACCEPT_EDITS
        raise Failure("unguardable", f"{problem} {advice.format(widest.value)}")

    def _name_gaps(self, rules: Iterable[str]) -> None:
        new = [rule for rule in rules if rule not in self._named]
        self._named.update(new)
        gaps = [words.format(_listed(_of_kind(kind, new))) for kind, words in _GAPS.items() if _of_kind(kind, new)]
        if gaps:
            self._session.send(ev.warning(IN_PART.format(" ".join(gaps))))

    def has_started(self, card: ev.ToolCall, unasked: UnaskedCalls) -> None:
        """Have a call checked that has begun to run. One that was asked about has passed the same rules already."""
        if self.has_rules:
            unasked.check(card, partial(self._breaks_no_rule, card))

    async def _breaks_no_rule(self, card: ev.ToolCall) -> bool:
        return await self._gate.denial(call_shown_as(card, self._cwd)) is None


def _is_about_edits(rule: str) -> bool:
    return rule.startswith("edit:") or any(fnmatchcase(tool, rule.lower()) for tool in ("tool:write", "tool:edit"))


def _of_kind(kind: str, rules: Iterable[str]) -> list[str]:
    return [rule for rule in rules if rule.startswith(f"{kind}:")]


def _listed(rules: Iterable[str]) -> str:
    return " or ".join(map(coded, rules))
