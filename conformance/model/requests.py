"""A model call as a script sees it, the same whichever API carried it."""

import threading
from typing import Any, Literal

import attrs

from acptree.conformance.model.steps import Call

Role = Literal["system", "user", "assistant", "tool"]


@attrs.frozen
class Message:
    """One entry of the conversation. A tool's result has the role `tool`, its output as `text`, and a `call_id`."""

    role: Role
    text: str = ""
    images: tuple[str, ...] = ()  # data: URLs
    calls: tuple[Call, ...] = ()
    call_id: str | None = None


@attrs.frozen(eq=False)
class Request:
    model: str
    messages: tuple[Message, ...]
    tools: tuple[str, ...]  # names; the definitions are in `body`
    body: dict[str, Any] = attrs.field(repr=False)
    hung_up: threading.Event = attrs.field(factory=threading.Event, repr=False)  # the client left mid-reply

    @property
    def prompt(self) -> str:
        """The text of the latest user message."""
        return next((message.text for message in reversed(self.messages) if message.role == "user"), "")

    @property
    def results(self) -> list[Message]:
        """Every tool result in the conversation, oldest first."""
        return [message for message in self.messages if message.role == "tool"]
