"""Taking a thread's checkpoints, as version 0.2.0 stored them, into the journal."""

import json
import os
import re
import shutil
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import attrs

from acptree.project import history, restore, versions
from acptree.project.git import GitFailed
from acptree.project.journal import Journal
from acptree.project.paths import folders_of
from acptree.project.records import Cause, Change, Turn, Undo
from acptree.project.repository import Repository, top_of
from acptree.project.store import Database
from acptree.project.tidy import FORGOTTEN
from acptree.project.versions import Kind, Version

DURING = "the turn ran, as acptree 0.2.0 recorded it"
# Version 0.2.0 took a turn to have gone on for this long after its adapter's last sign of life.
_AFTERMATH_SECONDS = 6


@attrs.define
class _OldTurn:
    number: int
    began: float
    ended: float
    undone: bool
    changes: list[Change]


def migrate(journal: Journal) -> None:
    """Move a thread's old checkpoints into the journal. The old store is deleted once the journal has all of it."""
    folder = journal.places.checkpoints / journal.thread
    file = folder / "store.sqlite"
    if not file.exists():
        return
    last_alive = folder.stat().st_mtime
    try:
        with closing(sqlite3.connect(file)) as database:
            old = _OldStore(database)
            turns = [*old.turns(), *_unfinished_turn(journal, old, folder, last_alive + _AFTERMATH_SECONDS)]
            _finish_plan(old, turns)
    except (sqlite3.Error, zlib.error, ValueError) as error:
        folder.rename(folder.with_name(f"{folder.name}.damaged"))
        raise OSError(f"The checkpoints in {folder} cannot be read: {error}") from None
    with journal.store.writing(durable=True) as database:
        # The turns are there already if we were killed before we could delete the old store.
        if not any(turn.id.startswith(f"{journal.thread} ") for turn in history.turns(database, journal.thread)):
            _store(database, journal.thread, old, turns)
    shutil.rmtree(folder)


class _OldStore:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.facts = {json.loads(name): json.loads(value) for name, value in database.execute("SELECT * FROM facts")}
        self.packed: dict[str, bytes] = {}  # by the journal's digests
        self._database = database

    def keep(self, kind: Kind, mode: int, data: bytes) -> Version:
        version = Version(kind, 0 if kind is Kind.LINK else mode, versions.digest_of(data))
        self.packed[version.digest] = history.packed(data)
        return version

    def version(self, stored: list[str] | None) -> Version | None:
        """Convert a version from the old store, and keep its bytes.

        That store kept one mode for each text, and with each version only whether the file was executable.
        """
        if stored is None:
            return None
        kind, digest = stored
        row = self._database.execute("SELECT data, permissions FROM contents WHERE digest = ?", (digest,)).fetchone()
        if row is None:
            return versions.unknown_file()
        mode = row[1] or 0o644
        is_executable = bool(mode & 0o100)
        if kind == "executable" and not is_executable:
            mode |= 0o100 | (mode & 0o044) >> 2  # The owner, and whoever may read the file, may run it.
        elif kind != "executable" and is_executable:
            mode &= ~0o111
        return self.keep(Kind.LINK if kind == "link" else Kind.FILE, mode, zlib.decompress(row[0]))

    def changes(self, stored: list[list[Any]], kept_folders: list[str]) -> list[Change]:
        changes = [_change(path, self.version(before), self.version(after)) for path, before, after in stored]
        return [*_made_folders(changes, kept_folders), *changes]

    def turns(self) -> Iterator[_OldTurn]:
        for number, began, ended, undone, files in self._database.execute("SELECT * FROM turns ORDER BY ended, id"):
            stored, not_covered, folders = json.loads(files)
            named = [Change(os.path.normpath(path), None, None, Cause.MEANWHILE) for path in not_covered]
            yield _OldTurn(number, began, ended, bool(undone), [*self.changes(stored, folders), *named])


def _change(path: str, before: Version | None, after: Version | None) -> Change:
    return Change(path, before, after, Cause.COMMAND, DURING)


def _made_folders(changes: list[Change], kept: list[str]) -> list[Change]:
    """Return a change for each folder that was made for a new file.

    Version 0.2.0 did not record folders. Its undo removed those above a new file that were left empty.
    """
    made = set()
    for change in changes:
        above = list(folders_of(change.path))
        known = next((at for at, folder in enumerate(above) if folder in kept), 0)
        if change.before is None:
            made.update(above[:known])
    made -= {folder for change in changes if change.before for folder in folders_of(change.path)}
    return [_change(folder, None, Version(Kind.FOLDER, 0o755, "")) for folder in sorted(made)]


