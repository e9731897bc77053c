"""A delegate's caller, as that delegate's session sees it: where its events go, and who answers its questions."""

import json
from collections.abc import Iterable
from typing import Any, Protocol

import attrs

from acptree.actors.delegation.agents import Entry
from acptree.actors.delegation.elicitation import Person
from acptree.actors.delegation.progress import Progress, details
from acptree.protocol import events as ev
from acptree.protocol.questions import Form, Permission, Verdict
from acptree.protocol.text import fenced, printable, title_from
from acptree.runtimes.interface.session import Channel


class Overseer(Protocol):
    """A thread that has made the call itself, and so takes the place of the person behind an MCP client."""

    @property
    def guarded(self) -> bool:
        """Whether its permission mode is narrower than full access."""

    def begin(self) -> None:
        """The agent is about to be given the task."""

    def show(self, event: ev.Event) -> None: ...

    async def fill(self, form: Form) -> dict[str, Any] | None: ...

    async def permit(self, question: Permission) -> str | None: ...

    async def judge(self, card: ev.ToolCall) -> bool | None:
        """Whether the call may run. None if the thread has full access, and leaves that to the agent's entry."""


@attrs.define
class Task:
    entry: Entry
    prompt: str
    session: str | None
    person: Person | None  # None if there is nobody to ask
    overseer: Overseer | None = None
    delivered: bool = False
    abandoned: bool = False
    outcome: ev.Outcome | None = None
    report: Progress = attrs.Factory(Progress)
    notes: list[str] = attrs.Factory(list)  # for the caller, beside the answer


class Caller:
    """Implements `Subscriber`, for one task after another. It is never behind, and has no use for the past."""

    behind = 0
    files = None

    def __init__(self, task: Task, services: Channel) -> None:
        self.task, self.peer, self._entry = task, services, task.entry
        self._person = None if task.entry.permissions == "reject" else task.person
        self.has_forms = (task.overseer or task.person) is not None and task.entry.permissions == "ask"
        self.offers = {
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
        for each in event.meaning if isinstance(event, ev.Relayed) else (event,):
            self.task.report.take(each)
        if self.task.overseer:
            self.task.overseer.show(event)

    async def ask(self, question: Permission | Form) -> Any:
        if self.task.outcome or self.task.abandoned or not self.task.delivered:
            return None
        if isinstance(question, Permission):
            return await self._decide(question)
        form = attrs.evolve(question, message=f"{self._entry.label} asks: {question.message}")
        asked = self._overseer or self._person
        return await asked.fill(form) if asked else None

    @property
    def _overseer(self) -> Overseer | None:
        return None if self._entry.permissions == "reject" else self.task.overseer

    async def _decide(self, asked: Permission) -> str | None:
        def of_kind(kind: Verdict) -> list[str]:
            return [option.id for option in asked.options if option.kind is kind]

        call = self.task.report.activity.whole(asked.tool)
        consents = of_kind(Verdict.ALLOW_ONCE) or of_kind(Verdict.ALLOW_ALWAYS)
        refusal = next(iter(of_kind(Verdict.REJECT_ONCE)), None)
        # Agents also put their questions this way, and leave to act is no answer to one. The prefix marks our own.
        question = len(consents) > 1 or call.id.startswith("question-")
        overseer = self._overseer
        if consents and not question:
            verdict = await overseer.judge(call) if overseer else None
            if verdict is False:
                return refusal
            if verdict or self._entry.permissions == "allow":
                return consents[0]
        if overseer:
            # A yes for good can switch the agent to a mode in which it no longer asks.
            offered = (each for each in asked.options if not (overseer.guarded and each.kind is Verdict.ALLOW_ALWAYS))
            return await overseer.permit(Permission(call, tuple(offered))) or refusal
        if self._person:
            named = [(option.name, option.id) for option in asked.options]
            return await self._person.choose(_question(self._entry.label, call), named) or refusal
        why = "its settings say so" if self._entry.permissions == "reject" else "there is nobody to ask"
        what = "A question was dismissed" if question else "Permission was refused"
        self.task.notes.append(f"{what}, since {why}: {title_from(call.title or 'a tool call')}")
        return refusal


def _question(label: str, call: ev.ToolCall) -> str:
    title, shown = call.title or "A tool call", details(call)
    command = call.input.get("command") if isinstance(call.input, dict) else None
    # A title can be a summary, so the input is shown unless the title or a diff already says all of it.
    if call.input and not (str(command) in title if command else call.kind is ev.ToolKind.EDIT and shown):
        shown.append(json.dumps(call.input, indent=2, ensure_ascii=False))
    return f"{label} asks for permission\n" + fenced(printable("\n".join([title, *shown])))
