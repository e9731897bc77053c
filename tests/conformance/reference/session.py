"""One session: its settings, its queue of prompts, and its history."""

import contextlib
import json
import os
import threading
import time

import store
from defects import broken
from peer import Refusal
from tools import Tools
from turn import Turn
from web import post

MODES = ["full", "ask"]
CHOICES = {"mode": MODES, "model": ["smart", "plain"], "fast": [False, True]}
HISTORY = ("user_message_chunk", "agent_message_chunk", "tool_call", "tool_call_update")
HISTORY += ("terminal_update", "terminal_output_chunk", "subagent_update")
ONE_TURN_AT_A_TIME = threading.Lock()


class Session:
    def __init__(self, agent, record, servers):
        self.agent = agent
        self.record = record
        self.version = agent.version
        self.values = {name: values[0] for name, values in CHOICES.items()}
        self.values["mode"] = (not broken("history.mode") and record.get("mode")) or os.environ.get("MODE", MODES[0])
        self.tools = Tools(self)
        self.parent = None
        self.lock = threading.RLock()
        self.showing = contextlib.nullcontext() if broken("history.live-waits") else threading.RLock()
        self.turn = None
        self.held = []
        self.worker = None
        self.closed = self.deleted = self.was_cancelled = self.has_failed = False
        self.cost = self.tokens = 0
        self.servers = [self.connect(server) for server in servers]

    def connect(self, server):
        hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18"}}
        if broken("mcp.secrets"):
            self.agent.send({"method": "_reference/connecting", "params": server})
        if broken("mcp.secrets-not-stored"):
            self.record["server"] = server
        if server.get("type") == "http":
            headers = [] if broken("mcp.http") else [(pair["name"], pair["value"]) for pair in server["headers"]]
            with post(server["url"], hello, headers) as connection:
                response = connection.makefile("rb").read().decode()
            if response.split()[1] == "307" and broken("mcp.own-origin"):
                return self.connect({**server, "url": response.partition("Location: ")[2].split()[0]})
            return response
        import subprocess

        if not os.path.exists(server["command"]):
            return broken("mcp.failure-told") or self.update("notice", severity="error", title=f"No {server['name']}")
        words = [server["command"], *server["args"]]
        words = " ".join(words).split() if broken("mcp.stdio") else words
        env = {pair["name"]: pair["value"] for pair in server["env"]}
        return subprocess.run(words, env=env, input=json.dumps(hello) + "\n", text=True, capture_output=True)

    def update(self, kind, /, **fields):
        update = {"sessionUpdate": kind, **fields}
        with self.showing:
            also = {"notice": broken("history.no-notices"), "state_update": broken("history.only-history")}
            if kind in HISTORY or also.get(kind):
                self.record["history"].append(update)
            self.show(update)

    def show(self, update, id=None):
        self.agent.send(
            {"method": "session/update", "params": {"sessionId": id or self.record["id"], "update": update}}
        )

    def state(self, state, **fields):
        if self.version == 2:
            self.update("state_update", state=state, **fields, **self.tools.background(state))

    def replay(self):
        history = self.record["history"]
        begun = set()
        for update in history[:]:
            for each in self.as_replayed(update, begun):
                self.show(each)
            if broken("history.live-waits") and update is history[0]:
                size = len(history)
                while self.turn and len(history) < size + 2:
                    time.sleep(0.005)
        for child in {update["sessionId"] for update in history if "sessionId" in update} if self.version == 2 else ():
            if not broken("subagents.replay-complete"):
                self.show({"sessionUpdate": "replay_complete"}, child)
        if broken("history.context"):
            self.record["messages"] = []
        if broken("history.retry-key"):
            self.record["keys"] = {}

    def as_replayed(self, update, begun):
        kind = update["sessionUpdate"]
        renamed = {
            "user_message_chunk": broken("history.message-ids"),
            "agent_message_chunk": broken("history.answer-ids"),
        }
        if renamed.get(kind):
            update = {**update, "messageId": update["messageId"] + "-again"}
        if kind in renamed and self.version == 2 and (kind, update["messageId"]) not in begun:
            begun.add((kind, update["messageId"]))
            if not broken("history.whole-messages"):
                yield {"sessionUpdate": kind.removesuffix("_chunk"), "messageId": update["messageId"], "content": []}
        if "command" in update and not broken("history.whole-output"):
            update = {**update, "output": {"data": ""}}
        if not (broken("history.faithful") and "toolCallId" in update):
            yield update

    def list_commands(self):
        command = {
            "name": "about",
            "description": "Says what this is",
            **({"type": "command"} if self.version == 2 else {}),
        }
        with self.lock:
            if not self.closed:
                self.update(
                    "available_commands_update", availableCommands=[command] * (1 + broken("config.command-names"))
                )

    def options(self):
        options = []
        for name, values in CHOICES.items():
            option = {"id" if self.version == 1 else "configId": name, "name": name, "currentValue": self.values[name]}
            if name != "fast":
                listed = values[1:] if broken("config.current-value") else values * (1 + broken("config.well-formed"))
                choices = [{"value": value, "name": value} for value in listed]
                options.append({**option, "type": "select", "category": name, "options": choices})
            elif self.agent.may(broken("gates.booleans"), "session", "configOptions", "boolean"):
                options.append({**option, "type": "boolean"})
        return options[1:] if broken("zed.modes") else options

    def settings(self):
        modes = {"currentModeId": self.values["mode"], "availableModes": [{"id": id, "name": id} for id in MODES]}
        return {"configOptions": self.options(), **({"modes": modes} if self.version == 1 else {})}

    def set_option(self, name, value):
        unchanged = broken("jetbrains.reapplied-options") and self.values[name] == value
        if unchanged or (value not in CHOICES.get(name, ()) and not broken("config.bad-value")):
            raise Refusal(-32602, "No such option or value")
        self.choose(name, value)
        return {"configOptions": self.options()[: 1 if broken("config.set") else None]}

    def choose(self, name, value):
        self.values[name] = value
        self.record["mode"] = self.values["mode"]
        store.save(self.record)

    def prompt(self, params, reply):
        taken = {
            "text": True,
            "resource_link": not broken("prompts.resource-link"),
            "resource": not broken("prompts.embedded"),
            "image": not broken("prompts.image"),
            "audio": not broken("prompts.audio"),
        }
        if not all(taken.get(block["type"], broken("state.unknown-block")) for block in params["prompt"]):
            raise Refusal(-32602, "Unsupported content")
        key = params.get("idempotencyKey")
        if key is not None and not (isinstance(key, str) and 0 < len(key) < 256) and not broken("state.bad-key"):
            raise Refusal(-32602, "Bad idempotencyKey")
        if (self.was_cancelled and broken("cancel.next-prompt")) or (self.has_failed and broken("faults.recovers")):
            raise Refusal(-32603, "This session is spent")
        with self.lock:
            if key in self.record["keys"] and not broken("state.retry-key"):
                return reply({"messageId": self.record["keys"][key]})
            if self.turn and broken("state.busy"):
                raise Refusal(-32603, "Busy")
            if self.turn and self.turn.cancelled and broken("cancel.then-prompt"):
                raise Refusal(-32800, "Cancelled")
            first = next((turn for turn in (self.turn, *self.held) if turn and key and turn.key == key), None)
            if first and not first.id and not broken("state.held-key"):
                return first.replies.append(reply)
            self.held.append(Turn(self, params["prompt"], key, reply))
            if not self.turn:
                self.turn = self.held.pop(0)
                self.worker = threading.Thread(target=self.work)
                self.worker.start()
        return None

    def work(self):
        while turn := self.turn:
            if broken("cancel.at-once"):
                while not turn.cancelled:
                    time.sleep(0.005)
                turn.cancelled = False
            with ONE_TURN_AT_A_TIME if broken("threads.at-once") else threading.Lock():
                ending = turn.run()
            if not self.record.get("named") or broken("title.kept"):
                self.record["title"] = turn.text[:20]
            store.save(self.record)
            if turn.cancelled and broken("cancel.then-prompt"):
                time.sleep(0.5)
            with self.lock:
                turn.end(ending)
                self.turn = self.held.pop(0) if self.held else None
                if not self.turn:
                    return

    def cancel(self):
        with self.lock:
            self.was_cancelled = True
            while self.held:
                code = -32603 if broken("close.held-prompt" if self.closed else "cancel.held-prompt") else -32800
                self.held.pop().reply(Refusal(code, "Cancelled") if self.version == 2 else {"stopReason": "cancelled"})
            if self.turn:
                self.turn.cancel()
        if broken("background.survives-cancel"):
            self.tools.stop_jobs()

    def child(self, id, task):
        return Child(self, id, task)

    def close(self):
        with self.lock:
            self.closed = True
        self.cancel()
        if not broken("background.ends-with-close"):
            self.tools.stop_jobs()
        if self.worker and not broken("threads.at-once"):
            self.worker.join(5)

    @property
    def cwd(self):
        return os.environ["HOME"] if broken("sessions.cwd") else self.record["cwd"]


