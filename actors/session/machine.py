"""A session as a pure machine: `handle(input)` returns effects. It has no clock, no task and no I/O.

Theory of operation

A prompt joins `waiting`. Whenever the engine is free, the first one there becomes `active` and is sent, which means
that the engine is *called* with it. When that call ends, the features do their part, and every active prompt then gets
its one answer. The engine can also work by itself, as for a timer. That is a turn without a call, and prompts wait.
A call can hold several runs of the model, and the turn fails if any of them does.

    Starting ──Ready──▶ Idle ──a prompt, or Began──▶ Working ──Cancelled, or a limit──▶ Stopping
       ▲                │ ▲                            │ Finished, or Ended with no call    │
       │    Tired, or   │ └────────Settled─────────  Ending ◀───────────────────────────────┘
       │    TimedOut    ▼
       │             (Drowsy)
       │                ▼
       ├─ a prompt ── Asleep          Exited leads from any state that has a process to Down,
       └─ /restart ── Down            and Closing from anywhere to Closed.

A prompt is never sent twice, because an engine must ask before it writes one (`Writing`), and is told `Write` only if
that prompt is not `written`. Only `Refused` clears that mark. It is never lost, because it leaves `waiting` and
`active` only through `_finish`, which answers it.

Every turn ends, because Working, Stopping and Ending each have a time limit, and that of Stopping kills. The reason for
a stop is the turn's `verdict`, and outranks whatever the engine says afterwards. An abort that overtook its prompt
would be lost, so it goes out only once the engine has shown that it is at work, and again each time that it shows so.

Whether an engine that has exited is started again is the supervisor's decision. `Exited` only carries it here.
"""

import math
from collections.abc import Iterator

from attrs import define, evolve, field

from acptree.actors.session import effects as do
from acptree.actors.session import inputs as on
from acptree.actors.session.queue import MAX_QUEUED, QueuedPrompt
from acptree.actors.session.states import (
    IGNORED,
    IGNORED_ALWAYS,
    Asleep,
    Closed,
    Down,
    Drowsy,
    Ending,
    Idle,
    Starting,
    State,
    Stopping,
    Timeouts,
    Working,
)
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure

Effects = Iterator[do.Effect]

CANCELLED = ev.StopReason.CANCELLED


