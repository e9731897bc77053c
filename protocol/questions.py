"""What an engine can ask a person, and which answers fit."""

import enum
from collections.abc import Awaitable, Callable
from typing import Any

from attrs import frozen

from acptree.protocol.events import Choice, ToolCall
from acptree.protocol.jsonrpc.framing import Json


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


@frozen
class Permission:
    """May this tool call run? Some editors draw the request from `tool` alone, so it should be complete."""

    tool: ToolCall
    options: tuple[PermissionOption, ...]
    original: Json | None = None  # the params, if an ACP agent asks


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
