"""What turns have destroyed and an undo does not bring back. Whatever the undo takes away may be a backup of it."""

import os
from collections.abc import Collection, Iterable, Iterator

import attrs

from acptree.project.ignores import belongs_to_a_tool
from acptree.project.moves import EMPTY, likely_moves, moves
from acptree.project.paths import folders_of
from acptree.project.plan import Plan, Reason
from acptree.project.records import Cause, Change, Turn
from acptree.project.restore import Step
from acptree.project.saves import Contents
from acptree.project.versions import Kind, same_bytes
from acptree.supervision.paths import is_within


@attrs.frozen
class Losses:
    """What stays destroyed after an undo, of all that its turns and the thread's later ones have done."""

    standing: list[Change]  # the changes that are not taken back
    has_deletion: bool  # A file or a folder has gone, or has been emptied.
    has_overwrite: bool  # Something has been changed.

    @classmethod
    def after(
        cls,
        plan: Plan,
        turns: list[Turn],
        changes: list[Change],
        others: list[Change],
        left_before: Collection[int],
        roots: Collection[str],
    ) -> "Losses":
        """Find what is lost after a plan for `changes`.

        `others` are the further changes of the `turns` that still stand. Such a change can yet be undone, unless no
        copy was kept or an earlier undo has left it. `left_before` has the ids of the latter. `roots` are the
        thread's trees.
        """
        settled = {each.id for each in plan.settled}
        unsettled = (each for each in changes if each.id not in settled)
        standing = [each for each in unsettled if plan.left.get(each.path) is not Reason.NOT_CHOSEN]
        standing += [each for each in others if each.id in left_before or (each.before and each.before.unread)]
        # A move has destroyed nothing only as long as its other end stands too.
        moved = {source for target, source in moves([*changes, *others]).items() if target.id not in settled}
        destroying = [each for each in standing if each not in moved and _had_contents(each)]
        # It was somebody else who did away with these files, whatever the turns had done to them before.
        gone_again = plan.gone_again
        destroying = [each for each in destroying if each.path not in gone_again]
        deleted = [each.path for each in destroying if each.after is None or each.after.digest == EMPTY]
        overwritten = [each.path for each in destroying if each.after]
        recorded_folders = {each.path for each in (*changes, *others) if each.is_of_folder}
        for path in {path for turn in turns for path in turn.unkept} - recorded_folders:
            if os.path.lexists(path):
                overwritten.append(path)
            else:
                deleted.append(path)
        return cls(standing, _has_work(deleted, roots), _has_work(overwritten, roots))

    @property
    def are_any(self) -> bool:
        return self.has_deletion or self.has_overwrite

    def possible_backups(self, plan: Plan, changes: list[Change], contents: Contents) -> set[str]:
        """Return the paths that the plan would change, and that may hold what is lost.

        Those are the files that lost lines went to, and any file of which the undo would leave nothing. An edit tool
        can only write what the model has, so its files count only once something has been deleted.
        """
        found = {target for target, _ in likely_moves(changes, self.standing, contents)} & plan.paths
        if self.are_any:
            suspects = {each.path for each in changes if self.has_deletion or each.cause is Cause.COMMAND}
            for step in discarding(plan.steps):
                if step.path in suspects and _leaves_nothing(step, contents):
                    found.add(step.path)
        return found


def leaves_anything_gone(plan: Plan, turns: list[Turn], meanwhile: list[Change]) -> bool:
    """Return whether anything that an undo leaves or names has gone, whoever did that and whatever it was."""
    if plan.wiped or plan.gone_again or any(turn.gaps for turn in turns) or any(map(_had_contents, meanwhile)):
        return True
    left = (path for path, reason in plan.left.items() if reason is not Reason.NOT_CHOSEN)
    unkept = (path for turn in turns for path in turn.unkept)
    named = {*left, *unkept, *(each.path for each in meanwhile)}
    return not all(map(os.path.lexists, named - plan.paths))


def discarding(steps: list[Step]) -> Iterator[Step]:
    """Yield the steps that remove or overwrite a file whose bytes no other step puts in place."""
    returning = {EMPTY, *(step.then.digest for step in steps if step.then)}
    for step in steps:
        if step.now and step.now.kind is Kind.FILE and step.now.has_bytes and step.now.digest not in returning:
            yield step


def _leaves_nothing(step: Step, contents: Contents) -> bool:
    """Return whether a step removes its file, or replaces one that has no lines to go by, such as an archive."""
    if step.now is None or step.then is None or step.then.kind is not Kind.FILE:
        return True
    data = contents(step.now)
    return data is None or b"\0" in data


def _had_contents(change: Change) -> bool:
    """Return whether a change has replaced something. A link, an empty file or a folder's own entry is nothing."""
    before = change.before
    if before is None or before.kind is Kind.LINK or same_bytes(before, change.after):
        return False
    return before.digest not in ("", EMPTY)


def _has_work(paths: Iterable[str], roots: Collection[str]) -> bool:
    """Return whether a person's work may have been at one of these paths."""
    return not all(_is_disposable(path, roots) for path in paths)


def _is_disposable(path: str, roots: Collection[str]) -> bool:
    """Return whether a path is in a tool's folder. One that holds a whole project is none, whatever marks it has."""
    folders = (each for each in (path, *folders_of(path)) if not any(is_within(root, each) for root in roots))
    return any(map(belongs_to_a_tool, folders))
