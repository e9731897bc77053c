"""Changes that an undo or a redo did not find in their files, as after `git stash`. They stand again once back."""

from collections.abc import Iterable
from functools import partial

import attrs

from acptree.project import history, versions
from acptree.project.records import Cause, Change, Turn
from acptree.project.saves import Contents, Save
from acptree.project.store import Store
from acptree.project.versions import Version, same_bytes


def by_path(changes: Iterable[Change]) -> dict[str, list[Change]]:
    found: dict[str, list[Change]] = {}
    for change in changes:
        found.setdefault(change.path, []).append(change)
    return found


def are_in(changes: list[Change], version: Version | None, contents: Contents) -> bool:
    """Return whether a version has what these changes of one path have made of it, taken together."""
    before = changes[0].before
    after = changes[-1].after
    if before and same_bytes(before, after):
        return before == after or (version is not None and version.mode != before.mode)
    return before == after or Save(before, after, contents).is_in(version)


def revive(store: Store, thread: str) -> None:
    """Have each change that an undo found absent stand again, with its turn, if it is back in its file."""
    with store.reading() as database:
        turns = history.turns(database, thread)
    undos = [turn for turn in turns if turn.undo and turn.undo.absent]
    # Of two undos in a row, the first has the later changes. So each is looked for in what the one before leaves.
    below: dict[str, Version | None] = {}
    for holder in undos:
        assert holder.undo is not None
        with store.reading() as database:
            turn_of = history.undone_changes(database, holder.undo.absent)
        back: list[Change] = []
        for path, changes in by_path(turn_of).items():
            if _are_back(store, thread, changes, below):
                back += changes
                below[path] = changes[0].before
        # Anybody can make a folder, so one comes back only with a file.
        if not all(each.is_of_folder for each in back):
            numbers = {each.id for each in back}
            with store.writing() as database:
                history.mark(database, numbers, undone=False)
                history.change_turn(database, holder.id, partial(_without_absent, numbers))
                for turn_id in {turn_of[each] for each in back}:
                    history.change_turn(database, turn_id, lambda turn: attrs.evolve(turn, undone=False))


def _are_back(store: Store, thread: str, changes: list[Change], below: dict[str, Version | None]) -> bool:
    path = changes[0].path
    try:
        status = versions.status_of(path)
    except OSError:
        return False
    data = status and versions.read(path, status)
    on_disk = status and versions.version_of(path, status, data)

    def contents(version: Version) -> bytes | None:
        with store.reading() as database:
            return data if version == on_disk else history.contents(database, version.digest)

    if not are_in(changes, below.get(path, on_disk), contents):
        return False
    if path in below:
        return True
    # The thread itself may have made the same change again. Then it must be there without that later work.
    with store.reading() as database:
        later = history.later_own_work(database, thread, changes[-1])
    first = next((each for each in later if each.cause is not Cause.MEANWHILE), None)
    return first is None or are_in(changes, first.before, contents)


def _without_absent(numbers: set[int], holder: Turn) -> Turn:
    assert holder.undo is not None
    absent = [number for number in holder.undo.absent if number not in numbers]
    return attrs.evolve(holder, undo=attrs.evolve(holder.undo, absent=absent))
