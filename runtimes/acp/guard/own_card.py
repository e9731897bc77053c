"""The card of a question about a call that the agent has not shown."""

import os
from collections.abc import Callable
from typing import Self

from attrs import define, evolve

from acptree.protocol import events as ev


@define
class OwnCard:
    """A context manager that closes the card if it was shown. Without a decision it closes as cancelled."""

    card: ev.ToolCall
    _send: Callable[[ev.ToolCall], None]
    _is_shown: bool = False
    _status: ev.ToolStatus = ev.ToolStatus.CANCELLED

    def __enter__(self) -> Self:
        self.card = evolve(self.card, id=f"request-{os.urandom(6).hex()}")
        return self

    def show(self) -> None:
        self._is_shown = True
        self._send(self.card)

    def decided(self, *, is_allowed: bool) -> None:
        self._status = ev.ToolStatus.COMPLETED if is_allowed else ev.ToolStatus.FAILED

    def __exit__(self, *_: object) -> None:
        if self._is_shown:
            self._send(ev.ToolCall(self.card.id, self._status))
