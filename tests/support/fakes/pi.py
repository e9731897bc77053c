#!/usr/bin/env -S python3 -S
"""The least of pi that an adapter needs, small enough to run 200 of.

A prompt "N GAP" streams N tokens, GAP s apart. With a third word, a tool call follows.
"""

import json
import os
import sys
import time

MODEL = {"provider": "fake", "id": "fake"}
ANSWERS = {
    "get_state": {"sessionId": f"fake-{os.getpid()}", "sessionFile": "/none", "model": MODEL},
    "get_available_models": {"models": [MODEL]},
    "prompt": {"disposition": "started"},
}


def emit(kind, **fields):
    print(json.dumps({"type": kind, **fields}, separators=(",", ":")), flush=True)


for line in sys.stdin:
    command = json.loads(line)
    emit("response", id=command.get("id"), success=True, data=ANSWERS.get(command["type"], {}))
    if command["type"] == "prompt":
        count, gap, *tool = map(float, command["message"].split())
        answer = {"role": "assistant", "timestamp": time.time_ns(), "content": [], "stopReason": "stop"}
        emit("agent_start")
        emit("message_start", message=answer)
        for _ in range(int(count)):
            emit("message_update", assistantMessageEvent={"type": "text_delta", "contentIndex": 0, "delta": "word "})
            time.sleep(gap)
        emit("message_end", message=answer)
        for kind in ("tool_execution_start", "tool_execution_end") if tool else ():
            emit(kind, toolCallId=f"call-{answer['timestamp']}", toolName="bash", args={"command": "ls"}, result={})
        emit("agent_settled")
