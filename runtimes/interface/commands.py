"""A slash command that acptree runs itself, for a feature or for an engine."""

from collections.abc import Awaitable, Callable

from attrs import frozen

from acptree.protocol.events import Block, Command
from acptree.runtimes.interface.turn import Turn

Answer = str | tuple[Block, ...]


@frozen
class OwnCommand:
    """A slash command that acptree runs itself.

    `run` returns the answer, or None to have the prompt sent to the engine all the same.
    """

    command: Command
    run: Callable[[Turn], Awaitable[Answer | None]]
    # Most commands are accepted before they run, since they may show cards and ask questions. One that `may_refuse`
    # is accepted only afterwards, so it can still refuse the prompt.
    may_refuse: bool = False
    takes_mentions: bool = False
    listed: bool = True  # whether the slash menu has it