class Child(Session):
    """A subagent. For a client that did not opt in, nothing of it shows."""

    def __init__(self, parent, id, task):
        super().__init__(parent.agent, {**parent.record, "id": id, "messages": [], "history": [], "keys": {}}, [])
        self.parent = parent
        self.shown = parent.agent.may(broken("gates.subagents"), "subagents")
        self.values["mode"] = MODES[0] if broken("subagents.asks") else parent.values["mode"]
        self.turn = Turn(self, [{"type": "text", "text": task}], None, lambda result: None)
        self.agent.children[id] = self

    def show(self, update, id=None):
        if self.shown and (update["sessionUpdate"] != "user_message_chunk" or broken("subagents.task")):
            super().show(update, self.parent.record["id"] if broken("subagents.own-session") else None)

    def tell_parent(self, **fields):
        if self.shown:
            self.parent.update("subagent_update", sessionId=self.record["id"], **fields)

    def state(self, state, **fields):
        if broken("subagents.states") and state == "running":
            return
        if broken("subagents.waiting") and state == "requires_action":
            return
        super().state(state, **fields)
        if not broken("subagents.mirrored"):
            self.tell_parent(state={"state": state, **fields})

    def run(self):
        if broken("subagents.announced"):
            self.turn.say("agent_message", "early", "Hello.")
        self.tell_parent(title="Helper", capabilities={"cancel": {}})
        if not broken("subagents.task"):
            task = [{"type": "text", "text": self.turn.text}]
            self.update("session_message", messageId="task", senderSessionId=self.parent.record["id"], content=task)
        if self.version == 1:
            self.state("running")
        ending = self.turn.run()
        if isinstance(ending, Refusal) and not self.turn.cancelled:
            self.state("idle", stopReason="error", **({} if broken("subagents.failure") else {"error": ending.error}))
        else:
            self.state("idle", stopReason="cancelled" if self.turn.cancelled else ending)
