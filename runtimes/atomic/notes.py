"""Our notes on Atomic's threads. Atomic finds a thread only from inside its project, so we remember which that is."""

import logging
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import attrs

from acptree.protocol.jsonrpc.framing import encode
from acptree.runtimes.discovery.npm import read_object
from acptree.runtimes.interface import is_path
from acptree.runtimes.storage.claims import Claim
from acptree.runtimes.storage.files import file_name, matching, state_folder, write_private

log = logging.getLogger(__name__)


@attrs.frozen
class Note:
    id: str
    cwd: str
    title: str | None = None
    updated: float = 0
    file: str | None = None  # only from an Atomic that keeps its sessions as pi does


class Notes:
    def __init__(self, folder: str | None) -> None:
        self._chosen = folder

    @cached_property
    def _folder(self) -> Path:
        return (Path(self._chosen) if self._chosen else state_folder() / "atomic") / "threads"

    def claim(self, thread_id: str) -> Claim:
        # Not in the chosen folder, which may differ between two adapters that share a thread.
        return Claim(state_folder() / "atomic" / "claims", thread_id)

    def write(self, note: Note) -> None:
        try:
            write_private(self._folder / file_name(note.id, ".json"), encode({"version": 1, **attrs.asdict(note)}))
        except OSError as error:
            log.warning("Could not note thread %s, so it must be loaded after a restart: %s", note.id, error)

    def find(self, thread_id: str) -> Note | None:
        note = _read(self._folder / file_name(thread_id, ".json"))
        return note if note and note.id == thread_id else None

    def all(self) -> list[Note]:
        return list(filter(None, map(_read, matching(self._folder, "*.json"))))

    def delete(self, thread_id: str) -> None:
        with suppress(FileNotFoundError):
            (self._folder / file_name(thread_id, ".json")).unlink()


def _read(path: Path) -> Note | None:
    match read_object(str(path)):
        case {
            "version": 1,
            "id": str(thread_id),
            "cwd": str(cwd),
            "title": str() | None as title,
            "updated": int() | float() as updated,
            "file": str() | None as file,
        } if is_path(cwd + (file or "")) and 0 <= updated < 1e11:
            return Note(thread_id, cwd, title, updated, file)
    return None
