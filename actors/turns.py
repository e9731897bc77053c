"""A session's turn logic: it feeds the table in `states.py` and carries out its steps.

Nothing here blocks. The engine's reports and the editor's commands therefore take effect in the order in which they
arrive, and whatever takes time runs as a task that ends with the engine's process.
"""

import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol

import attrs
import trio

from acptree.actors import commands
from acptree.actors.asking import Questions
from acptree.actors.outlet import Outlet
from acptree.actors.prompts import Pending, Prompt, Queue, Withdrawn
from acptree.actors.receipts import Receipts
from acptree.actors.states import TABLE, Input, State, Step
from acptree.protocol import events as ev
from acptree.protocol.calls import Disconnected
from acptree.protocol.errors import Failure, RpcError, as_failure
from acptree.runtimes.engine import Engine, Runtime
from acptree.supervision.countdown import Countdown
from acptree.supervision.policy import Restarts
from acptree.supervision.supervisor import Actor

log = logging.getLogger(__name__)

ABORT_SECONDS = 5.0
PINGS = 4  # in one silence limit, while a tool runs


@attrs.frozen
class Habits:
    """The settings that every session shares. Times are in seconds."""

    silence_limit: float = 600
    idle_timeout: float = math.inf
    steer: bool = False
    grace: float = math.inf  # how long a thread outlives its editor's connection


class Owner(Protocol):
    """What the turn logic needs from its session."""

    node: Actor
    engine: Engine
    outlet: Outlet
    questions: Questions
    control: trio.StrictFIFOLock

    def start_engine(self) -> None: ...

    def stop_engine(self, reason: str, *, kill: bool = False) -> None: ...

    def beside_engine(self, work: Callable[[], Awaitable[None]]) -> None: ...

    def receipts(self) -> Receipts: ...

    def turn_over(self) -> None: ...


