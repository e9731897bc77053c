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
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial

import attrs

from acptree.project import history, known, restore, spans, tidy, users, versions
from acptree.project.git import Git
from acptree.project.moves import as_renamed_folders, moves
from acptree.project.observer import Observer
from acptree.project.paths import folders_of, is_within_any, true_path
from acptree.project.places import Places
from acptree.project.records import Cause, HeadStep, Span, Turn
from acptree.project.repository import Head, Repository
from acptree.project.scan import TooManyFiles
from acptree.project.scope import Scope
from acptree.project.shared import Shared
from acptree.project.steps import edited_beside, forget_stale_texts, name_other_changes, record_unseen_edit
from acptree.project.surroundings import Sight
from acptree.project.users import User
from acptree.project.versions import Version
from acptree.supervision.paths import is_within

# What can go wrong with the journal. Any of it costs at most an undo.
FAILURES = (OSError, sqlite3.Error, TooManyFiles)


@attrs.define
class Call:
    """A span as its thread holds it. Setting `stop` gives up whatever is being done to begin the span."""

    span: Span
    whole_tree: bool = False
    further: Collection[str] = ()  # paths outside the trees, whose changes are named and cannot be undone
    stop: threading.Event = attrs.Factory(threading.Event)
    heads: dict[str, Head] = attrs.Factory(dict)
    sight: Sight = attrs.Factory(lambda: Sight({}, {}))
    # The files that nobody was following, and that its tool may have changed before the first look at them.
    missed: Mapping[str, Version | None] = attrs.Factory(dict)  # Each has what was last seen there, which may be stale.
    looked: float = 0  # when its first look had been made
    stored: bool = False
    busy: threading.Lock = attrs.Factory(threading.Lock)


