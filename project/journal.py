"""One thread's hold on the journal.

The journal knows what was last seen at each path. A *look* compares that with the disk, and puts each difference
down to the *spans* that are open, in whichever thread or process. A span begins with a look, so that earlier changes
are not its own, and it ends with one. An edit's span covers the files that it names, and is their lock. A command's
span covers the whole tree.
"""

import math
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial

import attrs

from acptree.project import history, known, restore, spans, tidy, users, versions
from acptree.project.git import Git, GitFailed
from acptree.project.known import Kept
from acptree.project.paths import folders_of, is_within, true_path
from acptree.project.places import Places
from acptree.project.recorder import Recorder, Suspects
from acptree.project.records import Cause, HeadStep, Span, Turn
from acptree.project.repository import Head, Repository, is_repository, top_above
from acptree.project.scan import TooManyFiles
from acptree.project.scope import Scope
from acptree.project.shared import Shared
from acptree.project.steps import record_unseen_edit
from acptree.project.surroundings import Sight, stamps_of
from acptree.project.users import User

# What can go wrong with the journal. Any of it costs at most an undo.
FAILURES = (OSError, sqlite3.Error, TooManyFiles)


@attrs.define
class Call:
    """A span as its thread holds it. Setting `stop` gives up whatever is being done to begin it."""

    span: Span
    whole_tree: bool = False
    further: Collection[str] = ()  # paths whose changes are only to be named, if no tree has them
    stop: threading.Event = attrs.Factory(threading.Event)
    heads: dict[str, Head] = attrs.Factory(dict)
    sight: Sight = attrs.Factory(lambda: Sight({}, {}))
    stored: bool = False
    busy: threading.Lock = attrs.Factory(threading.Lock)


