"""Stopping a turn in which a call has run that a guard should have stopped."""

from collections.abc import Awaitable, Callable

from attrs import Factory, define

from acptree.protocol.events import ToolCall
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.text import coded
from acptree.runtimes.interface.session import Halted, Session
from acptree.supervision.watched import Watched

RAN_UNASKED = "{} has run {} without acptree's consent, so its turn was stopped. Check what that call has done."


@define
class UnaskedCalls:
    """The checks of calls that an engine has run by itself. They run beside its reader, which must not wait."""

    _session: Session
    _title: str
    _pending: int = 0
    _changes: Watched = Factory(Watched)

    @property
    def is_checking(self) -> bool:
        return self._pending > 0

    def check(self, card: ToolCall, was_allowed: Callable[[], Awaitable[bool]]) -> None:
        """Stop the turn, unless it turns out that the call on `card` was allowed."""

        async def run() -> None:
            try:
                if not await was_allowed():
                    what = coded(card.title or "a tool call", 300)
                    self._session.send(Halted(Failure("unguarded", RAN_UNASKED.format(self._title, what))))
            except Failure as failure:
                self._session.send(Halted(failure))
            finally:
                self._pending -= 1
                self._changes.changed()

        self._pending += 1
        self._session.actor.beside(run)

    async def checked(self) -> None:
        """Wait until every call so far has been checked."""
        await self._changes.until(lambda: not self._pending)
