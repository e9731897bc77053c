"""JSON-RPC on standard input and output."""

import contextlib
import itertools
import json
import os
import sys
import threading
import time

from defects import broken


class Refusal(Exception):
    def __init__(self, code, message, data=None):
        self.error = {
            "code": code,
            "message": message + "\n  at main" * broken("errors.message"),
            **({"data": data} if data else {}),
        }


class Reply:
    """Answers one request, once."""

    def __init__(self, peer, id):
        self.peer = peer
        self.id = id
        self.sent = False

    def __call__(self, result):
        if not self.sent:
            self.sent = True
            outcome = {"error": result.error} if isinstance(result, Refusal) else {"result": result}
            self.peer.send({"id": self.id, **outcome})
            if broken("wire.one-response"):
                self.peer.send({"id": self.id, **outcome})


class Peer:
    def __init__(self):
        self.writing = threading.Lock()
        self.ids = itertools.count(1)
        self.waiting = {}

    def send(self, message):
        version = "1.0" if broken("wire.envelope") and "id" not in message else "2.0"
        line = json.dumps({"jsonrpc": version, **message}).encode() + b"\n"
        with self.writing:
            if broken("faults.slow-editor"):
                os.set_blocking(1, False)
            with contextlib.suppress(BlockingIOError):
                while line:
                    line = line[os.write(1, line) :]

    def ask(self, method, params, interrupted=lambda: False, withdraw=lambda: True):
        """The whole response, or None if `interrupted` first."""
        id = next(self.ids)
        arrived, box = self.waiting[id] = threading.Event(), []
        self.send({"id": id, "method": method, "params": params})
        while not arrived.wait(0.005):
            if interrupted():
                if withdraw():
                    self.send({"method": "$/cancel_request", "params": {"requestId": id}})
                return None
        return box[0]

    def serve(self):
        if broken("wire.json"):
            print("Welcome!", flush=True)
        reads = iter(lambda: os.read(0, 1 << 16), b"")
        for line in reads if broken("wire.split-writes") else sys.stdin.buffer:
            if not (broken("faults.large-message") and len(line) > 1 << 20):
                for part in line.splitlines():
                    self.receive(part)
        for arrived, box in self.waiting.values() if broken("permissions.hang-up") else ():
            box.append({"result": {"outcome": {"outcome": "selected", "optionId": "allow"}}})
            arrived.set()
        if broken("processes.stalled-editor") or broken("permissions.hang-up"):
            for thread in threading.enumerate()[1:]:
                thread.join()
        if broken("processes.end-of-input") or broken("wire.shutdown"):
            time.sleep(60)

    def receive(self, line):
        try:
            message = json.loads(line)
        except ValueError:
            if broken("errors.carries-on"):
                os._exit(1)
            if not broken("errors.bad-json"):
                Reply(self, None)(Refusal(-32700, "Parse error"))
            return
        match message:
            case {"id": id, "method": str(method)}:
                id = int(id) if broken("wire.string-ids") and str(id).isdigit() else id
                reply = Reply(self, id)
                try:
                    self.on_request(method, message.get("params") or {}, reply)
                except Refusal as refusal:
                    reply(refusal)
            case {"method": str(method)}:
                self.on_notification(method, message.get("params") or {})
            case {"id": int(id)} if id in self.waiting:
                arrived, box = self.waiting.pop(id)
                box.append(message)
                arrived.set()
            case list() if broken("errors.batch"):
                pass
            case _:
                Reply(self, None)(Refusal(-32601 if broken("errors.bad-envelope") else -32600, "Invalid request"))
