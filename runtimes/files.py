"""The project's files and the stored conversation, where an engine and its session work on them together."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Written(NamedTuple):
    """What a file was for the user, and what it has become."""

    before: str | None
    after: str


class Files(Protocol):
    """The session's side. Paths are absolute. A Failure that these raise is for the model."""

    async def before_call(self, reads: Sequence[str] = (), writes: Sequence[str] = (), *, whole: bool = False) -> None:
        """Await this before a call that works on the disk by itself, with the files that it is known to touch.

        Unless it `reads`, it may change anything. `whole` says that it replaces its files, whatever they hold.
        """

    async def unsaved(self, path: str) -> str | None:
        """The file's text, if the editor has another than the disk."""

    async def read(self, path: str, *, to_edit: bool = False) -> str | None:
        """Like `unsaved`, for a read that the model sees, or else one that an edit builds on."""

    async def write(self, path: str, text: str, *, edited: bool = False) -> Written | None:
        """None if it is for the engine to write to the disk."""


class StoredPrompt(NamedTuple):
    id: str
    time: float
    title: str


class Conversation(Protocol):
    """The engine's side, if its conversation can go back and be copied."""

    async def prompts(self) -> list[StoredPrompt]:
        """Those that the model sees now, oldest first."""

    async def place(self) -> str:
        """Where the conversation stands, for `go_to`."""

    async def go_to(self, place: str) -> None:
        """To a place, or to just before the prompt with that id. What followed stays stored."""

    async def copy(self, title: str) -> str:
        """The id of a new stored thread that has the conversation so far."""
