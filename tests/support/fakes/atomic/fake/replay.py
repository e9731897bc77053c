"""An `atomic` that plays the `out` lines of the recording FAKE_RECORDING, each batch when its `in` line has come.

The adapter asks more about the session than the recorded client did. Those questions get recorded answers too, from
this recording or else from session-open. A batch that arrives all at once could hide a message that ends too early, so
there is a pause wherever Atomic was idle, and only the recorded `in` lines move the recording on.
"""

import json
import os
import queue
import sys
import threading
import time
from pathlib import Path

RECORDINGS = Path(__file__).parent.parent / "recordings"
IDLE_SECONDS = 0.15


def load(name):
    return [json.loads(line) for line in (RECORDINGS / f"{name}.jsonl").read_bytes().splitlines()]


def write(record):
    with writing:
        os.write(1, json.dumps(record).encode() + b"\n")


def is_question(command):
    return command.get("type", "").startswith(("get_", "list_", "set_extension"))


def key(command):
    text = command.get("message", "").partition("\n\n[")[0].removesuffix(" --no-picker")
    return command["type"], text, command.get("modelId"), command.get("level")


def play():
    global streaming
    while True:
        records = batches.get()
        for before, record in zip([{"type": ""}, *records], records, strict=False):
            if before["type"] == "agent_settled":
                time.sleep(IDLE_SECONDS)
            if record["type"] == "response":
                if record["id"] not in ids:
                    continue
                record = {**record, "id": ids[record["id"]]}
            streaming = record["type"] != "agent_settled" and (streaming or record["type"].startswith("turn_"))
            write(record)
        batches.task_done()


def answer(command):
    if command["type"] == "get_state" and not streaming:
        batches.join()
    unknown = {"success": False, "error": f"Unknown command: {command['type']}"}
    reply = answers.get(command["type"], unknown if is_question(command) else {"success": True})
    write({**reply, "type": "response", "id": command.get("id")})


lines = load(os.environ["FAKE_RECORDING"])
answers = {}
for line in reversed(lines + load("session-open")):
    if line["msg"]["type"] == "response" and is_question({"type": line["msg"]["command"]}):
        answers[line["msg"]["command"]] = line["msg"]
script = []
for line in lines:
    if line["dir"] == "in" and not is_question(line["msg"]):
        script.append((line["msg"], []))
    elif line["dir"] == "out" and script:
        script[-1][1].append(line["msg"])
# The adapter queues a prompt that comes during a turn, and never lets Atomic refuse it.
for number, (command, _) in enumerate(script):
    if command.get("message") == "Too early":
        script[number - 1][1].extend(script.pop(number)[1])

ids = {}
batches = queue.Queue()
writing = threading.Lock()
streaming = False
threading.Thread(target=play, daemon=True).start()
with open(Path(os.environ["FAKE_HOME"], "journal"), "a", buffering=1) as journal:
    for line in sys.stdin:
        command = json.loads(line)
        expected = bool(script) and key(command) == key(script[0][0])
        if expected and command["type"] == "extension_ui_response":
            expected = command == script[0][0]
        print(json.dumps({**command, "left": len(script) - expected}), file=journal)
        if expected:
            recorded, records = script.pop(0)
            ids[recorded["id"]] = command.get("id")
            batches.put(records)
        elif command["type"] != "extension_ui_response":
            answer(command)
