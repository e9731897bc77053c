"""The spans that are open in any acptree, and the rule that says whose work a change is."""

import time
from collections.abc import Callable, Collection

import attrs

from acptree.project.paths import is_within_any
from acptree.project.records import Cause, Span
from acptree.project.store import Database

# A thread with an open span shows this often that it is alive.
ALIVE_SECONDS = 1.0
# What changed this shortly after its last sign of life may still be the work of a thread that was killed.
AFTERMATH_SECONDS = 1.5

JOB = "a background job ran"
OR_SINCE = ", or since that was cut off"


class Locked(Exception):
    """The file cannot be edited, because another thread is editing it."""


@attrs.frozen
class OpenSpan:
    span: Span
    user: str
    alive: float


def open_spans(database: Database) -> list[OpenSpan]:
    rows = database.execute("SELECT user, alive, about FROM spans ORDER BY rowid")
    return [OpenSpan(Span.decode(about), user, alive) for user, alive, about in rows]


def put(database: Database, user: str, span: Span) -> None:
    """Store a span. Raises Locked for an edit of a file that an edit of another thread has."""
    if span.cause is Cause.EDIT:
        for other in open_spans(database):
            shared = span.paths & other.span.paths
            if shared and other.span.cause is Cause.EDIT and other.span.thread != span.thread:
                raise Locked(max(shared))
    query = "INSERT INTO spans VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET about = excluded.about"
    database.execute(query, (span.id, user, time.time(), span.encode()))


def remove(database: Database, span_id: str) -> None:
    database.execute("DELETE FROM spans WHERE id = ?", (span_id,))


def show_alive(database: Database, user: str) -> None:
    database.execute("UPDATE spans SET alive = ? WHERE user = ?", (time.time(), user))


class Authors:
    """Decides whose work a change is, from the open spans as one look sees them.

    `looker` is the span that the look is made for, and `dead` has the users that were killed.
    """

    def __init__(self, spans: list[OpenSpan], looker: Span, dead: Collection[str]) -> None:
        self._spans = spans
        self._looker = looker
        self._dead = dead

    def is_being_edited(self, path: str) -> bool:
        """Return whether a file is left to the look of an edit, since it may be half written."""
        for each in self._spans:
            span = each.span
            if each.user in self._dead and self._looker.cause is Cause.COMMAND:
                continue  # That look may never come, and a command's change to the file would have no record.
            if span.cause is Cause.EDIT and span.began is not None and path in span.paths:
                return not (self._looker.cause is Cause.EDIT and self._looker.thread == span.thread)
        return False

    def of(self, path: str, changed: Callable[[], float], *, listed: bool, is_gone: bool) -> list[Span]:
        """Return one span for each turn that has a part in a change. `listed` says that the path's past is known."""
        near = (each for each in self._spans if _covers(each.span, path, listed=listed))
        covering = [self._as_of(each, changed, is_gone=is_gone) for each in near]
        edits = [span for span in covering if span.cause is Cause.EDIT]
        commands = [span for span in covering if span.cause is Cause.COMMAND]
        if edits:
            editor = next((span for span in edits if span.id == self._looker.id), edits[0])
            is_killed = any(each.span.id == editor.id and each.user in self._dead for each in self._spans)
            beside = [span for span in commands if is_killed and span.thread != editor.thread]
            return [editor, *_one_for_each_thread([*self._calls_behind([editor]), *beside])]
        if commands:
            # A later change hides whether a killed command has had a part, so that one is named as well.
            killed = {each.span.id for each in self._spans if each.user in self._dead and each.span.during}
            unsure = [span for span in covering if span.id in killed and span.cause is Cause.MEANWHILE]
            authors = _one_for_each_thread([*commands, *self._calls_behind(commands), *unsure])
            threads = {span.thread for span in authors}
            jobs = [span for span in covering if span.has_jobs and span.thread not in threads]
            return [*authors, *(attrs.evolve(span, during=JOB) for span in jobs)]
        if not listed:
            # The first look at a file that nobody was following also finds what is older than the turn.
            covering = [span for span in covering if not (span.late and span.turn and changed() < span.turn.began)]
        by_turn = {span.turn.id if span.turn else None: span for span in covering}
        return list(by_turn.values())

    def _calls_behind(self, spans: list[Span]) -> list[Span]:
        """Return the calls that have handed these spans' threads their tasks. Those have a part in any file."""
        callers = {caller for span in spans for caller in span.callers}
        begun = (each.span for each in self._spans if each.span.began is not None and each.user not in self._dead)
        return [span for span in begun if span.cause is Cause.COMMAND and span.thread in callers]

    def _as_of(self, each: OpenSpan, changed: Callable[[], float], *, is_gone: bool) -> Span:
        """Return a span as it counts for a change at the moment that `changed` gives.

        A span has no claim on a change from before its tool began, or from after its thread was killed.
        A deleted file has only the time of its folder's last change, so a killed command may have deleted it earlier.
        """
        span = each.span
        too_early = span.late and span.began is not None and changed() < span.began
        too_late = each.user in self._dead and changed() > each.alive + AFTERMATH_SECONDS
        if too_late and is_gone and span.cause is Cause.COMMAND:
            return attrs.evolve(span, during=span.during + OR_SINCE)
        if too_early or (too_late and span.turn):
            return attrs.evolve(span, cause=Cause.MEANWHILE)
        return span


def _covers(span: Span, path: str, *, listed: bool) -> bool:
    return span.began is not None and (path in span.paths or (listed and is_within_any(path, span.roots)))


def _one_for_each_thread(spans: list[Span]) -> list[Span]:
    """Return the oldest span of each thread, with a `during` that also names that thread's other commands."""
    by_thread: dict[str, list[Span]] = {}
    for span in spans:
        by_thread.setdefault(span.thread, []).append(span)
    return [
        attrs.evolve(own[0], during=" and ".join(dict.fromkeys(span.during for span in own)))
        for own in by_thread.values()
    ]
