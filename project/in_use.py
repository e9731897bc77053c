"""Files that an undo must not replace, since what a program writes or has written there would be lost."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress

from acptree.project.plan import Plan, Reason
from acptree.project.restore import Step
from acptree.project.versions import Kind, same_bytes

_SQLITE_HEADER = b"SQLite format 3\0"
# The endings of the files in which SQLite keeps transactions, and of the one that only indexes them.
_LOGS = ("-wal", "-journal")
_INDEX = "-shm"


def files_in_use(plan: Plan) -> dict[str, Reason]:
    """Return the paths that a plan would change and must leave, each with its reason."""
    torn = dict.fromkeys(_parts_of_torn_databases(plan), Reason.PART_OF_DATABASE)
    return torn | {step.path: Reason.OPEN for step in plan.steps if _cuts_off_a_writer(step)}


def _cuts_off_a_writer(step: Step) -> bool:
    """Return whether a program would go on writing to a file that no longer has a name."""
    is_replaced = step.now and step.now.kind is Kind.FILE and step.now.has_bytes and not same_bytes(step.now, step.then)
    if sys.platform == "linux" and is_replaced:
        from acptree.project.linux import is_open_for_writing

        return is_open_for_writing(step.path)
    return False


def _parts_of_torn_databases(plan: Plan) -> Iterator[str]:
    """Yield the files of each SQLite database of which only a part would go back."""
    paths = plan.paths
    for database in set(map(_without_ending, paths)):
        logs = {database + ending for ending in _LOGS}
        stays_in_part = not plan.left.keys().isdisjoint({database, *logs}) or any(map(_has_bytes, logs - paths))
        if stays_in_part and _is_database(database):
            yield from paths & {database, database + _INDEX, *logs}


def _without_ending(path: str) -> str:
    return path.rpartition("-")[0] if path.endswith((*_LOGS, _INDEX)) else path


def _has_bytes(path: str) -> bool:
    with suppress(OSError):
        return os.path.isfile(path) and os.path.getsize(path) > 0
    return False


def _is_database(path: str) -> bool:
    if _has_bytes(path):
        with suppress(OSError), open(path, "rb") as file:
            return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    return False
