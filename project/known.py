"""What the journal last saw at each path, with the copy from which that could be put back."""

import enum
import os
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from acptree.project import versions
from acptree.project.paths import folders_of
from acptree.project.store import Database, below
from acptree.project.versions import Version

# The limits on the texts that paths have had. A stale buffer is recognised by those texts.
MOST_EARLIER_TEXTS = 500
MOST_EARLIER_BYTES = 32 << 20

_MOST_NAMES = 500  # in one query


class Kept(enum.IntEnum):
    NOT = 0  # The file is too large or unreadable, or it did not fit.
    COPIED = 1
    BORROWED = 2  # git has its bytes.
    IGNORED = 3  # It is a large ignored file, or a folder whose entries are not looked at.
    LISTED = 4  # It is a folder whose entries are all here, so one that is missing did not exist.


class Entry(NamedTuple):
    stamp: int
    encoded: str
    kept: int
    copy: int | None
    inode: int
    changed: float

    @property
    def version(self) -> Version:
        found = versions.decode(self.encoded)
        assert found is not None
        return found

    @property
    def is_folder(self) -> bool:
        return self.encoded.startswith(versions.Kind.FOLDER)


def entries(database: Database, folder: str, names: Collection[str] | None = None) -> dict[str, Entry]:
    query = "SELECT name, stamp, version, kept, copy, inode, changed FROM files WHERE folder = ?"
    if names is None:
        rows = database.execute(query, (os.fsencode(folder),)).fetchall()
    else:
        rows = []
        wanted = list(map(os.fsencode, names))
        for start in range(0, len(wanted), _MOST_NAMES):
            some = wanted[start : start + _MOST_NAMES]
            placeholders = ",".join("?" * len(some))
            rows += database.execute(f"{query} AND name IN ({placeholders})", (os.fsencode(folder), *some))
    return {os.fsdecode(row[0]): Entry._make(row[1:]) for row in rows}


def stamps(database: Database, folder: str) -> dict[str, int]:
    """Return the stamp of each entry of a folder, which is far quicker to get than the entries."""
    rows = database.execute("SELECT name, stamp FROM files WHERE folder = ?", (os.fsencode(folder),)).fetchall()
    # Decoding all the names at once is quicker than decoding each.
    names = os.fsdecode(b"\0".join([row[0] for row in rows])).split("\0")
    return dict(zip(names, [row[1] for row in rows], strict=False))


def entry_at(database: Database, path: str) -> Entry | None:
    folder, name = os.path.split(path)
    return entries(database, folder, [name]).get(name)


def is_listed(database: Database, folder: str) -> bool:
    """Return whether all entries of a folder are known. That is also so for a new folder in a listed one."""
    for each in (folder, *folders_of(folder)):
        entry = entry_at(database, each)
        if entry and entry.is_folder:
            return entry.kept == Kept.LISTED
    return False


def put(database: Database, folder: str, found: Iterable[tuple[str, Entry | None, Entry | None, bytes | None]]) -> None:
    """Replace entries of one folder. Each item has a name, its old entry, its new one, and the bytes to copy."""
    place = os.fsencode(folder)
    number = database.execute("SELECT coalesce(max(id), 0) FROM copies").fetchone()[0]
    rows = []
    copies = []
    gone = []
    outdated = []
    for name, old, new, data in found:
        if new and data is not None:
            number += 1
            copies.append((number, data))
            new = new._replace(copy=number)
        if old and old.copy and not (new and new.copy == old.copy):
            outdated.append((old.copy,))
        if new:
            rows.append((place, os.fsencode(name), *new))
        else:
            gone.append((place, os.fsencode(name)))
    database.executemany("DELETE FROM copies WHERE id = ?", outdated)
    database.executemany("DELETE FROM files WHERE folder = ? AND name = ?", gone)
    database.executemany("INSERT INTO copies VALUES (?, ?)", copies)
    database.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)


def copy_of(database: Database, entry: Entry) -> bytes | None:
    row = database.execute("SELECT data FROM copies WHERE id = ?", (entry.copy,)).fetchone()
    return row[0] if row else None


def not_kept(database: Database, root: str) -> Iterator[str]:
    condition, values = below("folder", root)
    for place in database.execute(f"SELECT folder, name FROM files WHERE kept = {Kept.NOT:d} AND {condition}", values):
        yield os.fsdecode(os.path.join(*place))


def borrowed(database: Database, root: str) -> Iterator[tuple[str, list[bytes]]]:
    """Yield each folder that has borrowed files, with the digests of those files."""
    condition, values = below("folder", root)
    digests = f"group_concat(substr(version, -{versions.DIGEST_LENGTH}))"
    query = f"SELECT folder, {digests} FROM files WHERE kept = {Kept.BORROWED:d} AND {condition} GROUP BY folder"
    for folder, joined in database.execute(query, values):
        yield os.fsdecode(folder), joined.encode().split(b",")


def paths_with(database: Database, digests: Collection[str]) -> Iterator[str]:
    """Yield each path that was last seen with one of these digests."""
    for folder, name, version in database.execute("SELECT folder, name, version FROM files"):
        if version.rpartition(" ")[2] in digests:
            yield os.fsdecode(os.path.join(folder, name))


def read_again(database: Database, folder: str, digests: Collection[bytes]) -> None:
    """Have the next look copy the borrowed files that git may no longer have."""
    lost = [
        (name, entry, entry._replace(stamp=versions.UNSETTLED, kept=Kept.NOT), None)
        for name, entry in entries(database, folder).items()
        if entry.kept == Kept.BORROWED and entry.version.digest.encode() in digests
    ]
    put(database, folder, lost)


class Copy(NamedTuple):
    folder: str
    name: str
    size: int


def copies_below(database: Database, root: str) -> Iterator[Copy]:
    condition, values = below("folder", root)
    query = f"SELECT folder, name, length(data) FROM files JOIN copies ON copy = id WHERE {condition}"
    for folder, name, size in database.execute(query, values):
        yield Copy(os.fsdecode(folder), os.fsdecode(name), size)


def drop_copies(database: Database, copies: Iterable[Copy]) -> None:
    here = "folder = ? AND name = ? AND copy IS NOT NULL"
    for copy in copies:
        place = (os.fsencode(copy.folder), os.fsencode(copy.name))
        database.execute(f"DELETE FROM copies WHERE id = (SELECT copy FROM files WHERE {here})", place)
        database.execute(f"UPDATE files SET kept = {Kept.NOT:d}, copy = NULL WHERE {here}", place)


def add_earlier(database: Database, path: str, data: bytes) -> str:
    """Remember a text that a file or its buffer has had, and return its digest."""
    digest = versions.digest_of(data)
    database.execute("INSERT OR REPLACE INTO earlier VALUES (NULL, ?, ?, ?)", (os.fsencode(path), digest, data))
    return digest


def trim_earlier(database: Database) -> None:
    size = 0
    newest_first = database.execute("SELECT id, length(data) FROM earlier ORDER BY id DESC").fetchall()
    for count, (number, its_size) in enumerate(newest_first):
        size += its_size
        if count >= MOST_EARLIER_TEXTS or size > MOST_EARLIER_BYTES:
            database.execute("DELETE FROM earlier WHERE id <= ?", (number,))
            return


def earlier(database: Database, path: str) -> dict[str, bytes]:
    """Return the remembered texts of a path by their digests, newest first."""
    query = "SELECT digest, data FROM earlier WHERE path = ? ORDER BY id DESC"
    return dict(database.execute(query, (os.fsencode(path),)))
