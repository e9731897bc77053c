"""A thread's turns as an undo sees them, and the undo and the redo themselves."""

import math
import os
import sys
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import attrs

from acptree.project import absent_changes, history, restore, versions
from acptree.project.buffers import rescue
from acptree.project.git import GitFailed
from acptree.project.journal import Call, Journal
from acptree.project.losses import Losses, discarding, leaves_anything_gone
from acptree.project.moves import likely_moves, moves
from acptree.project.plan import Plan, Reason
from acptree.project.planner import make_plan, read_if_still
from acptree.project.records import Cause, Change, HeadStep, RefStep, Span, Turn, Undo, new_id
from acptree.project.repository import BRANCHES, Head
from acptree.project.restore import Outcome
from acptree.project.store import Database
from acptree.project.versions import Kind, Version
from acptree.supervision.paths import is_within
from acptree.supervision.process.brief import brief

_MOST_RESCUED = 100


class NothingChanged(Exception):
    """The files could not all be written, so they are all as they were."""


class Switch(NamedTuple):
    """A change of branch that somebody has made since a turn."""

    top: str
    made_on: Head
    now_on: Head
    between_turns: bool  # If so, no one branch has the files that all of the turns worked on.


@attrs.frozen
class Work:
    """What some turns did that has not been undone."""

    turns: list[Turn]
    changes: list[Change]
    meanwhile: list[Change]  # what changed during the turns while no tool ran

    def only(self, paths: Collection[str], contents: Callable[[str], bytes | None]) -> "Work":
        """Return only the changes at or below these paths, and those at the other end of each move."""
        chosen = {each.path for each in self.changes if any(is_within(each.path, path) for path in paths)}
        pairs = [{target.path, source.path} for target, source in moves(self.changes).items()]
        if chosen:
            by_command = [each for each in self.changes if each.cause is Cause.COMMAND]
            pairs += map(set, likely_moves(by_command, by_command, lambda version: contents(version.digest)))
        while more := {path for pair in pairs if pair & chosen for path in pair} - chosen:
            chosen |= more
        meanwhile = [each for each in self.meanwhile if any(is_within(each.path, path) for path in paths)]
        return Work(self.turns, [each for each in self.changes if each.path in chosen], meanwhile)

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to take back, and nothing to name."""
        has_gaps = any(turn.gaps for turn in self.turns)
        return not (self.changes or self.meanwhile or self.unkept or self.head_steps or self.ref_steps or has_gaps)

    @property
    def edits(self) -> list[Change]:
        return [each for each in self.changes if each.cause is Cause.EDIT]

    @property
    def head_steps(self) -> list[HeadStep]:
        """One step for each repository whose head the turns themselves have moved."""
        moved: dict[str, HeadStep] = {}
        for turn in self.turns:
            for step in turn.heads:
                if step.before != step.after:
                    earlier = moved.get(step.top, step)
                    moved[step.top] = attrs.evolve(step, before=earlier.before)
        return [step for step in moved.values() if step.before != step.after]

    @property
    def ref_steps(self) -> list[RefStep]:
        """What the turns have made of git's references and index, apart from what `head_steps` tells."""
        whole: dict[tuple[str, str], RefStep] = {}
        for turn in self.turns:
            for step in turn.refs:
                earlier = whole.get((step.top, step.name), step)
                whole[step.top, step.name] = attrs.evolve(step, before=earlier.before)
        for moved in self.head_steps:
            key = (moved.top, f"{BRANCHES}{moved.after.branch}")
            if key in whole and whole[key].before in (None, moved.before.commit):
                del whole[key]
        return [step for step in whole.values() if step.before != step.after]

    @property
    def linked_repositories(self) -> set[str]:
        """The submodules and linked worktrees that have come, gone or moved. Each has a file for its `.git`."""
        markers = (each for each in self.changes if os.path.basename(each.path) == ".git" and not each.is_of_folder)
        return {os.path.dirname(each.path) for each in markers}

    @property
    def unkept(self) -> set[str]:
        """The paths that have changed in ways of which there is no record."""
        folders = {each.path for each in self.changes if each.is_of_folder}
        return {path for turn in self.turns for path in turn.unkept} - folders

    def unkept_at(self, path: str) -> set[str]:
        """Return those of `unkept` that are at or below a path, or are a folder that holds it."""
        return {each for each in self.unkept if is_within(each, path) or is_within(path, each)}