class Journal:
    """The journal as one thread uses it.

    Only the thread's owner may open it. Its methods may run in several OS threads at once.
    """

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
        self._observer = Observer(self._shared, self._trees, scope, git, places.locks, self._user.id)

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
        """Open an edit's span, which locks its files. No change is its work until `begin`. Raises Locked."""
        with call.busy:
            self._store_span(call, self.git.until(call.stop))

    def is_any_being_edited(self, paths: Collection[str]) -> bool:
        """Return whether another thread's edit has the lock of a file at or below one of these paths."""
        with self.store.reading() as database:
            edits = [each for each in spans.open_spans(database) if each.span.cause is Cause.EDIT]
        return any(
            any(is_within_any(path, paths) for path in each.span.paths)
            for each in edits
            if each.span.thread != self.thread and not users.is_dead(self.places.locks, each.user)
        )

    def begin(self, call: Call, *, base: bytes | None = None, meant: bytes | None = None) -> None:
        """Begin a span, so that a change from here on is its work.

        An edit may pass the unsaved text that it builds on as `base`, and the text that it writes as `meant`.
        """
        git = self.git.until(call.stop)
        with call.busy:
            named = call.span.paths
            if call.whole_tree:
                paths = call.span.paths | self._observer.tracked_in_homes(git)
                call.span = attrs.evolve(call.span, roots=self.scope.roots, paths=paths)
            if not call.stored:
                self._store_span(call, git)
            self._observer.look(call.span, git)
            if call.span.late and named:
                with self.store.writing() as database:
                    call.missed = forget_stale_texts(database, call.span, named)
            span = self._with_tracked(call, git) if call.whole_tree else call.span
            self._note_surroundings(call, span, git)
            call.looked = time.time()
            span = attrs.evolve(span, began=span.began or time.time())
            if meant is not None:
                span = attrs.evolve(span, meant=versions.digest_of(meant))
            with self.store.writing() as database:
                git.raise_if_stopped()
                if base is not None and span.turn:
                    span = attrs.evolve(span, base=known.add_earlier(database, max(span.paths), base))
                spans.put(database, self._user.id, span)
            call.span = span

    def _note_surroundings(self, call: Call, span: Span, git: Git) -> None:
        """Note git's heads and references, and the ignored folders, as they are at the start of a span."""
        # A tool that did not wait for us may have made its commit already.
        earlier_heads = self._observer.latest_heads.copy() if span.late else {}
        call.heads = self._observer.heads(span, git) | earlier_heads
        earlier_sight = self._observer.latest_sight if span.late else call.sight
        with self.store.reading() as database:
            call.further = [path for path in call.further if not known.is_listed(database, path)]
        call.sight = earlier_sight.over(self._observer.sight(span, git, call.further))

    def begin_beside(self, call: Call, begun: Call) -> None:
        """Begin a span on the same files as one that has just begun, which saves a look."""
        with call.busy:
            call.span = attrs.evolve(call.span, roots=begun.span.roots, paths=begun.span.paths, began=time.time())
            call.sight = begun.sight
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
        self._observer.look(attrs.evolve(call.span, roots=(), paths=frozenset(tracked)), git)
        return attrs.evolve(call.span, paths=call.span.paths | tracked)

    def confirm(self, call: Call, meant: bytes) -> None:
        """Record that the editor has saved an edit's text, but as something other than was meant."""
        if not (call.stored and call.span.turn):
            return
        with call.busy, self.store.writing() as database:
            digest = known.add_earlier(database, max(call.span.paths), meant)
            call.span = attrs.evolve(call.span, confirmed=True, meant=digest)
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
                self._observer.look(span, self.git)
                heads = self._observer.heads(span, self.git)
                sight = self._observer.sight(span, self.git, call.further)
                self._note_work_between_calls(call)
            except FAILURES:
                self._close_span(call, missed=True)
                raise
            self._close_span(call, partial(_with_surroundings, call, heads, sight, self._unrecorded(call, sight)))

    def _unrecorded(self, call: Call, sight: Sight) -> list[str]:
        """Return the paths in a span's surroundings that have changed, and of which it has no record."""
        span = call.span
        if span.turn and call.sight.missing_from(sight):
            sight = sight.with_folders_of(call.sight, self._moved_folders(span, span.turn))
        changed = list(call.sight.changed_files(sight, span.paths))
        if not (changed and span.turn):
            return []
        with self.store.reading() as database:
            edited = edited_beside(database, span.turn.id, call.sight, call.looked)
            changed = list(call.sight.changed_files(sight, span.paths | edited))
            return [path for path in changed if not history.has_change(database, span.turn.id, span.id, path)]

    def _moved_folders(self, span: Span, turn: Turn) -> dict[str, str]:
        """Return where a span has moved each ignored folder, by the path that the folder had."""
        with self.store.reading() as database:
            changes = [each for each in history.changes(database, [turn.id]) if each.span == span.id]
        moved = moves(as_renamed_folders(changes))
        return {source.path: target.path for target, source in moved.items() if target.is_of_folder}

    def drop(self, call: Call) -> None:
        """Close a span whose end could not be stored. Too much time has passed for another look."""
        with call.busy:
            self._close_span(call, missed=call.span.began is not None or call.span.cause is Cause.COMMAND)

    def _close_span(self, call: Call, add: Callable[[Turn], Turn] = lambda turn: turn, *, missed: bool = False) -> None:
        span = call.span

        def ended(turn: Turn) -> Turn:
            turn = _until(time.time(), add(turn))
            return _with_gaps(turn, [span.during] if missed else [])

        with self.store.writing() as database:
            spans.remove(database, span.id)
            if span.turn and span.cause is not Cause.MEANWHILE:
                history.change_turn(database, span.turn.id, ended)
                record_unseen_edit(database, span, span.turn.id)
        call.stored = False

    def note_turn(self, turn: Turn, gaps: Iterable[str] = (), reported: Iterable[str] = ()) -> None:
        """Record that a turn ended at its `ended`, and in which parts of it no span could be opened.

        `reported` has the files that its subagents say they have edited.
        """
        edited = [path for path in map(true_path, reported) if versions.last_change(path) >= turn.began]
        with self.store.writing() as database:
            recorded = {each.path for each in history.changes(database, [turn.id])} if edited else set()
            unkept = [path for path in edited if path not in recorded]

            def noted(old: Turn) -> Turn:
                new = attrs.evolve(_with_unkept(unkept, old), ended=turn.ended, is_over=True)
                return _with_gaps(new, gaps)

            history.add_turn(database, self.thread, turn)
            history.change_turn(database, turn.id, noted)

    def note_jobs(self, call: Call) -> None:
        """Record that a span stays open for the jobs that its turn has left running."""
        with call.busy, self.store.writing() as database:
            if call.stored:
                call.span = attrs.evolve(call.span, has_jobs=True)
                spans.put(database, self._user.id, call.span)

    def _note_work_between_calls(self, call: Call) -> None:
        """Have the span that outlasts a turn's calls name what else has changed in their surroundings."""
        span = call.span
        if span.cause is Cause.MEANWHILE and span.turn:
            now = self._observer.sight(span, self.git)
            with self.store.writing() as database:
                name_other_changes(database, span, span.turn.id, call.sight, now)

    def show_alive(self) -> None:
        with self.store.writing() as database:
            spans.show_alive(database, self._user.id)

    def catch_up(self, call: Call, until: float = math.inf) -> None:
        """Record what has changed so far, or up to that moment, in a span that stays open."""
        with call.busy:
            if call.stored and call.span.began is not None:
                self._observer.look(call.span, self.git, until)
                self._note_work_between_calls(call)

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
                    self._observer.look(span, git)
            with self.store.writing() as database:
                if span.turn and span.cause is Cause.COMMAND:
                    history.change_turn(database, span.turn.id, partial(_until, each.alive))
                restore.forget(database, span.id)
                spans.remove(database, span.id)
                users.remove_if_done(database, each.user)

    # What an undo asks

    def not_kept(self) -> list[str]:
        """Return the files of the thread's trees that an undo could not put back, apart from ignored ones."""
        with self.store.reading() as database:
            return [path for root in self.scope.roots for path in known.not_kept(database, root)]

    def repository_of(self, path: str) -> Repository | None:
        return self._observer.repository_of(path)

    def head_of(self, top: str) -> Head | None:
        return self._observer.head_of(top)


