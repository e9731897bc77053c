"""Keeping a message's shell commands and edits apart, since an edit writes back a text that it read earlier."""

import trio

from acptree.supervision.watched import Watched

# An edit ends when the editor has saved it. A command may run for hours, so an edit waits only for a brief one.
EDIT_SECONDS = 30
COMMAND_SECONDS = 2


class CallOrder:
    def __init__(self) -> None:
        self._open: dict[str, bool] = {}  # by call, whether it is an edit
        self._ends = Watched()

    async def begin(self, call: str, *, is_edit: bool) -> None:
        """Wait for the earlier calls of the other kind."""
        if call in self._open:
            return
        earlier = {each for each, kind in self._open.items() if kind != is_edit}
        self._open[call] = is_edit
        if earlier:
            with trio.move_on_after(COMMAND_SECONDS if is_edit else EDIT_SECONDS):
                await self._ends.until(lambda: earlier.isdisjoint(self._open))

    def end(self, call: str) -> None:
        self._open.pop(call, None)
        self._ends.changed()

    def end_all(self) -> None:
        self._open.clear()
        self._ends.changed()
