"""One thread's checkpoints on disk: a private SQLite file, which also makes each change to them all or nothing."""

import json
import os
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from acptree.runtimes.checkpoints.folders import KEPT_SECONDS
from acptree.runtimes.checkpoints.versions import Contents, Version

VERSION = 1
MOST_TURNS = 100
MOST_BYTES = 256 << 20


_TABLES = """
CREATE TABLE IF NOT EXISTS contents (digest TEXT PRIMARY KEY, data BLOB, permissions INTEGER);
CREATE TABLE IF NOT EXISTS turns (
    id INTEGER PRIMARY KEY AUTOINCREMENT, began REAL, ended REAL, undone INTEGER, files TEXT
);
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT);
"""


class Change(NamedTuple):
    path: str
    before: Version | None
    after: Version | None

    @staticmethod
    def of(stored: list[Any]) -> "Change":
        path, before, after = stored
        return Change(path, before and Version(*before), after and Version(*after))


class StoredTurn(NamedTuple):
    id: int
    began: float
    ended: float
    changes: list[Change]
    not_covered: list[str]  # files that it changed, and that were not kept
    folders: list[str]  # that were there before it, though git would not have them


class Store:
    """One OS thread at a time may use it."""

    def __init__(self, path: str) -> None:
        self.path = path
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        self._db = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
        if (found := self._db.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
            raise sqlite3.DatabaseError(f"{path} has version {found}, and this acptree reads version {VERSION}")
        # With a log, a commit needs no flush to be whole after a crash.
        self._db.executescript("PRAGMA auto_vacuum = FULL; PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL;")
        if not found:
            self._db.executescript(f"BEGIN; {_TABLES} PRAGMA user_version = {VERSION}; COMMIT;")
        self._db.execute("PRAGMA synchronous = NORMAL")

    def close(self) -> None:
        self._db.close()

    def is_empty(self) -> bool:
        return not self._db.execute("SELECT 1 FROM turns UNION SELECT 1 FROM facts WHERE value != 'null'").fetchall()

    @contextmanager
    def together(self, *, durable: bool = False) -> Iterator[None]:
        """Also keeps other processes out."""
        self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    # Contents

    def keep(self, contents: Contents | None) -> Version | None:
        if contents is None:
            return None
        version = contents.version
        if not self._db.execute("SELECT 1 FROM contents WHERE digest = ?", (version.digest,)).fetchone():
            row = (version.digest, zlib.compress(contents.data, 1), contents.permissions)
            self._db.execute("INSERT INTO contents VALUES (?, ?, ?)", row)
        return version

    def contents(self, version: Version) -> Contents:
        query = "SELECT data, permissions FROM contents WHERE digest = ?"
        data, permissions = self._db.execute(query, (version.digest,)).fetchone()
        return Contents(version.kind, zlib.decompress(data), permissions)

    # Turns

    def add(
        self, began: float, ended: float, changes: list[Change], not_covered: list[str], folders: list[str]
    ) -> None:
        row = (began, ended, json.dumps([changes, not_covered, folders]))
        self._db.execute("INSERT INTO turns (began, ended, undone, files) VALUES (?, ?, 0, ?)", row)

    def turns(self, *, undone: bool = False) -> list[StoredTurn]:
        """Oldest first."""
        query = "SELECT id, began, ended, files FROM turns WHERE undone = ? ORDER BY ended, id"
        found = []
        for key, began, ended, files in self._db.execute(query, (undone,)):
            changes, not_covered, folders = json.loads(files)
            found.append(StoredTurn(key, began, ended, list(map(Change.of, changes)), not_covered, folders))
        return found

    def mark(self, turns: Iterable[int], *, undone: bool, at: float | None = None) -> None:
        """With `at`, they count as having happened then."""
        query = "UPDATE turns SET undone = ?1, began = coalesce(?2, began), ended = coalesce(?2, ended) WHERE id = ?3"
        self._db.executemany(query, [(undone, at, each) for each in turns])

    def trim(self, in_use: Iterable[Version | None]) -> None:
        """Forget the oldest turns while there are too many or they take too much room, but never the newest."""
        turns = sorted([*self.turns(), *self.turns(undone=True)], key=lambda turn: turn.ended, reverse=True)
        sizes = dict(self._db.execute("SELECT digest, length(data) FROM contents").fetchall())
        needed, size = {version.digest for version in in_use if version}, 0
        for number, turn in enumerate(turns):
            its = {version.digest for change in turn.changes for version in change[1:] if isinstance(version, Version)}
            size += sum(sizes[digest] for digest in its - needed)
            if number and (number >= MOST_TURNS or size > MOST_BYTES or turn.ended < time.time() - KEPT_SECONDS):
                self._db.executemany("DELETE FROM turns WHERE id = ?", [(each.id,) for each in turns[number:]])
                self.set("forgotten", turn.ended)
                break
            needed |= its
        self._db.executemany("DELETE FROM contents WHERE digest = ?", [(each,) for each in sizes.keys() - needed])

    # Anything else, as JSON

    def get(self, name: str) -> Any:
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", (json.dumps(name),)).fetchone()
        return row and json.loads(row[0])

    def set(self, name: str, value: Any) -> None:
        self._db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (json.dumps(name), json.dumps(value)))
