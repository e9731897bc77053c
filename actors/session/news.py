"""What whoever comes to a thread next must be told, since neither its history nor its snapshot has it."""

from collections.abc import Callable, Iterable
from functools import partial

from attrs import define, field, frozen

from acptree.actors.session.queue import MAX_QUEUED
from acptree.protocol import events as ev
from acptree.protocol.structure import lenient
from acptree.state import writes
from acptree.state.thread_state import Kind, ThreadState

MOST_KEPT = MAX_QUEUED + 20  # Each prompt of a full queue can leave one notice.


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
    _on_disk: _Record = field(init=False, default=_Record())

    def load(self, record: object) -> None:
        """Take in what the thread's last owner has stored."""
        self._on_disk = lenient(_Record, record)
        for text in self._on_disk.warnings:
            self._add(_Item(ev.warning(text), True, []))
        for text in self._on_disk.errors:
            self._add(_Item(ev.Notice(text, ev.Severity.ERROR), True, []))

    def keep(self, event: ev.Notice | ev.Relayed, *, lasting: bool, shown_to: Iterable[object] = ()) -> None:
        self._add(_Item(event, lasting, list(shown_to)))
        self._store()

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
        self._store()

    def settle(self, prompt_id: str) -> None:
        self._if_ended.pop(prompt_id, None)
        self._store()

    def to_show(self, subscriber: object, *, is_guest: bool) -> list[ev.Event]:
        """Return all the news for a subscriber that has just caught up."""
        events: list[ev.Event] = [item.event for item in self._items]
        self.left(subscriber)
        for item in self._items:
            item.shown_to.append(subscriber)
        if not is_guest:
            self._items = [item for item in self._items if item.is_lasting]
        self._store()
        return events

    def seen_by(self, subscriber: object) -> None:
        """Forget what a subscriber has been shown, now that it has proved to be there."""
        self._items = [item for item in self._items if subscriber not in item.shown_to]
        self._store()

    def left(self, subscriber: object) -> None:
        for item in self._items:
            item.shown_to = [each for each in item.shown_to if each is not subscriber]

    def _store(self) -> None:
        notices = [item.event for item in self._items if item.is_lasting and isinstance(item.event, ev.Notice)]
        warnings = tuple(each.text for each in notices if each.severity is not ev.Severity.ERROR)
        errors = tuple(each.text for each in notices if each.severity is ev.Severity.ERROR)
        record = _Record(warnings, (*errors, *self._if_ended.values()))
        stored = self._stored()
        if stored and record != self._on_disk:
            self._on_disk = record
            fields = None if record == _Record() else {"warnings": record.warnings, "errors": record.errors}
            writes.soon(stored.id, partial(stored.write, Kind.NEWS, fields))


def _weight(item: _Item) -> tuple[bool, bool]:
    """Rank the items, so that a flood of lesser notices pushes out no error."""
    return item.is_lasting, isinstance(item.event, ev.Notice) and item.event.severity is ev.Severity.ERROR
