"""Validates one ACP message against its own method's definition. The schema's root would accept nonsense."""

import functools
import textwrap
from collections.abc import Iterator
from typing import Any, Literal

from jsonschema import Draft202012Validator, ValidationError, validators

from acptree.conformance.schema.definitions import Schema, definitions

Sender = Literal["agent", "client"]

JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}


def problems(message: Any, *, sender: Sender, version: int, method: str | None = None) -> list[str]:
    """Return what is wrong with a whole JSON-RPC message, if anything. For a response, `method` is its request's."""
    return envelope_problems(message) or payload_problems(message, sender=sender, version=version, method=method)


def envelope_problems(message: Any) -> list[str]:
    """Return what is wrong with a message as JSON-RPC 2.0."""
    if not isinstance(message, dict):
        return ["the message is not a JSON object"]
    found = []
    if message.get("jsonrpc") != "2.0":
        found.append('jsonrpc is not "2.0"')
    if type(message.get("id")) not in (str, int, type(None)):
        found.append("id is not a string, an integer or null")
    if sum(key in message for key in ("method", "result", "error")) != 1:
        found.append("the message needs exactly one of method, result and error")
    elif "method" not in message and "id" not in message:
        found.append("the response has no id")
    elif not isinstance(message.get("method", ""), str):
        found.append("method is not a string")
    return found


def payload_problems(
    message: dict[str, Any], *, sender: Sender, version: int, method: str | None = None, closed: bool = False
) -> list[str]:
    """Return what is wrong with the params, result or error in a sound envelope.

    With `closed`, an undeclared key is wrong too.
    """
    if "error" in message:
        field = "error"
        key = "error"
    else:
        method = message.get("method", method)
        if method is None:
            return ["the result answers no known request"]
        if method.startswith("_"):
            return []
        if "result" in message:
            kind = "result"
        elif "id" in message:
            kind = "request"
        else:
            kind = "notification"
        field = "result" if kind == "result" else "params"
        key = f"{sender} {kind} {method}"
        if key not in definitions(version):
            return [f"ACP v{version} has no {kind} {method} from the {sender}"]
    errors = _validator(version, key, closed).iter_errors(message.get(field, {}))
    return [f"{field}{error.json_path[1:]}: {textwrap.shorten(error.message[-2000:], 240)}" for error in errors]


@functools.cache
def _validator(version: int, key: str, closed: bool) -> Any:
    keywords = {"anyOf": _variant, "tags": _undeclared} if closed else {"anyOf": _variant}
    return validators.extend(Draft202012Validator, keywords)(definitions(version)[key])  # type: ignore[no-untyped-call]


def _variant(validator: Any, choices: list[Schema], value: Any, schema: Schema) -> Iterator[ValidationError]:
    """Judge a value as the variant that its tags name.

    Trying each in turn would be slow, explain nothing, and let a broken known variant pass as v2's catch-all one.
    """
    rated = [(_fit(choice, value), choice) for choice in _flat(choices)]
    fits = [(fit, choice) for fit, choice in rated if fit >= 0]
    if not fits:
        tags = {name for choice in _flat(choices) for name in choice.get("tags", ())}
        shown = {name: value.get(name) for name in sorted(tags)} if tags and isinstance(value, dict) else value
        yield ValidationError(f"{shown!r} is none of the forms allowed here")
        return
    best = max(fit for fit, _ in fits)
    attempts = []
    for fit, choice in fits:
        if fit == best:
            attempts.append(list(validator.descend(value, choice)))
            if not attempts[-1]:
                return
    yield from min(attempts, key=len)


def _flat(choices: list[Schema]) -> Iterator[Schema]:
    for choice in choices:
        if "anyOf" in choice:
            yield from _flat(choice["anyOf"])
        else:
            yield choice


def _fit(choice: Schema, value: Any) -> int:
    """Return how many tags make `value` this variant, or -1 if it cannot be this variant."""
    kind = JSON_TYPES.get(type(value))
    if choice.get("type") not in ((None, kind) if kind else (None, "integer", "number")):
        return -1
    tags = choice.get("tags", {})
    for name, tag in tags.items():
        if value.get(name) != tag:
            return -1
    return len(tags)


def _undeclared(validator: Any, tags: object, value: Any, schema: Schema) -> Iterator[ValidationError]:
    if isinstance(value, dict) and "additionalProperties" not in schema:
        for name in sorted(value.keys() - schema["properties"].keys()):
            yield ValidationError(f"{name!r} is not a field of this object")
