"""What Atomic asks beyond pi's dialogs: `ask_user_question`, and nothing at all when nobody is there."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Field, FieldKind, Form
from acptree.protocol.text import without_escapes
from acptree.runtimes.pi_rpc import dialogs
from acptree.runtimes.pi_rpc.extension_ui import ExtensionUi

if TYPE_CHECKING:
    from acptree.runtimes.atomic.engine import AtomicEngine

TOOL = "ask_user_question"
NOBODY_THERE = (
    "Nobody is there to answer: this session runs unattended. Do not ask again. Go on with the most reasonable "
    "assumption, and state both the question and that assumption in your final answer."
)

# The first concerns Atomic's own terminal, and the second is said with the run's id in its place.
_NOT_NEWS = re.compile(r"Workflow progress widget could not mount|Run \S+ quit and can be resumed")


class AtomicExtensions(ExtensionUi):
    engine: "AtomicEngine"
    dialog_methods = (*dialogs.METHODS, "questionnaire")

    def tell(self, text: str, severity: ev.Severity = ev.Severity.INFO) -> None:
        if severity is ev.Severity.ERROR and (command := self.engine.workflows.command):
            # `/workflow` reports its failures only like this, and then responds with `success`.
            command.fail(without_escapes(text).strip())
        elif not _NOT_NEWS.match(text):
            super().tell(text, severity)

    async def answer(self, request: Json) -> Json:
        host, questions = self.engine.host, request.get("questions")
        if self.engine.preferences.headless:
            asked = request.get("title") or " ".join(each["question"] for each in questions or ())
            text = f"A question was dismissed, since nobody is here to answer it.\n{without_escapes(str(asked))}"
            host.emit(ev.Notice(text, ev.Severity.WARNING))
            return dialogs.CANCELLED
        if request["method"] != "questionnaire":
            return await super().answer(request)
        # The request does not say which call it comes from.
        calls = [tool.id for tool in self.engine.translator.tools.values() if tool.name == TOOL]
        filled = await host.fill(form_for(request["questions"], calls[0] if len(calls) == 1 else None))
        answers = list(answers_from(request["questions"], filled or {}))
        return {"answers": answers} if answers else dialogs.CANCELLED


def form_for(questions: list[Json], tool_id: str | None) -> Form:
    """Two fields for each question. Neither is required, since either one answers it."""
    fields = []
    for number, question in enumerate(questions):
        choices = tuple(
            ev.Choice(option["label"], option["label"], _joined(option.get("description"), option.get("preview")))
            for option in question["options"]
        )
        kind = FieldKind.MANY if question.get("multiSelect") else FieldKind.TEXT
        own_words = _joined(question.get("header"), "your own answer, or a note", by=": ") or ""
        fields += [
            Field(f"q{number}", question["question"], kind, choices, required=False),
            Field(f"q{number}_text", own_words, required=False),
        ]
    return Form("Atomic has a question." if len(questions) == 1 else "Atomic has questions.", tuple(fields), tool_id)


def _joined(*parts: str | None, by: str = "\n\n") -> str | None:
    return by.join(filter(None, parts)) or None


def answers_from(questions: list[Json], filled: dict[str, Any]) -> Iterator[Json]:
    """Only kinds of answer that Atomic allows for the question, since one bad answer fails the whole call."""
    for number, question in enumerate(questions):
        chosen, text = filled.get(f"q{number}"), filled.get(f"q{number}_text", "").strip()
        about, notes = {"questionIndex": number, "question": question["question"]}, {"notes": text} if text else {}
        if isinstance(chosen, str):
            yield {**about, "kind": "option", "answer": chosen, **notes}
        elif chosen or (chosen == [] and not text):
            yield {**about, "kind": "multi", "answer": None, "selected": list(dict.fromkeys(chosen)), **notes}
        elif text:
            plain = not (question.get("multiSelect") or any(option.get("preview") for option in question["options"]))
            yield {**about, "kind": "custom" if plain else "chat", "answer": text}
