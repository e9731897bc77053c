"""The stored turns of each thread, with their changes and the bytes that an undo needs."""

import json
import os
import time
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import attrs

from acptree.project.records import Cause, Change, Turn
from acptree.project.store import Database
from acptree.project.versions import unknown_file

MOST_BYTES = 256 << 20  # the most that is kept for one thread, and so for one turn
# The last quarter of a turn's room is left to files of at most this size.
SMALL_FILE = 256 << 10


def turns(database: Database, thread: str) -> list[Turn]:
    """Return a thread's turns and undos, oldest first."""
    query = "SELECT about FROM turns WHERE thread = ? ORDER BY ended, rowid"
    return [Turn.decode(about) for (about,) in database.execute(query, (thread,))]


def add_turn(database: Database, thread: str, turn: Turn) -> None:
    """Store a turn, unless it is there already."""
    turn = attrs.evolve(turn, ended=turn.ended or time.time())
    query = "INSERT OR IGNORE INTO turns VALUES (?, ?, ?, 0, ?)"
    database.execute(query, (turn.id, thread, turn.ended, turn.encode()))


def turn(database: Database, turn_id: str) -> Turn | None:
    row = database.execute("SELECT about FROM turns WHERE id = ?", (turn_id,)).fetchone()
    return Turn.decode(row[0]) if row else None


def change_turn(database: Database, turn_id: str, change: Callable[[Turn], Turn]) -> None:
    old = turn(database, turn_id)
    if old:
        new = change(old)
        database.execute("UPDATE turns SET ended = ?, about = ? WHERE id = ?", (new.ended, new.encode(), turn_id))


def delete_turn(database: Database, turn_id: str) -> None:
    own = "SELECT digest FROM uses AS own WHERE turn = ?1"
    shared = "SELECT 1 FROM uses WHERE digest = own.digest AND turn != ?1"
    database.execute(f"DELETE FROM contents WHERE digest IN ({own} AND NOT EXISTS ({shared}))", (turn_id,))
    for query in ("uses WHERE turn", "changes WHERE turn", "turns WHERE id"):
        database.execute(f"DELETE FROM {query} = ?", (turn_id,))


