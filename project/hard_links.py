"""The further names of a file, which an edit changes along with the one that it was given."""

import os
import stat
from collections.abc import Collection
from contextlib import suppress

from acptree.project import versions
from acptree.project.store import Store


def other_names(store: Store, paths: Collection[str]) -> dict[str, str]:
    """Map each further name that the journal has seen of these files to the name that the file has in `paths`."""
    found: dict[str, str] = {}
    for path in paths:
        with suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                found |= {name: path for name in _names_of(store, status) if name not in paths}
    return found


def _names_of(store: Store, status: os.stat_result) -> list[str]:
    with store.reading() as database:
        query = "SELECT folder, name FROM files WHERE inode = ?"
        rows = database.execute(query, (versions.inode_of(status),)).fetchall()
    names = []
    for folder, name in rows:
        path = os.fsdecode(os.path.join(folder, name))
        now = versions.status_of(path)
        if now and os.path.samestat(now, status):
            names.append(path)
    return names
