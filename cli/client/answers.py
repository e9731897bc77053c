"""A thread's open question as a terminal shows it, and the answers that a person types to it."""

from collections.abc import Callable
from typing import Any

from acptree.actors.delegation.progress import details
from acptree.protocol import events as ev
from acptree.protocol.acp import parse
from acptree.protocol.forms import form_for
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json, encode
from acptree.protocol.questions import Field, FieldKind, Form, Permission, Verdict

_YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}


def read_question(listed: Json) -> Permission | Form:
    """One of the open questions that a guest is sent."""
    if listed["method"] == "session/request_permission":
        return parse.permission(listed["params"])
    return form_for(None, listed["params"]) or Form(str(listed["params"].get("message")), ())


def title_of(question: Permission | Form) -> str:
    if isinstance(question, Form):
        return question.message
    return question.tool.title or "a tool call"


def where_to_answer(listed: Json, thread_id: str) -> str:
    """The lines for somebody who waits behind an open question, and is not asked it."""
    advice = f"Answer in the editor, or with `acptree threads allow {thread_id}` or `reject`."
    return f"? {title_of(read_question(listed))}\n  {advice}"


def lines_of(question: Permission | Form) -> list[str]:
    lines = [f"? {title_of(question)}"]
    if isinstance(question, Permission):
        # A title can be cut short, and nobody should allow what they have not seen.
        lines += details(question.tool) or _arguments(question.tool)
    return lines


def _arguments(call: ev.ToolCall) -> list[str]:
    """The arguments of a call that its title does not show whole."""
    if not call.input:
        return []
    given = call.input if isinstance(call.input, dict) else {"input": call.input}
    texts = {name: value if isinstance(value, str) else encode(value).decode() for name, value in given.items()}
    return [f"{name}: {text}" for name, text in texts.items() if text not in (call.title or "")]


def plain_answer(question: Permission | Form, *, yes: bool) -> Any:
    """What a bare yes or no means. It never holds for longer than this once. Raises a Failure if it has no meaning."""
    match question:
        case Permission() if not yes:
            return question.no
        case Permission() if question.ids_of(Verdict.ALLOW_ONCE):
            return question.ids_of(Verdict.ALLOW_ONCE)[0]
        case Form(fields=[Field(kind=FieldKind.YES_NO, name=name)]):
            return {name: yes}
        case Form() if not yes:
            return None
    raise Failure("question", "This question needs more than a yes. Answer it in `acptree threads attach`.")


class TypedAnswer:
    """The answer to one question, which is filled in line by line."""

    def __init__(self, listed: Json, say: Callable[[str], None]) -> None:
        self.question_id: str = listed["id"]
        self.value: Any = None
        self._question = read_question(listed)
        self._say = say
        self._fields = list(self._question.fields) if isinstance(self._question, Form) else []
        self._has_several_fields = len(self._fields) > 1
        self._values: dict[str, Any] = {}
        for line in lines_of(self._question):
            say(line)
        self._show()

    def _choices(self) -> list[ev.Choice]:
        if isinstance(self._question, Permission):
            return [ev.Choice(option.id, option.name) for option in self._question.options]
        return list(self._fields[0].choices) if self._fields else []

    def _show(self) -> None:
        if self._has_several_fields:
            self._say(self._fields[0].title)
        for number, choice in enumerate(self._choices(), 1):
            self._say(f"  {number}. {choice.name}")
        self._say(f"Type {self._what_to_type()}.")

    def _what_to_type(self) -> str:
        match self._fields:
            case []:
                return "y, n or a number"
            case [Field(kind=FieldKind.YES_NO), *_]:
                return "y or n"
            case [Field(kind=FieldKind.MANY), *_]:
                return "numbers with spaces between them"
        return "a number" if self._choices() else "the answer"

    def take(self, line: str) -> bool:
        """Take a line, and say whether `value` is now whole. One that does not fit is never taken for a yes or a no."""
        try:
            value = self._read(line.strip())
        except (ValueError, KeyError, Failure):
            self._say("That is no answer to this question.")
        else:
            if self._fields:
                self._values[self._fields.pop(0).name] = value
                value = self._values
            if not self._fields:
                self.value = value
                return True
        self._show()
        return False

    def _read(self, text: str) -> Any:
        numbered = {str(number): choice.value for number, choice in enumerate(self._choices(), 1)}
        match self._fields:
            case [] if text not in numbered:
                return plain_answer(self._question, yes=_YES_OR_NO[text.lower()])
            case [Field(required=False), *_] if not text:
                return None
            case [Field(kind=FieldKind.YES_NO), *_]:
                return _YES_OR_NO[text.lower()]
            case [Field(kind=FieldKind.MANY), *_]:
                return [numbered[word] for word in text.split()]
            case [Field(kind=FieldKind.INTEGER), *_]:
                return int(text)
            case [Field(kind=FieldKind.NUMBER), *_]:
                return float(text)
        return numbered[text] if numbered else text
