"""An engine's stored threads, as far as we keep track of them: our notes, and the pages of a list."""

import logging
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import cached_property
from os.path import exists
from pathlib import Path
from typing import NamedTuple

import attrs

from acptree.protocol.events import ThreadInfo
from acptree.protocol.jsonrpc.errors import invalid_params
from acptree.protocol.jsonrpc.framing import encode
from acptree.protocol.structure import Misshapen, strict
from acptree.runtimes.discovery.npm import read_object
from acptree.runtimes.storage.claims import Claim
from acptree.runtimes.storage.files import file_name, matching, state_folder, write_private
from acptree.runtimes.workspace import is_path
from acptree.supervision.blocking import off_loop

log = logging.getLogger(__name__)

PAGE_SIZE = 50


@attrs.frozen
class Note:
    """What an engine cannot tell us of a thread from its id alone, or before it has saved it."""

    id: str
    cwd: str
    file: str = ""  # empty for an engine that keeps its threads in a database
    title: str | None = None
    updated: float = 0

    @property
    def saved(self) -> bool:
        return exists(self.file)


class Notes:
    """A folder of notes, under `root` or else under the engine's part of the state folder."""

    def __init__(self, engine: str, name: str = "threads", root: str | None = None) -> None:
        self._engine, self._name, self._root = engine, name, root

    @cached_property
    def _folder(self) -> Path:
        return Path(self._root or state_folder() / self._engine, self._name)

    def claim(self, thread_id: str) -> Claim:
        # Not under `root`, which may differ between two adapters that share a thread.
        return Claim(self._engine, state_folder() / self._engine / "claims", thread_id)

    def write(self, note: Note) -> None:
        write_private(self._path(note.id), encode({"version": 1, **attrs.asdict(note), "file": note.file or None}))

    def try_write(self, note: Note) -> None:
        try:
            self.write(note)
        except OSError as error:
            log.warning("Could not note thread %s, so it must be loaded after a restart: %s", note.id, error)

    def find(self, thread_id: str) -> Note | None:
        note = _read(self._path(thread_id))
        return note if note and note.id == thread_id else None

    def all(self) -> list[Note]:
        return list(filter(None, map(_read, matching(self._folder, "*.json"))))

    def written(self, thread_id: str) -> float:
        return self._path(thread_id).stat().st_mtime

    def delete(self, thread_id: str) -> None:
        self._path(thread_id).unlink(missing_ok=True)

    def _path(self, thread_id: str) -> Path:
        return self._folder / file_name(thread_id, ".json")


def _read(path: Path) -> Note | None:
    with suppress(Misshapen):
        match read_object(str(path)):
            case {"version": 1} as stored:
                note = strict(Note, stored)
                return note if is_path(note.cwd + note.file) and 0 <= note.updated < 1e11 else None
    return None


class Listed(NamedTuple):
    """A thread's place in a list. `describe` is called only for a page that reaches it, and may leave it out."""

    updated: float
    key: str
    describe: Callable[[], ThreadInfo | None]


def listed(thread: ThreadInfo) -> Listed:
    return Listed(thread.updated or 0, thread.id, lambda: thread)


class Pages:
    """A list of threads, newest first. A cursor is the place of a row, so threads that come or go shift nothing."""

    def __init__(self, find: Callable[[str | None], Awaitable[Iterable[Listed]]]) -> None:
        self._find = find
        # A project and its threads, as found for a first page. Looking again for each later one would be quadratic.
        self._kept: tuple[str | None, list[Listed]] | None = None

    def forget(self) -> None:
        self._kept = None

    async def page(self, cwd: str | None, cursor: str | None) -> tuple[list[ThreadInfo], str | None]:
        after = None if cursor is None else _place_in(cursor)
        if after is None or self._kept is None or self._kept[0] != cwd:
            self._kept = (cwd, sorted(await self._find(cwd), key=_place))
        found = self._kept[1]
        rows, following = await off_loop(_describe, found[: bisect_left(found, after, key=_place)] if after else found)
        if following is None:
            self.forget()
        # Editors match threads to a project by the very path that they asked with.
        return [attrs.evolve(row, cwd=cwd or row.cwd) for row in rows], following


def _describe(oldest_first: list[Listed]) -> tuple[list[ThreadInfo], str | None]:
    rows: list[ThreadInfo] = []
    cursor = None
    for each in reversed(oldest_first):
        if row := each.describe():
            if len(rows) == PAGE_SIZE:
                return rows, cursor
            rows.append(attrs.evolve(row, updated=each.updated))
            cursor = f"{each.updated!r}:{each.key}"
    return rows, None


def _place(each: Listed) -> tuple[float, str]:
    return each.updated, each.key


def _place_in(cursor: str) -> tuple[float, str]:
    updated, _, key = cursor.partition(":")
    with suppress(ValueError):
        if key:
            return float(updated), key
    raise invalid_params(f"{cursor!r:.100} is not a cursor from session/list.")
