"""The command that Claude Code and Codex run around a tool call. It passes the call to acptree's `HookServer`.

It is run as a script, so it imports nothing of acptree's. A guard's command line turns any failure into a refusal.
"""

import json
import os
import socket
import sys


def main() -> None:
    port, _, token = os.environ[sys.argv[1]].partition(":")
    event = json.loads(sys.stdin.buffer.read())
    event.pop("tool_response", None)
    with socket.create_connection(("127.0.0.1", int(port))) as server:
        server.sendall(json.dumps({"token": token, "event": event}).encode() + b"\n")
        text = json.loads(server.makefile("rb").readline())
    name = event.get("hook_event_name", "PreToolUse")
    refusal = {"permissionDecision": "deny", "permissionDecisionReason": text}
    if text:
        output = refusal if name == "PreToolUse" else {"additionalContext": text}
        print(json.dumps({"hookSpecificOutput": {"hookEventName": name, **output}}))


if __name__ == "__main__":
    main()