def with_missing_folders(paths: Iterable[str]) -> frozenset[str]:
    """Return the paths that an edit of these files may change."""
    found = set(paths)
    found |= {folder for path in found for folder in folders_of(path) if not os.path.lexists(folder)}
    return frozenset(found)


def _is_in_the_way(abandoned: Span, wanted: Span) -> bool:
    """Return whether an abandoned span must be ended before `wanted` begins.

    An edit waits for no scan, so only another edit can be in its way.
    """
    if wanted.cause is Cause.EDIT:
        return abandoned.cause is Cause.EDIT and bool(abandoned.paths & wanted.paths)
    theirs = (*abandoned.roots, *abandoned.paths)
    overlaps = any(is_within(path, root) or is_within(root, path) for root in wanted.roots for path in theirs)
    return overlaps or bool(abandoned.paths & wanted.paths)


def _until(moment: float, turn: Turn) -> Turn:
    """Return a turn that has gone on until a moment, unless its end is known. A span can be stored much later."""
    if turn.is_over:
        return turn
    return attrs.evolve(turn, ended=max(turn.ended, moment))


def _with_gaps(turn: Turn, gaps: Iterable[str]) -> Turn:
    return attrs.evolve(turn, gaps=tuple(dict.fromkeys((*turn.gaps, *gaps))))


def _with_surroundings(call: Call, heads: dict[str, Head], sight: Sight, unkept: list[str], turn: Turn) -> Turn:
    """Return the turn with what one of its spans has changed beside the files that are kept."""
    steps = [HeadStep(top, call.heads[top], head) for top, head in heads.items() if top in call.heads]
    latest = {step.top: step.after for step in turn.heads}
    # A step that leaves a head where the turn last saw it says nothing new.
    news = [step for step in steps if not latest.get(step.top) == step.before == step.after]
    turn = _with_unkept(unkept, turn)
    return attrs.evolve(turn, heads=(*turn.heads, *news), refs=(*turn.refs, *call.sight.ref_steps(sight)))


def _with_unkept(paths: Iterable[str], turn: Turn) -> Turn:
    return attrs.evolve(turn, unkept=tuple(dict.fromkeys((*turn.unkept, *paths))))
