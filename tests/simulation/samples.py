"""Well-formed input of each kind, for damage to start from."""

import json
from functools import cache
from pathlib import Path

RECORDINGS = Path(__file__).parents[1] / "support/fakes/atomic/recordings"
IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
PATCH = "--- a\n+++ a\n@@ -1,2 +1,2 @@\n same\n-old\n+new\n\\ No newline at end of file\n"


def requests(thread, cwd):
    """As (method, params)."""
    pair = [{"name": "KEY", "value": "x"}]
    servers = [{"name": "a", "command": "none", "args": ["x"], "env": pair}]
    about = {"sessionId": thread}
    place = {"cwd": cwd, "mcpServers": servers, "additionalDirectories": [cwd]}
    blocks = [
        {"type": "text", "text": "p:answer"},
        {"type": "resource_link", "uri": "file:///a%20b#L1:2", "name": "a"},
        {"type": "resource", "resource": {"uri": "file:///a", "mimeType": "text/plain", "text": "x"}},
        {"type": "resource", "resource": {"uri": "file:///a", "mimeType": "image/png", "blob": "AAAA"}},
        IMAGE,
    ]
    return [
        ("session/new", place),
        *(
            (f"session/{verb}", about | place | {"replayFrom": {"type": "start"}})
            for verb in ("load", "resume", "fork")
        ),
        *((f"session/{verb}", about) for verb in ("close", "delete", "cancel")),
        *[("session/prompt", about | {"prompt": blocks, "idempotencyKey": "key"})] * 3,
        ("session/list", {"cwd": cwd, "cursor": "1:a"}),
        ("session/list", {"cwd": cwd}),
        ("session/set_config_option", about | {"configId": "model", "value": "sim/b"}),
        ("session/set_mode", about | {"modeId": "plan"}),
        ("session/set_model", about | {"modelId": "sim/b"}),
        ("session/set_title", about | {"title": "A name"}),
        ("authenticate", {"methodId": "pi_terminal_login"}),
        ("$/cancel_request", {"requestId": 1}),
    ]


@cache
def recorded():
    """What real Atomic wrote, as one list of records for each recording. pi's dialect is a part of that."""
    files = (map(json.loads, path.read_bytes().splitlines()) for path in sorted(RECORDINGS.glob("*.jsonl")))
    return [[row["msg"] for row in rows if row["dir"] == "out" and row["msg"]["type"] != "response"] for rows in files]


def _relayed(**message):
    return {"type": "extension_ui_request", "method": "setStatus", "statusKey": "acptree", "statusText": message}


def _tool(name, arguments, **details):
    call = {"toolCallId": name, "toolName": name}
    result = {"content": [{"type": "text", "text": "out\n\nCommand exited with code 1"}, IMAGE], "details": details}
    return [
        {"type": "tool_execution_start", **call, "args": arguments},
        _relayed(event="before", id=name, text="same\nold"),
        {"type": "tool_execution_update", **call, "partialResult": result},
        {"type": "tool_execution_end", **call, "result": result, "isError": name == "bash"},
    ]


# What no recording has. A `statusText` is an object here, so that its members can be damaged too.
PI_RECORDS = [
    *_tool("bash", {"command": "ls"}, exitCode=1, fullOutputPath="/none"),
    *_tool("edit", {"path": "a", "edits": [{"oldText": "old", "newText": "new"}]}, patch=PATCH, firstChangedLine=2),
    *_tool("write", {"path": "a", "content": "new"}),
    *_tool("read", {"path": "a", "offset": 3}),
    _relayed(event="session", trusted=True, models=["sim/a"], skillCommands=True),
    {"type": "auto_retry_start", "delayMs": 20, "attempt": 1, "maxAttempts": 3, "errorMessage": "x"},
    {"type": "compaction_start"},
    {"type": "compaction_end", "result": {"summary": "x", "estimatedTokensAfter": 5, "stats": {"tokensAfter": 5}}},
    {"type": "session_info_changed", "name": "A name"},
    {"type": "extension_ui_request", "id": "1", "method": "select", "title": "x", "options": ["a"], "timeout": 5000},
    {"type": "extension_ui_request", "id": "2", "method": "editor", "title": "x", "prefill": "a"},
    {"type": "extension_error", "extensionPath": "a", "event": "command", "error": "x"},
]


