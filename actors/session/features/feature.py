"""The one interface between a session and each of its features."""

from collections.abc import Sequence

from acptree.actors.session.states import State
from acptree.actors.session.thread import Thread
from acptree.protocol import events as ev
from acptree.runtimes.interface.commands import OwnCommand
from acptree.runtimes.interface.turn import Turn


class Feature:
    """The base class of features, each of which overrides the methods that it needs.

    A feature shows things through `thread.subscribers`, and acts through `thread.send`.
    """

    def __init__(self, thread: Thread) -> None:
        self.thread = thread

    @property
    def commands(self) -> Sequence[OwnCommand]:
        """The feature's slash commands, which give way to the engine's and the user's."""
        return ()

    async def before_start(self) -> None:
        """Prepare for a start of the engine, as part of that life of its actor. Raise a Failure to fail the start."""

    def turn_began(self) -> None:
        """React to the beginning of a turn, whether or not a prompt began it."""

    async def before_prompt(self, turn: Turn) -> None:
        """Prepare for a prompt that the engine is about to get. Raise a Failure to refuse the prompt."""

    async def follow_up(self, turn: Turn) -> str | None:
        """Return a further prompt for the turn that the engine has just answered. Raise a Failure to fail the turn."""
        return None

    def event_passes(self, event: ev.Event) -> Sequence[ev.Event]:
        """Return what is to be shown of an event, which the snapshot does not have yet. Tokens do not pass here."""
        return (event,)

    async def turn_ends(self, outcome: ev.Outcome) -> None:
        """Do the feature's part in a turn, once the engine's part is over.

        The prompt's answer waits for this method, which is not called if the engine has died.
        """

    def turn_ended(self) -> None:
        """React to the end of a turn, however it ended."""

    def changed(self, before: State) -> None:
        """React to a change in the thread's state or in its open questions."""

    async def close(self) -> None:
        """Clean up as the thread closes. Its engine has already gone."""
