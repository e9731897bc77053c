"""ZCode's subagents. It mirrors their tool calls into the thread, and says nothing else of them. No I/O."""

from collections.abc import Iterable, Iterator

from acptree.protocol import events as ev
from acptree.protocol.text import title_from
from acptree.runtimes.zcode.records import ToolEvent


class Subagents:
    """The subagents of one session.

    One in the background outlives the call that started it, and then counts as at work only during its own calls.
    """

    def __init__(self) -> None:
        self._known: dict[str, ev.Subagent] = {}
        self._owners: dict[str, ev.Subagent] = {}  # by open call
        self._working: set[ev.Subagent] = set()

    def owner(self, call_id: str) -> ev.Subagent | None:
        return self._owners.get(call_id)

    def note(self, call_id: str, update: ToolEvent, parent: ev.ToolCall | None) -> None:
        session = update.child_session_id
        if update.source != "subagent" or not session:
            return
        card = update.parent_tool_call_id or None
        if session not in self._known or self._known[session].call != card:
            given = parent.input if parent and isinstance(parent.input, dict) else {}
            title = title_from(str(given.get("description") or "Subagent"))
            self._known[session] = ev.Subagent(f"subagent-{session}", title, card, str(given.get("prompt") or ""))
        self._owners[call_id] = self._known[session]

    def attribute(self, events: Iterable[ev.Event], open_calls: dict[str, ev.ToolCall]) -> Iterator[ev.Event]:
        """Return the events, each as its owner's."""
        for event in events:
            if not isinstance(event, ev.ToolCall):
                yield event
                continue
            owner = self._owners.get(event.id)
            if owner and owner not in self._working:
                self._working.add(owner)
                yield ev.FromSubagent(owner, ev.Running())
            yield ev.FromSubagent(owner, event) if owner else event
            if event.status and event.status.final:
                self._owners.pop(event.id, None)
                yield from self._done(open_calls)

    def _done(self, open_calls: dict[str, ev.ToolCall]) -> Iterator[ev.Event]:
        for subagent in self._working - set(self._owners.values()):
            if subagent.call not in open_calls:
                self._working.remove(subagent)
                yield ev.FromSubagent(subagent, ev.Idle(ev.StopReason.END_TURN))

    def forget(self, cards: set[str]) -> None:
        """Forget the subagents of the calls that a turn has left open, which the session ends with those calls."""
        self._working = {each for each in self._working if each.call not in cards}
        self._owners = {call_id: each for call_id, each in self._owners.items() if each.call not in cards}
