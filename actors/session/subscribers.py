"""Who sees a thread, and which of them controls it."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, Protocol

import attrs
import trio

from acptree.actors.session.config import SessionConfig
from acptree.actors.session.news import News
from acptree.actors.session.snapshot import Snapshot
from acptree.protocol import events as ev
from acptree.protocol.questions import Approval, Form, Permission
from acptree.protocol.transport.lines import HIGH_WATER_BYTES
from acptree.runtimes.interface.session import Client

# A subscriber that the engine does not wait for is dropped when it has fallen this far behind.
MOST_BEHIND = 32 * HIGH_WATER_BYTES
# A thread that is meant to outlive a subscriber waits this long for it to read, and then goes on without it.
READING_SECONDS = 1

DISPLACED = "This thread was opened in another editor, which now controls it. Send a prompt to take it back."
DROPPED = "This editor fell too far behind the thread, and no longer follows it. Load it again."


class EditorFiles(Protocol):
    """Files as an editor on this machine has them. Both raise RpcError or Disconnected."""

    @property
    def reloads(self) -> bool:
        """Whether it is known to reload every clean buffer, so that one which differs has been typed in."""

    async def read_text(self, path: str) -> str: ...

    async def write_text(self, path: str, text: str) -> None: ...


@attrs.frozen
class Consent:
    """What a subscriber has agreed to ahead of time, for the prompts that it sends. Only the gate acts on it."""

    approval: Approval
    decided: Callable[[Permission | Form, str | None], None]  # hears of each answer that no person has given
    # The gate of the thread that has called a delegate. It gives None if it leaves the call to the approval.
    judge: Callable[[ev.ToolCall], Awaitable[bool | None]] | None = None


class Subscriber(Client, Protocol):
    """An editor's or a terminal's view of one thread, or a delegate's caller."""

    @property
    def is_guest(self) -> bool:
        """Whether it is a terminal that steers the thread without ever becoming its controller."""

    @property
    def config(self) -> SessionConfig | None:
        """The settings of the entry through which it has come. The thread is never wider than these."""

    @property
    def consent(self) -> Consent | None: ...

    @property
    def has_forms(self) -> bool: ...

    @property
    def files(self) -> EditorFiles | None: ...

    @property
    def behind(self) -> int:
        """The bytes that the subscriber has been given and has not taken yet."""

    def begin(self) -> None:
        """The subscriber is about to be shown the thread afresh."""

    def end(self) -> None:
        """The subscriber is shown nothing more, unless it begins again."""

    def show(self, event: ev.Event) -> None: ...

    def replay(self, events: Iterable[ev.Event]) -> None: ...

    async def room(self) -> None:
        """Wait until the subscriber is no longer far behind."""

    async def ask(self, question: Permission | Form) -> Any:
        """The option id or the form's answers; None unless they are clear. Raises Disconnected."""


