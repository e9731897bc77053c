"""A delegate as a subagent of the thread that called it: the thread shows its work, and judges what it asks to do."""

import json
from functools import partial
from typing import Any, Protocol

from attrs import evolve

from acptree.actors.delegation.caller import Task
from acptree.protocol import events as ev
from acptree.protocol.acp.parse import Parser
from acptree.protocol.calls import Call, call_shown_as
from acptree.protocol.questions import Form, Permission
from acptree.protocol.text import title_from
from acptree.protocol.trace.redact import map_texts, without
from acptree.runtimes.interface.gate import Gate
from acptree.runtimes.interface.permission_modes import Mode

_SHOWN = ev.Chunk | ev.ToolCall | ev.TerminalOutput | ev.TerminalExit | ev.Plan | ev.Notice | ev.Running


class Recipient(Protocol):
    """The session of the calling thread, which may be in another process."""

    @property
    def money_left(self) -> float | None: ...

    def send(self, event: ev.Event) -> None: ...

    async def fill(self, question: Form) -> dict[str, Any] | None: ...

    async def permit(self, question: Permission) -> str | None: ...


class CallingThread:
    """Implements `ParentThread`, for one task, which is carried out in its `with` block."""

    def __init__(self, session: Recipient, gate: Gate, task: Task, cwd: str, call: str | None) -> None:
        """`call` is the id of the thread's card for the task, if that is known."""
        self._session = session
        self.gate = gate
        self._call = call
        self._task = task
        self._cwd = cwd
        self._secrets = task.entry.secrets()
        self._hide = partial(map_texts, partial(without, self._secrets))
        self._parser = Parser()
        self._held: ev.Chunk | None = None
        self._begun = self._over = False

    def __enter__(self) -> None:
        self._task.parent = self
        self._task.warn = self.warn

    def __exit__(self, *_: object) -> None:
        if self._begun:
            self._release()
            self._emit(ev.Idle(self._task.outcome or ev.StopReason.CANCELLED))
        self._over = True

    @property
    def subagent(self) -> ev.Subagent:
        # The agent's own id can be that of a thread which the editor has open.
        entry = self._task.entry
        prompt = self._task.prompt
        return ev.Subagent(f"{entry.name}-{self._task.session}", entry.label, self._call, prompt, cancellable=True)

    @property
    def money_left(self) -> float | None:
        return self._session.money_left

    def warn(self, text: str) -> None:
        self._session.send(ev.warning(text))

    # Its work

    def begin(self) -> None:
        self._begun = True
        self._emit(ev.Running())

    def show(self, event: ev.Event) -> None:
        if isinstance(event, ev.Relayed):
            for each in (self._parser.parse(self._hide(event.update)) if self._secrets else event).meaning:
                self.show(each)
        elif not self._begun:
            # Before its task, the agent is no subagent yet. This is when it says how far the guards hold.
            if isinstance(event, ev.Notice) and event.severity is ev.Severity.WARNING:
                self.warn(self._hide(event.text))
        elif isinstance(event, ev.Usage):  # What a cancelled turn has cost is told after its end.
            self._emit(event)
        elif self._over or (isinstance(event, ev.Chunk) and event.role is ev.Role.USER):
            return
        elif isinstance(event, ev.Chunk) and self._secrets:
            self._show_unless_secret(event)
        elif isinstance(event, _SHOWN):
            self._release()
            self._emit(evolve(event, text=self._hide(event.text)) if isinstance(event, ev.Notice) else event)

    def _show_unless_secret(self, chunk: ev.Chunk) -> None:
        """A key can arrive in pieces, so text that may be the start of one waits for the next."""
        if self._held and (self._held.role, self._held.id) != (chunk.role, chunk.id):
            self._release()
        text = without(self._secrets, (self._held.text if self._held else "") + chunk.text)
        starts = (size for key in self._secrets for size in range(1, len(key)) if text.endswith(key[:size]))
        cut = len(text) - max(starts, default=0)
        self._held = evolve(chunk, text=text[cut:]) if text[cut:] else None
        if cut:
            self._emit(evolve(chunk, text=text[:cut]))

    def _release(self) -> None:
        held = self._held
        self._held = None
        if held:
            self._emit(held)

    def _emit(self, event: ev.Event) -> None:
        self._session.send(ev.FromSubagent(self.subagent, event))

    # Its questions

    async def fill(self, form: Form) -> dict[str, Any] | None:
        return await self._session.fill(evolve(form, original=None, tool_id=None))

    async def permit(self, question: Permission) -> str | None:
        return await self._session.permit(Permission(self._card(question.tool), question.options))

    async def judge(self, card: ev.ToolCall) -> bool | None:
        if await self.refusal(call_shown_as(card, self._cwd)):
            return False
        return None if self.gate.mode is Mode.FULL else True

    async def refusal(self, call: Call) -> str | None:
        reason = await self.gate.judge(self._as_delegates(call))
        if reason:
            title = title_from(self._hide(call.card.title) or "a tool call")
            self._task.notes.append(f"Permission was refused for {title}. {reason}")
        return reason

    def _card(self, card: ev.ToolCall) -> ev.ToolCall:
        title = self._hide(card.title)
        given = self._hide(card.input)
        return evolve(card, title=title, input=given, status=ev.ToolStatus.PENDING, subagent=self.subagent)

    def _as_delegates(self, call: Call) -> Call:
        """Return a call with a card of the subagent's, and so that no yes for the thread's own calls covers it."""
        card = call.card
        return evolve(
            call,
            name=call.name or (card.kind or ev.ToolKind.OTHER).value,
            card=self._card(card),
            scope=(self._task.entry.name, *(call.writes or (card.title or "", json.dumps(card.input, sort_keys=True)))),
        )
