"""Elicitation requests as forms. MCP and ACP spell them alike."""

from collections.abc import Iterator
from typing import Any

from attrs import evolve

from acptree.protocol.events import Choice
from acptree.protocol.jsonrpc.framing import MALFORMED, Json
from acptree.protocol.questions import Field, FieldKind, Form

CONFIRM = "acptree_confirm"


def form_for(asker: str | None, question: Json) -> Form | None:
    """Return the form for a question, or None if a form cannot express it."""
    try:
        message = f"{asker} asks: {question['message']}" if asker else str(question["message"])
        fields = tuple(_fields(question["requestedSchema"]))
    except MALFORMED:
        return None
    return Form(message, fields or (Field(CONFIRM, "Confirm", FieldKind.YES_NO),))


def relayed_form(question: Json) -> Form | None:
    """Return the form for an ACP agent's question, which an editor is shown as it came."""
    form = form_for(None, question)
    return form and evolve(form, original=question)


def form_outcome(answers: dict[str, Any] | None) -> Json:
    if answers is None:
        return {"action": "cancel"}
    is_confirmed = answers.pop(CONFIRM, True)
    return {"action": "accept", "content": answers} if is_confirmed else {"action": "decline"}


def _fields(schema: Json) -> Iterator[Field]:
    for name, spec in schema.get("properties", {}).items():
        # An optional value is often written as a choice between its type and null.
        kinds = [each for each in spec.get("anyOf", ()) if each.get("type") not in (None, "null")]
        spec = {**kinds[0], **spec} if kinds else spec
        choices = tuple(_choices(spec.get("items", spec)))
        kind = FieldKind(spec.get("type", "string"))
        required = name in schema.get("required", ())
        yield Field(
            name, spec.get("title") or name, kind, choices, spec.get("description"), spec.get("default"), required
        )


def _choices(spec: Json) -> Iterator[Choice]:
    values: list[Any] = spec.get("enum", [])
    for value, name in zip(values, spec.get("enumNames") or values, strict=True):
        if isinstance(value, str):
            yield Choice(value, str(name))
    for each in spec.get("oneOf") or spec.get("anyOf") or ():
        if isinstance(each.get("const"), str):
            yield Choice(each["const"], each.get("title") or each["const"], each.get("description"))
