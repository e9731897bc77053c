"""Keeping the journal within its limits, and deleting the copies that no thread needs."""

import os
import shutil
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from acptree.project import history, known, spans, users
from acptree.project.git import Git
from acptree.project.known import Kept
from acptree.project.paths import is_within_any
from acptree.project.places import Places
from acptree.project.store import Database, Store, below
from acptree.supervision.paths import is_within

MOST_TURNS = 100  # for one thread
KEPT_SECONDS = 30 * 24 * 3600
MOST_BYTES_IN_ALL = 2 << 30

# The fact that says that a thread's oldest turns have been deleted.
FORGOTTEN = "forgotten"

_ENTRIES_AT_ONCE = 5000


def everything(store: Store, places: Places, git: Git) -> None:
    with store.reading() as database:
        everybody = users.everybody(database)
    dead = [user for user in everybody if users.is_dead(places.locks, user)]
    with store.writing() as database:
        for user in dead:
            users.remove_if_done(database, user)
        _forget_old_roots(database)
    trim_turns(store)
    release_copies(store, git)
    for folder in (places.rescued, places.checkpoints):
        _delete_old_entries(folder)


def trim_turns(store: Store) -> None:
    """Delete the oldest turns while there are too many, or they are too old or too large, for one thread or for all."""
    with store.reading() as database:
        in_use = {each.span.turn.id for each in spans.open_spans(database) if each.span.turn}
        newest_first = database.execute("SELECT id, thread, ended, size FROM turns ORDER BY ended DESC").fetchall()
    counts: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    total = 0
    unwanted = []
    for turn_id, thread, ended, size in newest_first:
        counts[thread] += 1
        sizes[thread] += size
        too_many = counts[thread] > MOST_TURNS
        too_large_for_thread = sizes[thread] > history.MOST_BYTES and counts[thread] > 1
        too_large_in_all = total + size > MOST_BYTES_IN_ALL
        too_old = ended < time.time() - KEPT_SECONDS
        if (too_many or too_large_for_thread or too_large_in_all or too_old) and turn_id not in in_use:
            unwanted.append((turn_id, thread, size))
        else:
            total += size
    for turn_id, thread, _ in unwanted:
        with store.writing() as database:
            history.delete_turn(database, turn_id)
            history.set_fact(database, thread, FORGOTTEN, True)
            database.execute("DELETE FROM facts WHERE thread = ?1 AND ?1 NOT IN (SELECT thread FROM turns)", (thread,))
    if sum(size for *_, size in unwanted) > history.SMALL_FILE:
        store.shrink()


def delete_thread(places: Places, thread: str) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(places.checkpoints / thread)
    if not places.database.exists():
        return
    store = Store(places.database)
    try:
        with store.writing() as database:
            for each in spans.open_spans(database):
                if each.span.thread == thread and each.span.turn:
                    spans.remove(database, each.span.id)
            for turn in history.turns(database, thread):
                history.delete_turn(database, turn.id)
            database.execute("DELETE FROM facts WHERE thread = ?", (thread,))
        store.shrink()
    finally:
        store.close()


def release_copies(store: Store, git: Git) -> None:
    """Forget the files that are in no open thread's trees. What git has stays listed, so that it is not read again."""
    with store.writing() as database:
        wanted = _Wanted(database)
        query = f"SELECT folder, count(*) FROM files WHERE kept != {Kept.BORROWED:d} GROUP BY folder"
        folders = [(os.fsdecode(folder), count) for folder, count in database.execute(query)]
        folders = [(folder, count) for folder, count in folders if not wanted.has_folder(folder)]
        for place in database.execute(f"SELECT folder, name FROM files WHERE kept = {Kept.LISTED:d}").fetchall():
            if not wanted.has_folder(os.fsdecode(os.path.join(*place))):
                database.execute("UPDATE files SET kept = ? WHERE folder = ? AND name = ?", (Kept.IGNORED, *place))
        texts = database.execute("SELECT id, path FROM earlier").fetchall()
        unwanted = [(number,) for number, path in texts if not wanted.has(os.fsdecode(path))]
        database.executemany("DELETE FROM earlier WHERE id = ?", unwanted)
    while folders:
        git.raise_if_stopped()
        with store.writing() as database:
            wanted = _Wanted(database)
            done = 0
            while folders and done < _ENTRIES_AT_ONCE:
                folder, count = folders.pop()  # The list is in order, so a folder comes after those below it.
                done += count
                _release_folder(database, folder, wanted)
        if folders:
            store.give_way()
    store.shrink()


class _Wanted:
    """The paths that an open thread or an open span needs."""

    def __init__(self, database: Database) -> None:
        self._roots = users.gathered(database, "roots")
        self.named = {path for each in spans.open_spans(database) for path in each.span.paths}

    def has(self, path: str) -> bool:
        return path in self.named or is_within_any(path, self._roots)

    def has_folder(self, folder: str) -> bool:
        return is_within_any(folder, self._roots)

    def has_entry(self, path: str) -> bool:
        """Return whether an entry is needed although its folder is not wanted whole."""
        return path in self.named or path in self._roots


def _release_folder(database: Database, folder: str, wanted: _Wanted) -> None:
    if wanted.has_folder(folder):
        return
    inside = os.path.join(folder, "")
    gone = [
        (name, entry, None, None)
        for name, entry in known.entries(database, folder).items()
        if entry.kept != Kept.BORROWED
        and not wanted.has_entry(inside + name)
        and not (entry.is_folder and _has_entries_below(database, inside + name))
    ]
    known.put(database, folder, gone)


def _has_entries_below(database: Database, folder: str) -> bool:
    condition, values = below("folder", folder)
    return database.execute(f"SELECT 1 FROM files WHERE {condition} LIMIT 1", values).fetchone() is not None


def _forget_old_roots(database: Database) -> None:
    roots = {os.fsdecode(path): used for path, used in database.execute("SELECT path, used FROM roots")}
    recent = {root for root, used in roots.items() if used > time.time() - KEPT_SECONDS and os.path.isdir(root)}
    recent |= users.gathered(database, "roots")
    for root in roots.keys() - recent:
        if not any(is_within(root, each) or is_within(each, root) for each in recent):
            condition, values = below("folder", root)
            database.execute(f"DELETE FROM files WHERE copy IS NULL AND {condition}", values)
        database.execute("DELETE FROM roots WHERE path = ?", (os.fsencode(root),))


def _delete_old_entries(folder: Path) -> None:
    with suppress(OSError):
        for entry in list(folder.iterdir()):
            if entry.stat().st_mtime < time.time() - KEPT_SECONDS:
                shutil.rmtree(entry, ignore_errors=True)
