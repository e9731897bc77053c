"""The project's files and the stored conversation, where an engine and its session work on them together."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from acptree.protocol.events import ToolKind

# The variable that names the threads for which an acptree works as a delegate, so that their undo covers its work.
CALLERS = "ACPTREE_CALLERS"
# No read shows more than this, so a longer line cannot be read.
MOST_READ_BYTES = 50 * 1024


class Written(NamedTuple):
    """A file's text before a write, as the user saw it, and after it."""

    before: str | None
    after: str


class Excerpt(NamedTuple):
    """How much of a file a read shows to the model."""

    first_line: int
    lines: int
    size: int  # in bytes of UTF-8

    def lines_of(self, text: str) -> tuple[range, int]:
        """Return the indexes of a text's lines that are certain to be shown, and how many lines it has."""
        lines = text.removesuffix("\n").split("\n")
        first = max(self.first_line, 1) - 1
        asked_for = lines[first : first + max(self.lines, 0)]
        count = "\n".join([*asked_for, ""]).encode(errors="replace").count(b"\n", 0, self.size)
        return range(first, first + count), len(lines)


class Files(Protocol):
    """The project's files, as the session offers them to its engine.

    Paths are absolute, and `call` is any id. A Failure that these methods raise is meant for the model.
    """

    @property
    def author(self) -> str:
        """The thread's name in the journal."""

    def started(self, call: str, kind: ToolKind) -> None:
        """Report a read, an edit or a shell command as the engine starts it, in the order of the model's message."""

    async def wait_for_earlier(self, call: str, kind: ToolKind) -> None:
        """Wait for the earlier calls whose work this one must see. The other methods do that by themselves."""

    def returned(self, call: str) -> None:
        """Report that a call which has `started` is over, whether or not it came to any file."""

    async def begin_command(self, call: str, title: str, shell: tuple[str, str] | None = None) -> None:
        """Announce a call that may change any file, just before it runs. `shell` has its command line and folder."""

    def command(self, title: str) -> AbstractAsyncContextManager[None]:
        """Announce a command as `begin_command` does, and end it after the block."""

    async def begin_hooks(self, call: str, *, last: bool) -> None:
        """Announce the user's hooks before they run.

        They may change the edited files, and the `last` hooks of a turn may change any file.
        """

    async def begin_edit(self, call: str, paths: Sequence[str], *, whole: bool, routed: bool) -> None:
        """Announce that a tool is about to change these files on the disk, or through `write` if it may be `routed`.

        `whole` says that the tool replaces its files, whatever they hold.
        """

    def reset_edit_hook(self) -> bool:
        """Say that a new process is not yet known to call `before_edit`. Return whether that would be of any use."""

    def expect_edit_hook(self) -> None:
        """Say that an engine whose cards are followed is known to call `before_edit`."""

    def watch_for_stop(self) -> Callable[[], bool]:
        """Return a function that says whether a turn has been in the course of stopping at any time from now on."""

    async def before_edit(self, call: str, tool: str, paths: Sequence[str]) -> None:
        """Have these files copied while a tool waits to edit them. `call` is the id of its card, which ends it."""

    def after_edit(self, call: str, paths: Sequence[str]) -> None:
        """Report the files that such a tool has edited. A hook of the user's may have sent it to other ones."""

    async def end(self, call: str, path: str | None = None) -> None:
        """Report at once that a call has ended, or that its write of `path` has, even if it was refused."""

    async def saw(self, call: str, paths: Sequence[str], shown: Excerpt) -> None:
        """Report that the model is about to read these files from the disk."""

    def read_gave(self, call: str, text: str) -> None:
        """Report the result of a read, as the model gets it."""

    async def unsaved(self, path: str) -> str | None:
        """Return the file's text in the editor, or None unless that differs from the text on the disk."""

    async def read(self, call: str, path: str, shown: Excerpt | None) -> str | None:
        """Return what `unsaved` does, for a tool.

        A read that is not `shown` belongs to an edit, and locks the file until `end`.
        """

    async def write(self, call: str, path: str, text: str, *, edited: bool = False) -> Written | None:
        """Write a file through the editor. Return None if the engine is to write to the disk, and then call `end`."""


class StoredPrompt(NamedTuple):
    id: str
    time: float
    title: str
    acted: bool = False  # whether its turn called a tool that may change files


class Conversation(Protocol):
    """The stored conversation of an engine that can go back in it and copy it."""

    async def prompts(self) -> list[StoredPrompt]:
        """Return the prompts that the model sees now, oldest first."""

    async def place(self) -> str:
        """Return the place where the conversation stands, for `go_to`."""

    async def go_to(self, place: str) -> None:
        """Move the conversation to a place, or to just before the prompt with that id. What followed stays stored."""

    async def copy(self, title: str) -> str:
        """Store a new thread that has the conversation so far, and return its id."""