class Journal:
    """Only the thread's owner may open it. Its methods may run in several OS threads at once."""

    def __init__(self, places: Places, thread: str, scope: Scope, git: Git) -> None:
        self.places = places
        self.thread = thread
        self.scope = scope
        self.git = git
        self._shared = Shared.take(places)
        self.store = self._shared.store
        try:
            self._user = User(self.store, places.locks, scope.roots, scope.spared)
        except BaseException:
            self._shared.give_back()
            raise
        self._trees = self._shared.follow(scope.roots)
        self._repositories: dict[str, Repository] = {}
        self._latest_heads: dict[str, Head] = {}
        self._latest_sight = Sight({}, {})
        self._tracked_at_home: dict[str, tuple[int | None, set[str]]] = {}

    def close(self) -> None:
        """Leave the journal. If this was the project's last thread, the copies that no turn needs are deleted."""
        try:
            self._shared.unfollow(self._trees)
            if self.store.is_gone:
                self._user.unlock()
                return
            self._user.leave()
            tidy.release_copies(self.store, self.git)
        finally:
            self._shared.give_back()

    def tidy(self) -> None:
        """Apply the limits on size and age, and clear up after killed threads."""
        self._user.describe(self.scope.roots, self.scope.spared)
        self.end_abandoned(None, self.git)
        tidy.everything(self.store, self.places, self.git)

    # Spans

    def lock(self, call: Call) -> None:
        """Open an edit's span, in which nothing is its work yet. Raises Locked."""
        with call.busy:
            self._store_span(call, self.git.until(call.stop))

    def begin(self, call: Call, *, base: bytes | None = None, meant: bytes | None = None) -> None:
        """From here on, a change is the span's. An edit may say which unsaved text it builds on, and what it writes."""
        git = self.git.until(call.stop)
        with call.busy:
            if call.whole_tree:
                paths = call.span.paths | self._tracked_in_homes(git)
                call.span = attrs.evolve(call.span, roots=self.scope.roots, paths=paths)
            if not call.stored:
                self._store_span(call, git)
            self._look(call.span, git)
            span = self._with_tracked(call, git) if call.whole_tree else call.span
            # A tool that did not wait for us may have made its commit already.
            earlier = self._latest_heads.copy() if span.late else {}
            call.heads = self._heads(span, git) | earlier
            earlier_sight = self._latest_sight if span.late else call.sight
            with self.store.reading() as database:
                call.further = [path for path in call.further if not known.is_listed(database, path)]
            call.sight = earlier_sight.over(self._sight(span, git, call.further))
            span = attrs.evolve(span, began=span.began or time.time())
            if meant is not None:
                span = attrs.evolve(span, meant=versions.digest_of(meant))
            with self.store.writing() as database:
                git.raise_if_stopped()
                if base is not None and span.turn:
                    span = attrs.evolve(span, base=known.add_earlier(database, max(span.paths), base))
                spans.put(database, self._user.id, span)
            call.span = span

    def begin_beside(self, call: Call, begun: Call) -> None:
        """Begin a span on the same files as one that has just begun, which saves a look."""
        with call.busy:
            call.span = attrs.evolve(call.span, roots=begun.span.roots, paths=begun.span.paths, began=time.time())
            self._store_span(call, self.git.until(call.stop))

    def _store_span(self, call: Call, git: Git) -> None:
        self.end_abandoned(call.span, git)
        with self.store.writing() as database:
            git.raise_if_stopped()
            spans.put(database, self._user.id, call.span)
            if call.span.turn:
                history.add_turn(database, self.thread, call.span.turn)
        call.stored = True

    def _with_tracked(self, call: Call, git: Git) -> Span:
        """Have a span name the files that git tracks in folders which the journal stays out of."""
        tracked = {path for tree in self._trees.values() for path in tree.tracked_in_skipped_folders}
        self._look(attrs.evolve(call.span, roots=(), paths=frozenset(tracked)), git)
        return attrs.evolve(call.span, paths=call.span.paths | tracked)

    def confirm(self, call: Call, meant: bytes) -> None:
        """Say that the editor has saved an edit's text, as something else than was meant."""
        if not (call.stored and call.span.turn):
            return
        with call.busy, self.store.writing() as database:
            call.span = attrs.evolve(
                call.span, confirmed=True, meant=known.add_earlier(database, max(call.span.paths), meant)
            )
            spans.put(database, self._user.id, call.span)

    def end(self, call: Call) -> None:
        """Record what a span has changed. If that fails, the turn says that its record has a gap."""
        with call.busy:
            if not call.stored:
                return
            span = call.span
            if span.began is None:
                self._close_span(call, missed=span.cause is Cause.COMMAND)
                return
            try:
                self._look(span, self.git)
                heads = self._heads(span, self.git)
                sight = self._sight(span, self.git, call.further)
                self._note_work_of_jobs(call)
            except FAILURES:
                self._close_span(call, missed=True)
                raise
            self._close_span(call, partial(_with_surroundings, call, heads, sight))

    def drop(self, call: Call) -> None:
        """Close a span whose end could not be stored. Too much time has passed for another look."""
        with call.busy:
            self._close_span(call, missed=call.span.began is not None or call.span.cause is Cause.COMMAND)

    def _close_span(self, call: Call, add: Callable[[Turn], Turn] = lambda turn: turn, *, missed: bool = False) -> None:
        span = call.span

        def ended(turn: Turn) -> Turn:
            return _with_gaps(attrs.evolve(add(turn), ended=time.time()), [span.during] if missed else [])

        with self.store.writing() as database:
            spans.remove(database, span.id)
            if span.turn and span.cause is not Cause.MEANWHILE:
                history.change_turn(database, span.turn.id, ended)
                record_unseen_edit(database, span, span.turn.id)
        call.stored = False

    def note_turn(self, turn: Turn, gaps: Iterable[str] = (), reported: Iterable[str] = ()) -> None:
        """Record that a turn has gone on until now, and in which parts of it no span could be opened.

        `reported` has the files that its subagents say they have edited.
        """
        edited = [path for path in map(true_path, reported) if versions.last_change(path) >= turn.began]
        with self.store.writing() as database:
            recorded = {each.path for each in history.changes(database, [turn.id])} if edited else set()
            unkept = [path for path in edited if path not in recorded]

            def noted(old: Turn) -> Turn:
                return _with_gaps(attrs.evolve(_with_unkept(unkept, old), ended=time.time()), gaps)

            history.add_turn(database, self.thread, turn)
            history.change_turn(database, turn.id, noted)

    def note_jobs(self, call: Call) -> None:
        """Record that a span stays open for the jobs that its turn has left running."""
        with call.busy, self.store.writing() as database:
            if call.stored:
                call.span = attrs.evolve(call.span, has_jobs=True)
                call.sight = self._latest_sight
                spans.put(database, self._user.id, call.span)

    def _note_work_of_jobs(self, call: Call) -> None:
        """Record which files of ignored folders have changed since a turn left its jobs running."""
        if call.span.has_jobs and call.span.turn:
            paths = list(call.sight.changed_files(self._sight(call.span, self.git), call.span.paths))
            with self.store.writing() as database:
                history.change_turn(database, call.span.turn.id, partial(_with_unkept, paths))

    def show_alive(self) -> None:
        with self.store.writing() as database:
            spans.show_alive(database, self._user.id)

    def catch_up(self, call: Call, until: float = math.inf) -> None:
        """Record what has changed so far, or up to that moment, in a span that stays open."""
        with call.busy:
            if call.stored and call.span.began is not None:
                self._look(call.span, self.git, until)
                self._note_work_of_jobs(call)

    def end_abandoned(self, wanted: Span | None, git: Git) -> None:
        """End the spans of killed threads, or only those that are in the way of `wanted` or are this thread's own."""
        with self.store.reading() as database:
            others = [each for each in spans.open_spans(database) if each.user != self._user.id]
        for each in others:
            span = each.span
            concerns = wanted is None or span.thread == self.thread or _is_in_the_way(span, wanted)
            if not (concerns and users.is_dead(self.places.locks, each.user)):
                continue
            restore.carry_out(self.store, self.places, span.id)
            with suppress(TooManyFiles):
                if span.began is not None:
                    self._look(span, git)
            with self.store.writing() as database:
                if span.turn and span.cause is Cause.COMMAND:
                    history.change_turn(database, span.turn.id, partial(_until, each.alive))
                restore.forget(database, span.id)
                spans.remove(database, span.id)
                users.remove_if_done(database, each.user)

    # Looks

    def _look(self, span: Span, git: Git, until: float = math.inf) -> None:
        with self.store.reading() as database:
            spared = users.gathered(database, "spared")
            others = {each.user for each in spans.open_spans(database)} - {self._user.id}
        dead = {user for user in others if users.is_dead(self.places.locks, user)}
        recorder = Recorder(self.store, git, span, dead, until)
        trees = self._shared.follow(span.roots)
        try:
            for tree in trees.values():
                tree.look(recorder, spared - trees.keys())
        finally:
            self._shared.unfollow(trees)
        self._look_at_files(recorder, span, spared)

    def _look_at_files(self, recorder: Recorder, span: Span, spared: Collection[str]) -> None:
        def keeping(path: str, status: os.stat_result) -> Kept:
            if versions.kind_of(status) is versions.Kind.FOLDER:
                return Kept.LISTED if path in new_folders else Kept.IGNORED
            return Kept.IGNORED if self.scope.spares(path, spared) else Kept.COPIED

        by_folder: dict[str, list[str]] = {}
        for path in sorted(span.paths):
            folder, name = os.path.split(path)
            by_folder.setdefault(folder, []).append(name)
        suspects = []
        new_folders = set()
        for folder, names in by_folder.items():
            with self.store.reading() as database:
                listed = known.is_listed(database, folder)
                entries = known.entries(database, folder, names)
            # A thread that keeps no turns only tells the others what it does in their trees.
            if listed or span.turn or span.callers:
                wanted = [name for name in names if span.cause is Cause.EDIT or _may_differ(folder, name, entries)]
                suspects.append(Suspects(folder, wanted, listed))
            if listed and span.began is not None:
                new_folders |= {os.path.join(folder, name) for name in names if name not in entries}
        recorder.record(suspects, keeping)

    def _tracked_in_homes(self, git: Git) -> set[str]:
        for home in filter(is_repository, self.scope.homes):
            repository = self._repository(home)
            stamp = repository.index_stamp
            if home not in self._tracked_at_home or self._tracked_at_home[home][0] != stamp:
                with suppress(GitFailed):
                    tracked = {
                        path for path in repository.tracked(git) if not self.scope.spares(path, self.scope.spared)
                    }
                    self._tracked_at_home[home] = (stamp, tracked)
        return {path for _, paths in self._tracked_at_home.values() for path in paths}

    def not_kept(self) -> list[str]:
        """The files of the thread's trees that an undo could not put back, apart from ignored ones."""
        with self.store.reading() as database:
            return [path for root in self.scope.roots for path in known.not_kept(database, root)]

    # Repositories

    def _repository(self, top: str) -> Repository:
        return self._repositories.setdefault(top, Repository(top))

    def repository_of(self, path: str) -> Repository | None:
        top = top_above(path)
        return self._repository(top) if top else None

    def head_of(self, top: str) -> Head | None:
        with suppress(GitFailed):
            return self._repository(top).head(self.git) if is_repository(top) else None
        return None

    def _heads(self, span: Span, git: Git) -> dict[str, Head]:
        if span.turn is None:
            return {}
        heads = {top: head for root in span.roots for top, head in self._trees[root].heads(git).items()}
        for repository in filter(None, map(self.repository_of, list(span.paths)[:1])):
            with suppress(GitFailed):
                heads.setdefault(repository.top, repository.head(git))
        self._latest_heads |= heads
        return heads

    def _sight(self, span: Span, git: Git, further: Collection[str] = ()) -> Sight:
        sight = Sight({}, {})
        for root in span.roots if span.turn else ():
            sight = self._trees[root].sight(git).over(sight)
        self._latest_sight = sight.over(self._latest_sight)
        return sight.over(Sight({}, stamps_of(further)))


