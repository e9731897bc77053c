"""pi's records as events. Live records and stored messages pass through the same code, so both look alike. No I/O."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.framing import MALFORMED, Json, whole_characters
from acptree.protocol.text import from_terminal, quoted
from acptree.runtimes.pi_rpc.content import answer_failure, blocks_in, parts_of, provider_error, text_in
from acptree.runtimes.pi_rpc.plans import TodoList
from acptree.runtimes.pi_rpc.tools import SHELLS, Spilled, Tool

log = logging.getLogger(__name__)

T = TypeVar("T")
Output = Iterator[ev.Event | Spilled]

REPLAY_BATCH = 250
NOTHING_TO_COMPACT = re.compile("nothing to compact|already compacted", re.IGNORECASE)

_NOTHING: Json = {"role": None}
_ROLES = {"text": ev.Role.AGENT, "thinking": ev.Role.THOUGHT}
_DELTAS = {"text_delta": ev.Role.AGENT, "thinking_delta": ev.Role.THOUGHT}


def readable(translate: Callable[[Json], Iterable[T]], record: Json) -> list[T]:
    """Return what a record means, or nothing if it makes no sense. `translate` must only read it, and not act on it."""
    try:
        return list(translate(record))
    except MALFORMED as error:
        log.warning("Skipped a record of the engine that could not be read (%r): %.200r", error, record)
        return []


class Translator:
    """The translator of one thread. Ids come from timestamps, which a message has both live and in the store."""

    tool_class = Tool
    has_cursors = True

    def __init__(self, cwd: str) -> None:
        self.cwd = cwd
        self.used_ids: set[str] = set()
        self.tools: dict[str, Tool] = {}  # the open calls, by the provider's id
        self.todos = TodoList()
        self.gated = False  # pi announces the start of a call before it is approved
        self._message: str | None = None
        self._streamed: dict[int, list[str]] = {}
        self._unsent: dict[int, tuple[ev.Role, list[str]]] = {}
        self._calls_wait = False
        self._compaction = ""
        self._last_stored: Json = _NOTHING  # the last prompt or answer of a replay
        self._last_second = ""

    def take_delta(self, record: Json) -> bool:
        """Keep a token for the next `flush`, which merges neighbours. False for any other record."""
        event = record.get("assistantMessageEvent")
        if event is None:
            return False
        try:
            role = _DELTAS.get(event["type"])
            if role is None:
                return False
            index = event["contentIndex"]
            if index not in self._unsent:
                self._unsent[index] = (role, [])
            self._unsent[index][1].append(event["delta"])
        except MALFORMED:
            return False
        return True

    def flush(self) -> Iterator[ev.Event]:
        unsent = self._unsent
        self._unsent = {}
        for index, (role, pieces) in unsent.items():
            text = "".join(piece for piece in pieces if isinstance(piece, str))
            # A provider can split a surrogate pair, whose first half must then wait for the second.
            if "\ud800" <= text[-1:] <= "\udbff":
                self._unsent[index] = (role, [text[-1]])
                text = text[:-1]
            if text:
                self._streamed.setdefault(index, []).append(text)
                yield ev.Chunk(role, f"{self._message}-{index}", text)

    def record(self, record: Json) -> Output:
        match record:
            case {"type": "message_start", "message": {"role": "assistant"} as message}:
                self._begin(message)
            case {
                "type": "message_update",
                "assistantMessageEvent": {"type": "toolcall_start", "id": str(call), "toolName": str(name)},
            }:
                # Zed labels a terminal with its first title, so a command waits until it is known, and so must the
                # calls after it.
                if name in SHELLS or not (call and name):
                    self._calls_wait = True
                if not self._calls_wait:
                    yield self._tool(call, name, None).describe(ev.ToolStatus.PENDING)
            case {"type": "message_end", "message": dict(message)}:
                yield from self.message(message)
            case {"type": "tool_execution_start", "toolCallId": str(call), "toolName": str(name)}:
                tool = self.tools.get(call)
                status = ev.ToolStatus.PENDING if self.gated else ev.ToolStatus.RUNNING
                yield (
                    ev.ToolCall(tool.id, status)
                    if tool
                    else self._tool(call, name, record.get("args")).describe(status)
                )
            case {"type": "tool_execution_update", "toolCallId": str(call), "partialResult": dict(partial)}:
                if call in self.tools:
                    yield from self.tools[call].progress(partial)
            case {"type": "tool_execution_end", "toolCallId": str(call), "result": dict(result)}:
                yield from self._finish(call, result, record)
                if record.get("isError") is not True and self.todos.take(result.get("details")):
                    yield self.todos.plan()
            case {"type": "session_info_changed", "name": str(title)}:
                yield ev.Title(title)
            case {
                "type": "auto_retry_start" | "summarization_retry_scheduled",
                "attempt": attempt,
                "maxAttempts": most,
            }:
                when = f"in {round(record['delayMs'] / 1000, 1):g} s (attempt {attempt} of {most})"
                yield ev.warning(f"The model failed; trying again {when}.\n{provider_error(record)}")
            case {"type": "compaction_start"}:
                self._compaction = f"compaction-{os.urandom(6).hex()}"
                yield ev.Compaction(self._compaction, "in_progress")
            case {"type": "compaction_end", "result": dict(result)}:
                yield ev.Compaction(self._compaction, "completed", self.summary(result))
            case {"type": "compaction_end", "aborted": True}:
                yield ev.Compaction(self._compaction, "cancelled")
            case {"type": "compaction_end", "errorMessage": str(error)} if NOTHING_TO_COMPACT.search(error):
                yield ev.Compaction(self._compaction, "cancelled")
            case {"type": "compaction_end"}:
                yield ev.Compaction(self._compaction, "failed", provider_error(record))
            case {"type": "agent_settled"}:
                self.tools.clear()

    def summary(self, compaction: Json) -> str | None:
        match compaction:
            case {"summary": str(summary)} | {"compactedText": str(summary)}:  # The second is Atomic's.
                return summary
        return None

    def replay(self, entries: list[Json]) -> Iterator[list[ev.Event]]:
        """Yield the events of a stored thread, in batches."""
        for start in range(0, len(entries), REPLAY_BATCH):
            yield self.replay_some(entries[start : start + REPLAY_BATCH])
        yield self.replay_end()

    def replay_some(self, entries: list[Json]) -> list[ev.Event]:
        events: list[ev.Event | Spilled] = []
        for entry in entries:
            try:
                events += self.entry(entry)
            except MALFORMED:
                continue  # An entry that makes no sense costs only itself.
        return [event for event in events if not isinstance(event, Spilled)]

    def replay_end(self) -> list[ev.Event]:
        plan = [self.todos.plan()] if self.todos.known else []
        return [*self.abandon_tools(ev.ToolStatus.FAILED), *self._stored_ending(), *plan]

    def _stored_ending(self) -> Iterator[ev.Event]:
        """Return why a stored turn has no answer. Live, the turn's error said so."""
        last = self._last_stored
        self._last_stored = _NOTHING
        if last["role"] == "user":
            text = "This turn was interrupted before the model answered."
        elif last.get("stopReason") == "error":
            text = answer_failure(last).message
        else:
            return
        yield ev.Message(ev.Role.AGENT, self._unique(f"ending-{last.get('timestamp')}"), (quoted(text),))

    def entry(self, entry: Json) -> Output:
        """Translate one entry of a stored thread."""
        match entry.get("type"):
            case "message" if isinstance(entry["message"], dict):
                message = entry["message"]
                role = message.get("role")
                if role in ("user", "assistant"):
                    if self.tools:
                        yield from self.abandon_tools(ev.ToolStatus.FAILED)
                    # Messages that were queued together enter together, in the same second.
                    second = self._last_second
                    self._last_second = str(entry.get("timestamp"))[:19]
                    together = second == self._last_second and self._last_stored["role"] == "user"
                    if role == "user" and not together:
                        yield from self._stored_ending()
                    self._last_stored = message
                elif role == "toolResult" and message.get("isError") is not True:
                    self.todos.take(message.get("details"))
                yield from self.message(message)
            case "custom_message":
                yield from self.message({**entry, "role": "custom", "timestamp": entry.get("id")})
            case "compaction":
                yield ev.Compaction(f"compaction-{entry.get('id')}", "completed", self.summary(entry))

    def message(self, message: Json) -> Output:
        match message.get("role"), message:
            case "user", _:
                content = blocks_in(message)
                if content:
                    name = self.name(message)
                    yield ev.Message(ev.Role.USER, name, content)
                    yield from self.cursor(name)
            case "assistant", _:
                yield from self._answer(message)
            case "toolResult", {"toolCallId": str(call)}:
                yield from self._finish(call, message)
            case "custom", {"display": True}:
                text = text_in(message)
                if text:
                    yield ev.Message(ev.Role.AGENT, self.name(message), (from_terminal(_unwrapped(text)),))
            case "bashExecution", {"command": str(command), "output": str(output)}:
                # The user ran this in pi's terminal.
                tool = self.tool_class(self.name(message), "bash", self.cwd, {"command": command})
                yield tool.describe(ev.ToolStatus.RUNNING)
                yield from tool.finish({"content": output, "details": message}, failed=message.get("exitCode") != 0)

    def name(self, message: Json) -> str:
        return self._unique(f"{message['role']}-{message.get('timestamp')}")

    def cursor(self, prompt_id: str) -> list[ev.Cursor]:
        # The second of two prompts that entered in one millisecond has a longer id, and no cursor of its own.
        return [ev.Cursor(prompt_id)] if self.has_cursors and prompt_id.removeprefix("user-").isdecimal() else []

    def _unique(self, wanted: str) -> str:
        # Providers reuse call ids, and editors would take the new call for the old one.
        name = f"{wanted}@{self._message}" if wanted in self.used_ids and self._message else wanted
        while name in self.used_ids:
            name += f"-{len(self.used_ids)}"
        self.used_ids.add(name)
        return name

    def _begin(self, message: Json) -> None:
        self._message = None
        self._message = self.name(message)
        self._streamed = {}
        self._unsent = {}
        self._calls_wait = False

    def _answer(self, message: Json) -> Output:
        if self._message is None:
            self._begin(message)
        for index, block in enumerate(parts_of(message)):
            match block.get("type") if isinstance(block, dict) else None, block:
                case "text" | "thinking" as kind, _ if isinstance(block.get(kind), str) and block[kind]:
                    yield from self._whole_block(_ROLES[kind], index, block[kind])
                case "toolCall", {"id": str(call), "name": str(name)}:
                    yield self._tool(call, name, block.get("arguments")).describe(ev.ToolStatus.PENDING)
        reason = message.get("stopReason")
        if reason in ("error", "aborted"):
            yield from self.abandon_tools(ev.ToolStatus.CANCELLED if reason == "aborted" else ev.ToolStatus.FAILED)
        self._message = None
        self._streamed = {}
        self._unsent = {}

    def _whole_block(self, role: ev.Role, index: int, text: str) -> Iterator[ev.Event]:
        block_id = f"{self._message}-{index}"
        text = whole_characters(text)
        streamed = whole_characters("".join(self._streamed[index])) if index in self._streamed else ""
        if streamed and len(text) > len(streamed) and text.startswith(streamed):
            yield ev.Chunk(role, block_id, text[len(streamed) :])
        yield ev.Message(role, block_id, (text,), seen=bool(streamed))

    def called(self, call: str, name: str, arguments: Any) -> tuple[Tool, bool]:
        """Return a call with its final arguments, and whether pi has announced it, and so will end it."""
        if call in self.tools:
            return self._tool(call, name, arguments), True
        return self.tool_class(self._unique(call), name, self.cwd, arguments), False

    def _tool(self, call: str, name: str, arguments: Any) -> Tool:
        if call not in self.tools:
            self.tools[call] = self.tool_class(self._unique(call), name, self.cwd)
        tool = self.tools[call]
        tool.name = name
        tool.arguments = arguments
        return tool

    def _finish(self, call: str, result: Json, record: Json | None = None) -> Output:
        tool = self.tools.pop(call, None)
        if tool:
            failed = (record or result).get("isError") is True
            yield from tool.finish(result, failed=failed)
            if failed or tool.name not in ("edit", "write"):
                return
            # The calls of one message are all looked at before any runs, so the others saw this file too early.
            for other in self.tools.values():
                if other.paths() == tool.paths():
                    other.before = False if tool.after is None else tool.after

    def abandon_tools(self, status: ev.ToolStatus) -> Iterator[ev.Event]:
        """End the calls that will never get a result."""
        for tool in self.tools.values():
            if tool.name in SHELLS:
                yield ev.TerminalExit(tool.id, None)
            yield ev.ToolCall(tool.id, status)
        self.tools.clear()


def _unwrapped(text: str) -> str:
    if not text.lstrip().startswith("<"):
        return text
    from acptree.protocol.markup import without_markup  # Few threads need its parser.

    return without_markup(text)
