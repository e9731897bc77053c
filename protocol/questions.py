"""What an engine can ask a person, and which answers fit."""

import enum
from collections.abc import Awaitable, Callable
from typing import Any

from attrs import frozen

from acptree.protocol.events import QUESTION_CARD, Choice, ToolCall, ToolKind
from acptree.protocol.jsonrpc.framing import Json

# The id of a card says what it asks, so that this is still known after the request has passed through ACP.
COMMAND_CARD = f"{QUESTION_CARD}command-"


class Verdict(enum.Enum):
    ALLOW_ONCE = "allow_once"
    ALLOW_ALWAYS = "allow_always"
    REJECT_ONCE = "reject_once"
    REJECT_ALWAYS = "reject_always"


@frozen
class PermissionOption:
    id: str
    name: str
    kind: Verdict


class Subject(enum.Enum):
    """What a permission request is about. ACP has one method for all three."""

    CALL = "a tool call to allow"
    COMMAND = "a command of acptree's, such as /undo, to confirm"
    QUESTION = "a question to answer"


@frozen
class Permission:
    """A permission request. Some editors draw it from `tool` alone, so that should be complete."""

    tool: ToolCall
    options: tuple[PermissionOption, ...]
    original: Json | None = None  # the params, if an ACP agent asks

    def ids_of(self, kind: Verdict) -> list[str]:
        return [option.id for option in self.options if option.kind is kind]

    @property
    def yes(self) -> str | None:
        """The option that agrees for the shortest time. None if there are several, which are then a choice."""
        agreeing = self.ids_of(Verdict.ALLOW_ONCE) or self.ids_of(Verdict.ALLOW_ALWAYS)
        return agreeing[0] if len(agreeing) == 1 else None

    @property
    def no(self) -> str | None:
        """The option that refuses this once. Without one, a refusal is a dismissal."""
        return next(iter(self.ids_of(Verdict.REJECT_ONCE)), None)

    @property
    def refusals(self) -> list[str]:
        return [*self.ids_of(Verdict.REJECT_ONCE), *self.ids_of(Verdict.REJECT_ALWAYS)]

    @property
    def subject(self) -> Subject:
        if self.yes is None:
            return Subject.QUESTION
        if self.tool.id.startswith(COMMAND_CARD):
            return Subject.COMMAND
        if self.tool.id.startswith(QUESTION_CARD):
            return Subject.QUESTION
        return Subject.CALL


class Approval(enum.Enum):
    """What the sender of a prompt has agreed to ahead of time. None of these answers a question with a yes."""

    ALL = "all"  # every call, and the command that the prompt is
    CALLS = "calls"
    READS = "reads"
    ASK = "ask"  # nothing, so a person decides
    NONE = "none"  # nothing, and nobody is to be asked

    def covers(self, request: Permission) -> bool:
        match self:
            case Approval.ALL:
                return request.subject is not Subject.QUESTION
            case Approval.CALLS:
                return request.subject is Subject.CALL
            case Approval.READS:
                return request.subject is Subject.CALL and request.tool.kind in (ToolKind.READ, ToolKind.SEARCH)
        return False


class FieldKind(enum.Enum):
    TEXT = "string"
    NUMBER = "number"
    INTEGER = "integer"
    YES_NO = "boolean"
    MANY = "array"


@frozen
class Field:
    """One input of a form. TEXT with `choices` is a single choice; MANY picks any number of them."""

    name: str
    title: str
    kind: FieldKind = FieldKind.TEXT
    choices: tuple[Choice, ...] = ()
    description: str | None = None
    default: Any = None
    required: bool = True

    def fits(self, value: object) -> bool:
        allowed = [choice.value for choice in self.choices]
        match self.kind:
            case FieldKind.TEXT:
                return isinstance(value, str) and (not allowed or value in allowed)
            case FieldKind.NUMBER:
                return type(value) in (int, float)
            case FieldKind.INTEGER:
                return type(value) is int
            case FieldKind.YES_NO:
                return isinstance(value, bool)
            case FieldKind.MANY:
                return isinstance(value, list) and all(item in allowed for item in value)


@frozen
class Form:
    message: str
    fields: tuple[Field, ...]
    tool_id: str | None = None
    original: Json | None = None  # the params, if an ACP agent asks

    def check(self, content: object) -> dict[str, Any] | None:
        """The answers by field name, or None if they do not fit this form."""
        if not isinstance(content, dict):
            return None
        answers = {field.name: content[field.name] for field in self.fields if content.get(field.name) is not None}
        for field in self.fields:
            if not (field.fits(answers[field.name]) if field.name in answers else not field.required):
                return None
        return answers


class Dismissed(Exception):
    """A person left one of a form's questions without an answer that fits."""


async def fill_singly(form: Form, ask: Callable[[Field, Choice | None], Awaitable[Any]]) -> dict[str, Any] | None:
    """Fill a form by questions that each have one answer. None if one is Dismissed, or if the answers do not fit.

    `ask` gets a field that is never MANY, since such a one is put as a YES_NO about each of its choices.
    """
    answers: dict[str, Any] = {}
    try:
        for field in form.fields:
            if field.kind is FieldKind.MANY:
                whether = Field(field.name, field.title, FieldKind.YES_NO, description=field.description)
                answers[field.name] = [choice.value for choice in field.choices if await ask(whether, choice)]
            else:
                answers[field.name] = await ask(field, None)
    except Dismissed:
        return None
    return form.check(answers)
