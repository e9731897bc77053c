"""ZCode's session events and stored messages as our events. No I/O."""

import re
from collections.abc import Iterator
from typing import Any

from attrs import evolve

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.text import quoted
from acptree.runtimes.zcode import tools
from acptree.runtimes.zcode.loose import dig, items, number, text

_STATUSES = ("pending", "in_progress", "completed")
# ZCode stores a stop as an error too, with one of these as its name, code, result or message.
_STOPPED = {"aborterror", "abort_err", "cancelled", "turn_cancelled", "model_request_cancelled"}
_STOPPED |= {"zcode protocol session stopped"}
_PRIORITIES = ("high", "medium", "low")


class Translator:
    """`window` is the context size of the current model, for events that do not give it."""

    def __init__(self, cwd: str) -> None:
        self.window = 0
        self._cwd = cwd
        self._calls: dict[str, ev.ToolCall] = {}
        self._streamed: dict[tuple[ev.Role, str], list[str]] = {}
        self._unsent: list[tuple[tuple[str, object], list[str]]] = []
        self._half = ""
        self._last_stored: Any = None

    def take_delta(self, event: Json) -> bool:
        """Keep streamed text for the next `flush`, which merges neighbours. False for any other event."""
        payload = event.get("payload")
        if type(payload) is not dict or (kind := payload.get("kind")) not in ("text_delta", "reasoning_delta"):
            return False
        if type(delta := payload.get("delta")) is not str:
            return False
        message = (kind, payload.get("assistantMessageId") or f"answer-{event.get('turnId')}")
        if self._unsent and self._unsent[-1][0] == message:
            self._unsent[-1][1].append(delta)
        else:
            self._unsent.append((message, [delta]))
        return True

    def flush(self) -> Iterator[ev.Event]:
        unsent, self._unsent = self._unsent, []
        for (kind, message_id), pieces in unsent:
            # A provider can split a surrogate pair, whose first half must then wait for the second.
            said, self._half = self._half + "".join(pieces), ""
            if "\ud800" <= said[-1:] <= "\udbff":
                said, self._half = said[:-1], said[-1]
            if said:
                role, name = _named(kind.removesuffix("_delta"), str(message_id))
                self._streamed.setdefault((role, name), []).append(said)
                yield ev.Chunk(role, name, said)

    def live(self, event: Json) -> Iterator[ev.Event]:
        payload = event.get("payload")
        match event.get("type"), payload:
            case "model.streaming", {"kind": "tool_input_start" | "tool_call", "toolCallId": str(call_id)}:
                yield self._open(call_id, text(payload, "toolName"), dig(payload, "input"))
            case "tool.updated", {"kind": str(kind), "toolCallId": str(call_id)}:
                yield from self._tool_update(kind, call_id, payload)
            case "permission.resolved", {"decision": "deny", "toolCallId": str(call_id)}:
                yield from self._close(call_id, False, text(payload, "reason") or "Not allowed.")
            case "turn.completed" | "turn.failed", _:
                yield from self._whole_messages(event)
            case "session.updated", {"_meta": {"zcode": {"apiRetry": {"attempt": attempt} as retry}}}:
                cause = text(retry, "error") or f"status {retry.get('errorStatus')}"
                tries = f"attempt {attempt} of {retry.get('maxRetries', 'several')}"
                yield ev.Notice(f"The model request failed ({cause}). Retrying, {tries}.", ev.Severity.WARNING)
            case "session.updated", {"usage": dict(usage), "stopReason": _} if is_conversation(payload):
                parts = (number(usage, key) or 0 for key in ("inputTokens", "outputTokens"))
                used = number(usage, "totalTokens") or sum(parts)
                if size := number(payload, "contextWindow") or self.window:
                    yield ev.Usage(int(used), int(size))

    def forget_turn(self) -> None:
        """Drop the calls that the turn left open, since the session closes their cards."""
        self._calls = {call.id: call for call in self._calls.values() if call.background}

    def stored(self, message: Json) -> Iterator[ev.Event]:
        info = message.get("info")
        # The engine's reminders to the model are stored as messages from the user.
        if (
            dig(info, "synthetic")
            or dig(info, "visibility") == "model-only"
            or dig(info, "semantics", "uiVisibility") not in (None, "visible")
        ):
            return
        message_id = text(info, "messageId") or text(info, "id")
        parts = [part for part in items(message, "parts") if not (part.get("synthetic") or part.get("ignored"))]
        if dig(info, "role") == "user":
            yield from self.ending()
            if content := tuple(filter(None, map(_user_block, parts))):
                yield ev.Message(ev.Role.USER, message_id, content)
            return
        self._last_stored = info
        unshown = {
            kind: "".join(text(p, "text") for p in parts if p.get("type") == kind) for kind in ("text", "reasoning")
        }
        for part in parts:
            match part:
                case {"type": "text" | "reasoning" as kind} if said := unshown.pop(kind, ""):
                    yield ev.Message(*_named(kind, message_id), (said,))
                case {"type": "tool", "callId": str(call_id), "tool": str(name), "state": dict(state)}:
                    yield self._open(call_id, name, state.get("input"))
                    output = text(state, "output") or text(state, "error")
                    done = state.get("status") == "completed"
                    yield from self._close(call_id, done, output, dig(state, "metadata", "display"))

    def ending(self) -> Iterator[ev.Event]:
        """Why a stored turn failed, if it did. An error that a later answer follows was overcome."""
        info, self._last_stored = self._last_stored, None
        error = dig(info, "error")
        marks = [text(error, "data", key) for key in ("code", "turnResult", "resultType", "message")]
        if error and _STOPPED.isdisjoint(mark.lower() for mark in (text(error, "name"), *marks)):
            cause = text(error, "data", "message") or text(error, "name") or "it gave no reason"
            words = quoted(f"ZCode's turn failed: {cause[:2000]}")
            yield ev.Message(ev.Role.AGENT, f"ending-{text(info, 'messageId')}", (words,))

    def _whole_messages(self, end: Json) -> Iterator[ev.Event]:
        """The engine gives no sign that a message is complete, other than the end of its turn."""
        streamed, self._streamed = self._streamed, {}
        for (role, name), pieces in streamed.items():
            yield ev.Message(role, name, ("".join(pieces),), seen=True)
        answered = any(role is ev.Role.AGENT for role, _ in streamed)
        if (
            not answered
            and dig(end, "payload", "resultType") == "success"
            and (response := text(end, "payload", "response"))
        ):
            yield ev.Message(ev.Role.AGENT, f"answer-{end.get('turnId')}", (response,))

    def _tool_update(self, kind: str, call_id: str, update: Any) -> Iterator[ev.Event]:
        known = self._calls.get(call_id)
        match kind:
            # The input is sent once: with the model's stream, or else here.
            case "scheduled" if known is None or "input" in update:
                background = update.get("background") is True
                yield self._open(call_id, text(update, "toolName"), update.get("input"), background)
            case "started" if known:
                yield ev.ToolCall(call_id, ev.ToolStatus.RUNNING)
            case "progress" if known and (report := tools.progress(call_id, update)):
                yield report
            case "result":
                result = update.get("result")
                output = text(result, "content") or text(result, "error") or text(result, "error", "message")
                succeeded, own = dig(result, "success") is not False, update.get("source") != "subagent"
                yield from self._close(call_id, succeeded, output, dig(result, "display"), own)
            case "error":
                yield from self._close(call_id, False, text(update, "error", "message"))

    def _open(self, call_id: str, name: str, arguments: Any, background: bool = False) -> ev.ToolCall:
        call = tools.card(call_id, name, arguments, self._cwd)
        call = self._calls[call_id] = evolve(call, background=True) if background else call
        return call

    def _close(
        self, call_id: str, succeeded: bool, output: str, display: Any = None, own: bool = True
    ) -> Iterator[ev.Event]:
        if call := self._calls.pop(call_id, None):
            yield tools.result(call, succeeded, output, display, self._cwd)
            if succeeded and own and call.name == "TodoWrite":
                yield plan(items(call.input, "todos"))


