"""ZCode's subagents. It mirrors their tool calls into the thread, and says when one in the background ends. No I/O."""

from collections.abc import Iterable, Iterator

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.text import title_from
from acptree.runtimes.zcode.records import SubagentUpdate, ToolEvent

_STOPPED = ("cancelled", "stopped", "killed")


class Subagents:
    """The subagents of one session.

    One in the foreground is at work from its first call until the card that started it ends. One in the background is
    at work until the engine says otherwise, and its card stays open for as long.
    """

    def __init__(self) -> None:
        self.in_background: dict[str, ev.Subagent] = {}  # by the id of its task
        self._known: dict[str, ev.Subagent] = {}  # by its session
        self._owners: dict[str, ev.Subagent] = {}  # by open call
        self._working: set[ev.Subagent] = set()
        self._ended: set[str] = set()  # the ids of tasks
        self._failures: dict[str, str] = {}  # by task, until they are taken

    def owner(self, call_id: str) -> ev.Subagent | None:
        return self._owners.get(call_id)

    def holds(self, card_id: str) -> bool:
        """Return whether a card stands for a subagent that is at work in the background."""
        return any(subagent.call == card_id for subagent in self.in_background.values())

    def note(self, call_id: str, update: ToolEvent, parent: ev.ToolCall | None) -> None:
        """Take note of whose a new call is."""
        session = update.child_session_id
        if update.source != "subagent" or not session:
            return
        known = self._known.get(session)
        if known is None or known not in self.in_background.values():
            known = self._introduce(session, update.parent_tool_call_id or None, parent)
        self._owners[call_id] = known

    def _introduce(self, session: str, card_id: str | None, card: ev.ToolCall | None) -> ev.Subagent:
        if session not in self._known or self._known[session].call != card_id:
            given = card.input if card and isinstance(card.input, dict) else {}
            title = title_from(str(given.get("description") or "Subagent"))
            self._known[session] = ev.Subagent(f"subagent-{session}", title, card_id, str(given.get("prompt") or ""))
        return self._known[session]

    # In the background

    def is_start(self, update: SubagentUpdate) -> bool:
        """Return whether an update says that a subagent has gone into the background."""
        if update.status != "running" or update.id in self.in_background:
            return False
        # The task is announced after its subagent, which may have ended by then.
        return update.background or (update.task_kind == "subagent" and update.id not in self._ended)

    def start(self, update: SubagentUpdate, card: ev.ToolCall) -> Iterator[ev.Event]:
        subagent = self._introduce(update.child_session_id, card.id, card)
        self.in_background[update.id] = subagent
        yield from self._at_work(subagent)

    def end(self, update: SubagentUpdate) -> Iterator[ev.Event]:
        """Yield the end of a subagent in the background, and of its card. The engine tells it twice."""
        if update.error and update.id in self._failures:
            self._failures[update.id] += f": {update.error[:1000]}"
        subagent = self.in_background.pop(update.id, None)
        if subagent is None:
            return
        self._ended.add(update.id)
        self._working.discard(subagent)
        self._owners = {call_id: each for call_id, each in self._owners.items() if each != subagent}
        outcome: ev.Outcome
        if update.status == "completed":
            outcome = ev.StopReason.END_TURN
            status = ev.ToolStatus.COMPLETED
        elif update.status in _STOPPED:
            outcome = ev.StopReason.CANCELLED
            status = ev.ToolStatus.CANCELLED
        else:
            how = "failed" if update.status == "failed" else f"ended as {update.status:.40}"
            self._failures[update.id] = f"ZCode's subagent “{subagent.title}” {how}"
            outcome = Failure("zcodeTurn", self._failures[update.id])
            status = ev.ToolStatus.FAILED
        yield ev.FromSubagent(subagent, ev.Idle(outcome))
        yield ev.ToolCall(subagent.call or "", status)

    def take_failure(self) -> Failure | None:
        """Return the failure of those that have failed since the last call, if any has."""
        failures = self._failures
        self._failures = {}
        return Failure("zcodeTurn", "\n".join(failures.values())) if failures else None

    # Their calls

    def attribute(self, events: Iterable[ev.Event], open_calls: dict[str, ev.ToolCall]) -> Iterator[ev.Event]:
        """Return the events, each as its owner's."""
        for event in events:
            if not isinstance(event, ev.ToolCall):
                yield event
                continue
            owner = self._owners.get(event.id)
            if owner:
                yield from self._at_work(owner)
            yield ev.FromSubagent(owner, event) if owner else event
            if event.status and event.status.final:
                self._owners.pop(event.id, None)
                yield from self._done(open_calls)

    def _at_work(self, subagent: ev.Subagent) -> Iterator[ev.Event]:
        if subagent not in self._working:
            self._working.add(subagent)
            yield ev.FromSubagent(subagent, ev.Running())

    def _done(self, open_calls: dict[str, ev.ToolCall]) -> Iterator[ev.Event]:
        for subagent in self._working - set(self._owners.values()):
            if subagent.call not in open_calls:
                self._working.remove(subagent)
                yield ev.FromSubagent(subagent, ev.Idle(ev.StopReason.END_TURN))

    def forget(self, cards: set[str]) -> None:
        """Forget the subagents of the calls that a turn has left open, which the session ends with those calls."""
        self._working = {each for each in self._working if each.call not in cards}
        self._owners = {call_id: each for call_id, each in self._owners.items() if each.call not in cards}
