"""Which turn is running, whose it is, and when a prompt of ours is over.

A subagent in the background outlives the engine's turn, and another turn then tells the model how it ended. To the
session all of that is one turn, which is cancelled, limited and undone as a whole.
"""

import re
import uuid
from collections.abc import Callable
from typing import Any

from attrs import define, field

from acptree.protocol.events import Notice, Outcome, Severity, StopReason
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.structure import lenient
from acptree.runtimes.interface.session import Began, Ended, Session
from acptree.runtimes.interface.turn import Turn
from acptree.runtimes.interface.unasked import UnaskedCalls
from acptree.runtimes.zcode.records import SessionUpdate, TurnError, TurnEvent
from acptree.runtimes.zcode.subagents import Subagents
from acptree.supervision.timer import Timer
from acptree.supervision.watched import Watched

# How long the turn is waited for that reports a subagent's end. None comes if a running turn has taken the report.
REPORT_SECONDS = 2

# The reasons for which the engine drops its busy flag. It announces the end of a turn well before that.
_RELEASES = {
    "prompt_completed": StopReason.END_TURN,
    "prompt_failed": None,
    "session_compacted": StopReason.END_TURN,
    "session_compact_cancelled": StopReason.CANCELLED,
    "session_compact_failed": None,
    "goal_continuation_completed": StopReason.END_TURN,
    "goal_continuation_failed": None,
}
_RESULTS = {
    "cancelled": StopReason.CANCELLED,
    "error_max_turns": StopReason.MAX_TURN_REQUESTS,
    "error_max_tool_calls": StopReason.MAX_TURN_REQUESTS,
    "error_max_budget": StopReason.MAX_TOKENS,
}
_CUT_SHORT = {"length": StopReason.MAX_TOKENS, "content-filter": StopReason.REFUSAL}
_QUOTA_USED_UP = "1308"
_SAYS_NOTHING = "Turn execution failed"


@define
class Work:
    """An input of ours, from its sending until the engine can take another."""

    turn: Turn
    input_id: str = field(factory=lambda: f"acptree-{uuid.uuid4()}")
    acknowledged: bool = False
    release: str | None = None
    # Behind a turn of the engine's own, in which case the release comes before our turn has begun.
    queued: bool = False
    queue_id: str | None = None
    running: bool = False
    outcome: Outcome | None = None
    skipped: bool = False  # a compaction found nothing to do
    # The prompts steered into it that have not yet entered the conversation, by each id that the engine knows them by.
    steers: dict[str, Turn] = field(factory=dict)

    @property
    def verdict(self) -> Outcome | None:
        """Return how the work ended. The result is None if it failed and the engine has not said why."""
        if self.turn.cancelled:
            return StopReason.CANCELLED
        released = _RELEASES[self.release or ""]
        if self.outcome in (None, StopReason.END_TURN) and released is None:
            return None
        return self.outcome or (None if self.release == "prompt_completed" else released)


