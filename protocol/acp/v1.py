"""ACP version 1, with the stand-ins for what a client did not opt in to."""

import os
from collections import deque
from collections.abc import Iterator

from acptree.protocol import events as ev
from acptree.protocol.acp.initialize import ClientCapabilities
from acptree.protocol.acp.render import Renderer, chunk, plan_entries, present, update
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Permission
from acptree.protocol.text import fenced, quoted, without_escapes

# An editor without display terminals is sent the end of the output again and again, so that must be short.
RUNNING_TAIL = 2_000
FINAL_TAIL = 16_000
HELD_NOTICES = 20

_STATUS = {ev.ToolStatus.PAUSED: "pending", ev.ToolStatus.CANCELLED: "failed"}
_COMPACTION = {
    "in_progress": "Compacting the context…",
    "completed": "Compacted the context.",
    "failed": "Could not compact the context",
    "cancelled": "Compaction was cancelled.",
}


class V1(Renderer):
    option_key = "id"
    group_key = "group"

    def __init__(self, client: ClientCapabilities) -> None:
        super().__init__(client)
        self._announced: set[str] = set()
        self._tails: dict[str, str] = {}
        self._mode: str | None = None
        self._in_turn = False
        self._held: deque[ev.Notice] = deque(maxlen=HELD_NOTICES)
        self._speaking: str | None = None  # the agent's message, if that is the last thing in the thread

    def render(self, event: ev.Event) -> Iterator[Json]:
        match event:
            case ev.Chunk():
                yield from self._set_apart(event.role, event.id)
                yield chunk(event.role, event.id, event.text)
            case ev.Message():
                if event.role is ev.Role.USER or (event.content and not event.seen):
                    yield from self._set_apart(event.role, event.id)
                for each in () if event.seen else event.content:
                    yield chunk(event.role, event.id, each)
            case ev.ToolCall():
                yield self._tool_call(event)
            case ev.Relayed():
                yield from self._relayed(event)
            case ev.TerminalOutput() if self.client.terminal_key:
                output = {self.client.terminal_key: {"terminal_id": event.id, "data": event.text}}
                yield {"sessionUpdate": "tool_call_update", "toolCallId": event.id, "_meta": output}
            case ev.TerminalOutput(call_id, text) if call_id in self._tails:
                self._tails[call_id] = (self._tails[call_id] + text)[-FINAL_TAIL - 1 :]
                if not self.replaying:
                    yield update("tool_call_update", toolCallId=call_id, content=self._tail(call_id, RUNNING_TAIL))
            case ev.TerminalExit() if self.client.terminal_key:
                ended = {"terminal_exit": present(terminal_id=event.id, exit_code=event.code)}
                yield {"sessionUpdate": "tool_call_update", "toolCallId": event.id, "_meta": ended}
            case ev.TerminalExit(call_id, code) if code and call_id in self._tails:
                self._tails[call_id] = f"{self._tails[call_id].rstrip()}\n\nExit code {code}".lstrip("\n")
            case ev.Plan():
                yield update("plan", entries=plan_entries(event))
            case ev.Options():
                yield from super().render(event)
                before = self._mode
                modes = self._modes(event)
                if modes and before != self._mode:
                    yield update("current_mode_update", currentModeId=self._mode)
            case ev.Compaction(_, status, detail) if not self.client.compaction:
                if not self.replaying:
                    text = _COMPACTION[status] + (f": {detail}" if status == "failed" else "")
                    yield from self.render(ev.Notice(text))
            case ev.Notice() if not self.client.notices:
                self._held.append(event)
                yield from self._held_notices()
            case ev.Running() | ev.Idle():
                self._in_turn = isinstance(event, ev.Running)
                yield from self._held_notices()
            case _:
                yield from super().render(event)

    def _relayed(self, event: ev.Relayed) -> Iterator[Json]:
        """An agent's update as it came, unless that needs something to which only another editor has opted in."""
        kind = str(event.update.get("sessionUpdate"))
        self._speaking = None
        if kind == "tool_call" and event.id:
            self._announced.add(event.id)
        if (kind == "notice" and not self.client.notices) or (
            kind.startswith("compaction") and not self.client.compaction
        ):
            for each in event.meaning:
                yield from self.render(each)
        else:
            yield event.update

    def permission(self, question: Permission) -> Json:
        return question.original or super().permission(question)

    def _set_apart(self, role: ev.Role, message_id: str) -> list[Json]:
        # Ids are optional in this version, and Zed would run two messages in a row together in mid-line.
        before = self._speaking
        self._speaking = message_id if role is ev.Role.AGENT else None
        return [chunk(role, before, "\n\n")] if before and self._speaking not in (None, before) else []

    def _held_notices(self) -> Iterator[Json]:
        # As message text, which strict clients flag and JetBrains hides outside a turn.
        while self._held and self._in_turn:
            self._speaking = None
            text = f"\n\n{quoted(self._held.popleft().text)}\n"
            yield chunk(ev.Role.AGENT, f"notice-{os.urandom(6).hex()}", text)

    def _tool_call(self, call: ev.ToolCall) -> Json:
        fields = self.tool_call(call)
        final = call.status is not None and call.status.final
        if call.terminal and call.id not in self._tails:
            self._tails[call.id] = ""
            if self.client.terminal_key:
                fields["content"] = fields.get("content", [])
                fields["_meta"] = {"terminal_info": {"terminal_id": call.id, "cwd": call.terminal.cwd}}
        if call.id in self._tails:
            if not self.client.terminal_key:
                if final or "content" in fields:
                    fields["content"] = self._tail(call.id, FINAL_TAIL) + fields.get("content", [])
            elif "content" in fields:
                fields["content"].insert(0, {"type": "terminal", "terminalId": call.id})
            if final:
                del self._tails[call.id]
        if call.id in self._announced:
            return {"sessionUpdate": "tool_call_update", **fields}
        self._announced.add(call.id)
        self._speaking = None
        return {"sessionUpdate": "tool_call", "title": call.name or "Tool call", **fields}

    def _tail(self, call_id: str, size: int) -> list[Json]:
        output = self._tails[call_id]
        shown = without_escapes(output if len(output) <= size else "[earlier output left out]\n" + output[-size:])
        return self.tool_content((fenced(shown),) if shown.strip() else ())

    def opened(self, options: ev.Options, commands: ev.Commands) -> Json:
        return present(configOptions=self.options(options), modes=self._modes(options))

    def before_opened(self, state: ev.Running | ev.Idle, standing: list[ev.Event], *, replayed: bool) -> Iterator[Json]:
        return self.render(state)

    def accepted(self, message_id: str) -> Json | None:
        return None

    def finished(self, reason: ev.StopReason) -> Json | None:
        return {"stopReason": reason.value}

    def _modes(self, pickers: ev.Options) -> Json | None:
        mode = next((option for option in pickers.options if option.category == "mode"), None)
        if mode is None:
            return None
        self._mode = mode.value
        modes = [
            present(id=each.value, name=each.name, description=each.description) | each.extra for each in mode.choices
        ]
        return {"currentModeId": mode.value, "availableModes": modes}

    def commands(self, menu: ev.Commands) -> list[Json]:
        return [
            present(name=each.name, description=each.description, input={"hint": each.hint} if each.hint else None)
            | each.extra
            for each in menu.commands
        ]

    def diff(self, diff: ev.Diff) -> Json:
        return present(type="diff", path=diff.path, oldText=diff.old, newText=diff.new)

    def status(self, status: ev.ToolStatus) -> str:
        return _STATUS.get(status, status)
