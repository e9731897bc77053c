"""Writing the files of an undo or a redo, all or none.

The whole order is stored before any file is touched, and is carried out by a process of its own, which finishes even if
the adapter is killed. If that process is killed too, whoever next comes upon its span carries the order out again.
"""

import errno
import json
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import attrs
import filelock

from acptree.project import history, versions
from acptree.project.paths import TEMPORARY
from acptree.project.places import Places
from acptree.project.records import Turn
from acptree.project.store import Database, Store
from acptree.project.versions import Kind, Version, same_bytes

WAIT_SECONDS = 60  # for another process that is carrying the same order out
# Replacing a file waits for the disk, since file systems first write the new bytes out. Several can wait together.
_WRITERS = 8
_MANY_STEPS = 100

Contents = Callable[[str], bytes]  # gives the bytes that have a digest


@attrs.frozen
class Step:
    path: str
    now: Version | None
    then: Version | None
    source: str | None = None  # the path from which `then` is moved here, since its bytes are not kept
    in_place: bool = False

    def encode(self) -> list[Any]:
        return [self.path, versions.encode(self.now), versions.encode(self.then), self.source, self.in_place]

    @classmethod
    def decode(cls, stored: list[Any]) -> Self:
        path, now, then, source, in_place = stored
        return cls(path, versions.decode(now), versions.decode(then), source, in_place)


@attrs.frozen
class Outcome:
    """What is recorded in the same transaction that says that the files have been written."""

    thread: str
    holder: str  # the turn that keeps the order's bytes, which is deleted if the order fails
    undone: bool  # whether `changes` and `turns` are now undone
    changes: list[int]
    turns: list[str]
    facts: dict[str, Any]
    as_of_now: bool = False  # The turns count as the newest, since the conversation has gone on.
    spent_changes: list[int] = attrs.Factory(list)  # the changes of an undo that this redo has taken back
    spent_undo: str | None = None
    absent_changes: list[int] = attrs.Factory(list)  # the changes of that undo that were not in their files


def order(database: Database, span_id: str, steps: list[Step], outcome: Outcome) -> None:
    about = {"steps": [step.encode() for step in steps], "outcome": attrs.asdict(outcome)}
    database.execute("INSERT INTO restores VALUES (?, ?)", (span_id, json.dumps(about)))


def forget(database: Database, span_id: str) -> None:
    database.execute("DELETE FROM restores WHERE span = ?", (span_id,))


def _stored(store: Store, span_id: str) -> dict[str, Any]:
    with store.reading() as database:
        row = database.execute("SELECT about FROM restores WHERE span = ?", (span_id,)).fetchone()
    return json.loads(row[0]) if row else {}


def carry_out(store: Store, places: Places, span_id: str) -> str | None:
    """Carry out a span's order, if it has one that is not done.

    Return None, or else the cause of a failure, in which case nothing has been changed.
    """

    def contents(digest: str) -> bytes:
        with store.reading() as database:
            data = history.contents(database, digest)
        if data is None:
            raise OSError(errno.ENOENT, "A stored version has been deleted")
        return data

    if "steps" in _stored(store, span_id):
        lock = places.locks / f"restore-{span_id}"
        with filelock.FileLock(lock, WAIT_SECONDS, mode=0o600):
            stored = _stored(store, span_id)
            if "steps" in stored:
                failure = apply_all_or_none(list(map(Step.decode, stored["steps"])), contents)
                with store.writing(durable=True) as database:
                    _record(database, Outcome(**stored["outcome"]), failed=failure is not None)
                    database.execute(
                        "UPDATE restores SET about = ? WHERE span = ?", (json.dumps({"failure": failure}), span_id)
                    )
        with suppress(OSError):
            lock.unlink()
    return _stored(store, span_id).get("failure")


def _record(database: Database, outcome: Outcome, *, failed: bool) -> None:
    def marked(turn: Turn) -> Turn:
        if outcome.as_of_now:
            turn = attrs.evolve(turn, began=time.time(), ended=time.time(), title=turn.title or "")
        return attrs.evolve(turn, undone=outcome.undone)

    if failed or not outcome.undone:
        history.delete_turn(database, outcome.holder)
    if failed:
        return
    history.mark(database, outcome.changes, undone=outcome.undone)
    for turn_id in outcome.turns:
        history.change_turn(database, turn_id, marked)
    for name, value in outcome.facts.items():
        history.set_fact(database, outcome.thread, name, value)
    history.delete_changes(database, outcome.spent_changes)
    history.mark(database, outcome.absent_changes, undone=True)
    if outcome.spent_undo:
        _spend(database, outcome.spent_undo)


def _spend(database: Database, undo_id: str) -> None:
    """Delete an undo that has been redone, or keep the part of it that was left or was not in its files."""

    def remainder(turn: Turn) -> Turn:
        assert turn.undo is not None
        return attrs.evolve(turn, undone=True, undo=attrs.evolve(turn.undo, turns=[], place=None, absent=absent))

    absent = history.undone_ids(database, undo_id)
    if absent or history.has_work(database, undo_id):
        history.change_turn(database, undo_id, remainder)
    else:
        history.delete_turn(database, undo_id)