def _zcode_tool(name, given, **display):
    call = {"toolCallId": name, "toolName": name}
    return [
        ("model.streaming", {"kind": "tool_call", **call, "input": given}),
        ("tool.updated", {"kind": "progress", **call, "stdoutTail": "x"}),
        ("tool.updated", {"kind": "result", **call, "result": {"success": True, "content": "x", "display": display}}),
    ]


_EDIT = {"file_path": "a", "old_string": "a", "new_string": "b", "offset": 2}
_USAGE = {"usage": {"inputTokens": 1, "totalTokens": 2}, "stopReason": "length", "contextWindow": 9}
_ZCODE_EVENTS = [
    ("turn.started", {"inputSource": "task", "messageId": "m"}),
    ("model.streaming", {"kind": "reasoning_delta", "delta": "x", "assistantMessageId": "m"}),
    *_zcode_tool("Bash", {"command": "ls"}),
    *_zcode_tool("Edit", _EDIT, kind="file_diff", structuredPatch=[{"newStart": 1, "lines": ["-a", "+b"]}]),
    *_zcode_tool("TodoWrite", {"todos": [{"content": "x", "status": "pending", "priority": "low"}]}),
    ("session.updated", _USAGE),
    ("session.updated", {"mode": "plan", "previousMode": "build"}),
    ("session.updated", {"_meta": {"zcode": {"apiRetry": {"attempt": 1, "error": "x"}}}}),
    ("session.titleUpdated", {"title": "A name"}),
    ("permission.resolved", {"decision": "deny", "toolCallId": "Bash"}),
    ("turn.failed", {"error": {"message": "x", "attribution": {"providerErrorCode": "1308", "statusCode": 429}}}),
    ("turn.completed", {"resultType": "success", "response": "x"}),
]


def zcode_records(thread):
    about = {"sessionId": thread}
    options = [{"optionId": "yes", "name": "Yes", "kind": "allow_once", "response": {"decision": "allow"}}]
    asking = about | {"requestId": "r", "toolCallId": "Edit", "toolName": "Edit", "input": _EDIT}
    questions = [{"question": "Which?", "header": "x", "multiSelect": True, "options": [{"label": "a", "value": "a"}]}]
    patch = {"mode": {"current": "plan"}, "model": {"current": {"providerId": "sim", "modelId": "b"}}}
    return [
        {"id": "a", "method": "interaction/requestPermission", "params": asking | {"options": options}},
        {"id": "b", "method": "interaction/requestUserInput", "params": asking | {"questions": questions}},
        {"method": "state.updated", "params": about | {"reason": "changed", "patch": patch}},
        *({"method": "session/event", "params": about | {"type": kind, "payload": p}} for kind, p in _ZCODE_EVENTS),
    ]


def stored_entries(thread, cwd):
    """One of pi's session files."""
    calls = [
        {"type": "toolCall", "id": "a", "name": "bash", "arguments": {"command": "ls"}},
        {"type": "toolCall", "id": "b", "name": "edit", "arguments": {"path": "a", "edits": [], "offset": 1}},
    ]
    result = {"role": "toolResult", "content": [{"type": "text", "text": "x"}, IMAGE], "isError": False}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "First"}, IMAGE]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "x"}, *calls], "stopReason": "toolUse"},
        result | {"toolCallId": "a", "details": {"exitCode": 0}},
        result | {"toolCallId": "b", "details": {"patch": PATCH, "firstChangedLine": 2}},
        {"role": "bashExecution", "command": "ls", "output": "x", "exitCode": 1},
    ]
    bodies = [{"type": "message", "message": message | {"timestamp": 1}} for message in messages]
    bodies += [
        {"type": "compaction", "summary": "x"},
        {"type": "custom_message", "display": True, "content": "x"},
        {"type": "session_info", "name": "A name"},
    ]
    linked = [body | {"id": str(at), "parentId": str(at - 1)} for at, body in enumerate(bodies)]
    return [{"type": "session", "version": 3, "id": thread, "cwd": cwd}, *linked]


def fuller(answer):
    """A simulated engine's answer, with the members that only a real one gives."""
    usage = {"contextUsage": {"tokens": 5, "contextWindow": 9}, "cost": 0.5}
    menu = [{"name": "x", "source": "extension", "description": "x"}]
    return {"commands": menu, "slashCommands": menu, "levels": ["off"], "steering": [], **usage, **answer}
