"""Working out an undo: taking changes out of today's files, newest first, and leaving everybody else's lines."""

import enum
import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

import attrs

from acptree.project import history, known, versions
from acptree.project.git import Git, GitFailed
from acptree.project.paths import folders_of, true_name, true_path
from acptree.project.records import Change
from acptree.project.restore import Step
from acptree.project.store import Store
from acptree.project.versions import Kind, Version, same_bytes


class Reason(enum.Enum):
    """Why a file is left as it is."""

    COLLIDES = enum.auto()
    CHANGED = enum.auto()  # It has changed since, and is no text that could be merged, or would have to be deleted.
    GONE = enum.auto()
    NOT_KEPT = enum.auto()
    IGNORED_FOLDER = enum.auto()
    ONLY_COPY = enum.auto()
    IN_THE_WAY = enum.auto()
    NO_GIT = enum.auto()
    UNSAVED = enum.auto()
    NOT_CHOSEN = enum.auto()
    CHANGED_JUST_NOW = enum.auto()


@attrs.frozen
class Plan:
    steps: list[Step]
    left: dict[str, Reason]
    settled: list[Change]  # those that will no longer stand
    merged: dict[str, bytes]  # by digest
    on_disk: dict[str, str]  # by digest, a path that has those bytes now
    unlinked: list[str]  # files whose other hard links keep the changed bytes

    @property
    def paths(self) -> set[str]:
        return {step.path for step in self.steps}


def moves(changes: Iterable[Change]) -> dict[Change, Change]:
    """For each change that put a moved file in place, the change of the path that the file came from."""
    by_span: dict[str, list[Change]] = {}
    for change in changes:
        by_span.setdefault(change.span, []).append(change)
    found = {}
    for together in by_span.values():
        vacated = [each for each in together if each.before and each.before.digest and each.old_inode != each.new_inode]
        by_inode = {each.old_inode: each for each in vacated}
        deleted = [(each.before.digest, each) for each in vacated if each.before and each.after is None]
        counts = Counter(digest for digest, _ in deleted)
        by_digest = {digest: each for digest, each in deleted if counts[digest] == 1}
        taken = set()
        for change in together:
            if not (change.after and change.after.digest) or change.old_inode == change.new_inode:
                continue
            source = by_inode.get(change.new_inode)
            # A new file can get the inode of one that was just deleted.
            if not (source and (change.arrived or same_bytes(source.before, change.after))):
                source = by_digest.get(change.after.digest)
            if source and source.path != change.path and source.id not in taken:
                found[change] = source
                taken.add(source.id)
    return found


def make_plan(store: Store, git: Git, changes: list[Change], held: Mapping[str, Reason]) -> Plan:
    """Plan to take out `changes`, which are oldest first. The paths in `held` stay as they are."""
    planner = _Planner(store, git, held)
    planner.take_out(planner.read_disk(changes))
    steps = _Steps(planner).feasible()
    in_place = {each.path for each in changes if each.old_inode == each.new_inode}
    return Plan(
        steps,
        planner.left | dict.fromkeys(planner.doubted.values(), Reason.ONLY_COPY),
        [each for each in changes if each.path not in planner.left and each.id not in planner.doubted],
        planner.merged,
        planner.on_disk,
        [step.path for step in steps if step.path in in_place and step.path in planner.linked and not step.in_place],
    )


