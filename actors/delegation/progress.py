"""What a delegate does during one task: its answer, and the end of all its activity for whoever watches."""

import trio

from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.text import title_from

SHOWN = 3_000


class Progress:
    def __init__(self) -> None:
        self.calls: dict[str, Json] = {}  # each tool call, with its updates applied
        self.changed = trio.Event()
        self.ended = trio.Event()
        self.closed = False  # the watcher has had the last of it
        self._answer: list[str] = []
        self._tail = ""
        self._last: object = None

    @property
    def answer(self) -> str:
        return "".join(self._answer).strip()

    def latest(self) -> str:
        self.changed, self.closed = trio.Event(), self.ended.is_set()
        return self._tail.strip()

    def close(self) -> None:
        self.ended.set()
        self.changed.set()

    def take(self, update: Json) -> None:
        source = (update.get("sessionUpdate"), update.get("messageId"))
        gap = "" if source == self._last else "\n\n"
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)} | {"uri": str(text)}}:
                self._answer.append(gap + text)
                self._show(source, gap + text)
            case {"sessionUpdate": "agent_thought_chunk", "content": {"text": str(text)}}:
                self._show(source, f"{gap}Thinking: {text}" if gap else text)
            case {"sessionUpdate": "tool_call" | "tool_call_update", "toolCallId": str(key)}:
                before = self.calls.get(key, {})
                call = self.calls[key] = before | {name: value for name, value in update.items() if value is not None}
                status, title = call.get("status"), title_from(str(call.get("title", "tool call")))
                if status != before.get("status") and status in ("in_progress", "completed", "failed"):
                    if status == "failed":
                        self._show(None, f"\n! failed: {title}")
                    elif before.get("status") != "in_progress":
                        self._show(None, f"\n> {title}")
                if status in ("completed", "failed"):
                    self.calls[key] = {"title": title, "status": status}
            case {"sessionUpdate": "notice", "title": str(title)}:
                self._show(None, f"\n! {title}")

    def _show(self, source: object, text: str) -> None:
        self._last, self._tail = source, (self._tail + text)[-SHOWN:]
        self.changed.set()