def with_missing_folders(paths: Iterable[str]) -> frozenset[str]:
    """The paths that an edit of these files may change."""
    found = set(paths)
    found |= {folder for path in found for folder in folders_of(path) if not os.path.lexists(folder)}
    return frozenset(found)


def _may_differ(folder: str, name: str, entries: dict[str, known.Entry]) -> bool:
    with suppress(OSError):
        return name not in entries or entries[name].stamp != versions.stamp_of(os.lstat(os.path.join(folder, name)))
    return True


def _is_in_the_way(abandoned: Span, wanted: Span) -> bool:
    """An edit waits for no scan, so for it only another edit is."""
    if wanted.cause is Cause.EDIT:
        return abandoned.cause is Cause.EDIT and bool(abandoned.paths & wanted.paths)
    theirs = (*abandoned.roots, *abandoned.paths)
    overlaps = any(is_within(path, root) or is_within(root, path) for root in wanted.roots for path in theirs)
    return overlaps or bool(abandoned.paths & wanted.paths)


def _until(moment: float, turn: Turn) -> Turn:
    return attrs.evolve(turn, ended=max(turn.ended, moment))


def _with_gaps(turn: Turn, gaps: Iterable[str]) -> Turn:
    return attrs.evolve(turn, gaps=tuple(dict.fromkeys((*turn.gaps, *gaps))))


def _with_surroundings(call: Call, heads: dict[str, Head], sight: Sight, turn: Turn) -> Turn:
    """The turn with what a span of it has changed beside the files that are kept."""
    steps = [HeadStep(top, call.heads[top], head) for top, head in heads.items() if top in call.heads]
    latest = {step.top: step.after for step in turn.heads}
    news = [step for step in steps if not latest.get(step.top) == step.before == step.after]
    turn = _with_unkept(call.sight.changed_files(sight, call.span.paths), turn)
    return attrs.evolve(turn, heads=(*turn.heads, *news), refs=(*turn.refs, *call.sight.ref_steps(sight)))


def _with_unkept(paths: Iterable[str], turn: Turn) -> Turn:
    return attrs.evolve(turn, unkept=tuple(dict.fromkeys((*turn.unkept, *paths))))
