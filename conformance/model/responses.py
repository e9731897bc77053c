"""OpenAI's Responses API, as Codex calls it."""

import json
import uuid
from typing import Any

import attrs

from acptree.conformance.model.dialect import event, parts, text_of
from acptree.conformance.model.requests import Message, Request
from acptree.conformance.model.steps import Call, Fail, Finish, Text, Thought

INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


class Responses:
    def __init__(self, path: str, body: dict[str, Any]) -> None:
        tools = tuple(tool.get("name", tool["type"]) for tool in body.get("tools") or ())
        self.request = Request(body["model"], _conversation(body), tools, body)
        self._id = uuid.uuid4().hex[:12]
        self._done: list[dict[str, Any]] = []
        self._open: dict[str, Any] | None = None  # the output item being written
        self._deltas: list[str] = []

    def begin(self) -> str:
        return self._state("created", status="in_progress")

    def write(self, step: Text | Thought | Call | Finish | Fail) -> str:
        match step:
            case Text(text):
                start = self._enter("message", role="assistant", content=[])
                return start + self._delta("output_text", text, content_index=0)
            case Thought(text):
                start = self._enter("reasoning", summary=[])
                return start + self._delta("reasoning_summary_text", text, summary_index=0)
            case Call(name, arguments, id):
                start = self._enter("function_call", call_id=id, **_tool_named(name), arguments=json.dumps(arguments))
                return start + self._leave()
            case Finish(reason, used, made):
                stop = self._leave()
                usage = {"input_tokens": used, "output_tokens": made, "total_tokens": used + made}
                if reason == "stop":
                    return stop + self._state("completed", status="completed", usage=usage)
                details = {"reason": INCOMPLETE[reason]}
                return stop + self._state("incomplete", status="incomplete", usage=usage, incomplete_details=details)
            case Fail():
                return self._state("failed", status="failed", **self.refusal(step))

    def refusal(self, failure: Fail) -> dict[str, Any]:
        return {"error": {"message": failure.message, "code": "scripted_error"}}

    def _state(self, name: str, **fields: Any) -> str:
        return _event(name, response={"id": f"resp_{self._id}", "output": self._done, **fields})

    def _enter(self, kind: str, **fields: Any) -> str:
        if self._open and self._open["type"] == kind:
            return ""
        stop = self._leave()
        self._open = {"type": kind, "id": f"item_{self._id}_{len(self._done)}", **fields}
        return stop + _event("output_item.added", output_index=len(self._done), item=self._open)

    def _delta(self, name: str, text: str, **position: int) -> str:
        self._deltas.append(text)
        item_id = f"item_{self._id}_{len(self._done)}"
        return _event(f"{name}.delta", item_id=item_id, output_index=len(self._done), delta=text, **position)

    def _leave(self) -> str:
        item = self._open
        if item is None:
            return ""
        for field, kind in (("content", "output_text"), ("summary", "summary_text")):
            if field in item:
                item[field] = [{"type": kind, "text": "".join(self._deltas)}]
        self._open = None
        self._deltas = []
        self._done.append(item)
        return _event("output_item.done", output_index=len(self._done) - 1, item=item)


def _tool_named(name: str) -> dict[str, str]:
    """Return the fields that name a tool. A script spells one in a namespace as `NAMESPACE/TOOL`."""
    namespace, _, tool = name.rpartition("/")
    return {"namespace": namespace, "name": tool} if namespace else {"name": tool}


def _event(name: str, **fields: Any) -> str:
    return event({"type": f"response.{name}", **fields}, named=True)


def _conversation(body: dict[str, Any]) -> tuple[Message, ...]:
    messages = [Message("system", body["instructions"])] if body.get("instructions") else []
    items: list[Any] = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    for item in items:
        match item:
            case {"type": "function_call", "name": name, "arguments": arguments, "call_id": id}:
                # The calls of one reply are separate items here.
                reply = messages.pop() if messages and messages[-1].role == "assistant" else Message("assistant")
                messages.append(attrs.evolve(reply, calls=(*reply.calls, Call(name, json.loads(arguments), id))))
            case {"type": "function_call_output", "output": output, "call_id": id}:
                messages.append(Message("tool", text_of(output), call_id=id))
            case {"role": "user" | "assistant" | "system" | "developer", "content": content}:
                role: Any = "system" if item["role"] == "developer" else item["role"]
                images = tuple(part["image_url"] for part in parts(content) if "image_url" in part)
                messages.append(Message(role, text_of(content), images))
    return tuple(messages)
