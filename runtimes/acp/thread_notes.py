"""What ACP v2 demands of a stored thread, and an agent that speaks v1 may not tell: that it exists, and its prompts."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from acptree.protocol.events import ThreadInfo
from acptree.protocol.json_files import read_object, read_record
from acptree.protocol.jsonrpc.framing import encode
from acptree.protocol.structure import lenient
from acptree.runtimes.interface.workspace import same_folder
from acptree.state import writes
from acptree.state.files import file_name, matching, write_private


@attrs.frozen
class Note:
    id: str = ""
    cwd: str = ""
    title: str | None = None
    updated: float = 0
    prompts: tuple[int, ...] = ()  # the digest of each, by which a replay is divided into messages
    cost: float | None = None  # in US dollars, through all its processes
    reported: float = 0  # the agent's own latest figure, which may begin at zero in each process
    used: int = 0  # tokens of its context
    size: int = 0
    alias: str | None = None  # the agent's id for the thread, if that is not ours
    choices: dict[str, str] = attrs.Factory(dict)  # the options that the user has chosen, as they last stood


@attrs.frozen
class ThreadNotes:
    """The notes on one agent's threads. A thread has a note from its first prompt on."""

    folder: Path

    def _file(self, thread_id: str) -> Path:
        return self.folder / file_name(thread_id, ".json")

    def read(self, thread_id: str) -> Note:
        return lenient(Note, read_record(str(self._file(thread_id))))

    def keep(self, note: Note) -> None:
        data = encode({"version": 1, **attrs.asdict(note), "updated": time.time()})
        writes.soon(note.id, lambda: write_private(self._file(note.id), data))

    def delete(self, thread_id: str) -> None:
        writes.soon(thread_id, lambda: self._file(thread_id).unlink(missing_ok=True))

    def threads(self, cwd: str | None) -> list[ThreadInfo]:
        """Return the noted threads, newest first. This blocks."""
        notes = [lenient(Note, read_object(str(file))) for file in matching(self.folder, "*.json")]
        notes = [note for note in notes if note.id and (cwd is None or same_folder(cwd, note.cwd))]
        notes.sort(key=lambda note: -note.updated)
        return [ThreadInfo(note.id, note.cwd, note.title, note.updated) for note in notes]


@attrs.define
class KeptNote:
    """The note of one open thread. Without `notes` it is only in memory."""

    now: Note
    _notes: ThreadNotes | None
    _thread_id: Callable[[], str | None]
    _cwd: str

    def keep(self, **changes: Any) -> None:
        self.now = attrs.evolve(self.now, id=self._thread_id() or "", cwd=self._cwd, **changes)
        if self._notes and self.now.id and self.now.prompts:
            self._notes.keep(self.now)
