"""Keeping a message's reads, edits and shell commands in their order, although the engine starts them all at once."""

from collections.abc import Collection
from itertools import takewhile

import trio

from acptree.protocol.events import ToolKind
from acptree.supervision.watched import Watched

# An edit ends when the editor has saved it. A command may run for hours, so an edit waits only for a brief one.
EDIT_SECONDS = 30
COMMAND_SECONDS = 2


class CallOrder:
    def __init__(self) -> None:
        self._open: dict[str, ToolKind] = {}  # in the order in which the calls were made
        self._begun: set[str] = set()
        self._ends = Watched()

    def expect(self, call: str, kind: ToolKind) -> None:
        """Give a call its place. An edit may queue in the engine, and so reach `begin` after a later call."""
        self._open.setdefault(call, kind)

    async def begin(self, call: str, kind: ToolKind) -> None:
        """Have an edit wait for the earlier commands, and a command or a read for the earlier edits."""
        if call in self._begun:
            return
        self.expect(call, kind)
        self._begun.add(call)
        if kind is not ToolKind.EDIT:
            await self._wait_for_edits_before(call)
            return
        commands = self._before(call, ToolKind.EXECUTE)
        if commands:
            await self._wait_for_edits_before(commands[-1])  # Until then, that command has not begun.
            await self._wait_for(commands, COMMAND_SECONDS)

    def _before(self, call: str, kind: ToolKind) -> list[str]:
        return [each for each in takewhile(lambda other: other != call, self._open) if self._open[each] is kind]

    async def _wait_for_edits_before(self, call: str) -> None:
        for edit in self._before(call, ToolKind.EDIT):
            await self._wait_for([edit], EDIT_SECONDS)

    async def _wait_for(self, calls: Collection[str], seconds: float) -> None:
        with trio.move_on_after(seconds):
            await self._ends.until(lambda: self._open.keys().isdisjoint(calls))

    def end(self, call: str) -> None:
        self._open.pop(call, None)
        self._begun.discard(call)
        self._ends.changed()

    def end_all(self) -> None:
        self._open.clear()
        self._begun.clear()
        self._ends.changed()
