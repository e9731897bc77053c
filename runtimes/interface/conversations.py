"""An engine's stored conversations, for an engine whose files can be read without a process of its own."""

from collections.abc import Iterable
from typing import Protocol

from acptree.protocol.conversation import Entry
from acptree.protocol.events import ThreadInfo


class Conversations(Protocol):
    """The methods block."""

    def thread(self, thread_id: str) -> ThreadInfo | None: ...

    def read(self, thread_id: str) -> list[Entry]:
        """Return a conversation as a load would show it."""

    def files(self) -> Iterable[str]:
        """Return the files of all threads. Each has one record to a line, in JSON."""

    def said_in(self, line: bytes) -> Iterable[Entry]:
        """Return what the user or the agent says in one record."""

    def thread_in(self, file: str) -> ThreadInfo | None: ...
