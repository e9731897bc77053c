"""One prompt, as an engine is given it."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Protocol

from attrs import Factory, evolve, frozen

from acptree.protocol.events import Block, Notice, Severity
from acptree.runtimes.interface.prompt_text import SlashCommand, prompt_text, slash_command
from acptree.runtimes.interface.workspace import Original

# An engine stores our remarks as a part of the user's prompt, where these lines tell them apart. What the editor has
# attached may follow them.
_REMARKS_BEGIN = "[Notes from acptree]"
_REMARKS_END = "[End of acptree's notes]"
_REMARKS = re.compile(rf"(?:\A|\n\n?){re.escape(_REMARKS_BEGIN)}\n.*?(?:\n{re.escape(_REMARKS_END)}|\Z)", re.DOTALL)


def without_remarks(stored: str) -> str:
    """Return the text of a stored prompt without what `Turn.with_remarks` has added."""
    return _REMARKS.sub("", stored)


class NotWanted(Exception):
    """The prompt must not be written: its turn was cancelled, or it has been written before."""


class Remark(NamedTuple):
    """Words of ours that the model is to read with the next prompt."""

    text: str
    told: Callable[[], object]  # called once the engine may have seen it


class PromptRecord(Protocol):
    """What the session knows of a prompt."""

    @property
    def id(self) -> str: ...

    @property
    def written(self) -> bool: ...

    @property
    def message_id(self) -> str | None: ...

    @property
    def stopped(self) -> bool: ...


@frozen(eq=False)
class Turn:
    """One prompt on its way through an engine, which reports what becomes of it. The session decides."""

    content: tuple[Block, ...]
    _record: PromptRecord
    # Call this just before writing the prompt, with no `await` in between. Until then a cancel simply cancels
    # `Engine.prompt`. It raises if the prompt must not be written.
    deliver: Callable[[], None]
    # Call this if the engine has surely not kept the prompt, which may then be delivered again.
    refuse: Callable[[], None]
    # Call this once the prompt is in the conversation, with the id that it has in history, if any.
    accept: Callable[[str | None], None]
    original: Original = Factory(Original)
    literal: bool = False  # it is no command of the session's, whatever it says
    is_of_a_run: bool = False  # `acptree run` waits for it, so its outcome must cover all the work that it starts

    @property
    def id(self) -> str:
        """Its message id, unless `accept` is given another."""
        return self._record.id

    @property
    def delivered(self) -> bool:
        """Whether the engine may have seen the prompt."""
        return self._record.written

    @property
    def accepted(self) -> bool:
        return self._record.message_id is not None

    @property
    def cancelled(self) -> bool:
        return self._record.stopped

    @property
    def text(self) -> str:
        return prompt_text(tuple(block for block in self.content if isinstance(block, str)))

    @property
    def command(self) -> tuple[str, str] | None:
        """The name and argument of a slash command, in a prompt of text alone."""
        return self.command_with_mentions if all(isinstance(block, str) for block in self.content) else None

    @property
    def command_with_mentions(self) -> tuple[str, str] | None:
        """The name and argument of a slash command in any prompt. A later mention is in the argument, as an address."""
        return (self.typed.name, self.typed.argument) if self.typed and not self.literal else None

    @cached_property
    def typed(self) -> SlashCommand | None:
        """The slash command as it was typed, even if the prompt is `literal`."""
        return slash_command(self.content)

    @property
    def argument(self) -> str:
        return self.typed.argument if self.typed else ""

    def with_remarks(self, *remarks: str) -> "Turn":
        """Return the same prompt, with our remarks for the model at its end."""
        if not remarks:
            return self
        text = "\n\n" + "\n".join((_REMARKS_BEGIN, "\n\n".join(remarks), _REMARKS_END))
        params = self.original.params
        if "prompt" in params:
            params = params | {"prompt": [*params["prompt"], {"type": "text", "text": text}]}
        return evolve(self, content=(*self.content, text), original=evolve(self.original, params=params))

    def left_behind(self) -> list[Notice]:
        """Return a warning if the editor put text before this command, which the model never sees."""
        found = self.typed
        if not (found and any(isinstance(block, str) for block in found.attached)):
            return []
        return [Notice(f"The text that came before /{found.name} was not sent to the model.", Severity.WARNING)]
