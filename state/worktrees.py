"""Our records of the worktrees that `run` has made. Standard library only, and all of it blocks.

A record outlasts its worktree, so that the thread can be continued in a new one at the same path.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from acptree.protocol.json_files import read_record
from acptree.state.files import matching, state_folder, write_private

VERSION = 1


def worktrees_folder() -> Path:
    return Path(os.path.realpath(state_folder() / "worktrees"))


def beside(path: str, suffix: str) -> Path:
    """Return one of our own files about the worktree at `path`."""
    return state_folder() / "worktree-records" / f"{os.path.basename(path)}{suffix}"


class Record(NamedTuple):
    path: str
    top: str  # of the repository's checkout from which it was made
    branch: str
    base: str = ""  # the commit at which it began
    setup: str | None = None
    # What git's status listed once it was ready, each with its two letters and a digest of its files.
    prepared: dict[str, list[str]] | None = None
    landed: list[str] | None = None  # the project's commits before and after each of its landings
    is_ready: bool = True  # False from its checkout until its setup has passed
    # From the start of a setup or a check until its changes are accounted for: the entries that were work before it.
    work_before: list[str] | None = None
    repository: str = ""  # the folder that all checkouts of the repository share, which outlasts a linked `top`

    def save(self) -> None:
        write_private(beside(self.path, ".json"), json.dumps({"version": VERSION, **self._asdict()}).encode())


def record_of(folder: str) -> Record | None:
    """Return the record of the worktree that holds a folder, whether or not that is still there."""
    real = Path(os.path.realpath(folder))
    home = worktrees_folder()
    if home not in real.parents:
        return None
    stored = read_record(str(beside(real.relative_to(home).parts[0], ".json")))
    if stored.pop("version", None) != VERSION or {*stored, *Record._field_defaults} != set(Record._fields):
        return None
    return Record(**stored)  # type: ignore[arg-type]


def all_records() -> Iterator[Record]:
    for file in matching(state_folder() / "worktree-records", "*.json"):
        with suppress(OSError):
            record = record_of(str(worktrees_folder() / file.stem))
            if record:
                yield record


def project_of(folder: str) -> str:
    """Return the folder of the user's project that a worktree's folder stands for, or else the folder itself."""
    record = record_of(folder)
    if record is None:
        return folder
    return os.path.normpath(os.path.join(record.top, os.path.relpath(os.path.realpath(folder), record.path)))


def is_gone_worktree(folder: str) -> bool:
    return Path(folder).is_relative_to(worktrees_folder()) and not os.path.isdir(folder)
