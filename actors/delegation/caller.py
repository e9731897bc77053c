"""A delegate's caller, as that delegate's session sees it: where its events go, and who answers its questions."""

import json
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import attrs

from acptree.actors.delegation.agents import Entry
from acptree.actors.delegation.elicitation import Person
from acptree.actors.delegation.progress import Progress, details
from acptree.actors.session.subscribers import Consent
from acptree.protocol import events as ev
from acptree.protocol.calls import Call
from acptree.protocol.questions import Approval, Form, Permission, Subject, Verdict
from acptree.protocol.text import fenced, printable, title_from
from acptree.runtimes.interface.delegation import callers_offer
from acptree.runtimes.interface.gate import Gate
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.sandbox import Sandbox
from acptree.runtimes.interface.session import Channel

# By the `permissions` of an agent's entry. A model writes a delegate's prompts, so none of these confirms a command.
APPROVALS = {"allow": Approval.CALLS, "ask": Approval.ASK, "reject": Approval.NONE}


class ParentThread(Protocol):
    """The thread that has called a delegate itself, and so takes the place of the person behind an MCP client."""

    @property
    def gate(self) -> Gate: ...

    @property
    def money_left(self) -> float | None:
        """What is left of the thread's limit on cost, if it has one."""

    def begin(self) -> None:
        """The agent is about to be given the task."""

    def show(self, event: ev.Event) -> None: ...

    async def fill(self, form: Form) -> dict[str, Any] | None: ...

    async def permit(self, question: Permission) -> str | None: ...

    async def judge(self, card: ev.ToolCall) -> bool | None:
        """Whether the call may run. None if the thread has full access, and leaves that to the agent's entry."""

    async def refusal(self, call: Call) -> str | None:
        """Put a call to the thread's gate, as one of the delegate's. Return the reason if it is refused."""


@attrs.define
class Task:
    entry: Entry
    prompt: str
    session: str | None
    person: Person | None  # None if there is nobody to ask
    parent: ParentThread | None = None
    warn: Callable[[str], None] = lambda text: None  # tells the caller's user, also after the task has ended
    delivered: bool = False
    abandoned: bool = False
    outcome: ev.Outcome | None = None
    report: Progress = attrs.Factory(Progress)
    notes: list[str] = attrs.Factory(list)  # for the caller, beside the answer

    def note_refusal(self, what: str, why: str, title: str) -> None:
        self.notes.append(f"{what}, since {why}: {title_from(title)}")


