"""The work of a thread's subagents as ACP messages: as child sessions, or else inside the cards that started them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import islice

from attrs import evolve

from acptree.protocol import events as ev
from acptree.protocol.acp.render import Renderer, block, state, update
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Permission
from acptree.protocol.text import fenced, title_from

# An update replaces a card's whole content, so a live one shows only the latest calls and no long diff.
# The last one has them all.
LIVE_CALLS = 10
LIVE_DIFF_LENGTH = 32_000

# An update, and the child session that it belongs to. None stands for the thread itself.
Addressed = tuple[str | None, Json]

_MARKS = {ev.ToolStatus.COMPLETED: "✓", ev.ToolStatus.FAILED: "✗", ev.ToolStatus.CANCELLED: "✗"}


class SubagentView(ABC):
    """Serves one thread on one connection, beside that thread's renderer."""

    def __init__(self, parent: Renderer) -> None:
        self._parent = parent
        self._own: dict[str, ev.ToolContent] = {}  # of the thread's open cards, and of those that have subagents
        self._with_subagents: set[str] = set()
        self._ended: set[str] = set()
        self._open_calls: dict[str, dict[str, None]] = {}  # by subagent

    def __contains__(self, subagent_id: object) -> bool:
        return subagent_id in self._open_calls

    def card(self, call: ev.ToolCall) -> ev.ToolCall:
        """One of the thread's own calls, with what its subagents add to it."""
        final = call.status is not None and call.status.final
        if call.content is not None:
            self._own[call.id] = call.content
        if call.id not in self._with_subagents:
            if final:
                self._own.pop(call.id, None)
            return call
        if final:
            self._ended.add(call.id)
        return evolve(call, content=self._content(call.id)) if final or call.content is not None else call

    def render(self, report: ev.FromSubagent, thread_id: str) -> Iterator[Addressed]:
        subagent = report.subagent
        event = report.event
        open_calls = self._open_calls.setdefault(subagent.id, {})
        if subagent.call:
            self._with_subagents.add(subagent.call)
        match event:
            case ev.ToolCall(call_id, status) if status and status.final:
                open_calls.pop(call_id, None)
            case ev.ToolCall(call_id):
                open_calls[call_id] = None
            case ev.Idle():
                for call_id in list(open_calls):
                    closing = ev.ToolCall(call_id, ev.ToolStatus.CANCELLED)
                    yield from self.render(ev.FromSubagent(subagent, closing), thread_id)
        yield from self._render(subagent, event, thread_id)

    def after_replay(self, *, replayed: bool) -> Iterator[Addressed]:
        """What follows the thread's own end of history."""
        return iter(())

    def _redraw(self, call_id: str) -> Iterator[Addressed]:
        return self._in_thread(ev.ToolCall(call_id, content=self._content(call_id)))

    def _in_thread(self, event: ev.Event) -> Iterator[Addressed]:
        return ((None, each) for each in self._parent.render(event))

    @abstractmethod
    def _content(self, call_id: str) -> ev.ToolContent: ...

    @abstractmethod
    def _render(self, subagent: ev.Subagent, event: ev.Event, thread_id: str) -> Iterator[Addressed]: ...

    @abstractmethod
    def permission(self, subagent: ev.Subagent, question: Permission) -> tuple[list[Addressed], Addressed]:
        """The updates that must come first, and the request. The subagent has been shown."""


