"""/fork, for an engine whose conversation can be copied."""

from collections.abc import Sequence
from functools import partial

from attrs import evolve

from acptree.actors.session.features.feature import Feature
from acptree.protocol import events as ev
from acptree.protocol.text import fenced
from acptree.runtimes.interface.commands import OwnCommand
from acptree.runtimes.interface.files import Conversation
from acptree.runtimes.interface.turn import Turn
from acptree.supervision.blocking import off_loop

FORK = ev.Command("fork", "Copy this conversation into a new thread", "name")


class Fork(Feature):
    @property
    def commands(self) -> Sequence[OwnCommand]:
        conversation = self.thread.engine.conversation
        return [OwnCommand(FORK, partial(self._fork, conversation))] if conversation else []

    async def _fork(self, conversation: Conversation, turn: Turn) -> str:
        prompts = await conversation.prompts()
        if not prompts:
            return "There is nothing to fork yet."
        title = " ".join(turn.argument.split()) or f"Fork of: {prompts[0].title}"
        copy = await conversation.copy(title)
        stored = self.thread.stored
        await off_loop(stored.copy_to, evolve(stored, id=copy))
        return (
            f"The conversation so far is now also thread `{copy}`. Your editor's history has it as:\n\n{fenced(title)}"
        )