class Caller:
    """Implements `Subscriber`, for one task after another. It is never behind, and has no use for the past."""

    behind = 0
    files = None
    config = None
    is_guest = False

    def __init__(self, task: Task, services: Channel, on_late_turn: Callable[[], None]) -> None:
        """`on_late_turn` is called when the agent begins a turn by itself after its task has ended."""
        self.task = task
        self._on_late_turn = on_late_turn
        self.peer = services
        self._entry = task.entry
        self.has_forms = (task.parent or task.person) is not None and task.entry.permissions == "ask"
        self.began_guarded = task.parent is not None and task.parent.gate.guarded
        self.offers = {
            **callers_offer(is_guarded=self.began_guarded),
            "fs": {"readTextFile": True, "writeTextFile": True},
            "terminal": True,
            "session": {"notices": {}},
            **({"elicitation": {"form": {}}} if self.has_forms else {}),
        }

    def begin(self) -> None: ...

    def end(self) -> None: ...

    def replay(self, events: Iterable[ev.Event]) -> None: ...

    async def room(self) -> None: ...

    def show(self, event: ev.Event) -> None:
        if isinstance(event, ev.Running) and self.task.outcome:
            self._on_late_turn()
        for each in event.meaning if isinstance(event, ev.Relayed) else (event,):
            self.task.report.take(each)
        if self.task.parent:
            self.task.parent.show(event)

    @property
    def is_at_work(self) -> bool:
        return self.task.delivered and not (self.task.outcome or self.task.abandoned)

    @property
    def consent(self) -> Consent | None:
        """What the agent's entry allows, for as long as a task is under way."""
        if not self.is_at_work:
            return None
        judge = self.task.parent.judge if self.task.parent else None
        return Consent(APPROVALS[self._entry.permissions], self._decided, judge)

    def _decided(self, question: Permission | Form, answer: str | None) -> None:
        if self._entry.permissions == "reject":
            self._note_refusal(question, "its settings say so")

    async def ask(self, question: Permission | Form) -> Any:
        """Pass on what the delegate's gate has left to a person."""
        if not self.is_at_work:
            return None
        if isinstance(question, Permission):
            return await self._pass_on(question) or question.no
        form = attrs.evolve(question, message=f"{self._entry.label} asks: {question.message}")
        asked = self.task.parent or self.task.person
        return await asked.fill(form) if asked else None

    async def _pass_on(self, question: Permission) -> str | None:
        call = self.task.report.activity.whole(question.tool)
        options = question.options
        if self.task.parent:
            if self.task.parent.gate.guarded:
                # A yes for good can switch the agent to a mode in which it no longer asks.
                options = tuple(each for each in options if each.kind is not Verdict.ALLOW_ALWAYS)
            return await self.task.parent.permit(Permission(call, options))
        if self.task.person:
            named = [(option.name, option.id) for option in options]
            chosen: str | None = await self.task.person.choose(_question(self._entry.label, call), named)
            return chosen
        self._note_refusal(question, "there is nobody to ask")
        return None

    def _note_refusal(self, question: Permission | Form, why: str) -> None:
        what = "A question was dismissed"
        if isinstance(question, Form):
            title = question.message
        else:
            title = self.task.report.activity.whole(question.tool).title or "a tool call"
            if question.subject is Subject.CALL:
                what = "Permission was refused"
        self.task.note_refusal(what, why, title)


@attrs.frozen
class CallersGate:
    """Implements `Gate` for a delegate, by the gate of the thread that has given it its present task."""

    _caller: Caller
    _sees_every_call: bool  # even in a thread with no guard, so that none runs between two tasks

    @property
    def _thread(self) -> ParentThread:
        assert self._caller.task.parent
        return self._caller.task.parent

    @property
    def mode(self) -> Mode:
        return self._thread.gate.mode

    @property
    def sandbox(self) -> Sandbox | None:
        return self._thread.gate.sandbox

    @property
    def keeps_mode(self) -> bool:
        """Whether the thread's mode decides. With full access, that is left to the agent's entry."""
        return self.mode is not Mode.FULL

    @property
    def guarded(self) -> bool:
        return self._sees_every_call or self._thread.gate.guarded

    async def judge(self, call: Call, before_asking: Callable[[], None] = lambda: None) -> str | None:
        task = self._caller.task
        if not self._caller.is_at_work:
            return "The task is over."
        if self.keeps_mode and task.entry.permissions == "reject" and not call.harmless:
            task.note_refusal("Permission was refused", "its settings say so", call.card.title or "a tool call")
            return "The user's settings for this agent refuse this."
        return await self._thread.refusal(call)

    async def denial(self, call: Call) -> str | None:
        return await self._thread.gate.denial(call)

    async def deny_rules(self) -> list[str]:
        return await self._thread.gate.deny_rules()

    async def passes(self, call: Call) -> bool:
        return await self._thread.gate.passes(call)


def _question(label: str, call: ev.ToolCall) -> str:
    title = call.title or "A tool call"
    shown = details(call)
    command = call.input.get("command") if isinstance(call.input, dict) else None
    # A title can be a summary, so the input is shown unless the title or a diff already says all of it.
    if call.input and not (str(command) in title if command else call.kind is ev.ToolKind.EDIT and shown):
        shown.append(json.dumps(call.input, indent=2, ensure_ascii=False))
    return f"{label} asks for permission\n" + fenced(printable("\n".join([title, *shown])))