def add_change(database: Database, turn_id: str, change: Change, *, undone: bool = False) -> int:
    row = (turn_id, change.span, os.fsencode(change.path), undone, change.encode())
    return database.execute("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid or 0


def has_change(database: Database, turn_id: str, span: str, path: str) -> bool:
    query = "SELECT 1 FROM changes WHERE turn = ? AND path = ? AND span = ?"
    return database.execute(query, (turn_id, os.fsencode(path), span)).fetchone() is not None


def replace_change(database: Database, change: Change) -> None:
    database.execute("UPDATE changes SET about = ? WHERE id = ?", (change.encode(), change.id))


def delete_changes(database: Database, numbers: Iterable[int]) -> None:
    database.executemany("DELETE FROM changes WHERE id = ?", ((number,) for number in numbers))


def changes(database: Database, turn_ids: Iterable[str]) -> list[Change]:
    """Return the changes of these turns that have not been undone, in the order of the turns and then of time."""
    query = "SELECT id, span, path, about FROM changes WHERE turn = ? AND NOT undone ORDER BY id"
    return [Change.decode(*row) for turn_id in turn_ids for row in database.execute(query, (turn_id,))]


def has_work(database: Database, turn_id: str) -> bool:
    """Return whether a turn has a change of its own that has not been undone."""
    rows = database.execute("SELECT id, span, path, about FROM changes WHERE turn = ? AND NOT undone", (turn_id,))
    return any(Change.decode(*row).cause is not Cause.MEANWHILE for row in rows.fetchall())


def undone_ids(database: Database, turn_id: str) -> list[int]:
    return [number for (number,) in database.execute("SELECT id FROM changes WHERE turn = ? AND undone", (turn_id,))]


def paths_of(database: Database, numbers: Iterable[int]) -> dict[int, str]:
    query = "SELECT id, path FROM changes WHERE id = ?"
    return {row[0]: os.fsdecode(row[1]) for number in numbers for row in database.execute(query, (number,))}


def undone_changes(database: Database, numbers: Iterable[int]) -> dict[Change, str]:
    """Return those of these changes that have been undone, each with the id of its turn."""
    query = "SELECT id, span, path, about, turn FROM changes WHERE id = ? AND undone"
    return {Change.decode(*row[:4]): row[4] for number in numbers for row in database.execute(query, (number,))}


def later_own_work(database: Database, thread: str, change: Change) -> list[Change]:
    """Return the changes of a change's path that its thread has made since, and has not undone, oldest first."""
    query = (
        "SELECT changes.id, span, path, changes.about, turns.about FROM changes JOIN turns ON turn = turns.id "
        "WHERE path = ? AND changes.id > ? AND NOT undone AND thread = ? ORDER BY changes.id"
    )
    rows = database.execute(query, (os.fsencode(change.path), change.id, thread))
    return [Change.decode(*row[:4]) for row in rows if Turn.decode(row[4]).undo is None]


def changes_at(database: Database, path: str, thread: str | None = None) -> list[Change]:
    """Return the latest changes of one path, by one thread or by any, newest first."""
    query = (
        "SELECT changes.id, span, path, changes.about FROM changes JOIN turns ON turn = turns.id "
        "WHERE path = ?1 AND (?2 IS NULL OR thread = ?2) ORDER BY changes.id DESC LIMIT 50"
    )
    return [Change.decode(*row) for row in database.execute(query, (os.fsencode(path), thread))]


def later_work_of_others(database: Database, change: Change) -> list[Change]:
    """Return the changes of a change's path that other threads have made since, and have not undone.

    Another thread's record of a change that this one has a record of too is left out.
    """
    own_thread = "SELECT thread FROM changes JOIN turns ON turn = turns.id WHERE changes.id = ?2"
    query = (
        "SELECT changes.id, span, path, changes.about, turns.about FROM changes JOIN turns ON turn = turns.id "
        f"WHERE path = ?1 AND changes.id > ?2 AND NOT undone AND thread != ({own_thread}) LIMIT 50"
    )
    rows = database.execute(query, (os.fsencode(change.path), change.id))
    found = [Change.decode(*row[:4]) for row in rows if Turn.decode(row[4]).undo is None]
    # A command that ran beside a killed edit or undo has a record of that very change, without its earlier text.
    found = [each for each in found if (each.before, each.after) != (unknown_file(), change.after)]
    if not found:
        return []
    query = (
        "SELECT changes.id, span, path, changes.about FROM changes JOIN turns ON turn = turns.id "
        f"WHERE path = ?1 AND changes.id >= ?2 AND thread = ({own_thread})"
    )
    own = (Change.decode(*row) for row in database.execute(query, (os.fsencode(change.path), change.id)))
    shared = {each.noticed for each in own if each.noticed and each.cause is not Cause.MEANWHILE}
    return [each for each in found if each.cause is not Cause.MEANWHILE and each.noticed not in shared]


def mark(database: Database, numbers: Iterable[int], *, undone: bool) -> None:
    database.executemany("UPDATE changes SET undone = ? WHERE id = ?", ((undone, number) for number in numbers))


def packed(data: bytes) -> bytes:
    return zlib.compress(data, 1)


def keep(database: Database, turn_id: str, digest: str, data: bytes | None, *, always: bool = False) -> None:
    """Keep bytes, which are `packed`, for as long as a turn is kept.

    Bytes that do not fit in the turn's room are kept only if `always` is set.
    """
    if database.execute("SELECT 1 FROM uses WHERE turn = ? AND digest = ?", (turn_id, digest)).fetchone():
        return
    stored = database.execute("SELECT length(data) FROM contents WHERE digest = ?", (digest,)).fetchone()
    if not stored and data is None:
        return
    size = stored[0] if stored else len(data or b"")
    room = MOST_BYTES if size <= SMALL_FILE else MOST_BYTES * 3 // 4
    query = "UPDATE turns SET size = size + ?1 WHERE id = ?2 AND (?3 OR size + ?1 <= ?4)"
    if database.execute(query, (size, turn_id, always, room)).rowcount:
        database.execute("INSERT INTO uses VALUES (?, ?)", (turn_id, digest))
        if not stored:
            database.execute("INSERT INTO contents VALUES (?, ?)", (digest, data))


def has_contents(database: Database, digest: str) -> bool:
    return database.execute("SELECT 1 FROM contents WHERE digest = ?", (digest,)).fetchone() is not None


def contents(database: Database, digest: str) -> bytes | None:
    row = database.execute("SELECT data FROM contents WHERE digest = ?", (digest,)).fetchone()
    return zlib.decompress(row[0]) if row else None


def fact(database: Database, thread: str, name: str) -> Any:
    row = database.execute("SELECT value FROM facts WHERE thread = ? AND name = ?", (thread, name)).fetchone()
    return json.loads(row[0]) if row else None


def set_fact(database: Database, thread: str, name: str, value: Any) -> None:
    if value:
        database.execute("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", (thread, name, json.dumps(value)))
    else:
        database.execute("DELETE FROM facts WHERE thread = ? AND name = ?", (thread, name))
