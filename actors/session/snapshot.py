"""What a session must remember of its events: enough to close a turn, and to bring a late editor up to date."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

import attrs

from acptree.protocol import events as ev
from acptree.protocol.event_log import EventLog

# Command output kept for an editor that arrives in the middle of a turn. The stored thread has each command's end.
OUTPUT_KEPT = 1 << 20


class Snapshot:
    def __init__(self) -> None:
        self.options = ev.Options(())
        self.commands = ev.Commands(())
        self.title: ev.Title | None = None
        self.usage: ev.Usage | None = None
        self.plan: ev.Plan | None = None
        self.jobs: ev.Jobs | None = None
        self.activity: ev.Running | ev.Idle = ev.Idle()
        self.open_calls: dict[str, ev.ToolCall] = {}
        self.subagents: dict[str, ev.Subagent] = {}  # those that are at work
        # The turn under way, which the engine's store does not hold yet, or holds only in part.
        self.turn = EventLog()
        self._turn_ids: set[str] = set()
        self._cards: dict[tuple[str | None, str], int] = {}  # by subagent and call, the place of its card in `turn`
        self._output = 0

    def option(self, option_id: str | None) -> ev.Option | None:
        return next((option for option in self.options.options if option.id == option_id), None)

    def record(self, event: ev.Event) -> bool:
        """Take note of an event. Return False if it would tell the editor nothing new."""
        match event:
            case ev.Chunk() | ev.Compaction():
                self._keep(event.id, event)
            case ev.Message(role, seen=seen):
                if not seen or role is ev.Role.USER:
                    self._keep(event.id, attrs.evolve(event, seen=False))
            case ev.ToolCall():
                self._record_call(event)
            case ev.TerminalOutput(call_id, text):
                if self._output < OUTPUT_KEPT:
                    self._output += len(text)
                    cut = "" if self._output < OUTPUT_KEPT else "\n[output left out]\n"
                    self.turn.append(ev.TerminalOutput(call_id, text + cut))
            case ev.FromSubagent():
                return self._record_subagent(event)
            case ev.TerminalExit() | ev.Cursor():
                self.turn.append(event)
            case ev.Running() | ev.Idle():
                news = isinstance(event, ev.Idle) or event != self.activity
                self.activity = ev.Idle() if isinstance(event, ev.Idle) else event
                return news
            case ev.Options() | ev.Commands() | ev.Title() | ev.Usage() | ev.Plan() | ev.Jobs():
                name = type(event).__name__.lower()
                if getattr(self, name) == event:
                    return False
                setattr(self, name, event)
        return True

    def _keep(self, event_id: str, event: ev.Event) -> None:
        self.turn.append(event)
        self._turn_ids.add(event_id)

    def _record_call(self, event: ev.ToolCall) -> None:
        call = self.open_calls.get(event.id, event).changed_by(event)
        if call.status and call.status.final:
            self.open_calls.pop(call.id, None)
        else:
            self.open_calls[call.id] = call
        self._keep_card(event, None)
        if not call.background:
            self._turn_ids.add(event.id)

    def _keep_card(self, update: ev.ToolCall, subagent: ev.Subagent | None) -> None:
        """Keep a call's updates as one card, so that progress which has been superseded takes no room."""
        is_final = update.status is not None and update.status.final
        key = (subagent.id if subagent else None, update.id)
        place = self._cards.pop(key, None)
        if place is None or is_final:
            place = self.turn.append(update)
        else:
            earlier = self.turn[place]
            card = earlier.event if isinstance(earlier, ev.FromSubagent) else earlier
            assert isinstance(card, ev.ToolCall)
            update = card.changed_by(update)
        self.turn[place] = ev.FromSubagent(subagent, update) if subagent else update
        if not is_final:
            self._cards[key] = place

    def _record_subagent(self, report: ev.FromSubagent) -> bool:
        match report.event:
            case ev.Running():
                self.subagents[report.subagent.id] = report.subagent
            case ev.Idle() if not self.subagents.pop(report.subagent.id, None):
                return False
            case ev.ToolCall():
                self._keep_card(report.event, report.subagent)
                return True
            case ev.TerminalOutput(_, text):
                self._output += len(text)
                if self._output >= OUTPUT_KEPT:
                    return True
        self.turn.append(report)
        return True

    @property
    def tool_running(self) -> bool:
        return bool(self.subagents) or any(call.status is ev.ToolStatus.RUNNING for call in self.open_calls.values())

    @property
    def paused_call(self) -> ev.ToolCall | None:
        """A call that waits for the user's reply, as a workflow can."""
        return next((call for call in self.open_calls.values() if call.status is ev.ToolStatus.PAUSED), None)

    def closing_events(self, status: ev.ToolStatus, *, background: bool) -> Iterator[ev.Event]:
        """Yield the events that end the tool calls and subagents that the engine left open."""
        for subagent in list(self.subagents.values()):
            card = self.open_calls.get(subagent.call or "")
            if background or (card and not card.background):
                yield ev.FromSubagent(subagent, ev.Idle(ev.StopReason.CANCELLED))
        for call in list(self.open_calls.values()):
            if background or not call.background:
                if call.terminal:
                    yield ev.TerminalExit(call.id, None)
                yield ev.ToolCall(call.id, status)

    def forget_turn(self) -> None:
        self.turn = EventLog()
        for call in self.open_calls.values():
            self.turn.append(call)
        for subagent in self.subagents.values():
            self.turn.append(ev.FromSubagent(subagent, ev.Running()))
        self._cards = {}
        self._turn_ids = set()
        self._output = 0

    def before_turn(self, stored: Iterable[ev.Event]) -> tuple[list[ev.Event], bool]:
        """Return the stored events that precede the turn under way, and whether that turn was reached."""
        events = list(stored)
        if not self._turn_ids:
            return events, False
        earlier = list(takewhile(lambda event: getattr(event, "id", None) not in self._turn_ids, events))
        return earlier, len(earlier) < len(events)

    def standing(self) -> Iterator[ev.Event]:
        """Return the events for the state that is not in the result of opening a thread."""
        return filter(None, (self.commands, self.title, self.usage, self.plan, self.jobs))
