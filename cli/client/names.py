"""The names that `acptree run --name` gives to threads. Each belongs to one project and one agent."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import trio

from acptree.cli.client.run_options import RunOptions
from acptree.protocol.json_files import read_object, read_record
from acptree.protocol.jsonrpc.framing import Json, encode
from acptree.runtimes.registry import ENGINES
from acptree.state import writes
from acptree.state.files import make_private_folder, matching, state_folder, write_private
from acptree.state.worktrees import project_of

POLL_SECONDS = 0.05


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


def _file_of(project: str, agent: tuple[str, ...], name: str | None) -> Path:
    return state_folder() / "names" / f"{_digest(os.path.realpath(project), agent, name)}.json"


class Named(NamedTuple):
    name: str
    thread: str
    project: str
    folder: str  # in which the thread works
    file: Path

    @property
    def written(self) -> float:
        return self.file.stat().st_mtime

    def follow_project(self, agent: tuple[str, ...]) -> None:
        """If this is the agent's, and its worktree has been tied to another checkout, make it a name of that one."""
        present = _file_of(project_of(self.folder), agent, self.name)
        if self.file == _file_of(self.project, agent, self.name) and not present.exists():
            with suppress(FileNotFoundError):  # Another run has done so.
                self.file.rename(present)


def all_names(guess: str | None = None) -> Iterator[Named]:
    """Yield every name. A record that does not spell its own out is found only by a `guess`, in its project."""
    here = os.getcwd() if guess else ""
    guessed = {_file_of(here, (engine,), guess) for engine in ENGINES} if guess else set()
    for file in matching(state_folder() / "names", "*.json"):
        match read_object(str(file)):
            case {"thread": str(thread), "name": str(name), "project": str(project), "folder": str(folder)}:
                yield Named(name, thread, project, folder, file)
            case {"thread": str(thread)} if guess and file in guessed:
                yield Named(guess, thread, here, here, file)


class ThreadName:
    def __init__(self, options: RunOptions) -> None:
        self._options = options
        self._project = os.path.realpath(project_of(options.cwd))
        self._file = _file_of(self._project, options.agent, options.name)
        import filelock  # A list of threads does not wait for it.

        make_private_folder(self._file.parent)
        self._lock = filelock.FileLock(self._file.with_suffix(".lock"), mode=0o600)

    @property
    def folder(self) -> str | None:
        """The folder of the thread that has the name, if one has."""
        record = read_record(str(self._file))
        return str(record.get("folder") or self._project) if record.get("thread") else None

    async def take(self, say: Callable[[str], None]) -> str | None:
        """Wait for any other run with this name, so that each has its own settings. Returns the thread's id, if any."""
        if not self._try_lock():
            say(f"waiting for another run of {self._options.name}.")
            while not self._try_lock():
                await trio.sleep(POLL_SECONDS)
        return self._stored_id(say)

    def _stored_id(self, say: Callable[[str], None]) -> str | None:
        thread_id = read_record(str(self._file)).get("thread")
        if isinstance(thread_id, str) and thread_id:
            return thread_id
        if os.path.lexists(self._file):
            say(
                f"the record of the name {self._options.name} cannot be read ({self._file}), so a new thread takes "
                "that name. The earlier thread is still stored, and --session continues it."
            )
        return None

    def _try_lock(self) -> bool:
        try:
            self._lock.acquire(blocking=False)
        except TimeoutError:
            return False
        return True

    def release(self) -> None:
        self._lock.release()

    async def give(self, thread_id: str, row: Json | None = None) -> None:
        """Give the name to a thread. `row` lists it, if this run has left it in the host."""
        about = {"name": self._options.name, "project": self._project, "folder": self._options.cwd}
        data = encode({"version": 1, "thread": thread_id, "left": row and self._left_as(row), **about})
        await writes.now(thread_id, lambda: write_private(self._file, data, durable=True))

    def has_our_settings(self, row: Json) -> bool:
        """Return whether the thread has stayed open since a run with our flags opened it."""
        return bool(read_record(str(self._file)).get("left") == self._left_as(row))

    def _left_as(self, row: Json) -> str:
        # As a digest, since an engine's arguments can hold a key.
        return _digest(row["socket"], row.get("opened"), self._options.arguments, self._options.model)
