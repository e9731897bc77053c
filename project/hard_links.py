"""The further names of a file, which an edit changes along with the one that it was given."""

import os
import stat
from collections.abc import Collection
from contextlib import suppress

from acptree.project import versions
from acptree.project.store import Store


def other_names(store: Store, paths: Collection[str]) -> dict[str, str]:
    """Map each further name that the journal has seen of these files to the name that the file has in `paths`."""
    linked: dict[int, list[tuple[str, os.stat_result]]] = {}  # by inode
    for path in paths:
        with suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                linked.setdefault(versions.inode_of(status), []).append((path, status))
    if not linked:
        return {}
    with store.reading() as database:  # No index has the inodes, so all of them are sought in one pass.
        inodes = ",".join(map(str, linked))
        rows = database.execute(f"SELECT folder, name, inode FROM files WHERE inode IN ({inodes})").fetchall()
    found: dict[str, str] = {}
    for folder, name, inode in rows:
        other = os.fsdecode(os.path.join(folder, name))
        with suppress(OSError):
            now = None if other in paths else versions.status_of(other)
            for path, status in linked[inode]:
                if now and os.path.samestat(now, status):
                    found[other] = path
    return found
