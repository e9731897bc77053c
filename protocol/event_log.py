"""Events that are kept for a later replay, in memory that grows with their text and not with the number of tokens."""

from collections.abc import Iterator

from attrs import evolve

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.framing import besides

# Chunks are joined in runs of this many, so that no text is copied more than once.
_LONGEST_RUN = 256


class EventLog:
    """A list of events in which consecutive chunks of one message become one."""

    def __init__(self) -> None:
        self._events: list[ev.Event] = []
        self._run: list[str] = []  # the texts that are still to be joined to that of the last event

    def __iter__(self) -> Iterator[ev.Event]:
        self._join()
        return iter(self._events.copy())

    def __getitem__(self, place: int) -> ev.Event:
        return self._events[place]

    def __setitem__(self, place: int, event: ev.Event) -> None:
        self._events[place] = event

    def append(self, event: ev.Event) -> int:
        """Add an event, and return its place."""
        can_join = self._events and len(self._run) < _LONGEST_RUN
        text = _continuation(self._events[-1], event) if can_join else None
        if text is None:
            self._join()
            self._events.append(event)
        else:
            self._run.append(text)
        return len(self._events) - 1

    def _join(self) -> None:
        if self._run:
            self._events[-1] = _continued(self._events[-1], "".join(self._run))
            self._run.clear()


def _continuation(last: ev.Event, event: ev.Event) -> str | None:
    """Return the text of an event that differs from the last one in nothing else, or None for any other event."""
    if type(event) is ev.Chunk and type(last) is ev.Chunk:
        # The chunks of a user's message are its blocks, which stay apart.
        is_same = event.id == last.id and event.role is last.role and event.role is not ev.Role.USER
        return event.text if is_same else None
    if type(event) is ev.FromSubagent and type(last) is ev.FromSubagent and event.subagent == last.subagent:
        return _continuation(last.event, event.event)
    if type(event) is ev.Relayed and type(last) is ev.Relayed and _is_plain_text(event) and _is_plain_text(last):
        is_same = besides(event.update, "content") == besides(last.update, "content")
        return _continuation(last.meaning[0], event.meaning[0]) if is_same else None
    return None


def _is_plain_text(event: ev.Relayed) -> bool:
    chunk = event.meaning[0] if event.meaning else None
    return type(chunk) is ev.Chunk and event.update["content"] == {"type": "text", "text": chunk.text}


def _continued(event: ev.Event, text: str) -> ev.Event:
    match event:
        case ev.Chunk():
            return evolve(event, text=event.text + text)
        case ev.FromSubagent():
            return evolve(event, event=_continued(event.event, text))
        case ev.Relayed(update, (ev.Chunk() as chunk,)):
            whole = chunk.text + text
            return ev.Relayed({**update, "content": {"type": "text", "text": whole}}, (evolve(chunk, text=whole),))
    raise AssertionError(f"{event} has no text")