def is_conversation(answer: Any) -> bool:
    """The engine also calls the model for titles, summaries and subagents."""
    return dig(answer, "querySource") in (None, "main_turn")


def plan(todos: list[Json]) -> ev.Plan:
    return ev.Plan(
        tuple(
            ev.PlanEntry(
                text(todo, "content"),
                todo["status"] if todo.get("status") in _STATUSES else "pending",
                todo["priority"] if todo.get("priority") in _PRIORITIES else "medium",
            )
            for todo in todos
        )
    )


def standing(snapshot: Any) -> Iterator[ev.Event]:
    """The plan and the context's use, from a snapshot."""
    if todos := items(snapshot, "todos"):
        yield plan(todos)
    usage = dig(snapshot, "runtime", "contextUsage")
    if size := number(usage, "size"):
        yield ev.Usage(int(number(usage, "used") or 0), int(size))


def commands(snapshot: Any) -> ev.Commands:
    listed = {
        name: ev.Command(name, text(row, "description") or name, text(row, "inputHint") or None)
        for row in items(snapshot, "slashCommands")
        if (name := text(row, "name").lstrip("/"))
    }
    listed["plan"] = ev.Command("plan", "Switch to plan mode", "what to plan")
    listed["name"] = ev.Command("name", "Name this thread", "name")
    return ev.Commands(tuple(listed.values()))


def _named(kind: str, message_id: str) -> tuple[ev.Role, str]:
    """One message of the engine's is two of ours: its text and its reasoning."""
    return (ev.Role.AGENT, message_id) if kind == "text" else (ev.Role.THOUGHT, f"{message_id}-thought")


def _user_block(part: Json) -> ev.Block | None:
    match part:
        case {"type": "text", "text": str(said)}:
            return said
        case {"type": "file", "url": str(url)}:
            name = text(part, "filename")
            if image := re.match(r"data:(image/[^;,]+);base64,", url):
                return ev.Image(url[image.end() :], image[1])
            return f"[{name or 'Attachment'}]" if url.startswith("data:") else ev.Link(url, name or url)
    return None
