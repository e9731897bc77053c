"""The project's files and the stored conversation, where an engine and its session work on them together."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

# The variable that names the threads for which an acptree works as a delegate, so that their undo covers its work.
CALLERS = "ACPTREE_CALLERS"


class Written(NamedTuple):
    """What a file was for the user, and what it has become."""

    before: str | None
    after: str


class Excerpt(NamedTuple):
    """How much of a file a read shows to the model."""

    first_line: int
    lines: int
    size: int

    def is_all_of(self, text: str) -> bool:
        return self.first_line <= 1 and len(text) <= self.size and text.count("\n", 0, -1) < self.lines


class Files(Protocol):
    """The session's side. Paths are absolute, and `call` is any id. A Failure that these raise is for the model."""

    @property
    def author(self) -> str:
        """The thread's name in the journal."""

    async def begin_command(self, call: str, title: str, shell: tuple[str, str] | None = None) -> None:
        """Await this just before a call that may change any file. `shell` has its command line and its folder."""

    def command(self, title: str) -> AbstractAsyncContextManager[None]:
        """The same, for a block."""

    async def begin_hooks(self, call: str, *, last: bool) -> None:
        """Await this before the user's hooks run. They may change the edited files, and the `last` of a turn any."""

    async def begin_edit(self, call: str, paths: Sequence[str], *, whole: bool, routed: bool) -> None:
        """Await this just before a tool changes these files on the disk, or through `write` if it may be `routed`.

        `whole` says that it replaces its files, whatever they hold.
        """

    async def end(self, call: str, path: str | None = None) -> None:
        """Await this as soon as a call has ended, or its write of `path` has, even if it was refused."""

    async def saw(self, paths: Sequence[str], shown: Excerpt) -> None:
        """The model is about to read these files from the disk."""

    async def unsaved(self, path: str) -> str | None:
        """The file's text, if the editor has another than the disk."""

    async def read(self, call: str, path: str, shown: Excerpt | None) -> str | None:
        """Like `unsaved`, for a tool. A read that is not `shown` is an edit's, and locks the file until `end`."""

    async def write(self, call: str, path: str, text: str, *, edited: bool = False) -> Written | None:
        """None if it is for the engine to write to the disk, and then to call `end`."""


class StoredPrompt(NamedTuple):
    id: str
    time: float
    title: str
    acted: bool = False  # whether its turn called a tool that may change files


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
