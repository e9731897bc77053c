"""What the user opens in a sandbox while its thread runs: hosts, folders, and single commands."""

import enum
import ipaddress
from collections.abc import Sequence
from functools import partial

import trio
from attrs import Factory, define

from acptree.actors.session.features.permissions.thread_rules import ThreadRules
from acptree.actors.session.features.sandbox.defaults import REGISTRIES
from acptree.actors.session.questions import Permit
from acptree.actors.session.thread import Thread
from acptree.project.rules.hosts import LOCALHOST, HostPattern, canonical
from acptree.project.rules.rule import Rule
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.questions import PermissionOption, Verdict
from acptree.supervision.sandbox.proxy import Place

# As a question and not as a call, so that no approval given ahead of time widens the sandbox.
CARD = f"{ev.QUESTION_CARD}sandbox-"
WEB_PORTS = (80, 443)
MOST_OPEN_QUESTIONS = 8
MOST_REMEMBERED = 50


class Answer(enum.Enum):
    ONCE = PermissionOption("allow_once", "Allow once", Verdict.ALLOW_ONCE)
    THREAD = PermissionOption("allow_always", "Allow for this thread", Verdict.ALLOW_ALWAYS)
    PROJECT = PermissionOption("allow_in_project", "Always allow in this project", Verdict.ALLOW_ALWAYS)
    NO = PermissionOption("reject", "Reject", Verdict.REJECT_ONCE)


@define
class _Asking:
    withdrawal: trio.CancelScope = Factory(trio.CancelScope)
    done: trio.Event = Factory(trio.Event)


@define
class Grants:
    """Implements the proxy's `Judge`."""

    _thread: Thread
    _rules: ThreadRules
    _permit: Permit
    given: list[Rule] = Factory(list)  # for this thread
    refused: dict[str, str] = Factory(dict)  # each thing with its reason, the latest last
    untold: dict[str, str] = Factory(dict)  # the same, of those that no result has named yet
    _once: set[Rule] = Factory(set)
    _turned_down: set[Rule] = Factory(set)  # in this turn
    _asking: dict[Rule, _Asking] = Factory(dict)

    async def rules(self) -> tuple[Sequence[Rule], Sequence[Rule]]:
        """Return all the allow rules and the deny rules."""
        allow, deny = await self._rules.in_force()
        return (*allow, *self.given, *self._once), deny

    def note_refusal(self, what: str, why: str) -> str:
        """Remember a refusal, and return it as a sentence."""
        for each in (self.refused, self.untold):
            each.pop(what, None)
            each[what] = why
            if len(each) > MOST_REMEMBERED:
                del each[next(iter(each))]
        return f"{what} {why}."

    def command_begins(self) -> None:
        self._once.clear()

    def turn_ended(self) -> None:
        self._once.clear()
        self._turned_down.clear()
        for asking in self._asking.values():
            asking.withdrawal.cancel()

    async def ask(self, text: str, answers: Sequence[Answer], rule: Rule | None = None) -> bool:
        """Put a question to the user, and keep its `rule` for as long as the answer says."""
        options = tuple(each.value for each in (*answers, Answer.NO))
        chosen = await self._thread.questions.on_a_card(CARD, text, options, self._permit)
        answer = next((each for each in answers if each.value.id == chosen), Answer.NO)
        if rule and answer is Answer.ONCE:
            self._once.add(rule)
        elif rule and answer is Answer.THREAD:
            self.given.append(rule)
        elif rule and answer is Answer.PROJECT:
            await self._rules.store([rule])
        return answer is not Answer.NO

    # Hosts

    async def against(self, place: Place) -> str | None:
        is_usual = place.port in WEB_PORTS and canonical(place.host) != LOCALHOST
        wanted = HostPattern(canonical(place.host), None if is_usual else place.port)
        try:
            why = await self._why_not(place, Rule("host", str(wanted)))
        except Failure as failure:
            why = f"could not be checked. {failure.message.removesuffix('.')}"
        return why and self.note_refusal(f"The host {wanted}", why)

    async def _why_not(self, place: Place, rule: Rule) -> str | None:
        allow, deny = map(_patterns, await self.rules())
        if any(each.covers(*place) for each in deny):
            return "is denied by a rule"
        if place.host in REGISTRIES and place.port in WEB_PORTS:
            return None
        if any(each.covers(*place) for each in allow):
            return None
        if _is_link_local(place.host):
            return "is a link-local address, where cloud machines hand out their keys"
        if rule not in self._turned_down:
            await self._ask_about(rule)
        return None if rule in (await self.rules())[0] else "was not allowed"

    async def _ask_about(self, rule: Rule) -> None:
        """Wait for the one question about a host. It stays open if a connection gives up, since that will try again."""
        if rule not in self._asking:
            if len(self._asking) >= MOST_OPEN_QUESTIONS:
                return
            self._asking[rule] = _Asking()
            self._thread.actor.beside(partial(self._keep_asking, rule))
        await self._asking[rule].done.wait()

    async def _keep_asking(self, rule: Rule) -> None:
        asking = self._asking[rule]
        text = f"Let the sandbox connect to {rule.pattern}?\nA host that can be reached can also be sent your code."
        try:
            with asking.withdrawal:
                if not await self.ask(text, (Answer.ONCE, Answer.THREAD, Answer.PROJECT), rule):
                    self._turned_down.add(rule)
        finally:
            del self._asking[rule]
            asking.done.set()

    async def usable(self, place: Place, addresses: list[str]) -> list[str] | str:
        """An address that is not public needs a rule of its own, since whoever owns a name can point it anywhere."""
        allow, deny = map(_patterns, await self.rules())
        kept = [each for each in addresses if _is_public(each) or any(rule.names(each, place.port) for rule in allow)]
        kept = [each for each in kept if not any(rule.covers(each, place.port) for rule in deny)]
        needed = HostPattern(canonical(addresses[0]), place.port)
        why = f"leads to {addresses[0]}, which needs `--allow host:{needed}` and no rule against it"
        return kept or self.note_refusal(f"The host {place.host}", why)


def local_ports(allow: Sequence[Rule], deny: Sequence[Rule]) -> set[int]:
    """Return the ports of the user's own services that commands may reach."""
    ports = {each.port for each in _patterns(allow) if each.host == LOCALHOST and each.port}
    return {port for port in ports if not any(each.covers(LOCALHOST, port) for each in _patterns(deny))}


def _patterns(rules: Sequence[Rule]) -> list[HostPattern]:
    return [HostPattern.read(each.pattern) for each in rules if each.kind == "host"]


def _is_link_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(canonical(host)).is_link_local
    except ValueError:
        return False


def _is_public(address: str) -> bool:
    if canonical(address) == LOCALHOST:
        return False
    parsed = ipaddress.ip_address(canonical(address))
    return parsed.is_global and not parsed.is_multicast
