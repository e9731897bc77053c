"""pi's threads: its own session files, and our notes on the threads that have no file yet."""

import os
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path

import attrs

from acptree.protocol.events import ThreadInfo
from acptree.protocol.jsonrpc.errors import Failure, invalid_params
from acptree.protocol.jsonrpc.framing import encode
from acptree.runtimes.discovery.npm import read_object
from acptree.runtimes.interface import PAGE_SIZE, is_path, same_folder
from acptree.runtimes.pi import session_files
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.runtimes.storage.claims import Claim
from acptree.runtimes.storage.files import file_name, scan, state_folder, write_private


@attrs.frozen
class Thread:
    """pi writes `file` only at the first prompt. Until then `title` is kept here."""

    id: str
    cwd: str
    file: str
    title: str | None = None

    @property
    def saved(self) -> bool:
        return os.path.exists(self.file)


class Store:
    def __init__(self, settings: PiConfig) -> None:
        self._settings = settings
        # A project and its files, as found for a first page. Scanning again for each later one would be quadratic.
        self._listing: tuple[str | None, list[tuple[tuple[int, str], str]]] | None = None
        # A project can keep its threads in a folder of its own, and a delete or a rename names no project.
        self._listed_folders: set[str] = set()

    @cached_property
    def _folder(self) -> Path:
        return state_folder() / "pi"

    def claim(self, thread_id: str) -> Claim:
        return Claim(self._folder / "claims", thread_id)

    def _notes(self, thread_id: str) -> tuple[Path, Path]:
        # The second folder is what a list must look through, so it has only unsaved threads that the user has named.
        name = file_name(thread_id, ".json")
        return self._folder / "threads" / name, self._folder / "named" / name

    def remember(self, thread: Thread) -> None:
        note, named = self._notes(thread.id)
        for path in (note, named) if thread.title else (note,):
            write_private(path, encode({"version": 1, **attrs.asdict(thread)}))

    def _recall(self, note: Path) -> Thread | None:
        match read_object(str(note)):
            case {
                "version": 1,
                "id": str(thread_id),
                "cwd": str(cwd),
                "file": str(file),
                "title": str() | None as title,
            } if is_path(file):
                return Thread(thread_id, cwd, file, title)
        return None

    def find(self, thread_id: str, cwd: str | None) -> Thread | None:
        """A thread by its id. Users can choose ids, so one in the project `cwd` comes before one elsewhere."""
        noted = self._recall(self._notes(thread_id)[0])
        if noted and noted.saved and (cwd is None or same_folder(noted.cwd, cwd)):
            found = session_files.header(noted.file)
            if found is None or found.id != thread_id:
                raise Failure(
                    "damaged", f"{noted.file} is not a session file of thread {thread_id}. It was left as it is."
                )
            return attrs.evolve(noted, title=None)
        matches = list(self._search(thread_id, cwd, by_name=True)) if cwd else []
        matches = matches or list(self._search(thread_id, None, by_name=True))
        if not (matches or noted):
            matches = list(self._search(thread_id, cwd, by_name=False))
        matches.sort(key=lambda thread: not (cwd and same_folder(thread.cwd, cwd)))
        return matches[0] if matches else noted

    def _search(self, thread_id: str, cwd: str | None, *, by_name: bool) -> Iterator[Thread]:
        folders = set(session_files.folders(self._settings, cwd)).union(() if cwd else self._listed_folders)
        for entry in session_files.sessions_in(sorted(folders)):
            if entry.name.endswith(f"_{thread_id}.jsonl") == by_name:
                found = session_files.header(entry.path)
                if found and found.id == thread_id:
                    yield Thread(thread_id, found.cwd, entry.path)

    def rename(self, thread: Thread, title: str) -> Thread:
        if thread.saved:
            session_files.append_name(thread.file, title)
            return thread
        return self.rename_unsaved(thread, title)

    def rename_unsaved(self, thread: Thread, title: str) -> Thread:
        thread = attrs.evolve(thread, title=title)
        self.remember(thread)
        return thread

    def delete(self, thread: Thread) -> None:
        for path in (Path(thread.file), *self._notes(thread.id)):
            path.unlink(missing_ok=True)

    def page(self, cwd: str | None, cursor: str | None) -> tuple[list[ThreadInfo], str | None]:
        """The cursor is the place of the last row, so threads that come or go between pages shift nothing."""
        after = None
        if cursor is not None:
            time, _, name = cursor.partition(":")
            if not (time.isascii() and time.isdecimal() and len(time) < 30 and name):
                raise invalid_params(f"{cursor!r:.100} is not a cursor from session/list.")
            after = (int(time), name)
        if after is None or self._listing is None or self._listing[0] != cwd:
            self._listing = (cwd, sorted(self._candidates(cwd)))
        candidates = self._listing[1]
        rows: list[ThreadInfo] = []
        in_project: dict[str, bool] = {}
        last = None
        for at in reversed(range(bisect_left(candidates, (after, "")) if after else len(candidates))):
            place, path = candidates[at]
            row = self._row(path)
            if row and row.cwd not in in_project:
                in_project[row.cwd] = cwd is None or same_folder(row.cwd, cwd)
            if row and in_project[row.cwd]:
                if len(rows) == PAGE_SIZE:
                    return rows, last
                # Editors match threads to a project by the very path that they asked with.
                rows.append(ThreadInfo(row.id, cwd or row.cwd, row.title or session_files.title(path), place[0] / 1e9))
                last = f"{place[0]}:{place[1]}"
        self._listing = None
        return rows, None

    def _candidates(self, cwd: str | None) -> Iterator[tuple[tuple[int, str], str]]:
        named = scan(self._folder / "named")
        folders = session_files.folders(self._settings, cwd)
        self._listed_folders.update(folders)
        for entry in chain(session_files.sessions_in(folders), named):
            with suppress(OSError):
                yield (entry.stat().st_mtime_ns, entry.name), entry.path

    def _row(self, path: str) -> ThreadInfo | None:
        if path.endswith(".jsonl"):
            return session_files.header(path)
        thread = self._recall(Path(path))
        if thread and thread.saved:
            with suppress(OSError):
                os.unlink(path)
        return ThreadInfo(thread.id, thread.cwd, thread.title) if thread and not thread.saved else None
