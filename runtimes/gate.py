"""The session's permission gate as an engine sees it, and the description of a call that it judges."""

from collections.abc import Callable
from typing import Protocol

from attrs import frozen

from acptree.protocol.events import Diff, ToolCall
from acptree.runtimes.permission_modes import Mode


@frozen
class Call:
    """A tool call in no engine's terms. Whatever an engine leaves out counts against the call."""

    name: str
    card: ToolCall  # what the user is shown
    harmless: bool = False  # it is known to change nothing
    command: str | None = None  # what it gives to a shell
    writes: tuple[str, ...] = ()  # the absolute paths that it is known to change
    # Whatever else decides what it does. "Allow for this thread" covers calls with the same name, command and scope.
    scope: tuple[str, ...] = ()
    unguardable: str | None = None  # why it may run only with full access
    # These two may read the disk, so they are called off the event loop, and only when needed. The first says whether
    # it only changes ordinary files of the workspace, however the engine may read their paths.
    edits_workspace: Callable[[], bool] = lambda: False
    preview: Callable[[], tuple[str | Diff, ...]] = tuple


class Gate(Protocol):
    """It lasts as long as the thread is open. The session adds its picker to the engine's Options."""

    @property
    def mode(self) -> Mode: ...

    @property
    def guarded(self) -> bool:
        """Whether any call might be stopped."""

    async def judge(self, call: Call, before_asking: Callable[[], None] = ...) -> str | None:
        """None if the call may run, or else the reason for the model. Cancelling withdraws any question."""
