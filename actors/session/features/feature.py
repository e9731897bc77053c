"""The one interface between a session and each of its features."""

from collections.abc import Sequence

from acptree.actors.session.states import State
from acptree.actors.session.thread import Thread
from acptree.protocol import events as ev
from acptree.runtimes.interface.commands import OwnCommand
from acptree.runtimes.interface.turn import Turn


class Feature:
    """A feature overrides what it needs. It shows things through `thread.subscribers`, and acts by `thread.send`."""

    def __init__(self, thread: Thread) -> None:
        self.thread = thread

    @property
    def commands(self) -> Sequence[OwnCommand]:
        """Its slash commands, which give way to the engine's and the user's."""
        return ()

    def turn_began(self) -> None:
        """A turn has begun, whether or not a prompt began it."""

    async def before_prompt(self, turn: Turn) -> None:
        """The engine is about to get a prompt. Raising a Failure refuses it."""

    def event_passes(self, event: ev.Event) -> Sequence[ev.Event]:
        """Return what is to be shown of an event, which the snapshot does not have yet. Tokens do not pass here."""
        return (event,)

    async def turn_ends(self, outcome: ev.Outcome) -> None:
        """The engine's part in a turn is over, and the answer waits for this. It is left out if the engine has died."""

    def turn_ended(self) -> None:
        """A turn is over, however it ended."""

    def changed(self, before: State) -> None:
        """The thread's state or its open questions have changed."""

    async def close(self) -> None:
        """The thread is closing, and its engine has gone."""