class Subscribers:
    """Every subscriber sees the updates. The last to load or prompt the thread is its controller, unless it is a guest.

    A guest is the user at a terminal, who may prompt and cancel without taking the thread from its editor.
    """

    def __init__(self, news: News, *, durable: bool) -> None:
        self._news = news
        self.snapshot = Snapshot()
        self.ever_shown = False
        self.guests: list[Subscriber] = []
        self._durable = durable
        self._stalled: Subscriber | None = None  # a durable thread's controller that has stopped reading
        self._all: list[Subscriber] = []  # the controller is last
        self._live: list[Subscriber] = []  # those that have caught up
        self._joining: Subscriber | None = None
        self._deferred: list[Callable[[], None]] = []
        self._in_control: dict[trio.CancelScope, Subscriber | None] = {}

    # Who is there

    def __contains__(self, subscriber: object) -> bool:
        return subscriber in self._all or subscriber in self.guests

    def __len__(self) -> int:
        """The number of subscribers that are not guests."""
        return len(self._all)

    @property
    def controller(self) -> Subscriber | None:
        return self._all[-1] if self._all else None

    @property
    def listening_controller(self) -> Subscriber | None:
        return self._all[-1] if self._all and self._all[-1] in self._live else None

    @property
    def is_attended(self) -> bool:
        """Whether a controller surely sees what is shown. A durable thread's link may have died unnoticed."""
        return not self._durable and self.listening_controller is not None

    def obeys(self, subscriber: Subscriber | None) -> bool:
        """Whether a subscriber may cancel or close the thread. Anybody may, if it has no controller."""
        return self.controller in (None, subscriber) or (subscriber is not None and subscriber.is_guest)

    def add(self, subscriber: Subscriber) -> None:
        """Add a subscriber, which becomes the controller unless it is a guest."""
        if subscriber.is_guest:
            if subscriber not in self.guests:
                self.guests = [*self.guests, subscriber]
        elif subscriber is not self.controller:
            if self.listening_controller:
                self.listening_controller.show(ev.warning(DISPLACED))
            self._all = [*(each for each in self._all if each is not subscriber), subscriber]
            self._changed()

    def remove(self, subscriber: Subscriber) -> None:
        """Remove a subscriber. If it was the controller, the one before it is again."""
        self._all = [each for each in self._all if each is not subscriber]
        self.guests = [each for each in self.guests if each is not subscriber]
        self._live = [each for each in self._live if each is not subscriber]
        self._news.left(subscriber)
        subscriber.end()
        self._changed()

    def remove_all(self, farewell: str | None) -> None:
        """Remove every subscriber. `farewell` is for the controller, if it has not closed the thread itself."""
        for guest in self.guests:
            self.remove(guest)
        for subscriber in self._all:
            if farewell or subscriber is not self.controller:
                subscriber.show(ev.warning(farewell or "This thread was closed in another editor."))
            self.remove(subscriber)

    @contextmanager
    def while_in_control(self) -> Iterator[Subscriber | None]:
        """Give the `listening_controller`, and cancel the block when there is another or none."""
        with trio.CancelScope() as scope:
            self._in_control[scope] = self.listening_controller
            try:
                yield self.listening_controller
            finally:
                del self._in_control[scope]

    def _changed(self) -> None:
        for scope, controller in self._in_control.items():
            if controller is not self.listening_controller:
                scope.cancel()

    # Events

    def emit(self, event: ev.Event) -> None:
        if not self.snapshot.record(event):
            return
        for subscriber in self._live:
            subscriber.show(event)
        if isinstance(event, ev.Idle) and self._joining is None:
            self.snapshot.forget_turn()
        if isinstance(event, ev.Notice) and not self.is_attended:
            if self._must_last(event):
                self.keep(event)
            elif not self.listening_controller:
                self._news.keep(event, lasting=False, shown_to=self._live)

    def _must_last(self, notice: ev.Notice) -> bool:
        # The warnings of a start are for whoever is opening the thread. Nobody need be reading a durable one's.
        has_reader = not self._durable and (not self.ever_shown or self._joining is not None)
        return notice.severity is ev.Severity.ERROR or (notice.severity is ev.Severity.WARNING and not has_reader)

    def keep(self, notice: ev.Notice) -> None:
        """Keep a notice that has just been emitted, for whoever comes next."""
        self._news.keep(notice, lasting=True, shown_to=self._live)

    def relay(self, event: ev.Relayed) -> None:
        """Show an ACP agent's update as it came, and remember what it means."""
        for meaning in event.meaning:
            self.snapshot.record(meaning)
        for subscriber in self._live:
            subscriber.show(event)
        if not self.listening_controller and all(isinstance(each, ev.Notice) for each in event.meaning):
            self._news.keep(event, lasting=False, shown_to=self._live)

    def echo(self, prompt: ev.Message, senders: list[Subscriber]) -> None:
        """Show a prompt that has entered the conversation, which its senders have already."""
        self.snapshot.record(prompt)
        for subscriber in self._live:
            subscriber.show(attrs.evolve(prompt, seen=subscriber in senders))

    def then(self, subscriber: Subscriber, answer: Callable[[], None]) -> None:
        """Answer once the subscriber has every event so far: now, unless it is being shown the past."""
        if subscriber is self._joining:
            self._deferred.append(answer)
        else:
            answer()

    def must_wait(self) -> bool:
        """Whether the engine should wait for `room`. Drops any other subscriber that is too far behind."""
        awaited = self.listening_controller
        if self._stalled and self._stalled.behind <= HIGH_WATER_BYTES:
            self._stalled = None
        if awaited is self._stalled:
            awaited = None
        for subscriber in self._live:
            if subscriber is not awaited and subscriber.behind > MOST_BEHIND:
                subscriber.show(ev.warning(DROPPED))
                self.remove(subscriber)
        return awaited is not None and awaited.behind > HIGH_WATER_BYTES

    async def room(self) -> None:
        """Wait until the controller has caught up, has given way to another, or is no longer waited for."""
        with self.while_in_control() as controller:
            if controller and not await self._wait_for(controller):
                self._stalled = controller

    async def _wait_for(self, subscriber: Subscriber) -> bool:
        """Wait for a subscriber to catch up. False if it does not, and the thread is meant to outlive it."""
        with trio.CancelScope() as patience:
            if self._durable or subscriber.is_guest:
                patience.relative_deadline = READING_SECONDS
            await subscriber.room()
        return not patience.cancelled_caught

    # Catching up

    @contextmanager
    def joining(self, subscriber: Subscriber) -> Iterator[None]:
        """Hold live events back from `subscriber` for the block, which shows it the past. One joins at a time."""
        self._live = [each for each in self._live if each is not subscriber]
        self._changed()
        self._forget_ended_turn()
        self._joining = subscriber
        subscriber.begin()
        try:
            yield
            self.ever_shown = True
        finally:
            self._joining = None
            self._forget_ended_turn()
            # Even after a failed replay, so that a turn under way still has somewhere to go.
            if self.ever_shown and subscriber in self:
                self._live = [*self._live, subscriber]
                for event in self._news.to_show(subscriber, is_guest=subscriber.is_guest):
                    subscriber.show(event)
                self._changed()
            while self._deferred:
                self._deferred.pop(0)()

    def _forget_ended_turn(self) -> None:
        if isinstance(self.snapshot.activity, ev.Idle):
            self.snapshot.forget_turn()

    async def replay(self, subscriber: Subscriber, history: AsyncGenerator[Iterable[ev.Event]]) -> None:
        """Show the stored conversation, up to the turn under way."""
        is_reading = True
        async with aclosing(history):
            async for batch in history:
                events, reached_turn = self.snapshot.before_turn(batch)
                subscriber.replay(events)
                if reached_turn:
                    return
                if is_reading:
                    is_reading = await self._wait_for(subscriber)
                await trio.lowlevel.checkpoint()
