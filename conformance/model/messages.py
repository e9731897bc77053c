"""Anthropic's Messages API, as Claude Code calls it."""

import json
import uuid
from collections.abc import Iterator
from typing import Any

from acptree.conformance.model.dialect import event, parts, text_of
from acptree.conformance.model.requests import Message, Request
from acptree.conformance.model.steps import Call, Fail, Finish, Text, Thought

STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "content_filter": "refusal"}
ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}


class Messages:
    def __init__(self, path: str, body: dict[str, Any]) -> None:
        messages = [Message("system", text_of(body["system"]))] if body.get("system") else []
        messages += [message for entry in body["messages"] for message in _messages(entry)]
        tools = tuple(tool["name"] for tool in body.get("tools") or ())
        self.request = Request(body["model"], tuple(messages), tools, body)
        self._index = -1
        self._open: str | None = None  # the type of the content block being written
        self._called = False

    def begin(self) -> str:
        message = {"id": f"msg_{uuid.uuid4().hex[:12]}", "type": "message", "role": "assistant", "content": []}
        usage = {"input_tokens": 0, "output_tokens": 0}
        return _event("message_start", message={**message, "model": self.request.model, "usage": usage})

    def write(self, step: Text | Thought | Call | Finish | Fail) -> str:
        match step:
            case Text(text):
                return self._enter("text", text="") + self._delta("text_delta", text=text)
            case Thought(text):
                start = self._enter("thinking", thinking="", signature="scripted")
                return start + self._delta("thinking_delta", thinking=text)
            case Call(name, arguments, id):
                self._called = True
                start = self._enter("tool_use", id=id, name=name, input={})
                return start + self._delta("input_json_delta", partial_json=json.dumps(arguments)) + self._leave()
            case Finish(reason, used, made):
                delta = {"stop_reason": "tool_use" if reason == "stop" and self._called else STOP_REASONS[reason]}
                usage = {"input_tokens": used, "output_tokens": made}
                return self._leave() + _event("message_delta", delta=delta, usage=usage) + _event("message_stop")
            case Fail():
                return event(self.refusal(step), named=True)

    def refusal(self, failure: Fail) -> dict[str, Any]:
        error = {"type": ERROR_TYPES.get(failure.status, "api_error"), "message": failure.message}
        return {"type": "error", "error": error}

    def _enter(self, kind: str, **block: Any) -> str:
        if self._open == kind:
            return ""
        stop = self._leave()
        self._index += 1
        self._open = kind
        return stop + _event("content_block_start", index=self._index, content_block={"type": kind, **block})

    def _delta(self, kind: str, **delta: str) -> str:
        return _event("content_block_delta", index=self._index, delta={"type": kind, **delta})

    def _leave(self) -> str:
        was_open = self._open
        self._open = None
        return _event("content_block_stop", index=self._index) if was_open else ""


def _event(kind: str, **fields: Any) -> str:
    return event({"type": kind, **fields}, named=True)


def _messages(entry: dict[str, Any]) -> Iterator[Message]:
    blocks = parts(entry["content"])
    results = [block for block in blocks if block["type"] == "tool_result"]
    for result in results:
        content = result.get("content")
        yield Message("tool", text_of(content), _images(parts(content)), call_id=result["tool_use_id"])
    if len(blocks) > len(results):
        calls = tuple(Call(use["name"], use["input"], use["id"]) for use in blocks if use["type"] == "tool_use")
        yield Message(entry["role"], text_of(blocks), _images(blocks), calls)


def _images(blocks: list[dict[str, Any]]) -> tuple[str, ...]:
    sources = (block["source"] for block in blocks if block["type"] == "image")
    return tuple(source.get("url") or f"data:{source['media_type']};base64,{source['data']}" for source in sources)
