"""Working out an undo: taking changes out of today's files, newest first, and leaving everybody else's lines."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise

import attrs

from acptree.project import history, versions
from acptree.project.absent_changes import are_in, by_path
from acptree.project.copied_lines import is_ambiguous
from acptree.project.feasibility import Feasibility
from acptree.project.git import Git, GitFailed
from acptree.project.in_use import files_in_use
from acptree.project.moved_modes import MovedModes
from acptree.project.moves import as_renamed_folders, folder_moves, likely_moves, moves
from acptree.project.only_copies import doubtful_arrivals
from acptree.project.paths import folders_of
from acptree.project.plan import Plan, Reason
from acptree.project.records import Change
from acptree.project.restore import Step
from acptree.project.saves import Save, wiped_saves
from acptree.project.store import Store
from acptree.project.versions import Kind, Version, same_bytes


def make_plan(store: Store, git: Git, changes: list[Change], held: Mapping[str, Reason]) -> Plan:
    """Plan to take out `changes`, which are oldest first. Files in use and the paths in `held` stay as they are."""
    holding: dict[str, Reason] = {}
    while True:
        plan = _plan(store, git, changes, holding)
        # Only paths that would change are held. Holding any other would stop the moves that pass through it.
        reasons = {**files_in_use(plan), **held}
        in_the_way = (plan.paths & reasons.keys()) - holding.keys()
        if not in_the_way:
            return plan
        holding |= {path: reasons[path] for path in in_the_way}


def _plan(store: Store, git: Git, changes: list[Change], held: Mapping[str, Reason]) -> Plan:
    planner = _Planner(store, git, held)
    changes_as_read = planner.read_disk(as_renamed_folders(changes))
    planner.take_out(changes_as_read)
    steps = planner.feasible_steps(changes_as_read)
    in_place = {each.path for each in changes if each.old_inode == each.new_inode}
    doubted = [each.path for each in changes if each.id in planner.doubted]
    latest = {each.path: each for each in changes_as_read}
    made = {each.path for each in changes_as_read if each.before is None and not each.is_of_folder}

    def is_settled(change: Change) -> bool:
        # A file of a renamed folder has no step of its own.
        paths = [change.path] if change.path in planner.now else folders_of(change.path)
        return (
            change.id not in planner.doubted
            and change.id not in planner.standing
            and planner.left.keys().isdisjoint(paths)
        )

    def has_vanished(path: str) -> bool:
        return bool(latest[path].after) and not (planner.now[path] or planner.then[path])

    outcome = planner.now | {step.path: step.then for step in steps}
    changed_under_all_names = in_place & planner.linked
    settled = list(filter(is_settled, changes))
    stepped = {step.path for step in steps}
    idle = by_path(each for each in settled if each.path in planner.now and each.path not in stepped)
    absent = [own for path, own in idle.items() if not are_in(own, planner.now[path], planner.data)]
    return Plan(
        steps=steps,
        left=planner.left | dict.fromkeys(doubted, Reason.ONLY_COPY),
        settled=settled,
        merged=planner.merged,
        on_disk=planner.on_disk,
        unlinked=[step.path for step in steps if step.path in changed_under_all_names and not step.in_place],
        partly={path: reason for path, reason in planner.partly.items() if path not in planner.left},
        vanished=list(filter(has_vanished, made - planner.left.keys())),
        carried=[step.path for step in steps if step.path in planner.carried],
        lingering=sorted(planner.lingering - planner.left.keys()),
        wiped=list(wiped_saves(changes_as_read, outcome.get, planner.data)),
        absent=[each for own in absent for each in own],
    )


class _Planner:
    """Works out what each path would be as the changes are taken out. It writes nothing."""

    def __init__(self, store: Store, git: Git, held: Mapping[str, Reason]) -> None:
        self.now: dict[str, Version | None] = {}
        self.then: dict[str, Version | None] = {}
        self.left: dict[str, Reason] = {}
        self.doubted: set[int] = set()  # the changes that may have brought in the only copy of a file
        self.partly: dict[str, Reason] = {}
        self.standing: set[int] = set()  # the changes that stay in the files of `partly`
        self.needs: dict[str, set[str]] = {}  # the paths that must be put back before one may be taken away
        self.stranded: set[str] = set()  # paths that are not in `left`, and yet do not get an old text back
        self.merged: dict[str, bytes] = {}
        self.on_disk: dict[str, str] = {}
        self.linked: set[str] = set()
        self.carried: set[str] = set()
        self.lingering: set[str] = set()
        self._store = store
        self._git = git
        self._held = held

    def read_disk(self, changes: list[Change]) -> list[Change]:
        """Read what is now at each changed path.

        Return the changes with a real digest for each unread file that is still there, and can be read now.
        """
        mentions = {(each.path, version.digest) for each in changes for version in (each.before, each.after) if version}
        mentioned = {digest for _, digest in mentions}
        read_as: dict[str, str] = {}
        for path in dict.fromkeys(each.path for each in changes):
            self._git.raise_if_stopped()
            status = None
            try:
                status = versions.status_of(path)
            except OSError:
                self.left[path] = Reason.NOT_KEPT
            now = status and versions.version_of(path, status, versions.read(path, status))
            if status and now:
                unread = versions.version_of(path, status, None)
                if now.has_bytes:
                    read_as[unread.digest] = now.digest
                    self.on_disk[now.digest] = path
                elif (path, unread.digest) in mentions:
                    now = unread
                if status.st_nlink > 1 and now.kind is Kind.FILE:
                    self.linked.add(path)
            self.now[path] = now
            self.then[path] = now

        def resolved(version: Version | None) -> Version | None:
            return version and version._replace(digest=read_as.get(version.digest, version.digest))

        if not mentioned & read_as.keys():
            return changes
        return [attrs.evolve(each, before=resolved(each.before), after=resolved(each.after)) for each in changes]

    def take_out(self, changes: list[Change]) -> None:
        sources = moves(changes)
        targets = {source.id: target for target, source in sources.items()}
        doubtful = doubtful_arrivals(self._store, changes, sources, self.needs)
        moved_modes = MovedModes({**folder_moves(changes), **sources})
        done: set[int] = set()
        for change in reversed(changes):
            target = change if change in sources else targets.get(change.id)
            if target:
                self.needs.setdefault(target.path, set()).add(sources[target].path)
            if change.id in done or change.path in self.left:
                continue
            if change.path in self.partly:
                self.standing.add(change.id)
            elif target and not {target.id, sources[target].id} & done and self._move_back(sources[target], target):
                done |= {target.id, sources[target].id}
            elif change.id in doubtful and self.then[change.path] is not None:
                self.doubted.add(change.id)
                self.stranded.add(change.path)
            else:
                done.add(change.id)
                found = self.then[change.path]
                self._reverse(change)
                for source, mode in moved_modes.after_reversing(change, found):
                    self._carry_mode(source, mode)
        self._leave_other_names(changes)
        for path, its_changes in by_path(changes).items():
            if self._is_back_already(path, its_changes):
                # A move that was to be taken back by way of this path stops here.
                was_left = self.left.pop(path, None)
                if was_left or self.then[path] != self.now[path]:
                    self.stranded.add(path)
                self.then[path] = self.now[path]
            elif path in self._held and self.then[path] != self.now[path]:
                self.left[path] = self._held[path]

    def _is_back_already(self, path: str, changes: list[Change]) -> bool:
        """Return whether a path is as it was before the changes, and so needs no step.

        A file that the changes themselves took back may have lost what somebody did between them, under any name.
        """
        if self.now[path] != changes[0].before or path in self.partly:
            return False
        others_came_between = any(one.after != other.before for one, other in pairwise(changes))
        has_work_of_others = others_came_between or path in self.carried
        return path in self.left or not (has_work_of_others and same_bytes(self.now[path], changes[-1].after))

    def _leave_other_names(self, changes: list[Change]) -> None:
        """Leave a file as it is under all of its hard links, if it cannot go back under one of them."""
        names: dict[int, set[str]] = {}
        for change in changes:
            if change.path in self.linked and change.new_inode and change.old_inode == change.new_inode:
                names.setdefault(change.new_inode, set()).add(change.path)
        for paths in names.values():
            for path in paths & self.left.keys():
                self.left |= dict.fromkeys(paths - self.left.keys(), self.left[path])

    def feasible_steps(self, changes: list[Change]) -> list[Step]:
        """Return the steps that can be carried out.

        A file that stays as it is does not get its text back, so the file that the text went to stays as well.
        """
        followed: set[str] = set()
        while True:
            wanted = [Step(path, now, self.then[path]) for path, now in self.now.items() if now != self.then[path]]
            steps = Feasibility(wanted, self.left, self.stranded, self.needs, self.has_data).steps()
            staying = {*self.left, *self.stranded} - followed
            if not staying:
                return steps
            followed |= staying
            sources = (each for each in changes if each.path in staying)
            for target, source in likely_moves(changes, sources, self.data):
                self.needs.setdefault(target, set()).add(source)

    def _move_back(self, source: Change, target: Change) -> bool:
        """Move a file back with the lines that others have changed in it since.

        Return False, and change nothing, if there are no such lines or they cannot be carried over.
        """
        current = self.then[target.path]
        blocked = any(path in self.left or path in self._held for path in (source.path, target.path))
        if target.path in self.partly:
            return False  # It has lines of the agent's that stay.
        if blocked or same_bytes(current, target.after) or same_bytes(current, target.before):
            return False
        if not same_bytes(self.then[source.path], source.after):
            return False
        # With a new file under the old name, the target may be a backup or a further link, and have a life of its own.
        if source.after and not source.arrived:
            return False
        # What somebody writes in a file that was there before the move is meant for that file.
        if target.before and not isinstance(self._merged(target.after, target.before, current), Reason):
            return False
        moved = self._merged(target.after, source.before, current)
        if isinstance(moved, Reason):
            return False
        self.carried.add(source.path)
        self.then[source.path] = moved
        self.then[target.path] = target.before
        self.needs.setdefault(source.path, set()).add(target.path)
        return True

    def _carry_mode(self, source: Change, mode: int) -> None:
        """Give a file that has moved back the mode that somebody had set under its new name."""
        back = self.then[source.path]
        if back and same_bytes(back, source.before) and back.mode != mode:
            self.then[source.path] = back._replace(mode=mode)
            self.carried.add(source.path)

    def _reverse(self, change: Change) -> None:
        current = self.then[change.path]
        result: Version | Reason | None
        if self._is_made_again(change):
            result = Reason.COLLIDES
        elif same_bytes(current, change.after):
            result = change.before
        elif same_bytes(current, change.before) or (current and same_bytes(change.before, change.after)):
            result = current
        else:
            result = self._merged(change.after, change.before, current)
            if isinstance(result, Version) and self._keeps_added_lines(change, current, result):
                self.lingering.add(change.path)
        if result is None:
            self.then[change.path] = None
        elif isinstance(result, Version):
            mode = _mode(change.after, change.before, current, result)
            self.then[change.path] = result._replace(mode=mode)
        elif self._has_work_of_others_again(change):
            self.partly[change.path] = result
            self.standing.add(change.id)
            self.stranded.add(change.path)
        else:
            self.left[change.path] = result

    def _lines(self, version: Version | None) -> Counter[bytes]:
        data = self.data(version) if version else None
        return Counter(data.splitlines() if data else ())

    def _is_made_again(self, change: Change) -> bool:
        """Return whether a change had been taken back, and another thread has since made some of it again."""
        with self._store.reading() as database:
            later = history.later_work_of_others(database, change)
        return any(_has_same_effect(change, other) or self._repeats_lines(change, other) for other in later)

    def _repeats_lines(self, change: Change, other: Change) -> bool:
        """Return whether a later change found a line as it was before this one, and added or removed it again."""
        before = self._lines(change.before)
        after = self._lines(change.after)
        found = self._lines(other.before)
        left = self._lines(other.after)
        added_again = (line for line in (after - before) & (left - found) if found[line] <= before[line])
        removed_again = (line for line in (before - after) & (found - left) if found[line] >= before[line])
        return any(map(_is_telling, (*added_again, *removed_again)))

    def _keeps_added_lines(self, change: Change, current: Version | None, result: Version) -> bool:
        """Return whether a merge has left lines of a change, as it does if somebody has moved them."""
        before = self._lines(change.before)
        added = self._lines(change.after) - before
        kept = self._lines(result) - (before | self._lines(current) - added)
        return any(map(_is_telling, kept & added))

    def _has_work_of_others_again(self, change: Change) -> bool:
        """Return whether taking out the later changes has brought back a save or a deletion that followed this one."""
        then = self.then[change.path]
        if same_bytes(then, change.after):
            return False
        return not Save(change.after, then, self.data).is_in(self.now[change.path])

    def _merged(self, base: Version | None, wanted: Version | None, current: Version | None) -> Version | Reason:
        if current is None:
            return Reason.GONE
        if base is None or wanted is None or any(each.kind is not Kind.FILE for each in (base, wanted, current)):
            return Reason.CHANGED
        texts = [self.data(each) for each in (base, wanted, current)]
        present = [text for text in texts if text is not None]
        if len(present) < len(texts):
            has_just_changed = texts[-1] is None and current.digest in self.on_disk
            return Reason.CHANGED_JUST_NOW if has_just_changed else Reason.NOT_KEPT
        try:
            merged = self._git.merge(*present)
        except GitFailed:
            return Reason.NO_GIT
        if merged is None:
            return Reason.CHANGED if any(b"\0" in text for text in present) else Reason.COLLIDES
        if is_ambiguous(before=present[1], after=present[0], current=present[2]):
            return Reason.COPIED
        self.merged[versions.digest_of(merged)] = merged
        return Version(Kind.FILE, _mode(base, wanted, current, current), versions.digest_of(merged))

    def data(self, version: Version) -> bytes | None:
        if version.digest in self.merged:
            return self.merged[version.digest]
        if version.digest in self.on_disk:
            data = read_if_still(self.on_disk[version.digest], version.digest)
            if data is not None:
                return data
        with self._store.reading() as database:
            return history.contents(database, version.digest)

    def has_data(self, version: Version) -> bool:
        with self._store.reading() as database:
            is_at_hand = version.digest in self.merged or version.digest in self.on_disk
            return is_at_hand or history.has_contents(database, version.digest)


def _has_same_effect(change: Change, other: Change) -> bool:
    """Return whether two changes lead from the same bytes to the same bytes, or from the same mode to the same mode."""
    if not same_bytes(change.before, change.after):
        return same_bytes(change.before, other.before) and same_bytes(change.after, other.after)
    modes = [version and version.mode for version in (change.before, change.after)]
    other_modes = [version and version.mode for version in (other.before, other.after)]
    return change.before != change.after and modes == other_modes


def _is_telling(line: bytes) -> bool:
    """Return whether a line has a word in it. Blank lines and brackets are everybody's."""
    return re.search(rb"[\w\x80-\xff]", line) is not None


def read_if_still(path: str, digest: str) -> bytes | None:
    """Return the bytes at a path if they have this digest, or else None."""
    with suppress(OSError):
        data = versions.read(path, os.lstat(path))
        if data is not None and versions.digest_of(data) == digest:
            return data
    return None


def _mode(base: Version | None, wanted: Version | None, current: Version | None, result: Version) -> int:
    """Return the mode that a file is to get. The mode goes back too, unless somebody has changed it since."""
    if base and wanted and current and base.kind is wanted.kind is current.kind:
        return wanted.mode if current.mode == base.mode else current.mode
    return result.mode
