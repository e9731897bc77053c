"""The guard of one thread of another ACP agent.

A known agent is given a hook, which puts each of its calls to the gate. Any other is kept in the mode that the user
has named, and the gate answers its requests. In both cases the cards are watched: if one shows that a call has run
which the gate would have stopped, the turn is stopped.
"""

import json
from collections import OrderedDict
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any, TypeVar

import attrs

from acptree.protocol import events as ev
from acptree.protocol.calls import Call, with_all_known
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Permission, Subject
from acptree.runtimes.acp.edit_hook import announce_edit, unless_stopped
from acptree.runtimes.acp.guard import calls
from acptree.runtimes.acp.guard.confinement import Confinement
from acptree.runtimes.acp.guard.hook_server import HookCall, HookServer
from acptree.runtimes.acp.guard.levers import Levers
from acptree.runtimes.acp.guard.own_card import OwnCard
from acptree.runtimes.acp.guard.reading_commands import only_reads
from acptree.runtimes.acp.process import AgentProcess
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.gate import Gate
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.session import Session
from acptree.runtimes.interface.unasked import UnaskedCalls
from acptree.runtimes.interface.workspace import Workspace
from acptree.supervision.process.spawn import Launch

Key = TypeVar("Key")
Value = TypeVar("Value")

MOST_REMEMBERED = 10_000

NAME_A_MODE = "If it has a mode in which it asks first, name that with --asking-mode ID, or as a delegate's askingMode."
GUARDS = "a permission mode or a deny rule"
IN_PART = (
    "{} is guarded only where it asks.\n"
    "A call that it makes unasked, such as a read, cannot be stopped. If its card shows that it broke a guard, the "
    "turn is stopped."
)


