"""The threads that have the journal open, in any acptree. Each holds a lock that the system frees when it is killed."""

import json
import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import filelock

from acptree.project.records import new_id
from acptree.project.store import Database, Store


class User:
    """A thread's entry in the journal. The copies below its `roots` stay, and no look enters its `spared` paths."""

    def __init__(self, store: Store, locks: Path, roots: Collection[str], spared: Collection[str]) -> None:
        self.id = new_id()
        self._store = store
        self._locks = locks
        self._lock = _lock_of(locks, self.id)
        self._lock.acquire()
        try:
            self.describe(roots, spared)
        except BaseException:
            self.unlock()
            raise

    def describe(self, roots: Collection[str], spared: Collection[str]) -> None:
        with self._store.writing() as database:
            about = json.dumps({"roots": list(roots), "spared": list(spared)})
            database.execute("INSERT OR REPLACE INTO users VALUES (?, ?)", (self.id, about))
            used = [(os.fsencode(root), time.time()) for root in roots]
            database.executemany("INSERT OR REPLACE INTO roots VALUES (?, ?)", used)

    def leave(self) -> None:
        """Remove the thread's entry, and release its lock.

        If a span is still open, the entry stays, and counts as a killed thread's.
        """
        try:
            with self._store.writing() as database:
                remove_if_done(database, self.id)
        finally:
            self.unlock()

    def unlock(self) -> None:
        self._lock.release()
        with suppress(OSError):
            os.unlink(self._lock.lock_file)


def _lock_of(locks: Path, user_id: str) -> filelock.BaseFileLock:
    return filelock.FileLock(locks / user_id, mode=0o600, blocking=False, thread_local=False)


def is_dead(locks: Path, user_id: str) -> bool:
    lock = _lock_of(locks, user_id)
    if not os.path.exists(lock.lock_file):
        return True
    try:
        lock.acquire()
    except filelock.Timeout:
        return False
    lock.release()
    with suppress(OSError):
        os.unlink(lock.lock_file)
    return True


def everybody(database: Database) -> list[str]:
    return [user_id for (user_id,) in database.execute("SELECT id FROM users")]


def remove_if_done(database: Database, user_id: str) -> None:
    database.execute("DELETE FROM users WHERE id = ?1 AND id NOT IN (SELECT user FROM spans)", (user_id,))


def gathered(database: Database, what: str) -> set[str]:
    """Return the `roots` or the `spared` paths of all users together."""
    return {path for (about,) in database.execute("SELECT about FROM users") for path in json.loads(about)[what]}
