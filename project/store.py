"""The journal on disk: one private SQLite file, which every thread and every acptree of this user shares.

Paths are absolute, so projects that overlap share their records. Paths are stored as bytes, since not all are text.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

VERSION = 1
BUSY_SECONDS = 5
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

Database = sqlite3.Connection

_TABLES = """
CREATE TABLE IF NOT EXISTS files (
    folder BLOB, name BLOB, stamp INTEGER, version TEXT, kept INTEGER, copy INTEGER, inode INTEGER, changed REAL,
    PRIMARY KEY (folder, name)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS files_not_kept ON files (folder) WHERE kept = 0;
CREATE TABLE IF NOT EXISTS copies (id INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS earlier (id INTEGER PRIMARY KEY, path BLOB, digest TEXT, data BLOB, UNIQUE (path, digest));
CREATE TABLE IF NOT EXISTS users (id TEXT PRIMARY KEY, about TEXT);
CREATE TABLE IF NOT EXISTS roots (path BLOB PRIMARY KEY, used REAL);
CREATE TABLE IF NOT EXISTS spans (id TEXT PRIMARY KEY, user TEXT, alive REAL, about TEXT);
CREATE TABLE IF NOT EXISTS restores (span TEXT PRIMARY KEY, about TEXT);
CREATE TABLE IF NOT EXISTS turns (id TEXT PRIMARY KEY, thread TEXT, ended REAL, size INTEGER, about TEXT);
CREATE INDEX IF NOT EXISTS turns_of_thread ON turns (thread, ended);
CREATE TABLE IF NOT EXISTS changes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, turn TEXT, span TEXT, path BLOB, undone INTEGER, about TEXT
);
CREATE INDEX IF NOT EXISTS changes_of_turn ON changes (turn, path);
CREATE INDEX IF NOT EXISTS changes_of_path ON changes (path);
CREATE TABLE IF NOT EXISTS contents (digest TEXT PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS uses (turn TEXT, digest TEXT, PRIMARY KEY (turn, digest)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS uses_of_digest ON uses (digest);
CREATE TABLE IF NOT EXISTS facts (thread TEXT, name TEXT, value TEXT, PRIMARY KEY (thread, name)) WITHOUT ROWID;
"""


class _Empty(sqlite3.DatabaseError):
    """The journal's file has no tables, as after a power cut."""

    sqlite_errorcode = sqlite3.SQLITE_NOTADB


class Store:
    """The open journal file, which any OS thread may use.

    It has one connection for reading and one for writing, so keep each use short.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.exists():
            self._create()
        self._inode = path.stat().st_ino
        self._reading = threading.RLock()
        self._writing = threading.RLock()
        with self._noticing_damage(), ExitStack() as opened:
            self._reader = opened.enter_context(closing(self._connect()))
            self._writer = opened.enter_context(closing(self._connect()))
            self._check_version(self._reader.execute("PRAGMA user_version").fetchone()[0])
            opened.pop_all()

    def _create(self) -> None:
        """Make the file under another name, so that nobody opens half of one."""
        draft = self.path.with_name(f"new-{os.urandom(6).hex()}")
        draft.touch(0o600)
        try:
            database = sqlite3.connect(draft, isolation_level=None)
            try:
                database.executescript(
                    "PRAGMA synchronous = OFF; PRAGMA auto_vacuum = INCREMENTAL; "
                    f"BEGIN; {_TABLES} PRAGMA user_version = {VERSION}; COMMIT; PRAGMA journal_mode = WAL;"
                )
            finally:
                database.close()
            with suppress(FileExistsError):
                os.link(draft, self.path)
        finally:
            draft.unlink()

    def _check_version(self, version: int) -> None:
        if version == 0:
            raise _Empty
        if version != VERSION:
            raise sqlite3.DatabaseError(f"{self.path} has version {version}, and this acptree reads version {VERSION}")

    @property
    def is_gone(self) -> bool:
        """Whether the journal's file has been deleted or replaced."""
        try:
            return self.path.stat().st_ino != self._inode
        except OSError:
            return True

    def close(self) -> None:
        for lock, database in ((self._reading, self._reader), (self._writing, self._writer)):
            with self._holding(lock):
                database.close()

    @contextmanager
    def reading(self) -> Iterator[Database]:
        with self._holding(self._reading):
            yield self._reader

    @contextmanager
    def writing(self, *, durable: bool = False) -> Iterator[Database]:
        """Run the block as one transaction.

        A `durable` transaction survives a power cut. Any other is either whole or absent after one.
        """
        with self._locked_writer() as database:
            database.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            database.execute("BEGIN IMMEDIATE")
            with database:
                yield database

    @contextmanager
    def _locked_writer(self) -> Iterator[Database]:
        with self._holding(self._writing):
            yield self._writer

    @contextmanager
    def _holding(self, lock: "threading.RLock") -> Iterator[None]:
        if not lock.acquire(timeout=BUSY_SECONDS):
            raise sqlite3.OperationalError("database is locked")
        try:
            with self._noticing_damage():
                yield
        finally:
            lock.release()

    @contextmanager
    def _noticing_damage(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _DAMAGED:
                raise
            self._set_aside()
            raise sqlite3.DatabaseError(f"{self.path} was damaged, so a new journal is begun") from error

    def give_way(self) -> None:
        """Pause between two of many transactions, since SQLite lets those who wait try only now and then."""
        time.sleep(0.002)

    def shrink(self) -> None:
        """Give the room of what was deleted back, so that none of it stays in the file or in its log."""
        while True:
            with self._locked_writer() as database:
                if not database.execute("PRAGMA freelist_count").fetchone()[0]:
                    break
                database.executescript("PRAGMA incremental_vacuum(8192)")
            self.give_way()
        with self._locked_writer() as database:
            database.execute("PRAGMA busy_timeout = 100")
            try:
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                database.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")

    def _connect(self) -> Database:
        # A file that has been deleted must not be made again, empty and open to others.
        address = f"{self.path.as_uri()}?mode=rw"
        database = sqlite3.connect(address, BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
        database.executescript(
            "PRAGMA secure_delete = FAST; PRAGMA journal_size_limit = 4194304; PRAGMA schema_version;"
        )
        return database

    def _set_aside(self) -> None:
        if not self.is_gone:
            for suffix in ("-wal", "-shm", ""):
                with suppress(OSError):
                    os.replace(f"{self.path}{suffix}", f"{self.path}.damaged{suffix}")


def below(column: str, folder: str) -> tuple[str, tuple[bytes, ...]]:
    """Return the SQL condition, with its values, that a column holds `folder` or a path below it."""
    inside = os.fsencode(os.path.join(folder, ""))
    beyond = inside[:-1] + bytes([inside[-1] + 1])
    return f"({column} = ? OR ({column} >= ? AND {column} < ?))", (os.fsencode(folder), inside, beyond)
