"""Sessions and their turns, as the checks drive them in either ACP version."""

from pathlib import Path
from typing import Any

import attrs

from acptree.conformance.client.connection import AgentConnection, succeeded
from acptree.conformance.client.recording import Line, dig, objects
from acptree.conformance.fixtures.model_script import Cue
from acptree.conformance.verdicts import expect, need
from acptree.protocol.jsonrpc.errors import AUTH_REQUIRED
from acptree.protocol.jsonrpc.framing import Json

TOOL_UPDATES = ("tool_call", "tool_call_update")
MESSAGE_KINDS = ("user_message", "agent_message", "agent_thought")
CONTENT_UPDATES = (*TOOL_UPDATES, "tool_call_content_chunk", *MESSAGE_KINDS, *(f"{k}_chunk" for k in MESSAGE_KINDS))


@attrs.frozen
class Thread:
    link: AgentConnection
    id: str
    cwd: Path
    opened: Line  # the answer to the request that made it active

    def heard(self, after: Line | None = None, before: Line | None = None) -> list[Line]:
        """Return the agent's updates and requests for this session."""
        return [line for line in self.link.wire.heard(after, before) if line.session == self.id]

    async def ask(self, method: str, **params: Any) -> Line:
        return await self.link.ask(method, {"sessionId": self.id, **params})

    async def call(self, method: str, **params: Any) -> Line:
        return succeeded(await self.ask(method, **params))

    def prompt(self, cue: Cue, *blocks: Json, **params: Any) -> "Turn":
        prompt = [{"type": "text", "text": cue.prompt}, *blocks]
        return Turn(self, cue, self.link.send("session/prompt", {"sessionId": self.id, "prompt": prompt, **params}))

    async def say(self, cue: Cue, *blocks: Json, **params: Any) -> "Turn":
        """Run a whole turn, which has to end normally."""
        turn = await self.prompt(cue, *blocks, **params).finish()
        turn.expect_stop("end_turn")
        return turn

    async def reopen(self, link: AgentConnection, verb: str = "resume", **params: Any) -> "Thread":
        """Load or resume this session on `link`, and return it as `link` has it, whether or not that succeeded."""
        about = {"sessionId": self.id, "cwd": str(self.cwd), "mcpServers": []}
        return Thread(link, self.id, self.cwd, await link.ask(f"session/{verb}", about | params))

    async def replay(self, link: AgentConnection) -> "Thread":
        """Reopen this session on `link`, with a replay of its history."""
        if link.version == 1:
            return await self.reopen(link, "load")
        return await self.reopen(link, replayFrom={"type": "start"})

    @property
    def opening(self) -> list[Line]:
        """What the agent sent for this session before it answered the request that made it active."""
        return self.heard(self.opened.request, self.opened)

    def cancel(self) -> Line:
        return self.link.notify("session/cancel", {"sessionId": self.id})

    @property
    def options(self) -> list[Json]:
        return objects(dig(self.opened.result, "configOptions"))

    def option_id(self, option: Json) -> Any:
        return option.get("id" if self.link.version == 1 else "configId")

    async def set_option(self, option: Json, value: Any) -> Line:
        kind = {}
        if isinstance(value, bool):
            kind["type"] = "boolean"
        elif self.link.version == 2:
            kind["type"] = "id"
        return await self.ask("session/set_config_option", configId=self.option_id(option), value=value, **kind)


@attrs.define
class Turn:
    thread: Thread
    cue: Cue
    request: Line
    end: Line = attrs.field(init=False)  # v1's response, v2's idle update, or the error that refused the prompt

    async def until(self, what: str, *kinds: str) -> Line:
        """Wait for the turn's first update or request of one of these kinds, or else for its end."""

        def wanted(line: Line) -> bool:
            return self._ends(line) or (line.session == self.thread.id and (line.kind or line.method) in kinds)

        return await self.thread.link.until(wanted, what, self.request)

    async def finish(self) -> "Turn":
        self.end = await self.until("the end of the turn")
        await self.thread.link.answer(self.request)
        return self

    @property
    def over(self) -> bool:
        return any(map(self._ends, self.thread.link.wire.heard(self.request)))

    @property
    def lines(self) -> list[Line]:
        return self.thread.heard(self.request, self.end)

    @property
    def text(self) -> str:
        return said(self.lines, "agent")

    @property
    def message_id(self) -> Any:
        return dig(self.request.answer and self.request.answer.result, "messageId")

    @property
    def stop_reason(self) -> Any:
        return "error" if self.end.code is not None else dig(self.end.update or self.end.result, "stopReason")

    def expect_stop(self, reason: str, *lines: Line) -> None:
        if reason == "end_turn" and self.end.state and self.stop_reason is None:
            return  # v2 only recommends a stop reason here, which is for state.stop-reason to judge
        got = self.end.outcome if self.end.code is not None else repr(self.stop_reason)
        if reason == "end_turn" and self.stop_reason != reason:
            need(self.end.code != AUTH_REQUIRED, "the agent asks for a login")
            need(not self.cue.live, f"the real model's turn ended with {got}")
            if not self.cue.calls:
                got += ", before any call to the scripted model"
        detail = f"Expected the turn to end with {reason!r}, but got {got}."
        expect(self.stop_reason == reason, detail, self.request, *lines, self.end)

    def _ends(self, line: Line) -> bool:
        if line.request is self.request:
            return self.thread.link.version == 1 or not line.ok
        if line.session != self.thread.id or line.state != "idle":
            return False
        # An idle that follows no work, such as a new session's first state, is no completion.
        return bool(line.update.get("stopReason")) or any(seen.state == "running" for seen in self._before(line))

    def _before(self, line: Line) -> list[Line]:
        return self.thread.heard(self.request, line)


def conversation(lines: list[Line]) -> list[tuple[str, str]]:
    """Return what an editor would show for these updates: ("user" | "agent", text) and ("tool", id), in order."""
    entries: dict[tuple[str, str], list[str]] = {}
    last: tuple[str, str] = ("", "")
    for line in lines:
        update = line.update
        role = line.kind.partition("_")[0]
        if line.kind in TOOL_UPDATES:
            last = ("tool", str(update.get("toolCallId")))
            entries.setdefault(last, [last[1]])
        elif line.kind.startswith(("user_message", "agent_message")):
            id = update.get("messageId")
            if id or last[0] != role:
                last = (role, str(id or line.index))
            if line.kind.endswith("_chunk"):
                entries.setdefault(last, []).append(str(dig(update, "content", "text") or ""))
            elif "content" in update:
                entries[last] = [str(block.get("text", "")) for block in objects(update["content"])]
    return [(role, "".join(parts)) for (role, _), parts in entries.items()]


def said(lines: list[Line], role: str) -> str:
    return "".join(text for speaker, text in conversation(lines) if speaker == role)


def choices(option: Json) -> list[Any]:
    """Return the values of a select option, grouped or not."""
    entries = objects(option.get("options"))
    return [choice.get("value") for entry in entries for choice in objects(entry.get("options", [entry]))]
