"""Who sees a thread, and which of them controls it."""

from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, Protocol

import attrs
import trio

from acptree.actors.session.snapshot import Snapshot
from acptree.protocol import events as ev
from acptree.protocol.questions import Form, Permission
from acptree.protocol.transport.lines import HIGH_WATER_BYTES
from acptree.runtimes.interface.session import Client

UNSEEN_NOTICES = 20
# The engine waits for the controller alone, so another subscriber that falls this far behind is dropped.
MOST_BEHIND = 32 * HIGH_WATER_BYTES

DISPLACED = "This thread was opened in another editor, which now controls it. Send a prompt to take it back."
DROPPED = "This editor fell too far behind the thread, and no longer follows it. Load it again."


class EditorFiles(Protocol):
    """Files as an editor on this machine has them. Both raise RpcError or Disconnected."""

    @property
    def reloads(self) -> bool:
        """Whether it is known to reload every clean buffer, so that one which differs has been typed in."""

    async def read_text(self, path: str) -> str: ...

    async def write_text(self, path: str, text: str) -> None: ...


class Subscriber(Client, Protocol):
    """An editor's view of one thread, or a delegate's caller."""

    @property
    def has_forms(self) -> bool: ...

    @property
    def files(self) -> EditorFiles | None: ...

    @property
    def behind(self) -> int:
        """The bytes that it has been given and has not taken yet."""

    def begin(self) -> None:
        """It is about to be shown the thread afresh."""

    def end(self) -> None:
        """It is shown nothing more, unless it begins again."""

    def show(self, event: ev.Event) -> None: ...

    def replay(self, events: Iterable[ev.Event]) -> None: ...

    async def room(self) -> None:
        """Wait until it is no longer far behind."""

    async def ask(self, question: Permission | Form) -> Any:
        """The option id or the form's answers; None unless they are clear. Raises Disconnected."""


class Subscribers:
    """All see the updates. The one that last loaded or prompted the thread is its controller, unless it is a guest.

    A guest is the user at a terminal, who may prompt and cancel without taking the thread from its editor.
    """

    def __init__(self) -> None:
        self.snapshot = Snapshot()
        self.ever_shown = False
        self.guests: list[Subscriber] = []
        self._all: list[Subscriber] = []  # the controller is last
        self._live: list[Subscriber] = []  # those that have caught up
        self._unseen: deque[ev.Event] = deque(maxlen=UNSEEN_NOTICES)
        self._joining: Subscriber | None = None
        self._deferred: list[Callable[[], None]] = []
        self._in_control: dict[trio.CancelScope, Subscriber | None] = {}

    # Who is there

    def __contains__(self, subscriber: object) -> bool:
        return subscriber in self._all or subscriber in self.guests

    def __len__(self) -> int:
        """Guests do not count."""
        return len(self._all)

    @property
    def controller(self) -> Subscriber | None:
        return self._all[-1] if self._all else None

    @property
    def listening_controller(self) -> Subscriber | None:
        return self._all[-1] if self._all and self._all[-1] in self._live else None

    def obeys(self, subscriber: Subscriber | None) -> bool:
        """Whether this one may cancel or close the thread. Anybody may, if all its subscribers have gone."""
        return self.controller in (None, subscriber) or subscriber in self.guests

    def invite(self, guest: Subscriber) -> None:
        if guest not in self.guests:
            self.guests = [*self.guests, guest]

    def give_control(self, subscriber: Subscriber) -> None:
        if subscriber is not self.controller and subscriber not in self.guests:
            if self.listening_controller:
                self.listening_controller.show(ev.warning(DISPLACED))
            self._all = [*(each for each in self._all if each is not subscriber), subscriber]
            self._changed()

    def remove(self, subscriber: Subscriber) -> None:
        """If it was the controller, the one before it is again."""
        self._all = [each for each in self._all if each is not subscriber]
        self.guests = [each for each in self.guests if each is not subscriber]
        self._live = [each for each in self._live if each is not subscriber]
        subscriber.end()
        self._changed()

    def remove_all(self, farewell: str | None) -> None:
        """`farewell` is for the controller, if it has not closed the thread itself."""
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
        elif isinstance(event, ev.Notice) and not self.listening_controller:
            # Whoever comes later would find it neither in the history nor in the snapshot.
            self._unseen.append(event)

    def relay(self, event: ev.Relayed) -> None:
        """Show an ACP agent's update as it came, and remember what it means."""
        for meaning in event.meaning:
            self.snapshot.record(meaning)
        for subscriber in self._live:
            subscriber.show(event)
        if not self.listening_controller and all(isinstance(each, ev.Notice) for each in event.meaning):
            self._unseen.append(event)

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
        """Whether the engine should wait for `room`. Drops the other subscribers that are too far behind."""
        for subscriber in self._live if len(self._live) > 1 or self.guests else ():
            if subscriber is not self.controller and subscriber.behind > MOST_BEHIND:
                subscriber.show(ev.Notice(DROPPED, ev.Severity.WARNING))
                self.remove(subscriber)
        controller = self.listening_controller
        return controller is not None and controller.behind > HIGH_WATER_BYTES

    async def room(self) -> None:
        """Wait until the controller has caught up, or has given way to another."""
        with self.while_in_control() as controller:
            if controller:
                await controller.room()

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
                while self._unseen and subscriber not in self.guests:
                    subscriber.show(self._unseen.popleft())
                self._changed()
            while self._deferred:
                self._deferred.pop(0)()

    def _forget_ended_turn(self) -> None:
        if isinstance(self.snapshot.activity, ev.Idle):
            self.snapshot.forget_turn()

    async def replay(self, subscriber: Subscriber, history: AsyncGenerator[Iterable[ev.Event]]) -> None:
        """Show the stored conversation, up to the turn under way."""
        async with aclosing(history):
            async for batch in history:
                events, reached_turn = self.snapshot.before_turn(batch)
                subscriber.replay(events)
                if reached_turn:
                    return
                await subscriber.room()
                await trio.lowlevel.checkpoint()