@define(eq=False)
class Machine:
    title: str
    _timeouts: Timeouts
    _steer: bool = field(kw_only=True)
    state: State = field(init=False, factory=Starting)
    waiting: list[QueuedPrompt] = field(init=False, factory=list)
    # The prompt of the turn under way, and those that were steered into it.
    active: list[QueuedPrompt] = field(init=False, factory=list)
    outdated: bool = field(init=False, default=False)  # the engine's process is to be started again once it is idle

    def handle(self, event: on.Input) -> list[do.Effect]:
        before = self.state
        effects = [*self._react(event), *self._advance()]
        if before.word != self.state.word or isinstance(event, on.Asked) or do.TurnEnded() in effects:
            effects.append(do.Changed(before))
        return effects

    @property
    def verdict(self) -> ev.Outcome | None:
        """The reason for which the turn under way has been stopped, or None if it has not been."""
        match self.state:
            case Stopping(verdict=verdict) | Ending(outcome=verdict, stopped=True):
                return verdict
        return None

    def _react(self, event: on.Input) -> Effects:
        state = self.state
        match state, event:
            # Prompts
            case _, on.Prompted(prompt):
                yield from self._enqueue(prompt)
            case Working(), on.Withdrawn(prompt, stops=True) if _is_in_turn(prompt) and not isinstance(state, Ending):
                yield from self._stop(CANCELLED)
            case _, on.Withdrawn(prompt):
                yield from self._withdraw(prompt)
            case _, on.Writing(prompt):
                if not (prompt.written or prompt.stopped):
                    prompt.written = True
                    yield do.Write(prompt)
            case _, on.Refused(prompt):
                if not prompt.answered:
                    prompt.written = False
            case Working(), on.Accepted(prompt, message_id) if not (prompt.message_id or prompt.answered):
                yield from self._accept(prompt, message_id)
            case Working(call=call), on.Finished(prompt, outcome) if prompt is call:
                yield from self._finish_call(prompt, outcome)
            case _, on.Accepted(prompt) | on.Finished(prompt) if prompt.message_id or prompt.answered:
                pass  # The engine repeats a report, or reports on a turn that has already ended.

            # The end of a turn
            case Ending(), on.Halted(ev.StopReason.END_TURN):
                self.state = evolve(state, stopped=True)
            case Ending(later=later), on.Began() | on.Ended() | on.Halted():
                self.state = evolve(state, later=(*later, event))
            case Ending(later=later), on.Cancelled():
                self.state = evolve(state, outcome=CANCELLED, stopped=True, later=(*later, on.Halted(CANCELLED)))
                yield from self._finish(self.waiting, CANCELLED)
                yield do.WithdrawQuestions()
            case Ending(outcome=outcome, later=later), on.Settled() | on.TimedOut():
                yield from self._end_turn(outcome, Idle())
                for each in later:
                    yield from self._react(each)

            # Work
            case Starting(), on.Began() | on.Ended():
                self.state = evolve(state, busy=isinstance(event, on.Began))
            case Starting(revived, busy), on.Ready():
                if revived:
                    yield do.Show(ev.Notice(f"{self.title} had stopped, and was started again on this thread."))
                if busy:
                    yield from self._own_turn()
                else:
                    yield from self._enter(Idle())
            case Idle(), on.Began():
                yield from self._own_turn()
            case Working(), on.Began():
                yield from self._show_work(busy=True)
            case Working(call=None), on.Ended(outcome):
                yield from self._begin_ending(outcome)
            case Working(), on.Ended(outcome):
                yield from self._end_run(state, outcome)

            # Stopping
            case Starting(), on.Cancelled():
                yield from self._finish(self.waiting, CANCELLED)
            case Starting(), on.Overdue(failure):
                yield from self._finish(self.waiting, failure)
            case Working(), on.Cancelled():
                yield from self._finish(self.waiting, CANCELLED)
                yield from self._stop(CANCELLED)
            case Working(), on.Halted(verdict) if not isinstance(state, Stopping):
                yield from self._stop(verdict)
            case Stopping(), on.TimedOut():
                message = f"{self.title} did not stop within {self._timeouts.abort:g} s, and was killed."
                yield do.Kill(Failure("unresponsive", message))
            case (Working(), on.TimedOut(asking=True)) | (Idle(), on.TimedOut(asking=True) | on.TimedOut(in_use=True)):
                yield from self._enter(state)
            case Working(), on.TimedOut():
                message = (
                    f"{self.title} gave no sign of life for {self._timeouts.silence:g} s, so its turn was stopped."
                )
                yield from self._stop(Failure("settleTimeout", message))

            # The engine's process
            case _, on.Outdated():
                self.outdated = True
            case Idle(), on.Tired():
                self.state = Drowsy()
            case Drowsy(), on.Checked(may_sleep=False):
                self.state = Idle()
            case (Drowsy(), on.Checked()) | (Idle(), on.TimedOut()):
                yield from self._enter(Asleep())
                yield do.Sleep()
            case Starting() | Idle() | Working(), on.Exited(failure, wakes):
                was_stopped = self.verdict is not None
                yield from self._lose_engine(failure, Down(failure, wakes))
                # What was queued after a cancel was not meant for the turn that failed.
                if not was_stopped:
                    yield from self._finish(self.waiting, failure)
            case Asleep() | Down(wakes=True), on.Needed():
                yield from self._start(do.Wake())
            case (Asleep() | Down(), on.Reloaded()) | (Idle(), on.Reloaded(changed=True)):
                yield from self._start(do.Restart(load=True))
            case Starting() | Idle() | Working() | Asleep() | Down(), on.Closing(outcome):
                if isinstance(state, Working):
                    self.state = Stopping(state.call, state.busy, state.shown, verdict=outcome)
                yield from self._lose_engine(outcome, Closed())
                yield from self._finish(self.waiting, outcome)

            case _ if not isinstance(event, IGNORED_ALWAYS + IGNORED[type(state)]):
                raise AssertionError(f"{event} cannot happen in {state}")

    def _advance(self) -> Effects:
        """Give the first prompt in the queue its turn, or whatever must come before that."""
        if self.outdated and isinstance(self.state, Idle):
            yield from self._start(do.Restart())
        while self.waiting:
            prompt = self.waiting[0]
            match self.state:
                case Starting() | Idle() | Asleep() | Down() if not (prompt.may_begin or prompt.written):
                    yield from self._finish([self.waiting.pop(0)], Failure("promptRequired", "No turn is under way."))
                case Idle() | Asleep() | Down() if prompt.restarts:
                    prompt.restarts = False
                    yield from self._start(do.Restart())
                case Idle() if prompt.written:
                    message = f"{self.title} may have seen this prompt in its last turn, so it was not sent again."
                    yield from self._finish([self.waiting.pop(0)], Failure("unconfirmed", message))
                case Idle():
                    self.active.append(self.waiting.pop(0))
                    yield from self._enter(Working(prompt))
                    yield do.TurnBegan()
                    yield do.Send(prompt)
                case Asleep() | Down(wakes=True):
                    yield from self._start(do.Wake())
                case Down(failure):
                    yield from self._finish([self.waiting.pop(0)], failure)
                case _:
                    return

    def _enter(self, state: State) -> Effects:
        self.state = state
        match state:
            case Stopping() | Ending():
                yield do.StartTimer(self._timeouts.abort)
            case Working():
                yield do.StartTimer(self._timeouts.silence, watching=True)
            case Idle():
                yield do.StartTimer(self._timeouts.idle)
            case _:
                yield do.StartTimer(math.inf)

    def _start(self, how: do.Wake | do.Restart) -> Effects:
        self.outdated = False
        revived = isinstance(self.state, Down) and isinstance(how, do.Wake)
        yield from self._lose_engine(CANCELLED, Starting(revived))
        yield how

    def _lose_engine(self, outcome: ev.Outcome, then: State) -> Effects:
        yield _close_calls(self.verdict or outcome, background=True)
        if isinstance(self.state, Working):
            yield from self._end_turn(outcome, then)
        else:
            yield from self._enter(then)

    # Prompts

    def _enqueue(self, prompt: QueuedPrompt) -> Effects:
        if isinstance(self.state, Closed):
            yield from self._finish([prompt], CANCELLED)
        elif len(self.waiting) >= MAX_QUEUED:
            message = f"This thread already has {MAX_QUEUED} prompts waiting, which is the limit."
            yield from self._finish([prompt], Failure("queueFull", message))
        else:
            self.waiting.append(prompt)
            if (self._steer or prompt.steers) and prompt.steerable and self.can_steer(prompt):
                yield do.Steer(prompt)

    def can_steer(self, prompt: QueuedPrompt) -> bool:
        return type(self.state) is Working and self.state.call is not None and prompt in self.waiting

    def _withdraw(self, prompt: QueuedPrompt) -> Effects:
        if prompt.written or prompt.message_id or prompt.stopped:
            return
        if prompt in self.waiting:
            self.waiting.remove(prompt)
            yield from self._finish([prompt], CANCELLED)
        else:
            prompt.stopped = True
            yield do.Recall()

    def _accept(self, prompt: QueuedPrompt, message_id: str | None) -> Effects:
        prompt.message_id = message_id or prompt.id
        if prompt in self.waiting:
            self.waiting.remove(prompt)
            self.active.append(prompt)
            prompt.injected = True
        yield do.Confirm(prompt)
        yield from self._show_work(busy=False)

    def _finish(self, prompts: list[QueuedPrompt], outcome: ev.Outcome) -> Effects:
        """Answer `prompts`, and empty that list."""
        while prompts:
            prompt = prompts.pop(0)
            prompt.stopped = True
            prompt.answered = True
            if isinstance(outcome, Failure):
                yield do.Answer(prompt, outcome.but(delivered=prompt.written))
            else:
                yield do.Answer(prompt, outcome)

    # Turns

    def _own_turn(self) -> Effects:
        yield from self._enter(Working(None))
        yield do.TurnBegan()
        yield from self._show_work(busy=True)

    def _show_work(self, *, busy: bool) -> Effects:
        assert isinstance(self.state, Working)
        self.state = evolve(self.state, busy=busy or self.state.busy, shown=True)
        yield do.Show(ev.Running())
        if isinstance(self.state, Stopping):
            yield from self._abort(self.state)

    def _stop(self, verdict: ev.Outcome) -> Effects:
        state = self.state
        assert isinstance(state, Working)
        stopping = Stopping(state.call, state.busy, state.shown, verdict=verdict)
        self.state = stopping
        if not isinstance(state, Stopping):
            yield from self._enter(stopping)
            yield from self._abort(stopping)

    def _abort(self, state: Stopping) -> Effects:
        yield do.WithdrawQuestions()
        prompt = state.call
        if prompt:
            prompt.stopped = True
            if not prompt.written:
                yield do.Recall()
        if state.busy or (prompt and prompt.written and prompt.message_id):
            yield do.Abort()

    def _end_run(self, state: Working, outcome: ev.Outcome) -> Effects:
        """End one of the runs in a call. A failure is the turn's, unless the run came before the prompt."""
        self.state = evolve(state, busy=False)
        if isinstance(outcome, Failure) and state.call and state.call.written:
            self.state = evolve(self.state, failure=state.failure or outcome)
        elif isinstance(outcome, Failure):
            yield do.Show(ev.Notice(outcome.message, ev.Severity.ERROR))

    def _finish_call(self, prompt: QueuedPrompt, outcome: ev.Outcome) -> Effects:
        assert isinstance(self.state, Working)
        if self.state.failure and not isinstance(outcome, Failure):
            outcome = self.state.failure
        # If the engine is busy although the prompt was never written, that work is the engine's own, and goes on.
        own_work = self.state.busy and not prompt.written
        if isinstance(outcome, ev.StopReason) and outcome is not CANCELLED and not prompt.message_id:
            yield from self._accept(prompt, None)
        if own_work and isinstance(self.state, Stopping):
            self.state = evolve(self.state, call=None)
            return
        yield from self._begin_ending(outcome, later=(on.Began(),) if own_work else ())

    def _begin_ending(self, outcome: ev.Outcome, later: tuple[on.Began, ...] = ()) -> Effects:
        assert isinstance(self.state, Working)
        stopped = self.verdict is not None
        outcome = self.verdict or outcome
        yield from self._enter(Ending(None, shown=self.state.shown, outcome=outcome, stopped=stopped, later=later))
        yield do.EndTurn(outcome)

    def _end_turn(self, outcome: ev.Outcome, then: State) -> Effects:
        state = self.state
        assert isinstance(state, Working)
        outcome = self.verdict or outcome
        yield from self._enter(then)
        yield _close_calls(outcome, background=False)
        yield do.TurnEnded()
        if isinstance(outcome, Failure) and self.active:
            outcome = outcome.but(delivered=self.active[0].written)
        elif isinstance(outcome, Failure):
            yield do.Show(ev.Notice(outcome.message, ev.Severity.ERROR))
        if state.shown or outcome is CANCELLED:
            yield do.Show(ev.Idle(outcome))
        yield from self._finish(self.active, outcome)


def _is_in_turn(prompt: QueuedPrompt) -> bool:
    return bool(prompt.written or prompt.message_id) and not prompt.answered


def _close_calls(outcome: ev.Outcome, *, background: bool) -> do.CloseCalls:
    return do.CloseCalls(ev.ToolStatus.CANCELLED if outcome is CANCELLED else ev.ToolStatus.FAILED, background)
