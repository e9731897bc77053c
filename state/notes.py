"""Our notes on an engine's stored threads."""

import random
import time
from contextlib import suppress
from pathlib import Path

import attrs

from acptree.protocol.json_files import read_record
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import encode
from acptree.protocol.structure import Misshapen, strict
from acptree.protocol.text import is_path
from acptree.state.claims import Claim
from acptree.state.files import exists, file_name, matching, passing_over_unreadable, scan, state_folder, write_private
from acptree.state.thread_state import Kind, ThreadState

# An editor may load a thread that never had a prompt, as when it opens its last window again.
UNUSED_SECONDS = 7 * 86400
# Each pruning looks at this many notes, so that it costs the same however many threads there are.
PRUNED_AT_ONCE = 64


@attrs.frozen
class Note:
    """What an engine cannot tell us of a thread from its id alone, or before it has saved it."""

    id: str
    cwd: str
    file: str = ""  # empty for an engine that keeps its threads in a database
    title: str | None = None
    updated: float = 0
    unused: bool = False  # whether it is known never to have had a prompt
    leaf: str | None = None  # the entry of `file` at which the thread stood after its last turn here
    working: bool = False  # whether a turn has begun here since then
    choices: dict[str, str] = attrs.Factory(dict)  # the options that it has chosen, as they stood at `leaf`

    @property
    def saved(self) -> bool:
        """Whether the thread has a file. Raises OSError if the system cannot say."""
        try:
            return exists(self.file)
        except PermissionError:
            if self.leaf:
                raise
            return False  # No turn was ever seen in it. An engine in a container names files that are not ours to see.


class Notes:
    """The notes of one kind, which are under `root` or else under the engine's part of the state folder."""

    def __init__(self, engine: str, kind: Kind = Kind.NOTE, root: str | None = None) -> None:
        self._engine = engine
        self._kind = kind
        self._folder = Path(root, kind.folder) if root else kind.folder_of(engine)

    def claim(self, thread_id: str) -> Claim:
        # Not under `root`, which may differ between two adapters that share a thread.
        return Claim(self._engine, state_folder() / self._engine / "claims", thread_id)

    def write(self, note: Note) -> None:
        write_private(self._path(note.id), encode({"version": 1, **attrs.asdict(note), "file": note.file or None}))

    def find(self, thread_id: str) -> Note | None:
        note = _read(self._path(thread_id))
        return note if note and note.id == thread_id else None

    def all(self) -> list[Note]:
        notes = []
        for path in matching(self._folder, "*.json"):
            with passing_over_unreadable():
                notes.append(_read(path))
        return [note for note in notes if note]

    def written(self, thread_id: str) -> float:
        return self._path(thread_id).stat().st_mtime

    def delete(self, thread_id: str) -> None:
        self._path(thread_id).unlink(missing_ok=True)

    def prune(self) -> None:
        """Forget some of the threads that have nothing to load, and have not been opened for a week. It blocks."""
        entries = scan(self._folder)
        for entry in random.sample(entries, min(len(entries), PRUNED_AT_ONCE)):
            with suppress(OSError, Failure):
                if self._is_stale(Path(entry)):
                    self._forget(Path(entry))

    def _is_stale(self, path: Path) -> bool:
        if time.time() - path.stat().st_mtime < UNUSED_SECONDS:
            return False
        note = _read(path)
        if note is None or note.title or note.leaf or note.saved:
            return False
        # Older notes do not say. An engine whose store we cannot see, as in a container, may have the thread.
        return note.unused or (bool(note.file) and Path(note.file).parent.parent.is_dir())

    def _forget(self, path: Path) -> None:
        note = _read(path)
        if note is None:
            return
        with self.claim(note.id):  # which an open thread refuses
            if self._is_stale(path):
                # The file of any other thread may yet come back, and the thread must then be in its own mode.
                if note.unused:
                    ThreadState(self._engine, note.id).delete()
                self.delete(note.id)

    def _path(self, thread_id: str) -> Path:
        return self._folder / file_name(thread_id, self._kind.suffix)


def _read(path: Path) -> Note | None:
    with suppress(Misshapen):
        match read_record(str(path)):
            case {"version": 1} as stored:
                note = strict(Note, stored)
                return note if is_path(note.cwd + note.file) and 0 <= note.updated < 1e11 else None
    return None
