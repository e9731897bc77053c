"""A thread's limits on memory, processes, time and cost, and what is done and said when one is passed."""

import math
from collections.abc import Awaitable, Callable

import trio

from acptree.actors.session.features.jobs import named, size
from acptree.actors.session.subscribers import Subscribers
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, invalid_params
from acptree.supervision.actor import Actor
from acptree.supervision.blocking import off_loop
from acptree.supervision.timer import Timer

BUDGET = ev.Command("budget", "Show what this thread has cost, or set its limit", "USD")

# The `errorType` of a turn that a limit has ended.
TIME, COST = "timeLimit", "costLimit"
# The model is told first, so that the reason is there when its command fails. A runaway job waits no longer for that.
TELLING_SECONDS = 0.2


class ThreadLimits:
    """They are those of the session's policy. `halt` stops the turn, and `tell` passes a remark to the model."""

    def __init__(
        self,
        session: Actor,
        subscribers: Subscribers,
        halt: Callable[[Failure], None],
        tell: Callable[[str], Awaitable[None]],
    ) -> None:
        self._session, self._subscribers, self._halt, self._tell = session, subscribers, halt, tell
        self._limits = session.policy.limits
        self.budget = self._limits.cost
        self.ended_a_job = False
        self._clock = Timer(self._out_of_time)
        self._in_turn = self._warned = False

    def start(self) -> None:
        if self._limits.seconds:
            self._session.beside(self._clock.run)
        if self._limits.memory or self._limits.processes:
            self._session.beside(self._watch_jobs)

    # Time

    def turn_began(self) -> None:
        if self._limits.seconds and not self._in_turn:
            self._in_turn = True
            self._clock.start(self._limits.seconds)

    def turn_ended(self) -> None:
        if self._in_turn:
            self._in_turn = False
            self._clock.start()

    def _out_of_time(self) -> None:
        self._halt(Failure(TIME, f"The turn was stopped at its limit of {self._limits.seconds:g} s (--max-time)."))

    # Cost

    @property
    def _cost(self) -> float | None:
        usage = self._subscribers.snapshot.usage
        return usage.cost if usage else None

    @property
    def overspent(self) -> Failure | None:
        if self.budget is None or (cost := self._cost or 0) < self.budget:
            return None
        spent = f"This thread has cost {_dollars(cost)}, and its limit is {_dollars(self.budget)} (--max-cost)."
        return Failure(COST, f"{spent} The model is not called again until /budget USD raises that.")

    def may_spend(self) -> bool:
        """Whether the model may be called. If not, the turn is stopped."""
        if failure := self.overspent:
            self._halt(failure)
        return failure is None

    def prompt_ends(self) -> None:
        if self.budget is not None and not self._cost and not self._warned:
            self._warned = True
            text = "The agent has reported no cost in US dollars so far, and --max-cost cannot hold without one."
            self._subscribers.emit(ev.warning(text))

    async def run(self, argument: str) -> str:
        """`/budget`."""
        if argument:
            try:
                budget = float(argument.strip().removeprefix("$"))
            except ValueError:
                budget = math.nan
            if not 0 < budget < math.inf:
                raise invalid_params(f"{argument!r:.100} is not an amount of US dollars, as in /budget 5.")
            self.budget = budget
        spent = "No cost has been reported" if self._cost is None else f"This thread has cost {_dollars(self._cost)}"
        return f"{spent}. " + ("It has no limit." if self.budget is None else f"Its limit is {_dollars(self.budget)}.")

    # Memory and processes

    async def _watch_jobs(self) -> None:
        from acptree.supervision.process.jobs import end
        from acptree.supervision.process.quota import excesses

        async for excess in excesses(self._session):
            if excess.of_memory:
                used = f"It used {size(excess.share)}, which took the thread's jobs to {size(excess.total)}"
                limit = f"{size(self._limits.memory or 0)} (--max-memory)"
            else:
                used = f"It had {excess.share} processes, which took the thread's jobs to {excess.total}"
                limit = f"{self._limits.processes} (--max-processes)"
            job, self.ended_a_job = excess.jobs[0], True
            text = f"The job {named(job)} (pid {job.pid}) was ended.\n{used}, and their limit is {limit}."
            self._subscribers.emit(ev.warning(text))
            with trio.move_on_after(TELLING_SECONDS):
                await self._tell(f"{text} The user set that limit. Do not run it again as it is.")
            await off_loop(lambda jobs: end(jobs, 0, whole_command=True), excess.jobs, abandon=True)


def _dollars(amount: float) -> str:
    return f"${amount:.2f}" if amount >= 0.1 or not amount else f"${amount:.2g}"
