"""A thread's sandbox as an engine sees it."""

from pathlib import Path
from typing import Protocol

from acptree.protocol.events import ToolCall

NOTE = "[acptree's sandbox]"  # Each note on a command's result begins with this.


class Sandbox(Protocol):
    """It is ready before each start of the engine, and its paths stay the same for as long as the thread is open."""

    @property
    def program(self) -> Path:
        """The program that runs its arguments in the sandbox."""

    @property
    def temporary(self) -> Path:
        """A folder that commands can write, under the same path as it has outside."""

    @property
    def instructions(self) -> str:
        """What the model must know of it."""

    @property
    def forgetting_secrets(self) -> str:
        """A command for a shell in the sandbox, which unsets the secret variables that its profile has set."""

    @property
    def cleaning_profile(self) -> str:
        """The words for a shell outside that take the secrets out of the profile that is named after them."""

    def script(self, name: str, lines: str) -> Path:
        """Write a shell script for the engine to run, which no command can change."""

    async def after(self, *, has_run: bool) -> str | None:
        """Return the note for the result of a call that the gate has allowed, if the sandbox has refused it anything.

        If it `has_run` a command that did not come through `program`, the turn is stopped.
        """

    async def lets_out(self, card: ToolCall) -> bool:
        """Ask the user whether the call on this card may run outside, this once."""
