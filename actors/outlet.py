"""Where a session's events go: to the editor that has the thread now, or else into its transcript alone."""

from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing, contextmanager

import trio

from acptree.actors.transcript import Transcript
from acptree.actors.view import View
from acptree.protocol import events as ev

UNSEEN_NOTICES = 20


class Outlet:
    def __init__(self) -> None:
        self.transcript = Transcript()
        self.view: View | None = None
        self.ever_shown = False
        # Called whenever `view` changes.
        self.on_change: Callable[[], None] = lambda: None
        self._unseen: deque[ev.Notice] = deque(maxlen=UNSEEN_NOTICES)
        self._deferred: list[Callable[[], None]] | None = None
        self._room = trio.CancelScope()

    def emit(self, event: ev.Event) -> None:
        if not self.transcript.record(event):
            return
        if self.view:
            self.view.show(event)
        elif isinstance(event, ev.Notice):
            self._unseen.append(event)
        if isinstance(event, ev.Idle) and self._deferred is None:
            self.transcript.forget_turn()

    def then(self, answer: Callable[[], None]) -> None:
        """Send a response once the editor has every update so far: now, unless a replay is under way."""
        if self._deferred is None:
            answer()
        else:
            self._deferred.append(answer)

    @property
    def blocked(self) -> bool:
        return self.view is not None and self.view.peer.outbox.full

    async def room(self) -> None:
        """Wait until the editor has caught up, or has given way to another."""
        if self.view:
            with trio.CancelScope() as self._room:
                await self.view.peer.outbox.room()

    def switch(self, view: View | None) -> None:
        for each in filter(None, (self.view, view)):
            each.current = each is view
        self.view = view
        self._room.cancel()
        while view and self._unseen:
            view.show(self._unseen.popleft())
        self.on_change()

    @contextmanager
    def attaching(self, view: View) -> Iterator[None]:
        """Hand the thread to `view`. Live events are only recorded during the block, which must `catch_up` last."""
        if self.view and self.view.peer is not view.peer:
            self.view.show(
                ev.Notice("This thread was opened in another editor, and goes on there.", ev.Severity.WARNING)
            )
        self.switch(None)
        if isinstance(self.transcript.activity, ev.Idle):
            self.transcript.forget_turn()
        self._deferred = []
        try:
            yield
            self.ever_shown = True
        finally:
            # Even after a failed replay, so that a turn under way still has somewhere to go.
            if self.ever_shown:
                self.switch(view)
            deferred, self._deferred = self._deferred, None
            for answer in deferred:
                answer()

    async def replay(self, view: View, history: AsyncGenerator[Iterable[ev.Event]]) -> None:
        """Show the stored conversation, up to the turn under way."""
        async with aclosing(history):
            async for batch in history:
                events, reached_turn = self.transcript.before_turn(batch)
                view.replay(events)
                if reached_turn:
                    return
                await view.peer.outbox.room()
                await trio.lowlevel.checkpoint()

    def catch_up(self, view: View, *, replayed: bool) -> None:
        """Show the turn under way, or to an editor that wants no history just the tool calls that it will hear of."""
        view.replay(self.transcript.turn if replayed else self.transcript.open_calls.values())
        if isinstance(self.transcript.activity, ev.Idle):
            self.transcript.forget_turn()
