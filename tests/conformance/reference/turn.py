"""One turn: calls to the model, and the tools that it asks for."""

import contextlib
import json
import os
import socket

from defects import broken
from peer import Refusal
from tools import NAMES
from web import post


class Turn:
    def __init__(self, session, blocks, key, reply):
        self.session = session
        self.blocks = blocks
        self.text = blocks[0]["text"]
        self.key = key
        self.replies = [reply]  # one more for each retry
        self.id = self.last_message = None
        self.cancelled = False
        self.connection = self.command = None
        self.ran_a_tool = False

    def reply(self, result):
        for reply in self.replies:
            reply(result)

    def words(self, block):
        if block["type"] == "resource" and not broken("prompts.embedded-text"):
            return block["resource"]["text"]
        if block.get("uri", "").startswith("file:") and broken("prompts.links-unread"):
            with open(block["uri"].removeprefix("file://")) as file:
                return file.read()
        return block.get("text", "")

    def cancel(self):
        self.cancelled = True
        if self.connection:
            with contextlib.suppress(OSError):
                self.session.leaked = self.connection.dup() if broken("cancel.stops-model") else None
                self.connection.shutdown(socket.SHUT_RD if broken("cancel.stops-model") else socket.SHUT_RDWR)

    def say(self, kind, id, text):
        content = {"type": "text", "words" if broken("wire.schema") else "text": text}
        self.last_message = "the-one" if broken("state.distinct-ids") else id
        self.session.update(f"{kind}_chunk", messageId=self.last_message, content=content)

    def run(self):
        """A stop reason, or the Refusal that the turn failed with."""
        session = self.session
        id = os.urandom(4).hex()
        echo = {"sessionUpdate": "user_message_chunk", "messageId": id, "content": {"type": "text", "text": self.text}}
        session.record["history"].append(echo)
        local = self.text in ("/about", "/compact")
        if session.version == 2:
            with session.lock:
                self.id = id
                if self.key and not (broken("state.command-key") if local else broken("state.held-key")):
                    session.record["keys"][self.key] = id
            if not (broken("state.answers-at-once") or broken("state.inserted-succeeds")):
                self.reply({"messageId": "another" if broken("state.echo") else id})
            session.show(echo)
            if not (broken("state.local-command") if local else broken("state.running")):
                session.state("running")
        if self.text == "/compact":
            for status in ("in_progress", "completed")[: 2 - broken("state.compaction")]:
                session.update("compaction_update", compactionId=id, status=status)
        if local:
            self.say("agent_message", f"{id}-about", "The reference agent.")
            return "end_turn"
        self.chatter(id)
        text = ("" if broken("prompts.blocks-apart") else "\n").join(map(self.words, self.blocks))
        session.record["messages"] += [{"role": "user", "content": text}] * (2 if broken("faults.sent-once") else 1)
        try:
            return self.converse()
        except Refusal as refusal:
            session.has_failed = not self.cancelled
            if session.has_failed and not broken("history.failed-turn"):
                cause = {"type": "text", "text": refusal.error["message"]}
                session.record["history"].append({**echo, "sessionUpdate": "agent_message_chunk", "content": cause})
            return refusal

    def chatter(self, id):
        session = self.session
        agent = self.session.agent
        if agent.may(broken("gates.notices"), "session", "notices"):
            session.update("notice", severity="info", title="This is only the reference agent")
        if agent.may(broken("gates.compaction"), "session", "compaction"):
            session.update("compaction_update", compactionId=id, status="completed")
        if broken("extensions.method-names"):
            agent.send({"method": "reference/progress", "params": {}})
        if broken("wire.request-ids"):
            agent.send({"id": None, "method": "_reference/hello", "params": {}})
        if broken("wire.known-sessions"):
            session.show({"sessionUpdate": "session_info_update", "title": "Lost"}, "somebody-else")
        if broken("extensions.enum-values"):
            session.update("mood_update")

    def converse(self):
        session = self.session
        messages = self.session.record["messages"]
        while not self.cancelled:
            text, calls, reason = self.call_model()
            messages.append({"role": "assistant", "content": text, "tool_calls": calls})
            if reason == "length" and not broken("prompts.token-limit"):
                return "max_tokens"
            if not calls:
                break
            for call in calls:
                self.ran_a_tool = True
                result = session.tools.run(
                    self, call["id"], call["function"]["name"], json.loads(call["function"]["arguments"])
                )
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
            if broken("tools.turn-ends"):
                break
        return "end_turn"

    def call_model(self):
        session = self.session
        id = os.urandom(4).hex()
        tools = [{"type": "function", "function": {"name": name}} for name in NAMES]
        body = {"model": session.values["model"], "messages": session.record["messages"], "tools": tools}
        text = ""
        calls = []
        reason = None
        with post(os.environ["MODEL_URL"] + "/v1/chat/completions", body) as self.connection:
            if self.cancelled:
                return text, calls, reason
            with contextlib.suppress(OSError), self.connection.makefile("rb") as lines:
                for line in lines:
                    if line.startswith(b'{"error"'):
                        cause = (
                            "Something went wrong"
                            if broken("faults.names-cause")
                            else json.loads(line)["error"]["message"]
                        )
                        raise Refusal(-32603, cause)
                    if line.startswith(b"data: {"):
                        chunk = json.loads(line[6:])
                        delta = chunk["choices"][0]["delta"]
                        reason = chunk["choices"][0]["finish_reason"]
                        calls += delta.get("tool_calls", [])
                        text += delta.get("content", "")
                        self.show_delta(id, delta)
                        if "usage" in chunk:
                            self.count(chunk["usage"]["total_tokens"])
        if not reason and not broken("faults.stream-cut"):
            for call in calls:
                session.tools.progress(
                    call["id"], title="Cut off", status="pending" if broken("faults.finishes-tool") else "failed"
                )
            raise Refusal(-32603, "The model's stream broke off")
        return text, calls, reason

    def show_delta(self, id, delta):
        if "reasoning_content" in delta:
            self.say("agent_thought", id, delta["reasoning_content"])
        text = delta.get("content")
        if text and not broken("prompts.text"):
            self.say(
                "agent_message", id, text.encode("ascii", "replace").decode() if broken("prompts.text-intact") else text
            )

    def count(self, tokens):
        session = self.session
        session.tokens = tokens + (session.tokens if broken("usage.context") else 0)
        session.cost = 1 + (0 if broken("usage.cost") else session.cost)
        session.update(
            "usage_update", used=session.tokens, size=100_000, cost={"amount": session.cost, "currency": "EUR"}
        )

    def end(self, ending):
        session = self.session
        if self.cancelled:
            mistaken = broken("cancel.tool") if self.ran_a_tool else broken("cancel.streaming")
            mistaken = mistaken or (session.closed and broken("delete.cancels" if session.deleted else "close.cancels"))
            ending = Refusal(-32603, "AbortError") if mistaken else "cancelled"
        if isinstance(ending, Refusal) and broken("faults.model-refuses"):
            ending = "end_turn"
        if session.version == 2:
            self.reply(
                ending if isinstance(ending, Refusal) and broken("state.inserted-succeeds") else {"messageId": self.id}
            )
        if session.version == 1:
            self.reply(ending if isinstance(ending, Refusal) else {"stopReason": ending})
        elif isinstance(ending, Refusal):
            session.state(
                "idle", stopReason="error", **({} if broken("state.error-detail") else {"error": ending.error})
            )
        else:
            session.state("idle", **({} if broken("state.stop-reason") else {"stopReason": ending}))
        if broken("state.last-word"):
            self.say("agent_message", self.last_message, " And more.")
        if self.cancelled and broken("cancel.last-word"):
            self.say("agent_message", "late", "Cancelled.")
