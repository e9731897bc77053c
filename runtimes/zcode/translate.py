"""ZCode's session events and stored messages as our events. No I/O."""

import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.structure import lenient
from acptree.protocol.text import quoted
from acptree.runtimes.zcode import tools
from acptree.runtimes.zcode.progress import Progress
from acptree.runtimes.zcode.records import (
    Display,
    Part,
    SessionUpdate,
    Snapshot,
    StoredMessage,
    SubagentUpdate,
    Todo,
    ToolEvent,
    TurnEvent,
)
from acptree.runtimes.zcode.subagents import Subagents

# ZCode stores a stop as an error too, with one of these as its name, code, result or message.
_STOPPED = {
    "aborterror",
    "abort_err",
    "cancelled",
    "turn_cancelled",
    "model_request_cancelled",
    "zcode protocol session stopped",
}


class Translator:
    """The translator of one session.

    `window` is the context size of the current model, for events that do not give it. `started` is called with the
    card of each call that begins to run.
    """

    def __init__(self, cwd: str, started: Callable[[ev.ToolCall], None] = lambda card: None) -> None:
        self.window = 0
        self.subagents = Subagents()
        self._cwd = cwd
        self._started = started
        self._progress = Progress()
        self._calls: dict[str, ev.ToolCall] = {}
        self._streamed: dict[tuple[ev.Role, str], list[str]] = {}
        self._unsent: list[tuple[tuple[str, object], list[str]]] = []
        self._half = ""
        self._last_stored: StoredMessage | None = None

    def take_delta(self, event: Json) -> bool:
        """Keep streamed text for the next `flush`, which merges neighbours. False for any other event."""
        payload = event.get("payload")
        if type(payload) is not dict:
            return False
        kind = payload.get("kind")
        if kind not in ("text_delta", "reasoning_delta"):
            return False
        delta = payload.get("delta")
        if type(delta) is not str:
            return False
        message = (kind, payload.get("assistantMessageId") or f"answer-{event.get('turnId')}")
        if self._unsent and self._unsent[-1][0] == message:
            self._unsent[-1][1].append(delta)
        else:
            self._unsent.append((message, [delta]))
        return True

    def flush(self) -> Iterator[ev.Event]:
        unsent = self._unsent
        self._unsent = []
        for (kind, message_id), pieces in unsent:
            # A provider can split a surrogate pair, whose first half must then wait for the second.
            said = self._half + "".join(pieces)
            self._half = ""
            if "\ud800" <= said[-1:] <= "\udbff":
                self._half = said[-1]
                said = said[:-1]
            if said:
                role, name = _named(kind.removesuffix("_delta"), str(message_id))
                self._streamed.setdefault((role, name), []).append(said)
                yield ev.Chunk(role, name, said)

    def live(self, kind: str, payload: Any, turn_id: object) -> Iterator[ev.Event]:
        return self.subagents.attribute(self._live(kind, payload, turn_id), self._calls)

    def _live(self, kind: str, payload: Any, turn_id: object) -> Iterator[ev.Event]:
        match kind, payload:
            case "model.streaming", {"kind": "tool_input_start" | "tool_call", "toolCallId": str(call_id)}:
                call = lenient(ToolEvent, payload)
                yield self._open(call_id, call.tool_name, call.input)
            case "tool.updated", {"kind": str(step), "toolCallId": str(call_id)}:
                yield from self._tool_update(step, call_id, lenient(ToolEvent, payload))
            case "permission.resolved", {"decision": "deny", "toolCallId": str(call_id)}:
                reason = lenient(ToolEvent, payload).reason or "Not allowed."
                yield from self._close(call_id, ev.ToolStatus.FAILED, reason, Display())
            case "turn.completed" | "turn.failed", _:
                yield from self._whole_messages(lenient(TurnEvent, payload), turn_id)
                yield from self._progress.turn_ended()
            case "streamRecovery.updated", {"assistantMessageId": str(message_id), "discardedToolCallIds": list(ids)}:
                yield from self._discard(message_id, lenient(tuple[str, ...], ids))
            case "session.updated", {"childSessionId": str(), "status": str()}:
                yield from self._subagent_update(lenient(SubagentUpdate, payload))
            case "session.closed", _:
                for task_id in list(self.subagents.in_background):
                    yield from self._subagent_update(SubagentUpdate(task_id=task_id, status="lost"))
            case "session.updated", {"usage": dict(), "stopReason": _}:
                answer = lenient(SessionUpdate, payload)
                used = answer.total_tokens or (answer.input_tokens or 0) + (answer.output_tokens or 0)
                size = answer.context_window or self.window
                if answer.query_source == "main_turn" and size:
                    yield ev.Usage(int(used), int(size))
            case _:
                yield from self._progress.live(kind, payload)

    def _discard(self, message_id: str, call_ids: tuple[str, ...]) -> Iterator[ev.Event]:
        """Take back an answer that broke off, as far as the editor can."""
        self._half = ""
        for role, name in (_named("text", message_id), _named("reasoning", message_id)):
            if self._streamed.pop((role, name), None):
                yield ev.Message(role, name, ())
        for call_id in call_ids:
            yield from self._close(call_id, ev.ToolStatus.CANCELLED, "", Display())

    def _subagent_update(self, update: SubagentUpdate) -> Iterator[ev.Event]:
        if self.subagents.is_start(update):
            card = self._calls.get(update.parent_tool_call_id or update.tool_call_id)
            if card is None:
                # Its call has ended: the subagent was moved to the background, or has been given more to do.
                task = {"description": update.description, "prompt": update.prompt}
                card = self._open(f"agent-{os.urandom(6).hex()}", "Agent", task)
                yield card
            yield ev.ToolCall(card.id, ev.ToolStatus.RUNNING, background=True)
            yield from self.subagents.start(update, card)
        elif update.status != "running":
            subagent = self.subagents.in_background.get(update.id)
            if subagent:
                self._forget_calls_of(subagent)
            yield from self.subagents.end(update)

    def _forget_calls_of(self, subagent: ev.Subagent) -> None:
        """Drop a subagent's card and its open calls. They end with it, though the engine may report on them later."""
        for call_id in list(self._calls):
            if call_id == subagent.call or self.subagents.owner(call_id) == subagent:
                del self._calls[call_id]

    def forget_turn(self) -> None:
        """Drop the calls that the turn left open, since the session closes their cards."""
        self.subagents.forget({each for each in self._calls if not self._outlives_turn(each)})
        self._calls = {each: call for each, call in self._calls.items() if self._outlives_turn(each)}

    def _outlives_turn(self, call_id: str) -> bool:
        return self.subagents.holds(call_id) or self.subagents.owner(call_id) is not None

    def stored(self, message: StoredMessage) -> Iterator[ev.Event]:
        # The engine's reminders to the model are stored as messages from the user.
        if message.synthetic or message.visibility == "model-only" or message.ui_visibility != "visible":
            return
        message_id = message.message_id or message.id
        parts = [part for part in message.parts if not (part.synthetic or part.ignored)]
        if message.role == "user":
            yield from self.ending()
            content = tuple(filter(None, map(_user_block, parts)))
            if content:
                yield ev.Message(ev.Role.USER, message_id, content)
            return
        self._last_stored = message
        unshown = {kind: "".join(part.text for part in parts if part.type == kind) for kind in ("text", "reasoning")}
        for part in parts:
            said = unshown.pop(part.type, "")
            if said:
                yield ev.Message(*_named(part.type, message_id), (said,))
            elif part.type == "tool" and part.call_id:
                yield self._open(part.call_id, part.tool, part.input)
                yield from self._close(part.call_id, tools.stored_status(part), part.output or part.error, part.display)

    def ending(self) -> Iterator[ev.Event]:
        """Return why a stored turn failed, if it did. An error that a later answer follows was overcome."""
        last = self._last_stored
        self._last_stored = None
        if last and last.error:
            error = last.error
            marks = [error.data.get(key, "") for key in ("code", "turnResult", "resultType", "message")]
            if _STOPPED.isdisjoint(mark.lower() for mark in (error.name, *marks)):
                words = quoted(f"ZCode's turn failed: {(marks[-1] or error.name or 'it gave no reason')[:2000]}")
                yield ev.Message(ev.Role.AGENT, f"ending-{last.message_id}", (words,))

    def _whole_messages(self, end: TurnEvent, turn_id: object) -> Iterator[ev.Event]:
        """Yield the turn's messages whole.

        The engine gives no sign that a message is complete, other than the end of its turn.
        """
        streamed = self._streamed
        self._streamed = {}
        for (role, name), pieces in streamed.items():
            yield ev.Message(role, name, ("".join(pieces),), seen=True)
        answered = self._progress.has_compacted or any(role is ev.Role.AGENT for role, _ in streamed)
        if not answered and end.result_type == "success" and end.response:
            yield ev.Message(ev.Role.AGENT, f"answer-{turn_id}", (end.response,))

    def _tool_update(self, kind: str, call_id: str, update: ToolEvent) -> Iterator[ev.Event]:
        known = self._calls.get(call_id)
        if known is None and kind == "scheduled":
            self.subagents.note(call_id, update, self._calls.get(update.parent_tool_call_id))
        match kind:
            # The input is sent once: with the model's stream, or else here.
            case "scheduled" if known is None or update.input is not None:
                yield self._open(call_id, update.tool_name, update.input)
            case "started" if known:
                self._started(known)
                yield ev.ToolCall(call_id, ev.ToolStatus.RUNNING)
            case "progress" if known:
                report = tools.progress(call_id, update)
                if report:
                    yield report
            # The result of a call that has put a subagent in the background says only that.
            case "result" if not self.subagents.holds(call_id):
                output = update.content or update.result_error or update.result_error_message
                own = update.source != "subagent"
                yield from self._close(call_id, tools.result_status(update), output, update.display, own)
            case "error" if not self.subagents.holds(call_id):
                status = ev.ToolStatus.CANCELLED if update.error_type == "tool_cancelled" else ev.ToolStatus.FAILED
                yield from self._close(call_id, status, update.error, update.display)

    def _open(self, call_id: str, name: str, arguments: Any) -> ev.ToolCall:
        call = tools.card(call_id, name, arguments, self._cwd)
        self._calls[call_id] = call
        return call

    def _close(
        self, call_id: str, status: ev.ToolStatus, output: str, display: Display, own: bool = True
    ) -> Iterator[ev.Event]:
        call = self._calls.pop(call_id, None)
        if call:
            yield tools.result(call, status, output, display, self._cwd)
            if status is ev.ToolStatus.COMPLETED and own and call.name == "TodoWrite":
                yield plan(lenient(tools.Arguments, call.input).todos)


