"""A thread's limits on memory, processes, time and cost, and what is done and said when one is passed."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress

import attrs
import psutil
import trio

from acptree.actors.session import inputs as on
from acptree.actors.session.features.feature import Feature
from acptree.actors.session.features.jobs import named, size
from acptree.actors.session.queue import QueuedPrompt
from acptree.actors.session.states import Starting, State, Working
from acptree.actors.session.thread import Thread
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, invalid_params
from acptree.runtimes.interface.commands import OwnCommand
from acptree.runtimes.interface.delegation import Kill
from acptree.runtimes.interface.guards import Cost
from acptree.runtimes.interface.turn import Turn
from acptree.supervision import policy
from acptree.supervision.blocking import off_loop
from acptree.supervision.process.exempt import TERMINALS
from acptree.supervision.process.jobs import Job, end
from acptree.supervision.process.quota import Excess, excesses
from acptree.supervision.timer import Timer

BUDGET = ev.Command("budget", "Show what this thread has cost, or set its limit", "USD")

# The `errorType` of a turn that a limit has ended.
TIME = "timeLimit"
COST = "costLimit"
JOB = "jobLimit"
FLAGS = {"memory": "--max-memory", "processes": "--max-processes", "seconds": "--max-time", "cost": "--max-cost"}
# The model is told before its job is ended, so that it knows why its command fails. This bounds the wait for that.
TELLING_SECONDS = 0.2
_RUNS_A_TERMINAL = re.compile(rf"(?:^|[;&|(\n]) *(?:[\w/.-]*/)?({'|'.join(sorted(TERMINALS))}) ")
IN_A_TERMINAL = (
    "What runs in {0} may escape {1}.\n"
    "Your own work can be there too, so acptree ends nothing in it. To keep the agent out, pass --deny run:{0}."
)
BUDGET_IS_TAKEN = (
    "{0} is at work, and takes a budget only as it starts, so this entry's lower --max-cost would not hold. Load the "
    "thread once its turn has ended, or run `acptree threads cancel {1}`. `acptree threads attach {1}` shows the turn."
)
BEGAN_ON_OLD_BUDGET = (
    "{} began a turn by itself, in which the lower limit on cost would not hold, so that turn was stopped. "
    "Your next prompt starts it again with that limit."
)


class Limits(Feature):
    """The feature that enforces the limits in the session's policy. It implements `Spending`."""

    def __init__(self, thread: Thread) -> None:
        super().__init__(thread)
        self._limits = thread.actor.policy.limits
        self.budget = self._limits.cost
        self._budget_at_start = self.budget
        self.jobs_ended = 0
        self._cost: float | None = None
        self._clock = Timer(thread.actor.beside, self._out_of_time)
        self._start_clock = Timer(thread.actor.beside, self._start_is_overdue)
        self._first_waiting: QueuedPrompt | None = None  # the prompt that has waited longest for the engine's start
        self._prompt: Turn | None = None  # the prompt of the turn under way
        self._has_warned = False
        self._has_warned_of_terminal = False
        self._watching = trio.CancelScope()
        self._start_watching()

    @property
    def commands(self) -> Sequence[OwnCommand]:
        return [OwnCommand(BUDGET, self._budget)] if self._limits.cost else []

    def caveat(self, other: policy.Limits) -> str | None:
        """Return how far another entry's lower limit on cost would hold. Raises a Failure if it would not at all."""
        if other.cost is None or other.cost >= (self._limits.cost or math.inf) or not self.thread.is_claimed:
            return None
        title = self.thread.runtime.features.title
        cost = self.thread.engine.cost
        delegation = self.thread.delegation
        is_at_work = cost is Cost.OWN_BUDGET and isinstance(self.thread.state, Working)
        # Those without a card are the delegates of an `acptree mcp`.
        remote = next((each.title for each in self.thread.snapshot.subagents.values() if each.call is None), None)
        unbound = title if is_at_work else remote or (delegation and delegation.at_work_on_own_budget)
        if unbound and (self._cost or 0) < other.cost:
            raise Failure("unguardable", BUDGET_IS_TAKEN.format(unbound, self.thread.id))
        return cost.caveat(title)

    def narrow(self, other: policy.Limits) -> list[str]:
        """Take on those of another entry's limits that are lower. Returns their flags."""
        lower = {}
        for name in FLAGS:
            own = getattr(self._limits, name)
            theirs = getattr(other, name)
            if theirs is not None and (own is None or theirs < own):
                lower[name] = theirs
        self._limits = attrs.evolve(self._limits, **lower)
        self.thread.actor.policy = attrs.evolve(self.thread.actor.policy, limits=self._limits)
        if "cost" in lower:
            self.budget = min(lower["cost"], self.budget or math.inf)
            if isinstance(self.thread.state, Working):
                self.may_spend()
        if "seconds" in lower and isinstance(self.thread.state, Working):
            self._clock.start(lower["seconds"])
        if "memory" in lower or "processes" in lower:
            self._start_watching()
        return [FLAGS[name] for name in lower]

    # Time

    def turn_began(self) -> None:
        used = max((each.seconds_used for each in self.thread.machine.active), default=0)
        self._clock.start(max((self._limits.seconds or math.inf) - used, 0))
        state = self.thread.state
        if isinstance(state, Working) and state.call is None and self.may_spend():
            self._require_present_budget()  # The engine has begun this turn by itself.

    def turn_ended(self) -> None:
        self._clock.start()
        self._prompt = None

    def _out_of_time(self) -> None:
        message = f"The turn was stopped at its limit of {self._limits.seconds:g} s (--max-time)."
        self.thread.send(on.Halted(Failure(TIME, message)))

    def changed(self, before: State) -> None:
        self.time_the_start()

    def time_the_start(self) -> None:
        """Give a start that a prompt waits for as much time as a turn has."""
        waiting = self.thread.machine.waiting
        if not (waiting and isinstance(self.thread.state, Starting)):
            self._first_waiting = None
            self._start_clock.start()
        elif waiting[0] is not self._first_waiting:
            self._first_waiting = waiting[0]
            self._start_clock.start(self._limits.seconds or math.inf)

    def _start_is_overdue(self) -> None:
        self.thread.send(on.Overdue(slow_start(self.thread.runtime.features.title, self._limits.seconds)))

    # Cost

    async def before_start(self) -> None:
        self._budget_at_start = self.budget

    def _require_present_budget(self) -> None:
        is_lowered = (self.budget or math.inf) < (self._budget_at_start or math.inf)
        if is_lowered and self.thread.engine.cost is Cost.OWN_BUDGET:
            self.thread.send(on.Halted(Failure(COST, BEGAN_ON_OLD_BUDGET.format(self.thread.runtime.features.title))))

    async def before_prompt(self, turn: Turn) -> None:
        if self._overspent:
            raise self._overspent
        self._prompt = turn

    def event_passes(self, event: ev.Event) -> Sequence[ev.Event]:
        match event:
            case ev.ToolCall():
                self.may_spend()
                self._notice_terminal(event)
            case ev.FromSubagent(_, ev.ToolCall() as call):
                self._notice_terminal(call)
            case ev.Usage():
                self._cost = event.cost
                # Stop only if a tool call or a subagent is at work, since another call of the model would follow.
                # A final answer that passes the limit is allowed to finish.
                if self.thread.snapshot.open_calls or self.thread.snapshot.subagents:
                    self.may_spend()
        return (event,)

    async def turn_ends(self, outcome: ev.Outcome) -> None:
        if self._overspent and self._prompt and not isinstance(outcome, Failure):
            self.thread.subscribers.emit(ev.warning(self._overspent.message))
        reached_model = self._prompt and self._prompt.delivered and not self._prompt.command
        has_no_cost = self.budget is not None and not self._cost
        if reached_model and has_no_cost and not (isinstance(outcome, Failure) or self._has_warned):
            self._has_warned = True
            text = "The agent has reported no cost in US dollars so far, and --max-cost cannot hold without one."
            self.thread.subscribers.emit(ev.warning(text))

    @property
    def _overspent(self) -> Failure | None:
        cost = self._cost or 0
        if self.budget is None or cost < self.budget:
            return None
        spent = f"This thread has cost {_dollars(cost)}, and its limit is {_dollars(self.budget)} (--max-cost)."
        return Failure(COST, f"{spent} The model is not called again until /budget USD raises that.")

    @property
    def left(self) -> float | None:
        return None if self.budget is None else max(self.budget - (self._cost or 0), 0)

    @property
    def is_overspent(self) -> bool:
        return self._overspent is not None

    def may_spend(self) -> bool:
        """Return whether the model may be called. If it may not, stop the turn."""
        failure = self._overspent
        if failure:
            self.thread.send(on.Halted(failure))
        return failure is None

    async def _budget(self, turn: Turn) -> str:
        if turn.argument:
            self.budget = _read_dollars(turn.argument)
        spent = "No cost has been reported" if self._cost is None else f"This thread has cost {_dollars(self._cost)}"
        limit = "It has no limit." if self.budget is None else f"Its limit is {_dollars(self.budget)}."
        return f"{spent}. {limit}"

    # Memory and processes

    def _notice_terminal(self, call: ev.ToolCall) -> None:
        """Say that these limits do not reach into a terminal, where the agent's work cannot be told from the user's."""
        flags = [FLAGS[name] for name in ("memory", "processes") if getattr(self._limits, name)]
        command = call.input.get("command") if flags and isinstance(call.input, dict) else None
        found = command and _RUNS_A_TERMINAL.search(str(command))
        if found and not self._has_warned_of_terminal:
            self._has_warned_of_terminal = True
            self.thread.subscribers.emit(ev.warning(IN_A_TERMINAL.format(found[1], " and ".join(flags))))

    def _start_watching(self) -> None:
        self._watching.cancel()
        watching = self._watching = trio.CancelScope()

        async def watch() -> None:
            with watching:
                await self._watch_jobs()

        if self._limits.memory or self._limits.processes:
            self.thread.actor.beside(watch)

    async def _watch_jobs(self) -> None:
        async for excess in excesses(self.thread.actor):
            self.jobs_ended += 1
            text = self._in_words(excess)
            self.thread.subscribers.emit(ev.warning(text))
            await self._tell_model(f"{text} The user set that limit. Do not run it again as it is.")
            is_awaited = await off_loop(_would_be_awaited, excess.jobs, abandon=True)
            await off_loop(lambda jobs: end(jobs, 0, whole_command=True), excess.jobs, abandon=True)
            self.command_killed(Kill(excess.jobs[0].program.pid, is_awaited))

    def command_killed(self, kill: Kill) -> None:
        """Stop the turn of this thread, or of its delegate, if an agent in that would wait for a killed command."""
        if self.thread.delegation and self.thread.delegation.command_killed(kill):
            return
        if self.thread.snapshot.tool_running and (kill.is_awaited or not self.thread.engine.notices_kills):
            self.thread.send(on.Halted(Failure(JOB, "The turn was stopped, since a limit has ended its command.")))

    def _in_words(self, excess: Excess) -> str:
        if excess.of_memory:
            used = f"It used {size(excess.share)}, which took the thread's jobs to {size(excess.total)}"
            limit = f"{size(self._limits.memory or 0)} (--max-memory)"
        else:
            share = "1 process" if excess.share == 1 else f"{excess.share} processes"
            used = f"It had {share}, which took the thread's jobs to {excess.total}"
            limit = f"{self._limits.processes} (--max-processes)"
        job = excess.jobs[0]
        return f"The job {named(job)} (pid {job.pid}) was ended.\n{used}, and their limit is {limit}."

    async def _tell_model(self, text: str) -> None:
        if isinstance(self.thread.state, Working):
            with trio.move_on_after(TELLING_SECONDS):
                await self.thread.remarks.tell_now(text, self.thread.engine)
        else:
            self.thread.remarks.put(text, text)


def _would_be_awaited(jobs: list[Job]) -> bool:
    """Return whether a command is that of an agent which notices no kill, however deep below us. This blocks."""
    from acptree.runtimes.acp.guard.levers import levers_for

    for job in jobs:
        with suppress(psutil.Error):
            parent = job.processes[0].parent()
            levers = parent and levers_for([parent.name().lstrip(".")])
            if levers and not levers.notices_kills:
                return True
    return False


def slow_start(title: str, seconds: float | None) -> Failure:
    return Failure(TIME, f"{title} did not start within {seconds:g} s (--max-time), so the prompt was not sent.")


def _read_dollars(typed: str) -> float:
    try:
        amount = float(typed.strip().removeprefix("$"))
    except ValueError:
        amount = math.nan
    if not 0 < amount < math.inf:
        raise invalid_params(f"{typed!r:.100} is not an amount of US dollars, as in /budget 5.")
    return amount


def _dollars(amount: float) -> str:
    return f"${amount:.2f}" if amount >= 0.1 or not amount else f"${amount:.2g}"
