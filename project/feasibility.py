"""Which steps of an undo can be carried out on the disk as it is."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress

import attrs

from acptree.project import versions
from acptree.project.paths import folders_of, is_true, true_name
from acptree.project.plan import Reason
from acptree.project.restore import Step
from acptree.project.versions import Kind, Version, same_bytes


class Feasibility:
    """A check of an undo's steps against the disk.

    It drops each step that cannot be done, and each that then must not be, and adds their paths to `left`. `needs` has,
    for a path, the paths that must be put back before it may be changed. Those in `stranded` will not be put back.
    """

    def __init__(
        self,
        wanted: Iterable[Step],
        left: dict[str, Reason],
        stranded: Collection[str],
        needs: Mapping[str, set[str]],
        has_data: Callable[[Version], bool],
    ) -> None:
        self._steps = {step.path: step for step in wanted if step.path not in left}
        self._left = left
        self._stranded = stranded
        self._needs = needs
        self._has_data = has_data
        self._added: set[str] = set()

    def steps(self) -> list[Step]:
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
        """Return where each unread file or folder now is, by the path that is to get it. It can only be moved back."""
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
        is_needless = step.path in self._added and step.path not in holding
        if (must_stay and step.then is None) or is_needless:
            del self._steps[step.path]  # A folder stays while it has entries, and the user need not be told.
            return
        reason = Reason.IN_THE_WAY if must_stay else self._obstacle(step, renames, renamed)
        if reason:
            del self._steps[step.path]
            if step.path not in self._added:
                self._left[step.path] = reason

    def _obstacle(self, step: Step, renames: Mapping[str, str], renamed: Collection[str]) -> Reason | None:
        if self._needs_what_is_left(step.path):
            return Reason.ONLY_COPY
        if not same_bytes(step.now, step.then):
            for version, can_move in ((step.now, step.path in renamed), (step.then, step.path in renames)):
                if version and version.unread and not can_move:
                    return Reason.IGNORED_FOLDER if version.kind is Kind.FOLDER else Reason.NOT_KEPT
            if step.then and step.then.has_bytes and not self._has_data(step.then):
                return Reason.NOT_KEPT
        if step.then and step.now is None and not self._has_room(step.path):
            return Reason.IN_THE_WAY
        return None

    def _needs_what_is_left(self, path: str) -> bool:
        """Return whether a path may change only if another is put back, and that one will not be.

        A file may have been moved by way of names that have no step, since they are empty again.
        """
        reached = {path}
        waiting = [path]
        while waiting:
            needed = self._needs.get(waiting.pop(), set()) - reached
            if any(each in self._left or each in self._stranded for each in needed):
                return True
            reached |= needed
            waiting += [each for each in needed if each not in self._steps]
        return False

    def _will_be_empty(self, folder: str) -> bool:
        with suppress(OSError):
            inside = (self._steps.get(os.path.join(folder, name)) for name in os.listdir(folder))
            return all(step and step.then is None for step in inside)
        return False

    def _has_room(self, path: str) -> bool:
        parent = os.path.dirname(path)
        is_there = is_true(parent) and os.path.isdir(parent)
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
    """Return the steps, with those marked that are to be written in place.

    A file with several names is written in place if every name is to get the same version, and so stays one file.
    """
    by_inode: dict[tuple[int, int, int], list[Step]] = {}
    for step in steps:
        if step.now and step.now.has_bytes and step.now.kind is Kind.FILE:
            with suppress(OSError):
                status = os.lstat(step.path)
                by_inode.setdefault((status.st_dev, status.st_ino, status.st_nlink), []).append(step)
    whole: set[str] = set()
    for (_, _, links), group in by_inode.items():
        has_every_name = links > 1 and len(group) == links
        if has_every_name and len({step.then for step in group}) == 1:
            whole.update(step.path for step in group if step.then and step.then.kind is Kind.FILE)
    return [attrs.evolve(step, in_place=step.path in whole) for step in steps]
