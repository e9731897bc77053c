"""An ACP agent whose prompt is a JSON list of steps. It answers with what came of each. Arguments name its quirks."""

import json
import os
import sys
import uuid


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(session, kind, **fields):
    send(method="session/update", params={"sessionId": session, "update": {"sessionUpdate": kind, **fields}})


def wait_for(condition):
    while not condition(message := json.loads(sys.stdin.readline() or sys.exit())):
        heard.append(message.get("method"))
    return message


def step(session, name, argument):
    match name:
        case "env":
            return os.environ.get(argument)
        case "facts":
            return {"pid": os.getpid(), "argv": sys.argv[1:], "heard": heard, "offered": offered}
        case "think":
            return update(session, "agent_thought_chunk", messageId="m", content={"type": "text", "text": argument})
        case "tool":
            return update(session, "tool_call", toolCallId="t", title=argument, status="in_progress")
        case "update":
            return send(method="session/update", params={"sessionId": session, "update": argument})
        case "notify":
            return send(method=argument, params={"sessionId": session})
        case "write":
            with open(argument, "w") as file:
                return file.write("written")
        case "exit":
            sys.exit(argument)
        case "hang":
            wait_for(lambda message: False)
    send(id="own", method=name, params={"sessionId": session, **argument})
    response = wait_for(lambda message: message.get("id") == "own")
    heard.append(response.get("result"))
    return response["result"] if "result" in response else response["error"]["message"]


heard = []
while message := wait_for(lambda message: "id" in message):
    method = message["method"]
    params = message["params"]
    result = {}
    heard.append(params.get("modeId", method))
    if method == "initialize":
        if "status" in sys.argv:
            send(method="auth/status_update", params={"state": "authenticated"})
        offered = list(params["clientCapabilities"])
        result = {"protocolVersion": 1, "agentCapabilities": {"loadSession": True, "_meta": {"strings": 4}}}
        result["authMethods"] = [
            {"id": "key", "name": "Key"},
            {"id": "tty", "name": "TTY", "type": "terminal", "args": ["x"]},
        ]
    elif method == "_puppet/echo":
        result = {"pid": os.getpid(), "params": params}
    elif method == "session/new" and "login" in sys.argv and "authenticate" not in heard:
        send(id=message["id"], error={"code": -32000, "message": "Run `puppet login`."})
        continue
    elif method == "session/new":
        result = {"sessionId": "1" if "same id" in sys.argv else uuid.uuid4().hex, "_meta": params.get("_meta", {})}
        result["modes"] = {
            "currentModeId": "bold",
            "availableModes": [{"id": id, "name": id} for id in ("bold", "careful")],
        }
    elif method == "session/load" and "preface" in sys.argv:
        for text in ("<context>", "[]"):
            update(params["sessionId"], "user_message_chunk", content={"type": "text", "text": text})
        update(params["sessionId"], "agent_message_chunk", content={"type": "text", "text": "[]"})
    elif method == "session/load" and "forgetful" in sys.argv:
        send(id=message["id"], error={"code": -32002, "message": "Resource not found"})
        continue
    elif method == "session/set_mode" and params["modeId"] not in ("bold", "careful"):
        send(id=message["id"], error={"code": -32602, "message": "No such mode"})
        continue
    elif method == "logout":
        send(id=message["id"], error={"code": -32601, "message": "Method not found"})
        continue
    elif method == "session/prompt":
        text = params["prompt"][0]["text"]
        outcomes = [text] if text.startswith("/") else [step(params["sessionId"], *each) for each in json.loads(text)]
        update(
            params["sessionId"],
            "agent_message_chunk",
            **({} if "preface" in sys.argv else {"messageId": uuid.uuid4().hex}),
            content={"type": "text", "text": json.dumps(outcomes)},
        )
        result = {"stopReason": "end_turn", "_meta": params.get("_meta", {})}
    send(id=message["id"], result=result)
