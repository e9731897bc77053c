"""Putting files back, all or none.

The whole plan is stored before any file is touched, and is carried out by a process of its own, which finishes even if
the adapter is killed. If that process is killed too, whoever next opens the store runs the plan again.
"""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from acptree.runtimes.checkpoints import versions
from acptree.runtimes.checkpoints.store import Change, Store
from acptree.runtimes.checkpoints.versions import EXECUTABLE, LINK, Contents, NotCovered, Version

PLAN, FAILURE = "plan", "failure"
TEMPORARY = ".acptree-restoring"


class Plan(NamedTuple):
    steps: list[Change]  # from what each file is now, to what it is to be
    left_alone: list[str]


def _now(path: str) -> Version | NotCovered | None:
    try:
        return versions.version_of(versions.read(path))
    except NotCovered as error:
        return error


def plan(wanted: Iterable[Change], protected: set[str]) -> Plan:
    """Each change in turn applies only to a file that is as it expects, so nobody's later work is overwritten."""
    steps: dict[str, Change] = {}
    left_alone = set()
    for path, expected, then in wanted:
        current = steps[path].after if path in steps else _now(path)
        if current == expected and path not in protected and path not in left_alone:
            steps[path] = Change(path, steps[path].before if path in steps else expected, then)
        elif current != then:
            left_alone.add(path)
    going = {step.path for step in steps.values() if step.after is None}
    blocked = {step.path for step in steps.values() if step.after and not going.issuperset(_in_the_way(step.path))}
    kept = [step for step in steps.values() if step.before != step.after and step.path not in blocked]
    return Plan(kept, sorted(left_alone | blocked))


def _in_the_way(path: str) -> Iterator[str]:
    """What stands where the file's folders should be, or is in a folder that stands where the file should be."""
    folder = os.path.dirname(path)
    while os.path.realpath(folder) != folder or not os.path.isdir(folder):
        if os.path.lexists(folder) and os.path.realpath(os.path.dirname(folder)) == os.path.dirname(folder):
            yield folder
            return
        folder = os.path.dirname(folder)
    if not os.path.islink(path):
        for inside, folders, files in os.walk(path):
            named = (os.path.join(inside, name) for name in (*files, *folders))
            yield from (each for each in named if os.path.islink(each) or not os.path.isdir(each))


def carry_out(store: Store) -> None:
    """Run the stored plan, if there is one. If a file cannot be written, the others are put back as they were."""
    with store.together(durable=True):
        if not (stored := store.get(PLAN)):
            return
        steps, folders = [Change.of(step) for step in stored["steps"]], set(stored["folders"])
        try:
            _apply(store, steps, folders)
        except OSError as error:
            store.set(FAILURE, str(error))
            _apply(store, [Change(path, after, before) for path, before, after in steps], folders)
        else:
            store.mark(stored["turns"], undone=stored["undone"], at=stored["at"])
            for name, value in stored["then"].items():
                store.set(name, value)
        store.set(PLAN, None)


def _apply(store: Store, steps: list[Change], kept_folders: set[str]) -> None:
    # Deletions first, since a file may take the place of a folder.
    for path, expected, wanted in sorted(steps, key=lambda step: step.after is not None):
        with suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(_temporary(path))
        if _now(path) != expected:
            continue  # It was done before an interruption, or somebody has changed it since.
        if wanted:
            _write(path, store.contents(wanted))
            continue
        os.unlink(path)
        with suppress(OSError):
            while (path := os.path.dirname(path)) not in kept_folders:
                os.rmdir(path)


def _temporary(path: str) -> str:
    return os.path.join(os.path.dirname(path), TEMPORARY)


def _write(path: str, contents: Contents) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if not os.path.islink(path):
        for folder, _, _ in os.walk(path, topdown=False):
            os.rmdir(folder)
    temporary, status = _temporary(path), versions.status_of(path)
    if contents.kind == LINK:
        os.symlink(contents.data, temporary)
        os.replace(temporary, path)
        return
    old = status if status and stat.S_ISREG(status.st_mode) else None
    # A file with other names is written in place, as whatever changed it must have done.
    target = path if old and old.st_nlink > 1 else temporary
    with open(target, "wb") as file:
        bits = stat.S_IMODE(old.st_mode) if old else contents.permissions or stat.S_IMODE(os.stat(target).st_mode)
        if bool(bits & stat.S_IXUSR) != (contents.kind == EXECUTABLE):
            bits = bits | stat.S_IXUSR | (bits & 0o044) >> 2 if contents.kind == EXECUTABLE else bits & ~0o111
        if old and sys.platform != "win32":
            with suppress(PermissionError):
                os.chown(target, old.st_uid, old.st_gid)
        os.chmod(target, bits)
        file.write(contents.data)
    os.replace(target, path)


if __name__ == "__main__":
    carry_out(Store(sys.argv[1]))
