"""A session's open questions. They go to its controller, a terminal can answer too, and a cancel withdraws them all."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import trio
from attrs import Factory, define, evolve

from acptree.actors.session import inputs as on
from acptree.actors.session.subscribers import Subscribers
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, invalid_params
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.questions import (
    Dismissed,
    Field,
    FieldKind,
    Form,
    Permission,
    PermissionOption,
    Verdict,
    fill_singly,
)
from acptree.supervision.watched import Watched

YES = PermissionOption("yes", "Yes", Verdict.ALLOW_ONCE)
NO = PermissionOption("no", "No", Verdict.REJECT_ONCE)
DISMISS = PermissionOption("dismiss", "Dismiss", Verdict.REJECT_ONCE)

Permit = Callable[[Permission], Awaitable[str | None]]


@define(eq=False)
class OpenQuestion:
    question: Permission | Form
    id: str = Factory(lambda: os.urandom(6).hex())
    answer: Any = None
    asking: trio.CancelScope = Factory(trio.CancelScope)  # cancelled by an answer from elsewhere, or by the time limit
    wanted: bool = True


def _asker(question: Permission | Form) -> ev.Subagent | None:
    return question.tool.subagent if isinstance(question, Permission) else None


class Questions:
    """The questions that wait for a person. After `patience` seconds the answer to one is a no."""

    def __init__(self, subscribers: Subscribers, patience: float, send: Callable[[on.Input], None]) -> None:
        self._subscribers = subscribers
        self._patience = patience
        self._send = send
        self._open: list[OpenQuestion] = []
        self._closings = Watched()

    def __bool__(self) -> bool:
        return bool(self._open)

    @property
    def open(self) -> list[OpenQuestion]:
        """The questions that can still be answered, oldest first."""
        return [asked for asked in self._open if not asked.asking.cancel_called]

    def answer(self, question_id: str, answer: Any) -> None:
        """Answer in the controller's place, with an option's id, a form's answers or None."""
        asked = next((each for each in self.open if each.id == question_id), None)
        if asked is None:
            raise Failure("answered", "That question has been answered or withdrawn in the meantime.")
        match asked.question:
            case _ if answer is None:
                pass
            case Form() as form if form.check(answer) is not None:
                asked.answer = form.check(answer)
            case Permission(_, options) if any(option.id == answer for option in options):
                asked.answer = answer
            case _:
                raise invalid_params("That answer does not fit the question.")
        asked.asking.cancel()

    def withdraw(self) -> None:
        for asked in self._open:
            asked.wanted = False
            asked.asking.cancel()

    async def withdrawn(self) -> None:
        """Wait until whoever asked has had the answer, and the chance to pass it on."""
        await self._closings.until(lambda: not self._open)

    async def ask(self, question: Permission | Form, find_answer: Callable[[], Awaitable[Any]] | None = None) -> Any:
        """Keep a question open until it has an answer, or None. The controller is asked, unless `find_answer` is."""
        find_answer = find_answer or partial(self.ask_whoever_is_there, question)
        asked = OpenQuestion(question)
        self._open.append(asked)
        self._show_waiting(question)
        self._send(on.Asked())
        try:
            with asked.asking, trio.move_on_after(self._patience) as patience:
                answer = await find_answer()
                if not asked.asking.cancel_called:
                    asked.answer = answer
            if patience.cancelled_caught:
                hours = f"{self._patience / 3600:g}"
                self._subscribers.emit(ev.warning(f"Nobody answered a question in {hours} hours, so it was refused."))
        finally:
            self._open.remove(asked)
            self._show_waiting(question)
            self._closings.changed()
            self._send(on.Asked())
        # An answer that arrives together with the cancel is too late.
        return asked.answer if asked.wanted else None

    def _show_waiting(self, question: Permission | Form) -> None:
        subagent = _asker(question)
        if subagent and subagent.id in self._subscribers.snapshot.subagents:
            waiting = any(_asker(asked.question) == subagent for asked in self._open)
            self._subscribers.emit(ev.FromSubagent(subagent, ev.Running(waiting=waiting)))
        if isinstance(self._subscribers.snapshot.activity, ev.Running):
            self._subscribers.emit(ev.Running(waiting=bool(self._open)))

    async def ask_whoever_is_there(self, question: Permission | Form) -> Any:
        """Put an open question to the controller, and to each later one, until one of them answers."""
        while True:
            with self._subscribers.while_in_control() as controller:
                with suppress(Disconnected):
                    if controller and isinstance(question, Form) and not controller.has_forms:
                        return await self._fill_by_permission(question)
                    if controller:
                        return await controller.ask(question)
                await trio.sleep_forever()

    async def _fill_by_permission(self, form: Form) -> dict[str, Any] | None:
        fields = [field for field in form.fields if field.choices or field.kind is FieldKind.YES_NO]
        if not fields or any(field.required and field not in fields for field in form.fields):
            note = f"This editor cannot show a question that needs a typed answer, so it was dismissed: {form.message}"
            self._subscribers.emit(ev.Notice(note, ev.Severity.WARNING))
            controller = self._subscribers.controller
            if controller and controller.consent:
                controller.consent.decided(form, None)
            return None
        return await fill_singly(evolve(form, fields=tuple(fields)), partial(self._ask_singly, form))

    async def _ask_singly(self, form: Form, field: Field, about: ev.Choice | None) -> Any:
        text = form.message if len(form.fields) == 1 else f"{field.title}\n{field.description or ''}".strip()
        values: dict[PermissionOption, Any] = {
            PermissionOption(f"choice-{number}", choice.name, Verdict.ALLOW_ONCE): choice.value
            for number, choice in enumerate(field.choices)
        } or {YES: True, NO: False}
        options = (*values, DISMISS) if field.choices else (YES, NO)
        if about:
            text = f"{about.name}?\n{text}"
        chosen = await self.on_a_card(ev.QUESTION_CARD, text, options, self._ask_controller)
        for option, value in values.items():
            if option.id == chosen:
                return value
        raise Dismissed

    async def _ask_controller(self, question: Permission) -> Any:
        controller = self._subscribers.listening_controller
        return controller and await controller.ask(question)

    async def on_a_card(self, prefix: str, text: str, options: tuple[PermissionOption, ...], ask: Permit) -> str | None:
        """Show a card, whose title is the first line of `text`, and return the id of the answer that `ask` gets."""
        title, _, rest = text.partition("\n")
        content = (rest.strip(),) if rest.strip() else None
        card = ev.ToolCall(
            f"{prefix}{os.urandom(6).hex()}", ev.ToolStatus.PENDING, title, None, ev.ToolKind.OTHER, content
        )
        self._subscribers.emit(card)
        answer: str | None = None
        try:
            answer = await ask(Permission(card, options))
            return answer
        finally:
            if card.id in self._subscribers.snapshot.open_calls:
                self._subscribers.emit(
                    ev.ToolCall(card.id, ev.ToolStatus.COMPLETED if answer else ev.ToolStatus.CANCELLED)
                )
