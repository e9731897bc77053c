"""A thread's turns and open spans. A span that fails costs a notice, and never the turn."""

import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

import attrs
import trio

from acptree.actors.session.features.files.access import JournalAccess
from acptree.actors.session.features.files.background import BackgroundWork
from acptree.actors.session.features.files.notices import RecordingNotices
from acptree.project import tidy
from acptree.project.journal import Call, Journal
from acptree.project.records import Cause, Span, Turn, new_id
from acptree.project.spans import ALIVE_SECONDS, Locked
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.interface.files import CALLERS
from acptree.supervision.actor import Actor
from acptree.supervision.timer import Timer

T = TypeVar("T")

SLOW_SECONDS = 1  # After this long the user is told what a call is waiting for.
LOOK_SECONDS = 120  # After this long the call goes on without its span.
LOCK_SECONDS = 45  # An edit holds a file for as long as the editor may take to save it.
CLOSE_SECONDS = 1.5
TIDY_SECONDS = 3600
MOST_TURNS_WITH_JOBS = 20

BEING_EDITED = "Another thread has been editing {} for too long, so it was not written. Try again."


class Recording:
    """Records a thread's turns and spans in the journal.

    Without `keeps_turns`, only edits have spans, which are their locks.
    """

    def __init__(
        self, session: Actor, access: JournalAccess, tell: Callable[[ev.Notice], None], *, keeps_turns: bool
    ) -> None:
        self.keeps_turns = keeps_turns
        self.reported: set[str] = set()  # the files that subagents say they have edited in this turn
        self._access = access
        self._notices = RecordingNotices(tell, keeps_turns)
        self._background = BackgroundWork(session)
        self._callers = tuple(access.machine.setting(CALLERS).split())
        self._turn: Turn | None = None
        self._has_acted = False
        self._gaps: list[str] = []
        self._first_span = math.inf  # when the journal took this turn's first span
        self._open: dict[str, Call] = {}
        self._unended: list[Call] = []  # the spans whose end could not be stored
        self._meanwhile: Call | None = None  # the span for what changes in this turn while no tool runs
        self._with_jobs: list[Call] = []  # that span, for each earlier turn that has left a job running
        self._alive = Timer(session.beside, lambda: session.beside(self._show_alive))
        self._tidy = Timer(session.beside, lambda: session.beside(self._tidy_up))
        self._tidied = False

    # Turns

    def begin_turn(self, title: str, began: float) -> None:
        self.end_turn(leaves_jobs=False)
        self._turn = Turn(new_id(), title, began)

    @property
    def has_acted(self) -> bool:
        """Whether this turn has called a tool that may change files."""
        return self._has_acted

    @property
    def follows_tree(self) -> bool:
        """Whether every change to the thread's trees is noticed for the rest of this turn."""
        return self._meanwhile is not None

    def note_action(self) -> Turn | None:
        self._has_acted = True
        self._turn = self._turn or Turn(new_id(), None, time.time())
        return self._turn if self.keeps_turns else None

    def end_turn(self, *, leaves_jobs: bool) -> None:
        """End the turn, and have it recorded in the background. Only `settled` waits for that."""
        if self._turn and self._has_acted and self.keeps_turns:
            ended = attrs.evolve(self._turn, ended=time.time())
            self._background.start(partial(self._record_turn, ended, self._gaps, self.reported, self._first_span))
        if self._meanwhile and leaves_jobs:
            self._with_jobs.append(self._meanwhile)
            self._background.start(partial(self._note_jobs, self._meanwhile))
            if len(self._with_jobs) > MOST_TURNS_WITH_JOBS:
                self.end_soon(self._with_jobs.pop(0))
        elif self._meanwhile:
            self.end_soon(self._meanwhile)
        self._turn = None
        self._meanwhile = None
        self._has_acted = False
        self._gaps = []
        self.reported = set()
        self._first_span = math.inf
        self._notices.end_turn()

    def jobs_have_ended(self) -> None:
        while self._with_jobs:
            self.end_soon(self._with_jobs.pop())

    async def _note_jobs(self, meanwhile: Call) -> None:
        with suppress(Failure):
            await self._access.use(partial(Journal.note_jobs, call=meanwhile))

    async def _record_turn(self, turn: Turn, gaps: list[str], reported: set[str], first_span: float) -> None:
        def record(journal: Journal) -> None:
            all_gaps = [*gaps, "the journal was deleted"] if is_lost() else gaps
            journal.note_turn(turn, all_gaps, reported)
            tidy.trim_turns(journal.store)

        def is_lost() -> bool:
            return self._access.lost_at > first_span

        with suppress(Failure):
            await self._access.use(record)
        if is_lost():
            self._notices.say_journal_deleted()
        if not self._tidied:
            self._tidied = True
            self._tidy.start(SLOW_SECONDS)

    async def _tidy_up(self) -> None:
        self._tidy.start(TIDY_SECONDS)
        with suppress(Failure):
            await self._access.use(Journal.tidy)

    async def settled(self) -> None:
        """Wait until the journal has all that the thread's turns and jobs have done so far."""
        await self._background.until_idle()
        if self._with_jobs:
            with suppress(Failure):
                await self._access.use(partial(Journal.catch_up, call=self._with_jobs[-1]))

    # Spans

    def new_call(
        self,
        cause: Cause,
        during: str = "",
        paths: Iterable[str] = (),
        *,
        whole_tree: bool = False,
        since: float | None = None,
    ) -> Call:
        """Return a span that has yet to begin. With `since`, its tool has been at work from that moment."""
        turn = self.note_action()
        span = Span(new_id(), self._access.name, cause, turn, during, paths=frozenset(paths), callers=self._callers)
        call = Call(attrs.evolve(span, began=since, late=since is not None), whole_tree)
        self._open[span.id] = call
        return call

    async def lock(self, call: Call) -> None:
        """Wait for an edit's files. Raises a Failure, for the model, if another thread keeps one for too long."""
        give_up = trio.current_time() + LOCK_SECONDS
        pause = 0.002
        self._alive.start(ALIVE_SECONDS)
        while True:
            try:
                await self._or_warn(call, partial(Journal.lock, call=call))
            except Locked as locked:
                if trio.current_time() > give_up:
                    raise Failure("changed", BEING_EDITED.format(locked)) from None
                await trio.sleep(pause)
                pause = min(2 * pause, 0.05)
            else:
                return

    async def wait_for_edits(self, paths: Collection[str]) -> None:
        """Wait for other threads' edits at or below these paths, whose saves would overwrite a command's work."""
        if not paths:
            return
        with trio.move_on_after(LOCK_SECONDS), suppress(Failure):
            while await self._access.use(partial(Journal.is_any_being_edited, paths=paths)):
                await trio.sleep(0.02)

    async def begin(self, call: Call, *, base: bytes | None = None, meant: bytes | None = None) -> None:
        """Begin a span, and return once the files are as safe as they can be made."""
        meanwhile = None
        if call.whole_tree and self._meanwhile is None:
            meanwhile = self.new_call(Cause.MEANWHILE)
            self._meanwhile = meanwhile

        def begin(journal: Journal) -> list[str]:
            journal.begin(call, base=base, meant=meant)
            if meanwhile:
                journal.begin_beside(meanwhile, call)
            return journal.not_kept() if meanwhile else []

        self._alive.start(ALIVE_SECONDS)
        not_kept = None
        try:
            with suppress(Locked):  # This happens only if the journal failed when the lock was asked for.
                not_kept = await self._or_warn(call, begin)
        finally:
            if not_kept is None:
                call.stop.set()
        self._first_span = min(self._first_span, time.time())
        self._notices.say_not_kept(not_kept or [])
        self._notices.say_of_git(self._access.git.trouble.complaint)

    async def watch_turn(self) -> None:
        """Look at the files before a turn of an engine that will not wait for us."""
        self._meanwhile = self.new_call(Cause.MEANWHILE, "the turn ran", whole_tree=True)
        await self.begin(self._meanwhile)
        with suppress(Failure):
            self._notices.say_not_kept(await self._access.use(Journal.not_kept))

    async def catch_up(self, until: float) -> None:
        """Record what has changed in this turn, up to that moment, while no tool ran."""
        if self._meanwhile:
            with suppress(Failure):
                await self._access.use(partial(Journal.catch_up, call=self._meanwhile, until=until))

    async def end(self, call: Call, meant: bytes | None = None) -> None:
        """Wait until a span's changes are recorded. `meant` is the text that an editor has saved as something else."""
        ended = self.end_soon(call, meant)
        async with self._time_limit(call):
            await ended.wait()

    def end_soon(self, call: Call, meant: bytes | None = None) -> trio.Event:
        ended = trio.Event()

        def end(journal: Journal) -> None:
            try:
                if meant is not None:
                    journal.confirm(call, meant)
            finally:
                journal.end(call)

        async def run() -> None:
            try:
                await self._access.use(end)
            except Failure as failure:
                # The span that outlasts a turn would repeat the turn's warning, if it could never begin.
                if call.span.cause is not Cause.MEANWHILE or call.span.began is not None:
                    self._warn(call, failure.message)
            if call.stored:
                self._unended.append(call)
            self._open.pop(call.span.id, None)
            ended.set()

        call.stop.set()
        self._background.start(run)
        return ended

    def beside(self, work: Callable[[], Awaitable[None]]) -> None:
        """Start work that only `settled` waits for."""
        self._background.start(work)

    async def regardless(self, work: Callable[[], Awaitable[T]]) -> T:
        """Wait for work that goes on if the wait is cancelled. `settled` waits for that work too."""
        return await self._background.finish(work)

    async def _show_alive(self) -> None:
        def show(journal: Journal) -> None:
            journal.show_alive()
            for call in unended:
                journal.drop(call)

        unended = self._unended.copy()
        if self._unended or any(call.span.cause is not Cause.MEANWHILE for call in self._open.values()):
            with suppress(Failure):
                await self._access.use(show)
            self._unended = [call for call in self._unended if call.stored]
            self._alive.start(ALIVE_SECONDS)

    async def close(self) -> None:
        calls = [*self._open.values(), *self._unended]
        turn = None
        if self._turn and self._has_acted and self.keeps_turns:
            turn = attrs.evolve(self._turn, ended=time.time())

        def finish(journal: Journal) -> None:
            for call in calls:
                journal.end(call)
            if turn:
                journal.note_turn(turn, self._gaps)

        for call in calls:
            call.stop.set()
        if self._access.is_open and (calls or turn):
            with trio.move_on_after(CLOSE_SECONDS, shield=True), suppress(Failure):
                await self._access.use(finish)
        await self._access.close(CLOSE_SECONDS)

    # Failures

    async def _or_warn(self, call: Call, work: Callable[[Journal], list[str] | None]) -> list[str] | None:
        """Return what `work` does, or warn and return None if it fails or takes too long. Raises Locked."""
        locked = None  # It is raised outside the nursery, which would wrap it in a group.
        async with self._time_limit(call):
            try:
                return await self._access.use(work)
            except Locked as error:
                locked = error
            except Failure as failure:
                if not call.stop.is_set():
                    self._warn(call, failure.message)
        if locked:
            raise locked
        return None

    @asynccontextmanager
    async def _time_limit(self, call: Call) -> AsyncIterator[None]:
        """Tell the user if the block takes long, and give the block up if it takes too long."""

        async def watch() -> None:
            await trio.sleep(SLOW_SECONDS)
            if call.whole_tree:
                self._notices.say_at_work()
            await trio.sleep(LOOK_SECONDS)
            self._warn(call, f"The checkpoint took longer than {LOOK_SECONDS} s.")
            waiting.cancel_scope.cancel()

        async with trio.open_nursery() as waiting:
            waiting.start_soon(watch)
            yield
            waiting.cancel_scope.cancel()

    def _warn(self, call: Call, cause: str) -> None:
        if call.span.during:
            self._gaps.append(call.span.during)
        self._notices.say_span_failed(cause)
