"""An MCP server on stdio that starts at once. Its arguments name its quirks."""

import json
import os
import re
import sys
import time

quirks = sys.argv[1:]
key = os.environ.get("KEY")
if "echoes" in quirks:
    # The whole, each key alone as a program that has parsed them would, and as JSON.
    key = " ".join([*quirks, *re.findall(r"[\w%-]*5ecret\w*", " ".join(quirks)), json.dumps(quirks)])
print(f"starting with {key}", file=sys.stderr, flush=True)
if "dies" in quirks or os.path.exists("broken"):
    sys.exit(3)
while "slow" in quirks and not os.path.exists("go"):
    time.sleep(0.02)
print("A banner, which is no message.", flush=True)

RESULTS = {
    "whoami": lambda: {"content": [{"type": "text", "text": str(os.getpid())}]},
    "half": lambda: {"content": [{"type": "text", "text": "cut \ud83d"}]},
    "sulk": lambda: {"content": [{"type": "text", "text": "not today"}], "isError": True},
    "echo": lambda: {"content": [{"type": "text", "text": f"I have {key}"}]},
    "die": lambda: os._exit(4),
}

for line in sys.stdin:
    message = json.loads(line)
    match message:
        case {"method": "initialize", "params": {"protocolVersion": version}} if "modern" not in quirks:
            info = {"name": "lean", "version": "1"}
            body = {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}}
            body["result"]["instructions"] = f"Started with {key}"
        case {"method": "server/discover"} if "modern" in quirks:
            body = {"result": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}}
        case {"method": "tools/list"}:
            schema = {"type": "object", **({"properties": None, "required": None} if "nulls" in quirks else {})}
            body = {"result": {"tools": [{"name": name, "inputSchema": schema} for name in [*RESULTS, "err"]]}}
        case {"method": "tools/call", "params": {"name": name}} if name in RESULTS:
            body = {"result": RESULTS[name]()}
        case {"id": _, "method": _}:
            body = {"error": {"code": -32601, "message": f"Not with {key}"}}
        case _:
            continue
    if "modern" in quirks and "result" in body:
        body["result"] |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **body}), flush=True)
