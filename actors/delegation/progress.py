"""What an agent does during one task: its answer, and its activity in lines for whoever watches."""

import trio

from acptree.protocol import events as ev
from acptree.protocol.diffs import git_patch
from acptree.protocol.text import title_from

SHOWN = 3_000


class Activity:
    """Tool calls and notices, as `run` and a delegate's progress show them."""

    def __init__(self) -> None:
        self._calls: dict[str, ev.ToolCall] = {}
        self._announced: set[str] = set()

    def whole(self, call: ev.ToolCall) -> ev.ToolCall:
        """The call, with all that was said of it before."""
        return self._calls.get(call.id, call).changed_by(call)

    def lines(self, event: ev.Event) -> list[str]:
        if isinstance(event, ev.Notice):
            return ["! " + " ".join(event.text.split("\n"))]
        if not isinstance(event, ev.ToolCall):
            return []
        before = self._calls.get(event.id)
        call = self.whole(event)
        final = call.status is not None and call.status.final
        self._calls[call.id] = ev.ToolCall(call.id, call.status, call.title) if final else call
        if call.status in (None, ev.ToolStatus.PENDING, before and before.status):
            return []
        title = call.title or "tool call"
        known = call.id in self._announced
        self._announced.add(call.id)
        lines = [] if known else [f"> {title}"]
        if call.status is ev.ToolStatus.FAILED:
            lines.append(f"! failed: {title}")
        return lines


def details(call: ev.ToolCall) -> list[str]:
    """The diffs and texts of a tool call that an agent asks about, as plain text."""
    shown = (item for item in call.content or () if isinstance(item, str | ev.Diff))
    return [item if isinstance(item, str) else git_patch(item).partition("\n")[2].rstrip("\n") for item in shown]


class Progress:
    def __init__(self) -> None:
        self.activity = Activity()
        self.lists_calls = True  # unless the watcher is shown those in full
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
        self.changed = trio.Event()
        self.closed = self.ended.is_set()
        return self._tail.strip()

    def close(self) -> None:
        self.ended.set()
        self.changed.set()

    def take(self, event: ev.Event) -> None:
        for line in self.activity.lines(event):
            self._show(None, f"\n{title_from(line)}" if self.lists_calls else "")
        if isinstance(event, ev.Chunk) and event.role is not ev.Role.USER:
            source = (event.role, event.id)
            gap = ""
            if source != self._last:
                gap = "\n\n" if event.role is ev.Role.AGENT else "\n\nThinking: "
            if event.role is ev.Role.AGENT:
                self._answer.append(gap + event.text)
            self._show(source, gap + event.text)

    def _show(self, source: object, text: str) -> None:
        self._last = source
        self._tail = (self._tail + text)[-SHOWN:]
        self.changed.set()