@attrs.frozen
class Undoer:
    """Reads a thread's turns, and undoes or redoes them. With `apart`, a separate process writes the files."""

    journal: Journal
    apart: bool = True

    # Reading

    def turns(self) -> list[Turn]:
        """Return the thread's turns and undos, oldest first, after ending whatever a killed adapter left open."""
        self._end_abandoned()
        with self.journal.store.reading() as database:
            return history.turns(database, self.journal.thread)

    def _end_abandoned(self) -> None:
        self.journal.end_abandoned(Span(new_id(), self.journal.thread, Cause.EDIT, None), self.journal.git)

    def revive(self) -> None:
        """Have the changes stand again that an undo did not find in their files, and that have come back."""
        absent_changes.revive(self.journal.store, self.journal.thread)

    def settled_fact(self, name: str) -> Any:
        """Return a fact, after finishing any undo that was interrupted."""
        self._end_abandoned()
        return self.fact(name)

    def work_of(self, turns: Sequence[Turn]) -> Work:
        with self.journal.store.reading() as database:
            changes = history.changes(database, [turn.id for turn in turns])
        own = [each for each in changes if each.cause is not Cause.MEANWHILE]
        return Work(list(turns), own, [each for each in changes if each.cause is Cause.MEANWHILE])

    def last_work_at(self, path: str) -> tuple[Work, set[str]] | None:
        """Return what the last turn that changed a file, or anything in a folder, did there.

        With it comes what that turn and the later ones have changed there without a copy. A turn that has only such
        changes is the one only if no turn has others, so that it holds up no undo.
        """
        unkept: set[str] = set()
        only_unkept = None
        for turn in reversed(self.turns()):
            if turn.undo is None:
                whole = self.work_of([turn])
                work = whole.only([path], self.contents)
                if work.changes or not turn.undone:
                    unkept |= whole.unkept_at(path)
                if work.changes:
                    return work, unkept
                if unkept and only_unkept is None:
                    only_unkept = work
        return (only_unkept, unkept) if only_unkept else None

    def last_undo(self) -> Turn | None:
        """Return the undo that a redo would take back.

        What is left of an undo that was redone in part comes last, so that it holds up no other.
        """
        turns = self.turns()
        with self.journal.store.reading() as database:
            undos = [turn for turn in turns if turn.undo and (not turn.undone or history.has_work(database, turn.id))]
        return max(undos, key=lambda turn: (not turn.undone, turn.ended), default=None)

    def fact(self, name: str) -> Any:
        with self.journal.store.reading() as database:
            return history.fact(database, self.journal.thread, name)

    def set_fact(self, name: str, value: Any) -> None:
        with self.journal.store.writing() as database:
            history.set_fact(database, self.journal.thread, name, value)

    def contents(self, digest: str) -> bytes | None:
        with self.journal.store.reading() as database:
            return history.contents(database, digest)

    def switch_since(self, work: Work) -> Switch | None:
        """Return a change of branch that the turns did not make, or None.

        A change that kept the commit does not count, since it has kept the files too.
        """
        steps = [step for turn in work.turns for step in turn.heads]
        for top in dict.fromkeys(step.top for step in steps):
            own = [step for step in steps if step.top == top]
            following = [*(step.before for step in own[1:]), self.journal.head_of(top)]
            for step, head in zip(own, following, strict=True):
                switched = head and head.branch != step.after.branch and head.commit != step.after.commit
                if head and switched and any(is_within(each.path, top) for each in work.changes):
                    return Switch(top, step.after, head, step is not own[-1])
        return None

    def staged(self, work: Work, paths: set[str]) -> set[str]:
        """Return those of `paths` that are staged. They matter since an undo leaves git's index as it is."""
        found: set[str] = set()
        if not paths:
            return found
        for top in {step.top for turn in work.turns for step in turn.heads}:
            repository = self.journal.repository_of(os.path.join(top, ".git"))
            if repository:
                with suppress(GitFailed):
                    found |= paths.intersection(repository.staged(self.journal.git))
        return found

    def rescue_texts(self, changes: list[Change], paths: Collection[str]) -> list[str]:
        """Copy the texts that these paths had before the changes to where the user can open them, and say where."""
        texts = {each.path: each.before for each in reversed(changes) if each.path in paths}
        copies: list[str] = []
        for path, version in texts.items():
            data = self.contents(version.digest) if version and version.kind is Kind.FILE else None
            if data is not None and len(copies) < _MOST_RESCUED:
                copies.append(rescue(self.journal, path, data))
        return copies

    def plan(self, changes: list[Change], held: Mapping[str, Reason]) -> Plan:
        return make_plan(self.journal.store, self.journal.git, changes, held)

    def plan_undo(self, work: Work, held: Mapping[str, Reason], named: str | None = None) -> Plan:
        """Plan an undo that leaves what may be a backup of something lost, unless the user has `named` that file."""
        since = min((turn.ended for turn in work.turns), default=math.inf)
        turns = [turn for turn in self.turns() if turn.undo is None and turn.ended >= since]
        own = {each.id for each in work.changes}
        whole = self.work_of(turns)
        others = [each for each in whole.changes if each.id not in own]
        left_before = {each.id for each in self.work_of([turn for turn in turns if turn.undone]).changes}
        while True:
            plan = self.plan(work.changes, held)
            losses = Losses.after(plan, turns, work.changes, others, left_before, self.journal.scope.roots)
            backups = losses.possible_backups(plan, work.changes, partial(self._data, plan)) - {named, *held}
            if not backups:
                has_losses = losses.are_any or leaves_anything_gone(plan, turns, whole.meanwhile)
                return attrs.evolve(plan, has_losses=has_losses)
            held = {**held, **dict.fromkeys(backups, Reason.ONLY_COPY)}

    def _data(self, plan: Plan, version: Version) -> bytes | None:
        data = self.contents(version.digest)
        if data is None and version.digest in plan.on_disk:
            return read_if_still(plan.on_disk[version.digest], version.digest)
        return data

    def copy_wiped(self, plan: Plan) -> list[str]:
        """Copy the texts of others that a plan does not bring back to where the user can open them, and say where."""
        texts = ((path, self._data(plan, version)) for path, version in plan.wiped)
        return [rescue(self.journal, path, data) for path, data in texts if data is not None]

    def copy_discarded(self, plan: Plan) -> str | None:
        """Copy the files that a plan with losses would discard to one folder, and return it if there are any."""
        steps = list(discarding(plan.steps)) if plan.has_losses else []
        if not steps:
            return None
        folder = self.journal.places.rescued / new_id()
        folder.mkdir(mode=0o700, parents=True)
        below = {step.path: os.path.splitdrive(step.path)[1] for step in steps}
        top = os.path.commonpath([os.path.dirname(path) for path in below.values()])
        for step in steps:
            data = self._data(plan, step.now) if step.now else None
            if data is not None:  # Otherwise the file has just changed, and the undo will refuse.
                copy = folder / os.path.relpath(below[step.path], top)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(data)
        return str(folder)

    # Writing. `undo` and `redo` raise Locked or NothingChanged, and return the paths that somebody changed meanwhile.

    def undo(self, plan: Plan, undo: Undo, facts: dict[str, Any]) -> list[str]:
        holder = Turn(new_id(), None, time.time(), undo=undo)
        outcome = Outcome(
            self.journal.thread, holder.id, undone=True, changes=undo.changes, turns=undo.turns, facts=facts
        )
        return self._write(plan, holder, outcome)

    def redo(self, plan: Plan, of: Turn, facts: dict[str, Any], *, as_of_now: bool) -> list[str]:
        assert of.undo is not None
        with self.journal.store.reading() as database:
            paths = history.paths_of(database, of.undo.changes)
        absent = {change.id for change in plan.absent}
        holder = Turn(new_id(), None, time.time(), undone=True)
        outcome = Outcome(
            self.journal.thread,
            holder.id,
            undone=False,
            changes=[number for number, path in paths.items() if path not in plan.left],
            turns=of.undo.turns,
            facts=facts,
            as_of_now=as_of_now,
            spent_changes=[change.id for change in plan.settled if change.id not in absent],
            spent_undo=of.id,
            absent_changes=sorted(absent),
        )
        return self._write(plan, holder, outcome)

    def _write(self, plan: Plan, holder: Turn, outcome: Outcome) -> list[str]:
        journal = self.journal
        call = Call(Span(new_id(), journal.thread, Cause.EDIT, None, paths=frozenset(plan.paths)))
        try:
            journal.begin(call)
            heads = self._heads_of(plan.paths)
            with journal.store.writing(durable=True) as database:
                history.add_turn(database, journal.thread, attrs.evolve(holder, heads=heads))
                self._keep_steps(database, plan, holder, call.span.id)
                restore.order(database, call.span.id, plan.steps, outcome)
            if self.apart and len(plan.steps) > 1:
                command = [sys.executable, "-P", "-m", restore.__name__, str(journal.places.state), call.span.id]
                with suppress(OSError), brief(command, os.sep, os.environ) as process:
                    process.communicate()
            # There is something left to do here only if that process failed.
            failure = restore.carry_out(journal.store, journal.places, call.span.id)
            with journal.store.writing() as database:
                restore.forget(database, call.span.id)
            if failure:
                raise NothingChanged(failure)
            return [step.path for step in plan.steps if not restore.is_at(step.path, step.then)]
        finally:
            journal.end(call)

    def _heads_of(self, paths: Iterable[str]) -> tuple[HeadStep, ...]:
        one_in_each_folder = {os.path.dirname(path): path for path in paths}.values()
        tops = {each.top for each in map(self.journal.repository_of, one_in_each_folder) if each}
        heads = {top: self.journal.head_of(top) for top in tops}
        return tuple(HeadStep(top, head, head) for top, head in heads.items() if head)

    def _keep_steps(self, database: Database, plan: Plan, holder: Turn, span_id: str) -> None:
        for step in plan.steps:
            if not restore.is_at(step.path, step.now):
                raise NothingChanged(f"{step.path} has changed just now. Try again.")
            old_time = versions.last_change(step.path)
            change = Change(step.path, step.now, step.then, Cause.EDIT, old_time=old_time, span=span_id)
            history.add_change(database, holder.id, change)
            for version in (step.now, step.then):
                if version and version.has_bytes:
                    data = None if history.has_contents(database, version.digest) else _data(plan, version.digest)
                    history.keep(database, holder.id, version.digest, data, always=True)


def _data(plan: Plan, digest: str) -> bytes:
    data = plan.merged.get(digest)
    if data is None and digest in plan.on_disk:
        data = read_if_still(plan.on_disk[digest], digest)
    if data is None:
        raise NothingChanged("A file has changed just now. Try again.")
    return history.packed(data)
