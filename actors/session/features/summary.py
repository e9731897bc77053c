"""Storing how each turn has ended, what the thread has cost, and what was said, for `acptree threads`."""

import math
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

import attrs
import trio

from acptree.actors.session.features.feature import Feature
from acptree.actors.session.features.limits import COST, JOB, TIME, Limits
from acptree.actors.session.features.until import TURNS
from acptree.actors.session.states import Down, Starting, State
from acptree.actors.session.thread import Thread
from acptree.protocol import events as ev
from acptree.protocol.conversation import Entry, Who, entries_of
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.interface.turn import Turn
from acptree.state import writes
from acptree.state.summaries import UNFINISHED, Outcome, Summary, add_turn
from acptree.state.thread_state import Kind
from acptree.supervision.blocking import PATIENCE_SECONDS, off_loop

_OF_ERRORS = dict.fromkeys((TIME, COST, JOB, TURNS), Outcome.LIMIT) | {"needsAnswer": Outcome.REFUSED}
_OF_STOPS = {ev.StopReason.END_TURN: Outcome.FINISHED, ev.StopReason.CANCELLED: Outcome.CANCELLED}


def outcome_of_error(kind: object) -> Outcome:
    return _OF_ERRORS.get(str(kind), Outcome.FAILED)


class Summaries(Feature):
    """It keeps `thread.last`. One of acptree's own commands, such as `/diff`, is no turn here."""

    def __init__(
        self, thread: Thread, limits: Limits, changed_between: Callable[[float, float], Awaitable[list[str]]]
    ) -> None:
        super().__init__(thread)
        self._limits = limits
        self._changed_between = changed_between
        self._has_own_files = thread.runtime.conversations is not None
        self._is_read = False
        self._is_counting = False  # whether the turn under way is the engine's
        self._jobs_ended = 0  # before that turn
        self._may_have_changed_files = False  # since they were counted

    async def before_start(self) -> None:
        thread = self.thread
        if not self._is_read:
            earlier = thread.forked_from or (thread.stored if thread.is_reopened else None)
            found = await off_loop(Summary.of, earlier, abandon=True) if earlier else Summary(is_whole=True)
            thread.last = found or Summary()
            self._is_read = True

    def turn_began(self) -> None:
        self._is_counting = False
        self._jobs_ended = self._limits.jobs_ended
        if not self.thread.machine.active:
            self._begin()

    async def before_prompt(self, turn: Turn) -> None:
        self._begin()

    def _begin(self) -> None:
        self._is_counting = True
        self.thread.last.outcome = None
        self.thread.last.error = None
        self._store(outcome=Outcome.FAILED.value, error=UNFINISHED)

    def event_passes(self, event: ev.Event) -> Sequence[ev.Event]:
        match event:
            case ev.ToolCall():
                self._may_have_changed_files = True
            case ev.Idle(outcome) if outcome and self._is_counting:
                self._is_counting = False
                self._end(outcome, entries_of(self.thread.snapshot.turn))
            case ev.Title() | ev.Usage() if self.thread.last.outcome:
                self.thread.actor.beside(self._store_soon)
        return (event,)

    def turn_ended(self) -> None:
        if self._may_have_changed_files:
            self.thread.actor.beside(self._count_files)

    def changed(self, before: State) -> None:
        state = self.thread.state
        if isinstance(state, Down) and isinstance(before, Starting) and self.thread.was_prompted:
            self._end(state.failure, [])

    def refused(self) -> None:
        """Note that the sender of the last prompt has had to refuse a request, with no person to ask."""
        if self.thread.last.outcome in (Outcome.FINISHED, Outcome.CANCELLED):
            self.thread.last.outcome = Outcome.REFUSED.value
            self._store()

    def _end(self, outcome: ev.Outcome, entries: list[Entry]) -> None:
        thread = self.thread
        if isinstance(outcome, Failure):
            word = outcome_of_error(outcome.kind)
            thread.last.error = outcome.message
        else:
            word = _OF_STOPS.get(outcome, Outcome.FAILED)
            thread.last.error = None if outcome in _OF_STOPS else f"The turn ended with {outcome.value}."
        if word is Outcome.FINISHED and (self._limits.is_overspent or self._limits.jobs_ended > self._jobs_ended):
            word = Outcome.LIMIT
        thread.last.outcome = word.value
        if self._has_own_files:  # They have the rest, and a failure is found by its prompt.
            entries = [each for each in entries if each.who is Who.USER][-1:] if thread.last.error else []
        if thread.last.error:
            entries.append(Entry(Who.FAILURE, thread.last.error))
        if entries and self._is_stored:
            writes.soon(thread.stored.id, partial(add_turn, thread.stored, entries))
        self._store()

    async def _count_files(self) -> None:
        with suppress(Failure):
            self.thread.last.files = len(await self._changed_between(0, math.inf))
            self._may_have_changed_files = self.thread.busy
            if self.thread.last.outcome:
                self._store()

    async def _store_soon(self) -> None:
        if self.thread.last.outcome:
            self._store()

    @property
    def _is_stored(self) -> bool:
        return bool(self.thread.id) and not self.thread.config.delegated

    def _store(self, **changes: str) -> None:
        thread = self.thread
        row = thread.summary()
        thread.last = attrs.evolve(
            thread.last, engine=row["engine"], cwd=row["project"], title=row["title"], cost=row["cost"]
        )
        if self._is_stored:
            record = {**attrs.asdict(thread.last), "updated": time.time(), **changes}
            writes.soon(thread.stored.id, partial(thread.stored.write, Kind.SUMMARY, record))

    async def close(self) -> None:
        if self._may_have_changed_files:
            with trio.move_on_after(PATIENCE_SECONDS / 3, shield=True):
                await self._count_files()