class Turns:
    def __init__(self, owner: Owner, runtime: Runtime, habits: Habits) -> None:
        self.state = State.STARTING
        self.failure: Failure | None = None  # why the engine is down
        self.restarts = Restarts(runtime.policy)
        self.countdown = Countdown(self._timed_out)
        self.pulse = Countdown(self._check_pulse)
        self.queue = Queue(owner.outlet, owner.receipts, lambda: self.feed(Input.BEGAN))
        self.changed = trio.lowlevel.ParkingLot()
        self._owner = owner
        self._title = runtime.features.title
        self._habits = habits
        self._inputs: deque[Input] = deque()
        self._engine_busy = self._revived = False
        self._prompting: trio.CancelScope | None = None
        self._outcome: ev.Outcome = ev.StopReason.END_TURN
        self._verdict: ev.Outcome | None = None  # how a turn that we are stopping ends, whatever the engine says

    # What the editor and the engine report

    def prompt(self, prompt: Prompt) -> None:
        pending = self.queue.add(prompt)
        if pending and self.state is State.WORKING and self._habits.steer and not pending.turn.command:
            self._owner.beside_engine(lambda: self._steer(pending))
        self._advance()

    def cancel(self) -> None:
        self._owner.questions.withdraw()
        if self.state in (State.WORKING, State.STOPPING):
            self._verdict = ev.StopReason.CANCELLED
        self.feed(Input.CANCEL)

    def wake(self) -> None:
        self._revived = self.state is State.DOWN
        self.feed(Input.WAKE)

    def ready(self) -> None:
        if self._revived:
            self._owner.outlet.emit(ev.Notice(f"{self._title} had stopped, and was started again on this thread."))
        self.failure, self._revived = None, False
        self.feed(Input.READY)
        if self._engine_busy:
            self.feed(Input.BEGAN)

    def began(self) -> None:
        self._engine_busy = True
        self.feed(Input.BEGAN)

    def ended(self, outcome: ev.Outcome) -> None:
        self._engine_busy = False
        if self._prompting is None:
            self._outcome = outcome
            self.feed(Input.ENDED)

    def exited(self, failure: Failure) -> None:
        self._revived = False
        if self.state is State.STARTING:
            self.restarts.start_failed(trio.current_time())
        self._lose_engine(failure)
        self.feed(Input.EXITED)

    def close(self, outcome: ev.Outcome) -> None:
        """Answer everything that is open. No input has any effect afterwards."""
        before, self.state = self.state, State.CLOSED
        self._close_calls(outcome, background=True)
        if before in (State.WORKING, State.STOPPING):
            self._outcome, self._verdict = outcome, None
            self._answer()
        self.queue.finish_waiting(outcome)
        self.changed.unpark_all()

    def sign_of_life(self) -> None:
        if self.state is not State.STOPPING:
            self.countdown.renew()

    # The machine

    def feed(self, event: Input) -> None:
        self._inputs.append(event)
        if len(self._inputs) > 1:
            return  # A step has caused this input, which waits for that transition to finish.
        before = self.state
        try:
            while self._inputs:
                if row := TABLE.get((self.state, self._inputs[0])):
                    self._enter(row[0])
                    for step in row[1:]:
                        self._take(step)
                self._inputs.popleft()
        finally:
            self._inputs.clear()
        if self.state is not before:
            self._advance()

    def _enter(self, state: State) -> None:
        if state is not self.state:
            self.state = state
            self._owner.questions.refusing = state is State.STOPPING
            self.countdown.start(self._time_limit())
            self.pulse.start(self._habits.silence_limit / PINGS if state is State.WORKING else math.inf)
            self.changed.unpark_all()
            self._owner.node.touch()

    def _time_limit(self) -> float:
        return {
            State.IDLE: self._habits.idle_timeout,
            State.WORKING: self._habits.silence_limit,
            State.STOPPING: ABORT_SECONDS,
        }.get(self.state, math.inf)

    def _timed_out(self) -> None:
        transcript = self._owner.outlet.transcript
        in_use = bool(transcript.open_calls) or self._owner.control.locked()
        if self.state is not State.STOPPING and (self._owner.questions or (in_use and self.state is State.IDLE)):
            self.countdown.start(self._time_limit())
        else:
            self.feed(Input.TIMEOUT)

    def _check_pulse(self) -> None:
        """A tool may be silent for as long as it likes, provided that its engine is alive."""

        async def ping() -> None:
            with suppress(RpcError):
                await self._owner.engine.ping()
            self.sign_of_life()

        self.pulse.start(self._habits.silence_limit / PINGS)
        if self._owner.outlet.transcript.tool_running:
            self._owner.beside_engine(ping)

    def _advance(self) -> None:
        while self.queue.waiting and self.state in (State.IDLE, State.DOWN, State.ASLEEP):
            first = self.queue.waiting[0]
            if _asks_restart(first) and not first.has_restarted:
                first.has_restarted = True
                self.restarts.forgive()
                self.feed(Input.RESTART)
            else:
                self.feed(Input.PROMPT)

    def _take(self, step: Step) -> None:
        match step:
            case Step.START:
                self._lose_engine(self.failure)
                self._owner.start_engine()
            case Step.SEND:
                pending, self._prompting = self.queue.waiting[0], trio.CancelScope()
                self.queue.take(pending)
                scope = self._prompting
                self._owner.beside_engine(lambda: self._run(pending, scope))
            case Step.SHOW:
                self._owner.outlet.emit(ev.Running(waiting=bool(self._owner.questions)))
            case Step.ABORT:
                self._abort()
            case Step.ANSWER:
                self._answer()
                self._owner.turn_over()
            case Step.CANCEL_QUEUE:
                self.queue.finish_waiting(ev.StopReason.CANCELLED)
            case Step.FAIL_QUEUE:
                self.queue.finish_waiting(self.down_reason())
            case Step.ASK_POLICY if self.restarts.allowed:
                self.wake()
            case Step.ASK_POLICY:
                self.queue.waiting.pop(0).finish(self.down_reason())
            case Step.BLAME_SILENCE:
                message = (
                    f"{self._title} gave no sign of life for {self._habits.silence_limit:g} s, so its turn was stopped."
                )
                self._verdict = Failure("settleTimeout", message)
            case Step.KILL:
                failure = Failure(
                    "unresponsive", f"{self._title} did not stop within {ABORT_SECONDS:g} s, and was killed."
                )
                self._owner.stop_engine(failure.message, kill=True)
                self._lose_engine(failure)
            case Step.SLEEP:
                self._owner.stop_engine("idle")

    def down_reason(self) -> Failure:
        assert self.failure is not None
        if self.restarts.allowed:
            return self.failure.but(f"Your next message starts {self._title} again.")
        limit = self.restarts.policy.give_up
        gave_up = f"It failed to start {limit.failures} times in {limit.seconds:g} s. " if self.restarts.gave_up else ""
        return self.failure.but(f"{gave_up}Type /restart to start {self._title} again on this thread.")

    def _lose_engine(self, failure: Failure | None) -> None:
        self.failure = failure
        self._engine_busy, self._prompting = False, None
        self._close_calls(self._verdict or failure or ev.StopReason.CANCELLED, background=True)

    def _close_calls(self, outcome: ev.Outcome, *, background: bool) -> None:
        status = ev.ToolStatus.CANCELLED if outcome is ev.StopReason.CANCELLED else ev.ToolStatus.FAILED
        for event in self._owner.outlet.transcript.closing_events(status, background=background):
            self._owner.outlet.emit(event)

    def _answer(self) -> None:
        outcome = self._verdict or (self.down_reason() if self.state is State.DOWN else self._outcome)
        self._verdict = None
        outlet = self._owner.outlet
        self._close_calls(outcome, background=False)
        if isinstance(outcome, Failure) and not self.queue.active:
            outlet.emit(ev.Notice(outcome.message, ev.Severity.ERROR))
        if isinstance(outcome, Failure) and self.queue.active:
            outcome = outcome.but(delivered=self.queue.active[0].turn.delivered)
        if isinstance(outlet.transcript.activity, ev.Running) or outcome is ev.StopReason.CANCELLED:
            outlet.emit(ev.Idle(outcome))
        self.queue.finish_active(outcome)

    def _abort(self) -> None:
        self._owner.questions.withdraw()
        turn = self.queue.active[0].turn if self.queue.active else None
        if turn:
            turn.cancelled = True
        if turn and self._prompting and not turn.delivered:
            self._prompting.cancel()
        # An abort that overtakes its prompt is lost. The acknowledgement brings us here again.
        if self._engine_busy or (turn and turn.delivered and self.queue.active[0].message_id):
            self._owner.beside_engine(self._send_abort)

    # The tasks

    async def _send_abort(self) -> None:
        await self._owner.questions.withdrawn()
        if self.state is State.STOPPING:
            with suppress(RpcError):
                await self._owner.engine.abort()

    async def _steer(self, pending: Pending) -> None:
        if self._prompting and self.state is State.WORKING and pending in self.queue.waiting:
            with suppress(RpcError, Withdrawn, OSError):
                await self._owner.engine.steer(pending.turn)

    async def _run(self, pending: Pending, scope: trio.CancelScope) -> None:
        outcome: ev.Outcome = ev.StopReason.CANCELLED
        with scope, suppress(Withdrawn):
            try:
                async with self._owner.control:
                    await trio.lowlevel.checkpoint_if_cancelled()
                outcome = await self._carry_out(pending)
            except (RpcError, OSError) as error:
                outcome = as_failure(error)
            except Disconnected:
                return  # The engine's exit ends the turn, with the reason.
        if self._prompting is not scope:
            return
        if isinstance(outcome, ev.StopReason) and outcome is not ev.StopReason.CANCELLED:
            pending.accept(None)
        self._prompting = None
        still_busy = self._engine_busy = self._engine_busy and not pending.turn.delivered
        if not (still_busy and self.state is State.STOPPING):
            self._outcome = outcome
            self.feed(Input.ENDED)
            if still_busy:
                self.feed(Input.BEGAN)

    async def _carry_out(self, pending: Pending) -> ev.StopReason:
        turn, outlet = pending.turn, self._owner.outlet
        if turn.delivered:
            raise Failure(
                "unconfirmed", f"{self._title} may have seen this prompt in its last turn, so it was not sent again."
            )
        name, argument = turn.command or ("", "")
        if _asks_restart(pending):
            text = f"{self._title} was started again."
        elif option := commands.picker_for(name, outlet.transcript.options):
            await self._owner.engine.refresh_options()
            option = commands.picker_for(name, outlet.transcript.options) or option
            text = await commands.run_picker(self._owner.engine, option, argument)
        else:
            return await self._owner.engine.prompt(turn)
        pending.accept(None)
        for notice in turn.left_behind():
            outlet.emit(notice)
        outlet.emit(ev.reply(text))
        return ev.StopReason.END_TURN


def _asks_restart(pending: Pending) -> bool:
    command = pending.turn.command
    return command is not None and command[0] == commands.RESTART.name
