"""What whoever comes to a thread next must be told, since neither its history nor its snapshot has it."""

import logging
import os
from collections.abc import Callable, Iterable
from functools import partial

from attrs import define, field, frozen

from acptree.actors.session.queue import MAX_QUEUED
from acptree.protocol import events as ev
from acptree.protocol.structure import lenient
from acptree.state import writes
from acptree.state.thread_state import Kind, ThreadState
from acptree.supervision.blocking import off_loop

log = logging.getLogger(__name__)

MOST_KEPT = MAX_QUEUED + 20  # Each prompt of a full queue can leave one notice.
DAMAGED = (
    "The notices that were stored for this thread cannot be read.\n"
    "A turn may have failed, or a prompt may never have run, so check the history."
)


@frozen
class _Record:
    """The news as it is stored."""

    warnings: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()


@define(eq=False)
class _Item:
    event: ev.Notice | ev.Relayed
    is_lasting: bool
    shown_to: list[object]


@define(eq=False)
class News:
    """A thread's kept notices.

    A *lasting* one is stored with the thread, and goes only when a subscriber that was shown it proves to be there,
    since a link can be dead without anybody knowing. Any other goes once it has been shown to a controller.
    """

    _stored: Callable[[], ThreadState | None]  # None until the thread has opened
    _items: list[_Item] = field(init=False, factory=list)
    _if_ended: dict[str, str] = field(init=False, factory=dict)  # by the id of a prompt that has no answer yet
    _written: _Record | None = field(init=False, default=_Record())  # None once a write has failed

    @property
    def is_stored(self) -> bool:
        """Whether the writes that have ended went well."""
        return self._written is not None

    async def load(self, stored: ThreadState) -> None:
        """Take in what the thread's last owner has stored."""
        self._written = await off_loop(_read, stored, abandon=True)
        record = self._written or _Record(warnings=(DAMAGED,))
        for text in record.warnings:
            self._add(_Item(ev.warning(text), True, []))
        for text in record.errors:
            self._add(_Item(ev.Notice(text, ev.Severity.ERROR), True, []))

    def keep(self, event: ev.Notice | ev.Relayed, *, lasting: bool, shown_to: Iterable[object] = ()) -> None:
        self._add(_Item(event, lasting, list(shown_to)))
        self.store()

    def _add(self, new: _Item) -> None:
        for item in self._items:
            if item.event == new.event:
                new.is_lasting = new.is_lasting or item.is_lasting
        self._items = [*(item for item in self._items if item.event != new.event), new]
        if len(self._items) > MOST_KEPT:
            self._items.remove(min(self._items, key=_weight))

    def expect(self, prompt_id: str, error: str) -> None:
        """Store an error that the thread's next owner will tell, unless this one takes it back with `settle`."""
        self._if_ended[prompt_id] = error
        self.store()

    def settle(self, prompt_id: str) -> None:
        self._if_ended.pop(prompt_id, None)
        self.store()

    def to_show(self, subscriber: object, *, is_guest: bool) -> list[ev.Event]:
        """Return all the news for a subscriber that has just caught up."""
        events: list[ev.Event] = [item.event for item in self._items]
        self.left(subscriber)
        for item in self._items:
            item.shown_to.append(subscriber)
        if not is_guest:
            self._items = [item for item in self._items if item.is_lasting]
        self.store()
        return events

    def seen_by(self, subscriber: object) -> None:
        """Forget what a subscriber has been shown, now that it has proved to be there."""
        self._items = [item for item in self._items if subscriber not in item.shown_to]
        self.store()

    def left(self, subscriber: object) -> None:
        for item in self._items:
            item.shown_to = [each for each in item.shown_to if each is not subscriber]

    def store(self) -> None:
        """Have the lasting news written, if it has changed or its last write has failed."""
        notices = [item.event for item in self._items if item.is_lasting and isinstance(item.event, ev.Notice)]
        warnings = tuple(each.text for each in notices if each.severity is not ev.Severity.ERROR)
        errors = tuple(each.text for each in notices if each.severity is ev.Severity.ERROR)
        record = _Record(warnings, (*errors, *self._if_ended.values()))
        stored = self._stored()
        if stored and record != self._written:
            self._written = record
            fields = None if record == _Record() else {"warnings": record.warnings, "errors": record.errors}
            writes.soon(stored.id, partial(stored.write, Kind.NEWS, fields), self._write_failed)

    def _write_failed(self, error: Exception) -> None:
        log.warning("Could not store a thread's notices: %s", error)
        self._written = None


def _read(stored: ThreadState) -> _Record | None:
    """Return the stored news, or None if its file is damaged. An empty record is never written."""
    record = lenient(_Record, stored.read(Kind.NEWS))
    if record == _Record() and os.path.lexists(stored.path(Kind.NEWS)):
        return None
    return record


def _weight(item: _Item) -> tuple[bool, bool]:
    """Rank the items, so that a flood of lesser notices pushes out no error."""
    return item.is_lasting, isinstance(item.event, ev.Notice) and item.event.severity is ev.Severity.ERROR
