"""OpenAI's Chat Completions API, as pi and OpenCode call it."""

import json
import uuid
from typing import Any

from acptree.conformance.model.dialect import event, parts, text_of
from acptree.conformance.model.requests import Message, Request
from acptree.conformance.model.steps import Call, Fail, Finish, Text, Thought


class ChatCompletions:
    def __init__(self, path: str, body: dict[str, Any]) -> None:
        tools = tuple(tool["function"]["name"] for tool in body.get("tools") or ())
        self.request = Request(body["model"], tuple(map(_message, body["messages"])), tools, body)
        self._id = f"chatcmpl-{uuid.uuid4().hex[:12]}"
        self._calls = 0

    def begin(self) -> str:
        return self._chunk({"role": "assistant"})

    def write(self, step: Text | Thought | Call | Finish | Fail) -> str:
        match step:
            case Text(text):
                return self._chunk({"content": text})
            case Thought(text):
                return self._chunk({"reasoning_content": text})
            case Call(name, arguments, id):
                function = {"name": name, "arguments": json.dumps(arguments)}
                call = {"index": self._calls, "id": id, "type": "function", "function": function}
                self._calls += 1
                return self._chunk({"tool_calls": [call]})
            case Finish(reason, used, made):
                usage = {"prompt_tokens": used, "completion_tokens": made, "total_tokens": used + made}
                finish = "tool_calls" if reason == "stop" and self._calls else reason
                return self._chunk({}, finish, usage=usage) + "data: [DONE]\n\n"
            case Fail():
                return event(self.refusal(step))

    def refusal(self, failure: Fail) -> dict[str, Any]:
        return {"error": {"message": failure.message, "type": "scripted_error"}}

    def _chunk(self, delta: dict[str, Any], finish: str | None = None, **more: Any) -> str:
        return event({"id": self._id, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **more})


def _message(entry: dict[str, Any]) -> Message:
    content = entry.get("content")
    return Message(
        role="system" if entry["role"] == "developer" else entry["role"],
        text=text_of(content),
        images=tuple(part["image_url"]["url"] for part in parts(content) if "image_url" in part),
        calls=tuple(
            Call(call["function"]["name"], json.loads(call["function"]["arguments"] or "{}"), call["id"])
            for call in entry.get("tool_calls") or ()
        ),
        call_id=entry.get("tool_call_id"),
    )
