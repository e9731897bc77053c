"""The person behind an MCP client. They get one choice or line of text at a time, which even a terminal can show."""

import json
from functools import partial
from typing import Any

import trio

from acptree.protocol.events import Choice
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.peer import Peer
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.questions import Dismissed, Field, FieldKind, Form, fill_singly
from acptree.protocol.text import printable

_YES_NO: list[tuple[str, Any]] = [("Yes", True), ("No", False)]


class Person:
    def __init__(self, client: Peer) -> None:
        self._client = client
        self._asking = trio.StrictFIFOLock()  # so that the questions of parallel calls do not mingle

    async def choose(self, question: str, choices: list[tuple[str, Any]]) -> Any:
        """The value beside the name that was chosen, or None."""
        async with self._asking:
            try:
                return await self._pick(question, choices)
            except Dismissed:
                return None

    async def fill(self, form: Form) -> dict[str, Any] | None:
        """The answers to a form. None if it was dismissed, or if they do not fit."""
        async with self._asking:
            return await fill_singly(form, partial(self._answer, form.message))

    async def _answer(self, message: str, field: Field, about: Choice | None) -> Any:
        question = printable(
            "\n".join(filter(None, (message, field.title, field.description, _name(about) if about else None)))
        )
        choices: list[tuple[str, Any]] = [(_name(each), each.value) for each in field.choices]
        if choices or field.kind is FieldKind.YES_NO:
            return await self._pick(question, (choices or _YES_NO) + ([] if field.required else [("Skip", None)]))
        if field.default not in (None, ""):
            question += printable(f"\nDefault: {field.default}")
        # Some MCP clients take no empty text, so dismissing is how an optional one is left out.
        text = await self._ask(question + ("" if field.required else "\nDismiss this to skip it."), "text", {})
        if text is None and field.required:
            raise Dismissed
        if not text:
            return field.default
        try:
            return text if field.kind is FieldKind.TEXT else json.loads(text)
        except (ValueError, RecursionError):
            raise Dismissed from None

    async def _pick(self, question: str, choices: list[tuple[str, Any]]) -> Any:
        named = {f"{number}. {printable(name)}": value for number, (name, value) in enumerate(choices, 1)}
        chosen = await self._ask(question, "choice", {"enum": list(named)})
        if chosen is None or chosen not in named:
            raise Dismissed
        return named[chosen]

    async def _ask(self, question: str, name: str, limits: Json) -> str | None:
        field = {"type": "string", "title": name.title(), **limits}
        schema = {"type": "object", "properties": {name: field}, "required": [name]}
        try:
            answer = await self._client.request("elicitation/create", {"message": question, "requestedSchema": schema})
        except (RpcError, Disconnected):
            return None
        match answer:
            case {"action": "accept", "content": dict(content)} if isinstance(content.get(name), str):
                return str(content[name])
        return None


def _name(choice: Choice) -> str:
    return ": ".join(filter(None, (choice.name, choice.description)))