class AsSessions(SubagentView):
    def __init__(self, parent: Renderer) -> None:
        super().__init__(parent)
        self._renderers: dict[str, Renderer] = {}
        self._announced: set[ev.Subagent] = set()
        self._links: dict[str, dict[ev.SessionLink, None]] = {}
        # Version 2 replays no states. Each subagent's last one waits here until the history is complete.
        self._replayed: dict[str, tuple[ev.Subagent, ev.Running | ev.Idle]] = {}

    def after_replay(self, *, replayed: bool) -> Iterator[Addressed]:
        waiting = self._replayed
        self._replayed = {}
        for subagent, activity in waiting.values():
            closing = self._renderers[subagent.id].before_opened(activity, [], replayed=replayed)
            yield from ((subagent.id, each) for each in closing)
            can = _capabilities(subagent) if isinstance(activity, ev.Running) else {}
            yield None, update("subagent_update", sessionId=subagent.id, state=state(activity), capabilities=can)

    def _content(self, call_id: str) -> ev.ToolContent:
        return (*self._links.get(call_id, ()), *self._own.get(call_id, ()))

    def _render(self, subagent: ev.Subagent, event: ev.Event, thread_id: str) -> Iterator[Addressed]:
        if subagent not in self._announced:
            yield from self._announce(subagent, thread_id)
        renderer = self._renderers[subagent.id]
        renderer.replaying = self._parent.replaying
        if renderer.replaying and renderer.client.version == 2:
            self._replayed.setdefault(subagent.id, (subagent, ev.Running()))
            if isinstance(event, ev.Running | ev.Idle):
                self._replayed[subagent.id] = (subagent, event)
                return
        yield from ((subagent.id, each) for each in renderer.render(event))
        if isinstance(event, ev.Running | ev.Idle):
            yield None, update("subagent_update", sessionId=subagent.id, state=state(event))

    def _announce(self, subagent: ev.Subagent, thread_id: str) -> Iterator[Addressed]:
        self._announced.add(subagent)
        self._renderers.setdefault(subagent.id, type(self._parent)(self._parent.client))
        about = {"title": subagent.title, "description": title_from(subagent.task) or None}
        yield None, update("subagent_update", sessionId=subagent.id, capabilities=_capabilities(subagent), **about)
        if subagent.task:
            route = {"senderSessionId": thread_id, "recipientSessionId": subagent.id}
            task = update("session_message", messageId=f"task-{subagent.call}", content=[block(subagent.task)], **route)
            yield subagent.id, task
        if subagent.call:
            self._links.setdefault(subagent.call, {})[ev.SessionLink(subagent.id)] = None
            yield from self._redraw(subagent.call)

    def permission(self, subagent: ev.Subagent, question: Permission) -> tuple[list[Addressed], Addressed]:
        return [], (subagent.id, self._renderers[subagent.id].permission(question))


class InCards(SubagentView):
    """A call that asks for permission needs a card of its own, and so does each call of a subagent that has no card."""

    def __init__(self, parent: Renderer) -> None:
        super().__init__(parent)
        self._calls: dict[str, dict[str, ev.ToolCall]] = {}  # by the card that shows them
        self._apart: set[str] = set()

    def _content(self, call_id: str) -> ev.ToolContent:
        everything = self._calls.get(call_id, {}).values()
        ended = call_id in self._ended
        calls = list(islice(reversed(everything), None if ended else LIVE_CALLS))[::-1]
        lines = [f"… {len(everything) - len(calls)} earlier calls"] if len(calls) < len(everything) else []
        lines += [
            f"{_MARKS.get(call.status or ev.ToolStatus.PENDING, '…')} {call.title or 'Tool call'}" for call in calls
        ]
        made = (item for call in calls if call.status is ev.ToolStatus.COMPLETED for item in call.content or ())
        diffs = (each for each in made if isinstance(each, ev.Diff) and (ended or len(each.new) <= LIVE_DIFF_LENGTH))
        return (*([fenced("\n".join(lines))] if lines else ()), *diffs, *self._own.get(call_id, ()))

    def _render(self, subagent: ev.Subagent, event: ev.Event, thread_id: str) -> Iterator[Addressed]:
        if not isinstance(event, ev.ToolCall):
            return
        call = _among_others(subagent, event)
        if call.id in self._apart or not subagent.call:
            yield from self._in_thread(_signed(subagent, call))
        if subagent.call:
            calls = self._calls.setdefault(subagent.call, {})
            before = calls.get(call.id)
            diffs = tuple(item for item in call.content or () if isinstance(item, ev.Diff))
            brief = ev.ToolCall(call.id, call.status, call.title and title_from(call.title), content=diffs or None)
            calls[call.id] = (before or brief).changed_by(brief)
            if calls[call.id] != before and (subagent.call in self._ended or not self._parent.replaying):
                yield from self._redraw(subagent.call)

    def permission(self, subagent: ev.Subagent, question: Permission) -> tuple[list[Addressed], Addressed]:
        card = _signed(subagent, _among_others(subagent, question.tool))
        self._apart.add(card.id)
        self._open_calls[subagent.id][question.tool.id] = None
        return list(self._in_thread(card)), (None, self._parent.permission(evolve(question, tool=card)))


def _capabilities(subagent: ev.Subagent) -> Json:
    return {"cancel": {}} if subagent.cancellable else {}


def _among_others(subagent: ev.Subagent, call: ev.ToolCall) -> ev.ToolCall:
    """Two subagents can give their calls the same id."""
    return evolve(call, id=f"{subagent.id}/{call.id}", terminal=None)


def _signed(subagent: ev.Subagent, call: ev.ToolCall) -> ev.ToolCall:
    return evolve(call, title=call.title and f"{subagent.title}: {call.title}")


def view_for(parent: Renderer) -> SubagentView:
    return (AsSessions if parent.client.subagents else InCards)(parent)
