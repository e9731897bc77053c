"""Google's streamGenerateContent API, as Gemini CLI calls it."""

import json
from collections.abc import Iterator
from typing import Any

from acptree.conformance.model.dialect import event, text_of
from acptree.conformance.model.requests import Message, Request
from acptree.conformance.model.steps import Call, Fail, Finish, Text, Thought

FINISH_REASONS = {"stop": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}


class GenerateContent:
    def __init__(self, path: str, body: dict[str, Any]) -> None:
        system = body.get("systemInstruction")
        messages = [Message("system", text_of(system["parts"]))] if system else []
        messages += [message for entry in body["contents"] for message in _messages(entry)]
        declared = (tool.get("functionDeclarations", ()) for tool in body.get("tools") or ())
        tools = tuple(function["name"] for functions in declared for function in functions)
        model = path.rpartition("/")[2].partition(":")[0]
        self.request = Request(model, tuple(messages), tools, body)

    def begin(self) -> str:
        return ""

    def write(self, step: Text | Thought | Call | Finish | Fail) -> str:
        match step:
            case Text(text):
                return event(_candidate({"text": text}))
            case Thought(text):
                return event(_candidate({"text": text, "thought": True}))
            case Call(name, arguments, id):
                return event(_candidate({"functionCall": {"name": name, "args": arguments, "id": id}}))
            case Finish(reason, used, made):
                usage = {"promptTokenCount": used, "candidatesTokenCount": made, "totalTokenCount": used + made}
                return event({**_candidate({"text": ""}, finishReason=FINISH_REASONS[reason]), "usageMetadata": usage})
            case Fail():
                return event(self.refusal(step))

    def refusal(self, failure: Fail) -> dict[str, Any]:
        return {"error": {"code": failure.status, "message": failure.message}}


def _candidate(part: dict[str, Any], **fields: str) -> dict[str, Any]:
    return {"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}, **fields}]}


def _messages(entry: dict[str, Any]) -> Iterator[Message]:
    def each(key: str) -> list[Any]:
        return [part[key] for part in entry["parts"] if key in part]

    for result in each("functionResponse"):
        output = result["response"].get("output", result["response"])
        yield Message("tool", output if isinstance(output, str) else json.dumps(output), call_id=result.get("id"))
    if len(entry["parts"]) > len(each("functionResponse")):
        yield Message(
            "assistant" if entry.get("role") == "model" else "user",
            text_of(entry["parts"]),
            tuple(f"data:{blob['mimeType']};base64,{blob['data']}" for blob in each("inlineData")),
            tuple(Call(call["name"], call.get("args", {}), call.get("id", "")) for call in each("functionCall")),
        )
