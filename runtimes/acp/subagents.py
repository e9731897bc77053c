"""The subagents that one process of an ACP agent reports as child sessions."""

from collections.abc import Iterator
from typing import Any

from attrs import Factory, define, evolve

from acptree.protocol import events as ev
from acptree.protocol.acp.parse import Parser
from acptree.protocol.jsonrpc.framing import Json

# The updates that are about a child, on whichever session they come.
ABOUT_CHILDREN = ("subagent_update", "session_message", "session_message_chunk")
AT_WORK = ("running", "requires_action")
_SHOWN = ev.Chunk | ev.ToolCall | ev.TerminalOutput | ev.TerminalExit | ev.Plan | ev.Notice | ev.Usage


def without_links(update: Json) -> Json:
    """Return an update without a card's links to child sessions, which an editor may never have been told of."""
    content = update.get("content")
    if not isinstance(content, list):
        return update
    kept = [each for each in content if not (isinstance(each, dict) and each.get("type") == "session")]
    return {**update, "content": kept}


@define
class _Child:
    described: ev.Subagent  # as it will be shown on its next task
    working: ev.Subagent | None = None
    parser: Parser = Factory(Parser)


@define
class ChildSessions:
    _children: dict[str, _Child] = Factory(dict)

    @property
    def are_working(self) -> bool:
        return any(child.working for child in self._children.values())

    def has(self, session_id: Any) -> bool:
        return isinstance(session_id, str) and session_id in self._children

    def at_work(self, session_id: str) -> ev.Subagent | None:
        return self._children[session_id].working

    def read(self, session_id: Any, update: Json) -> Iterator[ev.FromSubagent]:
        """Translate an update that is about a child, or that comes from one."""
        match update:
            case {"sessionUpdate": "subagent_update", "sessionId": str(child_id)}:
                yield from self._changed(child_id, update)
            case {"sessionUpdate": "session_message", "recipientSessionId": str(to), "content": [{"text": str(task)}]}:
                if self.has(to):
                    self._children[to].described = evolve(self._children[to].described, task=task)
            case _ if self.has(session_id):
                child = self._children[session_id]
                for event in child.parser.parse(update).meaning:
                    if child.working and isinstance(event, _SHOWN):
                        yield ev.FromSubagent(child.working, event)

    def _changed(self, child_id: str, update: Json) -> Iterator[ev.FromSubagent]:
        child = self._children.setdefault(child_id, _Child(ev.Subagent(child_id, "Subagent", None)))
        if isinstance(update.get("title"), str):
            child.described = evolve(child.described, title=update["title"])
        match update.get("state"):
            case {"state": state} if state in AT_WORK and not child.working:
                child.working = child.described
                yield ev.FromSubagent(child.working, ev.Running())
            case {"state": state, **ending} if state not in AT_WORK and child.working:
                subagent = child.working
                child.working = None
                reason = next((each for each in ev.StopReason if each.value == ending.get("stopReason")), None)
                yield ev.FromSubagent(subagent, ev.Idle(reason or ev.StopReason.CANCELLED))