def _unfinished_turn(journal: Journal, old: _OldStore, folder: Path, until: float) -> Iterator[_OldTurn]:
    """Yield the turn in which an adapter was killed, if there is one.

    For such a turn the old store has the files that differed from git's index, and that index.
    """
    if not old.facts.get("open turn"):
        return
    began, files, repositories, folders = old.facts["open turn"]
    befores = {
        path: versions.unknown_file() if isinstance(each, dict) else old.version(each) for path, each in files.items()
    }
    for place in repositories:
        index = folder / "git" / sha256(os.fsencode(place)).hexdigest()[:16] / "index"
        with suppress(GitFailed):
            befores = dict(_from_index(journal, old, place, index, began)) | befores
    changes = []
    for path, before in befores.items():
        status = versions.status_of(path)
        if began <= versions.last_change(path) <= until and not (status and os.path.isdir(path)):
            data = status and versions.read(path, status)
            after = status and versions.version_of(path, status, data)
            if after and data is not None:
                old.keep(after.kind, after.mode, data)
            if not versions.same_bytes(before, after):
                changes.append(_change(path, before, after))
    yield _OldTurn(0, began, until, False, [*_made_folders(changes, folders), *changes])


def _from_index(
    journal: Journal, old: _OldStore, place: str, index: Path, began: float
) -> Iterator[tuple[str, Version | None]]:
    git = journal.git
    listed = os.fsdecode(git.ask(place, "ls-files", "-z", "--stage", index=str(index)))
    untracked = os.fsdecode(git.ask(place, "ls-files", "-z", "--others", "--exclude-standard", index=str(index)))
    yield from ((os.path.normpath(os.path.join(place, name)), None) for name in untracked.split("\0")[:-1])
    entries = [
        (os.path.normpath(os.path.join(place, name)), int(mode, 8), digest)
        for mode, digest, name in re.findall(r"(1[02]0\d+) (\w+) 0\t([^\0]*)\0", listed)
    ]
    entries = [entry for entry in entries if versions.last_change(entry[0]) >= began]
    found = Repository(top_of(place) or place).objects(git, [each[2] for each in entries])
    for path, mode, digest in entries:
        kind = Kind.LINK if mode == 0o120000 else Kind.FILE
        if digest in found:
            yield path, old.keep(kind, mode & 0o777, found[digest])
        else:
            yield path, versions.unknown_file()


def _finish_plan(old: _OldStore, turns: list[_OldTurn]) -> None:
    """Finish an undo or a redo in which the adapter and its helper were both killed."""
    plan = old.facts.get("plan")
    if not plan:
        return
    changes = [_change(path, old.version(before), old.version(after)) for path, before, after in plan["steps"]]
    backwards = [_change(each.path, each.after, each.before) for each in changes]
    steps = [
        restore.Step(each.path, each.before, each.after)
        for each in (*_made_folders(changes, plan["folders"]), *changes)
    ]
    steps += [restore.Step(each.path, each.after, None) for each in _made_folders(backwards, plan["folders"])]
    if restore.apply_all_or_none(steps, lambda digest: zlib.decompress(old.packed[digest])) is None:
        old.facts |= plan["then"]
        for turn in turns:
            if turn.number in plan["turns"]:
                turn.undone = plan["undone"]
                turn.began = plan["at"] or turn.began
                turn.ended = plan["at"] or turn.ended


def _store(database: Database, thread: str, old: _OldStore, turns: list[_OldTurn]) -> None:
    def add(turn: Turn, changes: list[Change], *, undone: bool) -> list[int]:
        history.add_turn(database, thread, turn)
        for change in changes:
            for version in (change.before, change.after):
                if version:
                    history.keep(database, turn.id, version.digest, old.packed.get(version.digest), always=True)
        return [
            history.add_change(database, turn.id, attrs.evolve(each, span=turn.id), undone=undone) for each in changes
        ]

    numbers = {}
    for each in turns:
        turn = Turn(f"{thread} {each.number}", None, each.began, each.ended, each.undone)
        numbers[each.number] = add(turn, each.changes, undone=each.undone)
    for count, stored in enumerate(old.facts.get("undos") or []):
        undone = [each for each in turns if each.number in stored["turns"] and each.undone]
        if len(undone) == len(stored["turns"]):
            names = [f"{thread} {each.number}" for each in undone]
            undo = Undo(names, [number for each in undone for number in numbers[each.number]], stored["place"])
            own = [change for each in undone for change in each.changes if change.cause is Cause.COMMAND]
            back = [attrs.evolve(change, before=change.after, after=change.before) for change in reversed(own)]
            add(Turn(f"{thread} undo {count}", None, stored["at"], stored["at"], undo=undo), back, undone=False)
    for name in ("place", "note", FORGOTTEN):
        history.set_fact(database, thread, name, old.facts.get(name))
