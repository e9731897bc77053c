"""The session's permission gate as an engine sees it."""

from collections.abc import Callable
from typing import Protocol

from acptree.protocol.calls import Call
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.sandbox import Sandbox

NOT_ALLOWED = "The user did not allow this. Do not try to do it in another way."


class Gate(Protocol):
    """The judge of a thread's tool calls, which lasts as long as the thread is open.

    The session adds the gate's picker to the engine's Options.
    """

    @property
    def mode(self) -> Mode: ...

    @property
    def sandbox(self) -> Sandbox | None:
        """The thread's sandbox, in which the engine must run each command. The gate holds file tools to its policy."""

    @property
    def keeps_mode(self) -> bool:
        """Whether `mode` decides what is asked. If not, the agent's own mode does, and only the rules are ours."""

    @property
    def guarded(self) -> bool:
        """Whether any call might be stopped."""

    async def judge(self, call: Call, before_asking: Callable[[], None] = ...) -> str | None:
        """Return None if the call may run, or else the reason for the model. Cancelling withdraws any question."""

    async def denial(self, call: Call) -> str | None:
        """Return the reason for the model if a deny rule stops the call."""

    async def deny_rules(self) -> list[str]:
        """Return the deny rules as they are written. Raises a Failure if the stored ones cannot be read."""

    async def passes(self, call: Call) -> bool:
        """Return whether `judge` would let the call run without a question."""
