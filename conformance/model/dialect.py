"""What each model API has to provide."""

import json
from typing import Any, Protocol

from acptree.conformance.model.requests import Request
from acptree.conformance.model.steps import Call, Fail, Finish, Text, Thought


class Dialect(Protocol):
    """One model call in one API. It reads the request, and writes the reply as server-sent events."""

    request: Request

    def __init__(self, path: str, body: dict[str, Any]) -> None: ...

    def begin(self) -> str: ...

    def write(self, step: Text | Thought | Call | Finish | Fail) -> str: ...

    def refusal(self, failure: Fail) -> dict[str, Any]:
        """Return the body of an HTTP error."""


def event(data: dict[str, Any], *, named: bool = False) -> str:
    """Format one server-sent event. It is ASCII, so half a surrogate pair travels as its escape."""
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {json.dumps(data, separators=(',', ':'))}\n\n"


def parts(content: str | list[dict[str, Any]] | None) -> list[dict[str, Any]]:
    """Return a message's content as a list. The APIs also take a bare string for one text part."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text_of(content: str | list[dict[str, Any]] | None) -> str:
    return "\n".join(part["text"] for part in parts(content) if "text" in part)
