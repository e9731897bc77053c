"""What carries over when a thread's engine is started again: its settings, and after a sleep the look of the thread."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from acptree.actors.session.snapshot import Snapshot
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import RpcError


class Startup:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._under_way = self._quietly = False
        self._chosen = snapshot.options
        self._unshown: ev.Options | None = None
        self._told: set[ev.Notice] = set()  # during starts

    def begin(self, *, quietly: bool) -> None:
        self._under_way, self._quietly, self._chosen, self._unshown = True, quietly, self._snapshot.options, None

    def shows(self, event: ev.Options | ev.Notice) -> bool:
        """A quiet start repeats no notice, and shows no setting before it has been put back."""
        if not self._under_way:
            return True
        if isinstance(event, ev.Options):
            self._unshown = event if self._quietly else None
            return not self._quietly
        repeated = event in self._told
        self._told.add(event)
        return not (self._quietly and repeated)

    async def finish(self, set_option: Callable[[str, str], Awaitable[None]]) -> list[ev.Event]:
        """Give the engine the settings of the one before it, even those that it never stored. Returns what to show."""
        lost = []
        for wanted in self._chosen.options:
            now = self._now(wanted.id)
            if now and now.value != wanted.value and any(choice.value == wanted.value for choice in now.choices):
                with suppress(RpcError):
                    await set_option(wanted.id, wanted.value)
            if self._quietly and (now := self._now(wanted.id)) and now.value != wanted.value:
                lost.append(f"{wanted.name} is now {now.value}, since {wanted.value} is no longer available.")
        self._under_way = False
        return [*filter(None, [self._unshown]), *map(ev.warning, lost)]

    def _now(self, option_id: str) -> ev.Option | None:
        return next((each for each in (self._unshown or self._snapshot.options).options if each.id == option_id), None)
