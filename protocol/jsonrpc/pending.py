"""Requests of ours that are waiting for their responses, whatever the wire format."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import trio


class Disconnected(Exception):
    """The other side went away before it answered."""


class Awaited:
    """An answer that will be given once. One that is an exception is raised."""

    def __init__(self) -> None:
        self.done = trio.Event()
        self._outcome: Any = None

    def give(self, outcome: Any) -> None:
        self._outcome = outcome
        self.done.set()

    async def result(self) -> Any:
        await self.done.wait()
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome


class Call(Awaited):
    def __init__(self, call_id: int, on_response: Callable[[Any], None] | None) -> None:
        super().__init__()
        self.id = call_id
        self.on_response = on_response


class PendingCalls:
    def __init__(self) -> None:
        self._ids = itertools.count(1)
        self._waiting: dict[object, Call] = {}
        self._closed = False

    @contextmanager
    def open(self, on_response: Callable[[Any], None] | None = None) -> Iterator[Call]:
        """A call with a fresh id, forgotten after the block.

        `on_response` runs in the reader, so it sees a good response in its true place among the other messages.
        """
        if self._closed:
            raise Disconnected
        call = Call(next(self._ids), on_response)
        self._waiting[call.id] = call
        try:
            yield call
        finally:
            self._waiting.pop(call.id, None)

    def settle(self, call_id: object, outcome: Any) -> bool:
        """Give a call its result or exception. False if nobody is waiting for it."""
        call = self._waiting.pop(call_id, None) if type(call_id) is int else None
        if call is None:
            return False
        call.give(outcome)
        if call.on_response and not isinstance(outcome, Exception):
            call.on_response(outcome)
        return True

    def close(self) -> None:
        self._closed = True
        for call_id in list(self._waiting):
            self.settle(call_id, Disconnected())
