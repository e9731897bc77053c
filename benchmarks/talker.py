"""An ACP agent that answers a number with that many tokens, each in a write of its own."""

import json
import sys
import uuid


def send(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}, separators=(",", ":")), flush=True)


for line in sys.stdin:
    match json.loads(line):
        case {"id": request, "method": "initialize"}:
            send(id=request, result={"protocolVersion": 1, "agentCapabilities": {}})
        case {"id": request, "method": "session/new"}:
            send(id=request, result={"sessionId": uuid.uuid4().hex})
        case {"id": request, "method": "session/prompt", "params": {"sessionId": session, "prompt": [{"text": count}]}}:
            for number in range(int(count)):
                content = {"type": "text", "text": f"word{number} "}
                update = {"sessionUpdate": "agent_message_chunk", "content": content, "messageId": f"answer-{request}"}
                send(method="session/update", params={"sessionId": session, "update": update})
            send(id=request, result={"stopReason": "end_turn"})
        case {"id": request}:
            send(id=request, error={"code": -32601, "message": "Method not found"})
