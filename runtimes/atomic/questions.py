"""What Atomic asks beyond pi's dialogs: `ask_user_question`, and nothing at all when nobody is there."""

from collections.abc import Iterator
from typing import Any

from attrs import frozen

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Field, FieldKind, Form
from acptree.protocol.structure import Misshapen, lenient, strict
from acptree.protocol.text import without_escapes
from acptree.runtimes.interface.session import Session
from acptree.runtimes.pi_rpc import dialogs

TOOL = "ask_user_question"
NOBODY_THERE = (
    "Nobody is there to answer: this session runs unattended. Do not ask again. Go on with the most reasonable "
    "assumption, and state both the question and that assumption in your final answer."
)


@frozen
class Option:
    label: str
    description: str | None = None
    preview: str | None = None


@frozen
class Question:
    question: str
    options: tuple[Option, ...]
    header: str | None = None
    multi_select: bool = False


def dismiss(session: Session, dialog: Json) -> Json:
    questions = lenient(tuple[Question, ...], dialog.get("questions"))
    asked = " ".join(each.question for each in questions) or str(dialog.get("title", ""))
    session.send(ev.warning(f"A question was dismissed, since nobody is here to answer it.\n{without_escapes(asked)}"))
    return dialogs.CANCELLED


async def answer(session: Session, dialog: Json, calls: list[str]) -> Json:
    """Put a questionnaire to the user.

    `calls` are the open calls of `ask_user_question`, since the dialog does not say which it comes from.
    """
    try:
        questions = strict(tuple[Question, ...], dialog.get("questions"), "questions")
    except Misshapen as error:
        session.send(ev.warning(f"A question of Atomic's could not be read, and was dismissed.\n{error}"))
        return dialogs.CANCELLED
    filled = await session.fill(form_for(questions, calls[0] if len(calls) == 1 else None))
    answers = list(answers_from(questions, filled or {}))
    return {"answers": answers} if answers else dialogs.CANCELLED


def form_for(questions: tuple[Question, ...], tool_id: str | None) -> Form:
    """Make a form with two fields for each question. Neither is required, since either one answers it."""
    fields = []
    for number, question in enumerate(questions):
        choices = tuple(ev.Choice(o.label, o.label, _joined(o.description, o.preview)) for o in question.options)
        kind = FieldKind.MANY if question.multi_select else FieldKind.TEXT
        own_words = _joined(question.header, "your own answer, or a note", by=": ") or ""
        fields += [
            Field(f"q{number}", question.question, kind, choices, required=False),
            Field(f"q{number}_text", own_words, required=False),
        ]
    return Form("Atomic has a question." if len(questions) == 1 else "Atomic has questions.", tuple(fields), tool_id)


def _joined(*parts: str | None, by: str = "\n\n") -> str | None:
    return by.join(filter(None, parts)) or None


def answers_from(questions: tuple[Question, ...], filled: dict[str, Any]) -> Iterator[Json]:
    """Read a filled form as Atomic's answers.

    They are only of the kinds that it allows for each question, since one bad answer fails the whole call.
    """
    for number, question in enumerate(questions):
        chosen = filled.get(f"q{number}")
        text = filled.get(f"q{number}_text", "").strip()
        about = {"questionIndex": number, "question": question.question}
        notes = {"notes": text} if text else {}
        if isinstance(chosen, str):
            yield {**about, "kind": "option", "answer": chosen, **notes}
        elif chosen or (chosen == [] and not text):
            yield {**about, "kind": "multi", "answer": None, "selected": list(dict.fromkeys(chosen)), **notes}
        elif text:
            plain = not (question.multi_select or any(option.preview for option in question.options))
            yield {**about, "kind": "custom" if plain else "chat", "answer": text}