class _Planner:
    """Follows what each path would be as the changes are taken out. Nothing is written."""

    def __init__(self, store: Store, git: Git, held: Mapping[str, Reason]) -> None:
        self.now: dict[str, Version | None] = {}
        self.then: dict[str, Version | None] = {}
        self.left: dict[str, Reason] = {}
        self.doubted: dict[int, str] = {}  # by id, the changes that may have brought in the only copy of a file
        self.needs: dict[str, set[str]] = {}  # the paths that must be put back before one may be taken away
        self.merged: dict[str, bytes] = {}
        self.on_disk: dict[str, str] = {}
        self.linked: set[str] = set()
        self._store = store
        self._git = git
        self._held = held

    def read_disk(self, changes: list[Change]) -> list[Change]:
        """Returns the changes with a digest for each unread file that is still there, and can be read now."""
        mentioned = {version.digest for each in changes for version in (each.before, each.after) if version}
        read_as: dict[str, str] = {}
        for path in dict.fromkeys(each.path for each in changes):
            self._git.raise_if_stopped()
            status = None
            try:
                status = versions.status_of(path)
            except OSError:
                self.left[path] = Reason.NOT_KEPT
            now = status and versions.version_of(status, versions.read(path, status))
            if status and now:
                unread = versions.version_of(status, None)
                if now.has_bytes:
                    read_as[unread.digest] = now.digest
                    self.on_disk[now.digest] = path
                elif unread.digest in mentioned:
                    now = unread
                if status.st_nlink > 1 and now.kind is Kind.FILE:
                    self.linked.add(path)
            self.now[path] = self.then[path] = now

        def resolved(version: Version | None) -> Version | None:
            return version and version._replace(digest=read_as.get(version.digest, version.digest))

        if not mentioned & read_as.keys():
            return changes
        return [attrs.evolve(each, before=resolved(each.before), after=resolved(each.after)) for each in changes]

    def take_out(self, changes: list[Change]) -> None:
        sources = moves(changes)
        targets = {source.id: target for target, source in sources.items()}
        doubtful = self._doubtful(changes, sources)
        oldest = {each.path: each.before for each in reversed(changes)}
        done: set[int] = set()
        for change in reversed(changes):
            target = change if change in sources else targets.get(change.id)
            if target:
                self.needs.setdefault(target.path, set()).add(sources[target].path)
            if change.id in done or change.path in self.left:
                continue
            if target and not {target.id, sources[target].id} & done and self._move_back(sources[target], target):
                done |= {target.id, sources[target].id}
            elif change.id in doubtful and self.then[change.path] is not None:
                self.doubted[change.id] = change.path
            else:
                done.add(change.id)
                self._reverse(change)
        for path, version in oldest.items():
            if self.now[path] == version:
                self.left.pop(path, None)  # Somebody has already put it back.
                self.then[path] = version
            elif path in self._held and self.then[path] != self.now[path]:
                self.left[path] = self._held[path]

    def _doubtful(self, changes: list[Change], sources: Mapping[Change, Change]) -> set[int]:
        """The changes that brought in a file which is older than they are, and of which no other copy is known."""
        arrivals = [each for each in changes if each.arrived and each.after and each.after.has_bytes]
        arrivals = [each for each in arrivals if each not in sources and each.after and each.after.kind is Kind.FILE]
        if not arrivals:
            return set()
        wanted = {each.after.digest for each in arrivals if each.after}
        with self._store.reading() as database:
            elsewhere = [path for path in known.paths_with(database, wanted) if path not in self.now]
        safe = {version.digest for version in map(versions.version_on_disk, elsewhere) if version}
        safe |= {each.after.digest for each in changes if each.after and not each.arrived}
        restored = {each.before.digest: each.path for each in reversed(changes) if each.before}
        doubtful = set()
        for each in arrivals:
            digest = each.after.digest if each.after else ""
            if digest in safe:
                continue
            if restored.get(digest, each.path) != each.path:
                self.needs.setdefault(each.path, set()).add(restored[digest])
            else:
                doubtful.add(each.id)
        return doubtful

    def _move_back(self, source: Change, target: Change) -> bool:
        """Move a file back with the lines that others have changed in it since. False if there are none to carry."""
        current = self.then[target.path]
        blocked = any(path in self.left or path in self._held for path in (source.path, target.path))
        if blocked or same_bytes(current, target.after) or same_bytes(current, target.before):
            return False
        if not same_bytes(self.then[source.path], source.after):
            return False
        moved = self._merged(target.after, source.before, current)
        if isinstance(moved, Reason):
            return False
        self.then[source.path] = moved
        self.then[target.path] = target.before
        self.needs.setdefault(source.path, set()).add(target.path)
        return True

    def _reverse(self, change: Change) -> None:
        current = self.then[change.path]
        result: Version | Reason | None
        if same_bytes(current, change.after):
            result = change.before
        elif same_bytes(current, change.before) or (current and same_bytes(change.before, change.after)):
            result = current
        else:
            result = self._merged(change.after, change.before, current)
        if isinstance(result, Reason):
            self.left[change.path] = result
        else:
            self.then[change.path] = result and result._replace(
                mode=_mode(change.after, change.before, current, result)
            )

    def _merged(self, base: Version | None, wanted: Version | None, current: Version | None) -> Version | Reason:
        if current is None:
            return Reason.GONE
        if base is None or wanted is None or any(each.kind is not Kind.FILE for each in (base, wanted, current)):
            return Reason.CHANGED
        texts = [self.data(each) for each in (base, wanted, current)]
        present = [text for text in texts if text is not None]
        if len(present) < len(texts):
            return Reason.NOT_KEPT
        try:
            merged = self._git.merge(*present)
        except GitFailed:
            return Reason.NO_GIT
        if merged is None:
            return Reason.CHANGED if any(b"\0" in text for text in present) else Reason.COLLIDES
        self.merged[versions.digest_of(merged)] = merged
        return Version(Kind.FILE, _mode(base, wanted, current, current), versions.digest_of(merged))

    def data(self, version: Version) -> bytes | None:
        if version.digest in self.merged:
            return self.merged[version.digest]
        if version.digest in self.on_disk:
            return read_if_still(self.on_disk[version.digest], version.digest)
        with self._store.reading() as database:
            return history.contents(database, version.digest)

    def has_data(self, version: Version) -> bool:
        with self._store.reading() as database:
            is_at_hand = version.digest in self.merged or version.digest in self.on_disk
            return is_at_hand or history.has_contents(database, version.digest)


def read_if_still(path: str, digest: str) -> bytes | None:
    """The bytes at a path, provided that they have this digest."""
    with suppress(OSError):
        data = versions.read(path, os.lstat(path))
        if data is not None and versions.digest_of(data) == digest:
            return data
    return None


