"""The record of one connection: every line in both directions, whatever it holds."""

import time
from typing import Any

import attrs

from acptree.protocol.jsonrpc.framing import MAX_MESSAGE_BYTES, BadFrame, Json, Oversized, decode

# Far above what the suite's own traffic comes to. Past either, the agent is flooding and we stop reading.
MAX_LINES = 30_000
MAX_BYTES = 32 << 20


def dig(value: Any, *path: str) -> Any:
    """Return the value at `path`, or None if an agent's JSON has any other shape."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def objects(value: Any) -> list[Json]:
    """Return the objects in what should be an array of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


@attrs.define(eq=False)
class Line:
    index: int
    outgoing: bool
    raw: bytes
    message: Json  # empty if the line is no JSON object
    fault: str | None = None  # why the line is no JSON object
    request: "Line | None" = None  # for a response
    answer: "Line | None" = None  # for a request
    at: float = attrs.Factory(time.monotonic)

    @property
    def method(self) -> str | None:
        method = self.message.get("method")
        return method if isinstance(method, str) else None

    @property
    def params(self) -> Any:
        return self.message.get("params")

    @property
    def result(self) -> Any:
        return self.message.get("result")

    @property
    def code(self) -> Any:
        return dig(self.message, "error", "code")

    @property
    def ok(self) -> bool:
        return "result" in self.message

    @property
    def is_response(self) -> bool:
        return "method" not in self.message and ("result" in self.message or "error" in self.message)

    @property
    def session(self) -> Any:
        return dig(self.params, "sessionId")

    @property
    def named_sessions(self) -> set[str]:
        """The ids of the line's own session, and of the sessions that it refers to."""
        items = [*objects(self.update.get("content")), *objects(self.update.get("background"))]
        named = [item.get("sessionId") for item in items if item.get("type") in ("session", "subagent")]
        named += [self.session, self.update.get("senderSessionId"), self.update.get("recipientSessionId")]
        return {str(id) for id in named if id is not None}

    @property
    def update(self) -> Json:
        update = dig(self.params, "update") if self.method == "session/update" else None
        return update if isinstance(update, dict) else {}

    @property
    def kind(self) -> str:
        return str(self.update.get("sessionUpdate", ""))

    @property
    def state(self) -> Any:
        return self.update.get("state") if self.kind == "state_update" else None

    @property
    def outcome(self) -> str:
        """A description of a response in a few words."""
        return "a result" if self.ok else f"error {self.code} ({dig(self.message, 'error', 'message')!s:.200})"


class Recording:
    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._bytes = 0
        self._requests: dict[tuple[bool, str], Line] = {}

    @property
    def flooded(self) -> bool:
        return len(self.lines) >= MAX_LINES or self._bytes > MAX_BYTES

    def add(self, outgoing: bool, raw: bytes) -> Line:
        line = Line(len(self.lines), outgoing, raw, {})
        try:
            value = decode(raw)
        except BadFrame as error:
            line.fault = str(error)
        else:
            if isinstance(value, dict):
                line.message = value
            else:
                line.fault = "the message is not a JSON object"
        identity = repr(line.message.get("id"))  # 1 and "1" differ, and an agent's id may be unhashable
        if line.is_response:
            line.request = self._requests.get((not outgoing, identity))
            if line.request and not line.request.answer:
                line.request.answer = line
        elif "id" in line.message:
            self._requests[outgoing, identity] = line
        self._bytes += MAX_MESSAGE_BYTES if isinstance(raw, Oversized) else len(raw)
        self.lines.append(line)
        return line

    def withdrawal(self, request: Line) -> Line | None:
        """Return the agent's $/cancel_request for a request of its own, or None if it sent none."""
        cancels = (line for line in self.heard(request) if line.method == "$/cancel_request")
        return next((line for line in cancels if dig(line.params, "requestId") == request.message.get("id")), None)

    def heard(self, after: Line | None = None, before: Line | None = None) -> list[Line]:
        """Return the agent's lines between two others."""
        start = after.index + 1 if after else 0
        stop = before.index if before else None
        return [line for line in self.lines[start:stop] if not line.outgoing]