def apply_all_or_none(steps: list[Step], contents: Contents) -> str | None:
    """Carry out the steps. If a file cannot be written, put the others back as they were, and return the cause."""
    try:
        _apply(steps, contents, strict=True)
    except OSError as error:
        came_from = {step.source: step.path for step in steps if step.source}
        back = [Step(step.path, step.then, step.now, came_from.get(step.path), step.in_place) for step in steps]
        _apply(back, contents, strict=False)
        return str(error)
    return None


def is_at(path: str, version: Version | None) -> bool:
    """Return whether a path has the bytes of this version, in whichever mode."""
    status = versions.status_of(path)
    if status is None or version is None:
        return status is None and version is None
    data = None if version.unread else versions.read(path, status)
    return same_bytes(version, versions.version_of(path, status, data))


def _is_folder(version: Version | None) -> bool:
    return version is not None and version.kind is Kind.FOLDER and not version.unread


def _apply(steps: list[Step], contents: Contents, *, strict: bool) -> None:
    """Carry out the steps, in several passes.

    Each pass skips what was done before an interruption, and what somebody has changed since.
    """
    downwards = sorted(steps, key=lambda step: step.path)
    upwards = downwards[::-1]
    tolerated = () if strict else (OSError,)

    def each(part: Callable[[Step], None], ordered: list[Step]) -> None:
        for step in ordered:
            with suppress(*tolerated):
                part(step)

    each(_prepare, downwards)
    each(_remove_file, upwards)
    each(_remove_folder, upwards)
    each(_make_folder, downwards)
    each(_move_back, downwards)
    each(_remove_folder, upwards)  # Some have only now been emptied.
    write = partial(_write, contents=contents)
    each(write, [step for step in downwards if step.in_place])  # Several of these are one file.
    _in_shares(partial(each, write), [step for step in downwards if not step.in_place])
    each(_set_mode, upwards)


def _in_shares(work: Callable[[list[Step]], None], steps: list[Step]) -> None:
    """Have several threads do many steps. An error is raised only once all of them have ended."""
    if len(steps) < _MANY_STEPS:
        work(steps)
        return
    with ThreadPoolExecutor(_WRITERS) as writers:
        shares = [writers.submit(work, steps[first::_WRITERS]) for first in range(_WRITERS)]
    for share in shares:
        share.result()


def _temporary(path: str) -> str:
    return os.path.join(os.path.dirname(path), f"{TEMPORARY}-{versions.digest_of(os.fsencode(path))[:8]}")


def _prepare(step: Step) -> None:
    with suppress(OSError):
        os.unlink(_temporary(step.path))
    if step.now and _is_folder(step.now) and step.now.mode & 0o700 != 0o700 and is_at(step.path, step.now):
        os.chmod(step.path, step.now.mode | 0o700)


def _allow_replacing(path: str) -> None:
    if sys.platform == "win32" and os.path.isfile(path):
        os.chmod(path, stat.S_IWRITE)


def _remove_file(step: Step) -> None:
    is_replaced = step.then is not None and step.then.has_bytes
    if step.now and step.now.has_bytes and not is_replaced and is_at(step.path, step.now):
        _allow_replacing(step.path)
        os.unlink(step.path)


def _remove_folder(step: Step) -> None:
    if _is_folder(step.now) and not _is_folder(step.then) and is_at(step.path, step.now) and not os.listdir(step.path):
        os.rmdir(step.path)


def _make_folder(step: Step) -> None:
    if _is_folder(step.then) and not os.path.lexists(step.path):
        os.mkdir(step.path, 0o700)


def _move_back(step: Step) -> None:
    if step.source and is_at(step.source, step.then) and is_at(step.path, None):
        os.rename(step.source, step.path)


def _write(step: Step, contents: Contents) -> None:
    path = step.path
    if step.then is None or not step.then.has_bytes or step.now == step.then:
        return
    # An earlier pass has cleared away whatever was here, unless that was a file or a link.
    expected = step.now if step.now and step.now.has_bytes else None
    if not is_at(path, expected) or versions.status_of(os.path.dirname(path)) is None:
        return
    data = contents(step.then.digest)
    if step.in_place:
        Path(path).write_bytes(data)
        return
    temporary = _temporary(path)
    try:
        if step.then.kind is Kind.LINK:
            os.symlink(os.fsdecode(data), temporary)
        else:
            model = path if step.now and step.now.kind is Kind.FILE else None
            _write_like(temporary, data, step.then.mode, model)
        _allow_replacing(path)
        os.replace(temporary, path)
    finally:
        with suppress(OSError):
            os.unlink(temporary)


def _write_like(path: str, data: bytes, mode: int, model: str | None) -> None:
    """Make a file with the owner and the extended attributes of `model`, or else with the owner of its folder."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
    if sys.platform != "win32":
        with suppress(OSError):
            owner = os.stat(model or os.path.dirname(path))
            os.chown(path, owner.st_uid, owner.st_gid if model else -1)
        with suppress(OSError):
            shutil.copystat(model or path, path)
            os.utime(path)
    os.chmod(path, mode)


def _set_mode(step: Step) -> None:
    if step.then is None or step.then.kind is Kind.LINK or (step.then.has_bytes and not step.in_place):
        return
    if is_at(step.path, step.then):
        os.chmod(step.path, step.then.mode)


if __name__ == "__main__":
    _places = Places(Path(sys.argv[1]))
    carry_out(Store(_places.database), _places, sys.argv[2])
