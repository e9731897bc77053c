"""All that the state folder keeps about one thread, and the one place where that is copied and deleted."""

import enum
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from acptree.protocol.json_files import read_record
from acptree.protocol.jsonrpc.framing import Json, encode
from acptree.state.files import exists, file_name, make_private_folder, scan, state_folder, write_private


class Kind(enum.Enum):
    """The kinds of record about a thread.

    Each has a folder in its engine's, with a file or a folder for each thread.
    """

    # The folder, the ending of the thread's name in it, and whether a fork gets a copy.
    MODE = ("modes", ".json", True)
    GUARDS = ("guards", ".json", True)
    FOLDERS = ("folders", ".json", True)
    SEEN_FILES = ("seen", ".json", True)
    SUBAGENTS = ("subagents", ".d", True)
    IDEMPOTENCY_KEYS = ("receipts", ".jsonl", False)
    NEWS = ("news", ".json", False)
    TURNS = ("turns", ".jsonl", True)
    SUMMARY = ("summaries", ".json", False)
    # A thread is found by its note, so that goes last.
    UNSAVED_TITLE = ("named", ".json", False)
    NOTE = ("threads", ".json", False)

    def __init__(self, folder: str, suffix: str, is_copied: bool) -> None:
        self.folder = folder
        self.suffix = suffix
        self.is_copied = is_copied

    def folder_of(self, engine: str) -> Path:
        return state_folder() / engine / self.folder


@frozen
class ThreadState:
    """The records about one thread. The methods block, and raise OSError."""

    engine: str
    id: str

    def path(self, kind: Kind) -> Path:
        return kind.folder_of(self.engine) / file_name(self.id, kind.suffix)

    @property
    def journal_name(self) -> str:
        """Return the name under which the journal, which all threads share, knows this one."""
        return file_name(f"{self.engine}-{self.id}", "")

    def read(self, kind: Kind) -> Json:
        """Return a record, which is empty if there is none or it is damaged."""
        return read_record(str(self.path(kind)))

    def write(self, kind: Kind, record: Json | None) -> None:
        """Replace a record. None deletes it."""
        if record is None:
            _remove(self.path(kind))
        else:
            write_private(self.path(kind), encode({"version": 1, **record}))

    def copy_to(self, fork: "ThreadState", calls: Collection[str] | None = None) -> None:
        """Give a fork what it lacks. One that has only some of the `calls` gets only their subagents, and no costs."""
        logs = None if calls is None else {file_name(call, ".jsonl") for call in calls}
        for kind in Kind:
            if kind.is_copied:
                _copy(self.path(kind), fork.path(kind), logs)
        if calls is not None and exists(fork.path(Kind.SEEN_FILES)):
            # Its model lacks the later reads.
            fork.write(Kind.SEEN_FILES, {**fork.read(Kind.SEEN_FILES), "files": {}})

    def delete(self) -> None:
        for kind in Kind:
            _remove(self.path(kind))


def _copy(source: Path, target: Path, only: Collection[str] | None) -> None:
    if source.is_dir():
        for entry in scan(source):
            if only is None or entry.name in only:
                _copy(Path(entry), target / entry.name, None)
    elif exists(source) and not exists(target):
        make_private_folder(target.parent)
        shutil.copy(source, target)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        with suppress(FileNotFoundError):
            path.unlink()