class TurnTracker:
    """The turns of one process, which its reader reports here.

    `stop` is called to abort a turn that should never have begun.
    """

    def __init__(self, session: Session, subagents: Subagents, unasked: UnaskedCalls, stop: Callable[[], None]) -> None:
        self.work: Work | None = None
        self._session = session
        self._subagents = subagents
        self._unasked = unasked
        self._stop = stop
        self._running = False
        self._tasks: set[str] = set()  # the subagents in the background, as last seen
        self._awaits_report = False
        self._report_timer = Timer(session.actor.beside, self._give_up_on_report)
        self._is_report = False  # whether the running turn is one that reports on subagents
        self._report_failure: Failure | None = None
        self._untold: Outcome | None = None  # of work whose end the session has yet to hear of
        self._cut_short = StopReason.END_TURN
        self._abandoned: set[str] = set()
        self._state = Watched()

    @property
    def _is_busy(self) -> bool:
        return self._running or bool(self._tasks) or self._awaits_report

    async def finished(self, work: Work) -> None:
        """Wait until the engine is idle. A turn of its own that follows ours at once is waited for too."""

        def idle() -> bool:
            waiting = (work.queued or work.steers) and not work.turn.cancelled
            return bool(work.release) and not (self._is_busy or waiting)

        await self._state.until(idle)
        while self._unasked.is_checking:
            await self._unasked.checked()
            await self._state.until(idle)
        if work.queued:
            self._abandoned.add(work.input_id)
        self._abandoned.update(work.steers)

    def with_subagents(self, outcome: Outcome) -> Outcome:
        """Return the outcome of work that has ended, which is a failure if that of its subagents is."""
        failure = self._subagents.take_failure() or self._report_failure
        self._report_failure = None
        return failure if failure and outcome is StopReason.END_TURN else outcome

    def poke(self) -> None:
        self._state.changed()

    def on_state(self, reason: str) -> None:
        work = self.work
        if work and reason == "prompt_started":
            # What crossed our prompt on the wire concerns the turn before it.
            work.release = None
            work.queued = False
        elif work and reason in _RELEASES:
            work.release = reason
            if _RELEASES[reason] is None:
                work.queued = False
            elif self._running and not work.running and work.outcome is None:
                work.queued = True
            self.poke()

    def on_event(self, kind: str, payload: Any) -> None:
        work = self.work
        if self._tasks != self._subagents.in_background.keys():
            self._follow_subagents()
        if kind.startswith("turn."):
            self._on_turn(kind, lenient(TurnEvent, payload))
        elif kind == "session.updated":
            update = lenient(SessionUpdate, payload)
            if update.usage and update.query_source == "main_turn":
                self._cut_short = _CUT_SHORT.get(update.stop_reason, StopReason.END_TURN)
            elif work and update.operation_id and update.status == "skipped":
                work.skipped = True
        elif kind == "session.closed":
            if work and work.acknowledged:
                work.release = "prompt_failed"
                work.queued = False
            if self._running:
                self._end(Failure("zcodeTurn", "ZCode closed the session in the middle of a turn."))
            self.poke()

    def _follow_subagents(self) -> None:
        before = self._tasks
        self._tasks = set(self._subagents.in_background)
        if before - self._tasks:
            self._awaits_report = True
        if self._tasks - before:
            self._untold = self._untold or StopReason.END_TURN
            # If the turn is being stopped, this also has the new subagent stopped.
            self._session.send(Began())
        self._settle()

    def _give_up_on_report(self) -> None:
        if self._awaits_report and not self._running:
            self._awaits_report = False
            self._settle()

    def _settle(self) -> None:
        """Tell the session if work has ended that no prompt waits for."""
        if self._awaits_report and not self._running:
            self._report_timer.start(REPORT_SECONDS)
        if self._untold and not self._is_busy:
            if self.work and self.work.acknowledged:
                self._untold = None
            elif self._unasked.is_checking:
                self._session.actor.beside(self._settle_when_checked)
            else:
                outcome = self.with_subagents(self._untold)
                self._untold = None
                self._session.send(Ended(outcome))
        self.poke()

    async def _settle_when_checked(self) -> None:
        await self._unasked.checked()
        self._settle()

    def _on_turn(self, kind: str, payload: TurnEvent) -> None:
        work = self.work
        if work and work.steers:
            self._follow_steers(work, kind, payload)
        match kind:
            case "turn.started":
                self._running = True
                self._is_report = payload.background_source == "subagent"
                if self._is_report:
                    self._awaits_report = False
                self._cut_short = StopReason.END_TURN
                if work and self._is_ours(work, payload):
                    self._enter(work, payload.message_id or None)
                self._session.send(Began())
                if payload.input_id in self._abandoned:
                    self._stop()
            case "turn.steerQueued" if work and payload.input_id == work.input_id:
                work.queued = True
                work.queue_id = payload.pending_input_id
            case "turn.steerDrained" if work and work.queue_id in payload.pending_input_ids and self._running:
                self._enter(work, None)
            case "turn.completed":
                self._end(self._result(payload))
            case "turn.failed":
                self._end(turn_failure(payload.error))

    def _follow_steers(self, work: Work, kind: str, payload: TurnEvent) -> None:
        """Follow the steering messages.

        One that comes too late for its turn gets a turn of its own, which then counts as part of this work.
        """
        steered = work.steers.get(payload.input_id)
        if kind == "turn.steerQueued" and steered:
            work.steers[payload.pending_input_id] = steered
        elif kind == "turn.started" and steered:
            work.running = True
            self.settle_steer(work, steered)
            steered.accept(payload.message_id or None)
        elif kind == "turn.steerDrained":
            for drained in filter(None, map(work.steers.get, payload.pending_input_ids)):
                self.settle_steer(work, drained)
                drained.accept(None)

    def settle_steer(self, work: Work, turn: Turn) -> None:
        work.steers = {key: other for key, other in work.steers.items() if other is not turn}
        self.poke()

    @staticmethod
    def _is_ours(work: Work, start: TurnEvent) -> bool:
        if start.input_id:
            return start.input_id == work.input_id
        return not start.input_source and work.turn.delivered and work.outcome is None

    @staticmethod
    def _enter(work: Work, message_id: str | None) -> None:
        work.running = True
        work.queued = False
        work.turn.accept(message_id)

    def _result(self, end: TurnEvent) -> Outcome:
        result = end.result_type
        if result == "success":
            return self._cut_short
        detail = end.response[-1000:]
        return _RESULTS.get(result) or Failure("zcodeTurn", f"ZCode's turn ended with {result}. {detail}".strip())

    def _end(self, outcome: Outcome) -> None:
        work = self.work
        began = self._running
        self._running = False
        if work and (work.running or (not began and work.outcome is None)):
            work.running = False
            work.outcome = outcome
        elif began and self._is_report and isinstance(outcome, Failure):
            self._report_failure = outcome
        elif work and isinstance(outcome, Failure):
            self._session.send(Notice(outcome.message, Severity.ERROR))
        if began and not isinstance(self._untold, Failure):
            self._untold = outcome
        self._settle()


def turn_failure(error: TurnError) -> Failure:
    """Return the failure of a turn. Its `detail` repeats the cause among ids, and so is used only for want of one."""
    causes = [error.underlying_error_message, error.data_cause or error.cause]
    if not any(causes):
        causes = [error.detail or error.underlying_error_detail]
    said: list[str] = []
    for layer in (error.message, *causes):
        words = layer.removeprefix(_SAYS_NOTHING).strip(": \n")[:1000]
        if words and not any(words in earlier for earlier in said):
            said.append(words)
    code = error.provider_code or error.code
    quota = str(code) == _QUOTA_USED_UP
    outer = [words.removesuffix(".") for words in said[:-1]]
    cause = ": ".join(outer + said[-1:]) or "it gave no reason"
    reset = re.search(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d)?(\.\d+)?(Z|[+-]\d\d:\d\d)?", cause) if quota else None
    return Failure(
        "quotaExceeded" if quota else "zcodeTurn",
        f"The plan's quota is used up. {cause}" if quota else f"ZCode's turn failed: {cause}",
        cause=said[-1] if said else None,
        providerCode=code,
        httpStatus=error.http_status,
        retryable=error.retryable if error.provider_retryable is None else error.provider_retryable,
        resetsAt=reset and reset[0],
    )
