"""The rules as one thread applies them: to the calls at its gate, and to an agent's own requests."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING

from attrs import evolve

from acptree.actors.session.questions import Permit
from acptree.project.rules.rule import END, Rule
from acptree.project.rules.stored import StoredRules
from acptree.protocol import events as ev
from acptree.protocol.calls import Call
from acptree.protocol.questions import Permission, PermissionOption, Subject, Verdict
from acptree.runtimes.interface.workspace import Workspace
from acptree.supervision.blocking import off_loop

if TYPE_CHECKING:
    from acptree.project.rules.book import RuleBook

COMMAND = ev.Command(
    "rules", "List, add or remove this project's permission rules", "add allow|deny RULE, or remove NUMBER"
)
IN_PROJECT = "allow_in_project"


class ThreadRules:
    def __init__(
        self,
        allow: tuple[Rule, ...],
        deny: tuple[Rule, ...],
        workspace: Callable[[], Workspace],
        emit: Callable[[ev.Event], None],
    ) -> None:
        self._allow = allow
        self._deny = deny
        self._workspace = workspace
        self._emit = emit
        self._stored_denials = cache(partial(StoredRules, effect="deny"))  # by project
        self._explained: set[str] = set()  # what the user has been told of why the allow rules do not count

    @property
    def denies(self) -> bool:
        """Whether there is any deny rule. Another thread of the project can store one at any time."""
        return bool(self._deny) or self._stored_denials(self._workspace().cwd).exist()

    def narrow(self, allow: tuple[Rule, ...], deny: tuple[Rule, ...]) -> list[str]:
        """Keep only the allow rules that are in `allow`, and add those in `deny`. Return the flags that changed."""
        changed = []
        if not set(self._allow) <= set(allow):
            self._allow = tuple(rule for rule in self._allow if rule in allow)
            changed.append("--allow")
        if not set(deny) <= set(self._deny):
            self._deny = tuple(dict.fromkeys((*self._deny, *deny)))
            changed.append("--deny")
        # The cached book has the old rules.
        with suppress(AttributeError):
            del self._book
        return changed

    @cached_property
    def _book(self) -> "RuleBook":
        from acptree.project.rules.book import RuleBook

        workspace = self._workspace()
        return RuleBook(self._allow, self._deny, workspace.cwd, workspace.extra_directories)

    async def denial(self, call: Call) -> str | None:
        """Return the reason for the model if a deny rule stops the call, or else None."""
        if not self.denies:
            return None
        rule = await off_loop(lambda: self._book.denied.rule_against(call), abandon=True)
        return f"The user's rule `{rule}` denies this. Do not try to do it in another way." if rule else None

    async def deny_rules(self) -> list[str]:
        if not self.denies:
            return []
        return await off_loop(lambda: list(map(str, self._book.denied.rules)), abandon=True)

    async def in_force(self) -> tuple[Sequence[Rule], Sequence[Rule]]:
        """Return the allow rules and the deny rules. Raises a Failure if the stored deny rules cannot be read."""
        return await off_loop(lambda: (self._book.allowed.rules, self._book.denied.rules), abandon=True)

    async def store(self, rules: list[Rule]) -> None:
        """Allow something for good in this project."""
        try:
            await off_loop(self._book.allow, rules)
        except OSError as error:
            self._emit(ev.warning(f"That was allowed, but the rule could not be stored: {error}"))

    async def allows(self, call: Call) -> bool:
        return await off_loop(lambda: self._book.allowed.covers(call), abandon=True)

    async def ask(self, call: Call, question: Permission, permit: Permit) -> str | None:
        """Ask about a call, and offer the rules that would cover it. Taking the offer also allows this call."""
        reason = await off_loop(lambda: self._book.allowed.why_unused(call), abandon=True)
        if reason and reason not in self._explained:
            self._explained.add(reason)
            self._emit(ev.warning(reason))
        rules = await off_loop(lambda: self._book.allowed.lacking(call), abandon=True)
        if not rules:
            return await permit(question)
        name = f"Always allow in this project: {'; '.join(map(_in_words, rules))}"
        # The offer comes after the other options that allow the call.
        at = sum(option.kind in (Verdict.ALLOW_ONCE, Verdict.ALLOW_ALWAYS) for option in question.options)
        options = list(question.options)
        options.insert(at, PermissionOption(IN_PROJECT, name, Verdict.ALLOW_ALWAYS))
        original = question.original
        if original:
            ours = {"optionId": IN_PROJECT, "name": name, "kind": Verdict.ALLOW_ALWAYS.value}
            theirs = original["options"]
            original = original | {"options": [*theirs[:at], ours, *theirs[at:]]}
        chosen = await permit(evolve(question, options=tuple(options), original=original))
        if chosen != IN_PROJECT:
            return chosen
        await self.store(rules)
        return question.yes

    async def answer(
        self, question: Permission, call: Call, permit: Permit, *, must_ask: bool, is_confined: bool
    ) -> str | None:
        """Answer an agent's own request about a call. Only what no rule decides is asked."""
        card = call.card
        reason = await self.denial(call)
        if reason:
            for_user, _, _ = reason.partition(" Do not")
            self._emit(ev.warning(f"Refused: {card.title or 'a tool call'}\n{for_user}"))
            return question.no
        # A rule allows a call this once. It answers no question, and never says yes for good.
        is_for_rules = question.subject is Subject.CALL and question.ids_of(Verdict.ALLOW_ONCE)
        if must_ask or not is_for_rules or card.kind is ev.ToolKind.SWITCH_MODE:
            return await permit(question)
        if is_confined or await self.allows(call):
            return question.yes
        return await self.ask(call, question, permit)

    async def run(self, argument: str) -> str:
        return await off_loop(lambda: self._book.command(argument))


def _in_words(rule: Rule) -> str:
    """Say what a rule on offer will allow."""
    if rule.is_exact:
        return f"exactly “{rule.pattern.removesuffix(END)}”"
    return {
        "run": f"“{rule.pattern}” with any arguments",
        "edit": f"edits of {rule.pattern}",
        "read": f"reads of {rule.pattern}",
        "tool": f"every call of {rule.pattern}",
    }[rule.kind]