@attrs.define(kw_only=True)
class Guard:
    """The guard of one process."""

    _session: Session
    _gate: Gate
    _title: str
    _workspace: Workspace
    _launch: Launch
    _shell: str
    _levers: Levers | None
    asking_mode: str | None  # in which the agent must be kept, if it has no hook
    _server: HookServer | None = None
    _cards: dict[str, ev.ToolCall] = attrs.Factory(dict)  # of the open calls
    _verdicts: OrderedDict[str, bool] = attrs.Factory(OrderedDict)  # by call, whether it was allowed
    _judged_inputs: OrderedDict[tuple[str, int], None] = attrs.Factory(OrderedDict)  # a call, and a hash of its input
    _unasked: UnaskedCalls = attrs.Factory(lambda self: UnaskedCalls(self._session, self._title), takes_self=True)

    @cached_property
    def _confinement(self) -> Confinement | None:
        sandbox = self._gate.sandbox
        return Confinement(sandbox, self._levers, self._title, self._session.send) if sandbox else None

    @property
    def _machine(self) -> Machine:
        return Machine(self._launch.env)

    def _call_on(self, card: ev.ToolCall) -> Call:
        return attrs.evolve(calls.from_card(card, self._workspace, self._machine), shell=self._shell)

    # Setting it up

    async def prepare(self) -> Launch:
        """Return what to start. Without this call, the agent must have a mode in which it asks."""
        launch = self._launch
        confining = await self._confinement.variables(launch) if self._confinement else {}
        if self._levers is None:
            return launch
        variables = {**self._levers.environment(launch), **confining}
        if self._levers.takes_hook(launch):
            judge = partial(unless_stopped, self._session, self._judge_hooked)
            self._server = HookServer(judge, self._confinement.instructions if self._confinement else None)
            variables |= await self._server.listen(self._session.actor)
        return launch._replace(env={**launch.env, **variables})

    def opening(self, params: Json) -> Json:
        params = self._confinement.opening(params) if self._confinement else params
        return self._levers.opening(params) if self._levers and self._server else params

    async def confirm(self, agent: AgentProcess, mode: str | None) -> None:
        """Raise a Failure unless the session, which is open in `mode`, can be guarded. Warn if that is only in part."""
        if self._levers and self._server:
            if not await self._levers.has_hook(agent, self._server, self._workspace.cwd):
                lack = f"{self._title} does not run acptree's hook, so {GUARDS} would not hold."
                raise Failure("unguardable", f"{lack} {self._levers.no_hook} {NAME_A_MODE}")
            self._session.files.expect_edit_hook()
            return
        if self._levers:
            self.asking_mode = self._levers.plain_mode
        elif agent.is_acptree and self.asking_mode is None:
            self.asking_mode = mode if mode == Mode.PLAN.value else Mode.ASK.value
        if self.asking_mode is None:
            unknown = f"acptree does not know how to make {self._title} ask, so {GUARDS} would not hold."
            raise Failure("unguardable", f"{unknown} {NAME_A_MODE}")
        # In these modes an acptree only reads unasked, which nothing but a deny rule or the sandbox would stop.
        only_reads_unasked = agent.is_acptree and self.asking_mode in (Mode.PLAN.value, Mode.ASK.value)
        if not only_reads_unasked or self._gate.sandbox or await self._gate.deny_rules():
            self._session.send(ev.warning(IN_PART.format(self._title)))

    @property
    def plain_mode(self) -> str | None:
        """The mode for an agent that has our hook, if its mode is not the user's to choose."""
        return self._levers.plain_mode if self._levers and self._gate.keeps_mode else None

    @property
    def fixed_mode(self) -> str | None:
        """The mode in which the agent must be kept, because it asks there or because that is its own sandbox."""
        if self._levers and self._confinement and self._confinement.is_agents_own:
            return self._levers.plain_mode
        return self.asking_mode

    # Calls

    async def _judge_hooked(self, asked: HookCall) -> str | None:
        assert self._levers
        for form in self._levers.other_forms(asked):
            denial = await self._gate.denial(calls.from_hook(form, self._levers, self._workspace, self._machine))
            if denial:
                return denial
        call = calls.from_hook(asked, self._levers, self._workspace, self._machine)
        as_judged = (asked.id, hash(json.dumps(asked.input, sort_keys=True)))
        if asked.has_run:
            await announce_edit(self._session, self._levers, asked)
            if as_judged not in self._judged_inputs:  # A hook of the user's has changed it.
                self._unasked.check(call.card, partial(self._is_not_denied, call))
                await self.checked()
            return await self._confinement.after(asked, call) if self._confinement else None
        _remember(self._judged_inputs, as_judged, None)
        if asked.parent and self._verdicts.get(asked.parent) and call.writes:
            refusal = await self._gate.denial(call)  # It is the patch in a command that has been allowed.
        elif asked.id in self._cards:
            known = self._cards[asked.id]
            card = attrs.evolve(call.card, content=None if known.content else call.card.content)
            refusal = await self._gate.judge(attrs.evolve(call, card=card))
        else:
            refusal = await self._judge_on_own_card(call)
        _remember(self._verdicts, asked.id, refusal is None)
        if refusal is None:
            await announce_edit(self._session, self._levers, asked)
        return refusal

    async def _judge_on_own_card(self, call: Call) -> str | None:
        """Judge a call of which the agent has shown nothing. A question about it needs a card, which we must close."""
        with OwnCard(call.card, self._session.send) as own:
            refusal = await self._gate.judge(attrs.evolve(call, card=own.card), own.show)
            own.decided(is_allowed=not refusal)
        return refusal

    async def refuse_unless_allowed(self, card: ev.ToolCall) -> None:
        """Raise a Failure unless the gate allows a call that the agent would make on taking a prompt."""
        refusal = await self._judge_on_own_card(self._call_on(card))
        if refusal:
            for_user, _, _ = refusal.partition(" Do not")
            what = f"{'reads' if card.kind is ev.ToolKind.READ else 'runs'} `{card.title}`"
            raise Failure("denied", f"The command was not sent to {self._title}, since it {what}. {for_user}")

    async def answer(self, question: Permission, call_id: str | None = None) -> str | None:
        """Answer a request that the agent makes by itself. `call_id` is the hook's, if the card has another."""
        card = with_all_known(question.tool, self._cards.get(question.tool.id))
        is_of_a_call = question.subject is Subject.CALL and card.kind is not ev.ToolKind.SWITCH_MODE
        if is_of_a_call and self._confinement and self._confinement.is_agents_own:
            chosen = await self._confinement.answer(attrs.evolve(question, tool=card))
        elif not (is_of_a_call and self._gate.keeps_mode):
            chosen = await self._session.permit(attrs.evolve(question, tool=card))
        else:
            call = self._call_on(card)
            # A hook of the user's may have changed a call since the gate allowed it.
            is_judged = self._server and self._verdicts.get(call_id or card.id)
            refusal = await (self._gate.denial(call) if is_judged else self._gate.judge(call))
            chosen = question.no if refusal else question.yes
            if refusal:
                self._session.send(ev.warning(f"Refused: {card.title or 'a tool call'}\n{refusal}"))
        _remember(self._verdicts, card.id, chosen is not None and chosen not in question.refusals)
        return chosen

    async def for_client(self, method: str, params: Any) -> Any:
        """Return what the agent asks its client to do, within any sandbox. Raises a Failure if a deny rule stops it."""
        match method, params:
            case "fs/read_text_file", {"path": str()}:
                card = ev.ToolCall("", kind=ev.ToolKind.READ, input=params)
            case "fs/write_text_file", {"path": str()}:
                card = ev.ToolCall("", kind=ev.ToolKind.EDIT, input=params)
            case "terminal/create", {"command": str(command)}:
                line = " ".join(map(str, [command, *(params.get("args") or ())]))
                card = ev.ToolCall("", kind=ev.ToolKind.EXECUTE, input={**params, "command": line})
            case _:
                return params
        denial = await self._gate.denial(self._call_on(card))
        if denial:
            raise Failure("denied", denial)
        return self._confinement.terminal(params) if self._confinement and method == "terminal/create" else params

    # Calls that run all the same

    def observe(self, events: Iterable[ev.Event]) -> None:
        for event in events:
            self._observe(event)

    def _observe(self, event: ev.Event) -> None:
        match event:
            case ev.ToolCall():
                card = with_all_known(event, self._cards.pop(event.id, None))
                if not (card.status and card.status.final):
                    self._cards[card.id] = card
                elif card.status is ev.ToolStatus.COMPLETED:
                    self._has_run(card)
            case ev.TerminalExit(call_id, int()) if call_id in self._cards:
                self._has_run(self._cards[call_id])

    def _has_run(self, card: ev.ToolCall) -> None:
        if self._gate.guarded and not self._verdicts.get(card.id):
            self._unasked.check(card, partial(self._passes, card))

    async def _passes(self, card: ev.ToolCall) -> bool:
        call = self._call_on(card)
        # Agents also show steps of their own on cards, which name no command and no file.
        is_harmless = call.harmless or only_reads(call.command or "") or not (call.command or call.writes)
        return await self._gate.passes(attrs.evolve(call, harmless=is_harmless))

    async def _is_not_denied(self, call: Call) -> bool:
        return await self._gate.denial(call) is None

    async def checked(self) -> None:
        """Wait until every card so far has been checked."""
        await self._unasked.checked()


def _remember(latest: OrderedDict[Key, Value], key: Key, value: Value) -> None:
    latest[key] = value
    if len(latest) > MOST_REMEMBERED:
        latest.popitem(last=False)