def _mode(base: Version | None, wanted: Version | None, current: Version | None, result: Version) -> int:
    """The mode goes back too, unless somebody has changed it since."""
    if base and wanted and current and base.kind is wanted.kind is current.kind:
        return wanted.mode if current.mode == base.mode else current.mode
    return result.mode


class _Steps:
    """Drops from a planner's results whatever cannot be done, and whatever then must not be."""

    def __init__(self, planner: _Planner) -> None:
        self._planner = planner
        self._steps = {
            path: Step(path, now, planner.then[path])
            for path, now in planner.now.items()
            if now != planner.then[path] and path not in planner.left
        }
        self._added: set[str] = set()

    def feasible(self) -> list[Step]:
        self._add_missing_folders()
        count = -1
        while count != len(self._steps):
            count = len(self._steps)
            renames = self._renames()
            renamed = set(renames.values())
            holding = {os.path.dirname(step.path) for step in self._steps.values() if step.then}
            for path in sorted(self._steps, reverse=True):
                self._check(self._steps[path], renames, renamed, holding)
        renames = self._renames()
        return _with_hard_links([attrs.evolve(step, source=renames.get(step.path)) for step in self._steps.values()])

    def _add_missing_folders(self) -> None:
        for parent in {os.path.dirname(step.path) for step in self._steps.values() if step.then}:
            missing: list[str] = []
            for folder in (parent, *folders_of(parent)):
                status = versions.status_of(folder)
                if status or folder in self._steps:
                    mode = 0o755 if status is None else status.st_mode & 0o777
                    self._steps |= {path: Step(path, None, Version(Kind.FOLDER, mode, "")) for path in missing}
                    self._added.update(missing)
                    break
                missing.append(folder)

    def _renames(self) -> dict[str, str]:
        """By the path that gets it, where each unread file or folder now is. It can only be moved back."""
        changing = [step for step in self._steps.values() if not same_bytes(step.now, step.then)]
        leaving = {step.now.digest: step.path for step in changing if step.now and step.now.unread}
        return {
            step.path: leaving.pop(step.then.digest)
            for step in changing
            if step.then and step.then.digest in leaving and (step.now is None or step.now.has_bytes)
        }

    def _check(self, step: Step, renames: Mapping[str, str], renamed: Collection[str], holding: set[str]) -> None:
        is_listed_folder = step.now and step.now.kind is Kind.FOLDER and not step.now.unread
        loses_folder = is_listed_folder and not same_bytes(step.now, step.then)
        must_stay = loses_folder and (step.path in holding or not self._will_be_empty(step.path))
        if (must_stay and step.then is None) or (step.path in self._added and step.path not in holding):
            del self._steps[step.path]  # A folder stays for whatever is in it, which needs no word.
            return
        reason = Reason.IN_THE_WAY if must_stay else self._obstacle(step, renames, renamed)
        if reason:
            del self._steps[step.path]
            if step.path not in self._added:
                self._planner.left[step.path] = reason

    def _obstacle(self, step: Step, renames: Mapping[str, str], renamed: Collection[str]) -> Reason | None:
        if any(path in self._planner.left for path in self._planner.needs.get(step.path, ())):
            return Reason.ONLY_COPY
        if not same_bytes(step.now, step.then):
            for version, can_move in ((step.now, step.path in renamed), (step.then, step.path in renames)):
                if version and version.unread and not can_move:
                    return Reason.IGNORED_FOLDER if version.kind is Kind.FOLDER else Reason.NOT_KEPT
            if step.then and step.then.has_bytes and not self._planner.has_data(step.then):
                return Reason.NOT_KEPT
        if step.then and step.now is None and not self._has_room(step.path):
            return Reason.IN_THE_WAY
        return None

    def _will_be_empty(self, folder: str) -> bool:
        with suppress(OSError):
            inside = (self._steps.get(os.path.join(folder, name)) for name in os.listdir(folder))
            return all(step and step.then is None for step in inside)
        return False

    def _has_room(self, path: str) -> bool:
        parent = os.path.dirname(path)
        is_there = true_path(parent) == parent and os.path.isdir(parent)
        if parent in self._steps:
            then = self._steps[parent].then
            if then and then.kind is not Kind.FOLDER:
                return False
        elif not is_there:
            return False
        # On a disk that ignores letter case, the name may be taken by a file that is spelt otherwise.
        if is_there and os.path.lexists(path):
            rival = self._steps.get(true_name(path))
            return rival is not None and rival.then is None
        return True


def _with_hard_links(steps: list[Step]) -> list[Step]:
    """A file with several names is written in place if every name is to get the same, and so stays one file."""
    by_inode: dict[tuple[int, int, int], list[Step]] = {}
    for step in steps:
        if step.now and step.now.has_bytes and step.now.kind is Kind.FILE:
            with suppress(OSError):
                status = os.lstat(step.path)
                by_inode.setdefault((status.st_dev, status.st_ino, status.st_nlink), []).append(step)
    whole = {
        step.path
        for (*_, names), group in by_inode.items()
        if len(group) == names > 1 and len({step.then for step in group}) == 1
        for step in group
        if step.then and step.then.kind is Kind.FILE
    }
    return [attrs.evolve(step, in_place=step.path in whole) for step in steps]