def plan(todos: tuple[Todo, ...]) -> ev.Plan:
    return ev.Plan(tuple(ev.PlanEntry(todo.content, todo.status, todo.priority) for todo in todos))


def standing(snapshot: Snapshot) -> Iterator[ev.Event]:
    """Return the plan and the context's use."""
    if snapshot.todos:
        yield plan(snapshot.todos)
    if snapshot.context_size:
        yield ev.Usage(int(snapshot.context_used or 0), int(snapshot.context_size))


def commands(snapshot: Snapshot) -> ev.Commands:
    listed = {}
    for row in snapshot.slash_commands:
        name = row.name.lstrip("/")
        if name:
            listed[name] = ev.Command(name, row.description or name, row.input_hint or None)
    return ev.Commands(tuple(listed.values()))


def _named(kind: str, message_id: str) -> tuple[ev.Role, str]:
    """Return the role and id of a message. One message of the engine's is two of ours: its text and its reasoning."""
    return (ev.Role.AGENT, message_id) if kind == "text" else (ev.Role.THOUGHT, f"{message_id}-thought")


def _user_block(part: Part) -> ev.Block | None:
    url = part.url
    if part.type == "file" and url:
        image = re.match(r"data:(image/[^;,]+);base64,", url)
        if image:
            return ev.Image(url[image.end() :], image[1])
        return f"[{part.filename or 'Attachment'}]" if url.startswith("data:") else ev.Link(url, part.filename or url)
    return part.text if part.type == "text" else None
