"""The delegate actor: the parent of one session of another agent, kept for a while in case that is continued."""

import math
import re
import time
from collections.abc import Mapping
from functools import partial

import attrs
import trio

from acptree.actors.delegation.agents import Entry
from acptree.actors.delegation.caller import Caller, CallersGate, ParentThread, Task
from acptree.actors.delegation.gates import BothGates
from acptree.actors.prestart import Prestart
from acptree.actors.session.actor import Session
from acptree.actors.session.config import SessionConfig, SessionContext
from acptree.actors.session.engine_side import EngineSide
from acptree.actors.session.messages import Attach, Cancel, Past, Prompt
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, RpcError, as_failure
from acptree.protocol.trace.redact import conceal
from acptree.runtimes.acp.config import Guarding
from acptree.runtimes.acp.guard.levers import levers_for
from acptree.runtimes.acp.local_services import LocalServices
from acptree.runtimes.acp.process import CANCEL_SECONDS
from acptree.runtimes.acp.runtime import AcpRuntime
from acptree.runtimes.interface.delegation import Kill
from acptree.runtimes.interface.engine import Engine
from acptree.runtimes.interface.gate import Gate
from acptree.runtimes.interface.guards import Cost
from acptree.runtimes.interface.workspace import Workspace
from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.blocking import off_loop
from acptree.supervision.policy import Policy, Restart
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.jobs import programs, survey
from acptree.supervision.process.spawn import Launch, Spawned
from acptree.supervision.watched import Watched

# Of a delegate and of its agent. A failure fails the task, and the next call has a new delegate load the session.
POLICY = Policy(restart=Restart.NEVER, stop_seconds=CANCEL_SECONDS)

MAX_DEPTH = 3
KEPT_SECONDS = 600
MAX_KEPT = 4
JOB_POLL_SECONDS = 5
START_TIME_ERROR = 1  # Linux gives a process's start from a boot time in whole seconds.
CANCEL_NOTICE_SECONDS = 0.5

LATE_TURN = (
    "The delegate {} began more work after its task had ended, so that work was stopped.\n"
    "Its first step may have run, and is not shown. To have it go on, give it another task."
)
# An acptree tells a person to type this, which a model cannot do.
RESTART_BY_HAND = re.compile(r"type /restart\b[^.]*\.", re.IGNORECASE)
RESTART_BY_CALL = "Call this tool with the session to start the agent again."
JOBS_ENDED = "The delegate {} had to be started again for this task, which has ended the jobs that it had left running."


@attrs.frozen
class Place:
    """Where delegates work. `depth` is theirs: 1 for those of an agent that a person is using."""

    cwd: str
    env: Mapping[str, str] = attrs.field(repr=False)
    keep: frozenset[str]
    depth: int
    guards: SessionConfig = attrs.Factory(SessionConfig)  # those of `acptree mcp` itself

    def launch(self, entry: Entry) -> Launch:
        if self.depth > MAX_DEPTH:
            raise Failure("tooDeep", f"Delegation is limited to {MAX_DEPTH} levels. Do this task yourself.")
        env = entry.environment(self.env)
        return Launch((entry.program(env), *entry.args), self.cwd, env, self.keep)


class Delegate:
    _session: Session
    _caller: Caller

    def __init__(self, parent: Actor, task: Task, place: Place, *, may_hook: bool) -> None:
        """With `may_hook`, an agent that wakes itself gets our hook even if its caller has no guard."""
        self.task = task  # the latest
        self._launch = place.launch(task.entry)
        self._guards = attrs.evolve(place.guards.in_folder(place.cwd), by_folder=None)
        levers = levers_for(self._launch.argv)
        self._cost = levers.cost if levers else Cost.UNKNOWN
        self.has_spare_hook = may_hook and bool(levers and levers.wakes_itself) and not task.entry.asking_mode
        self._has_told_of_late_turn = False  # since the latest task began
        self._is_wanted = True  # while it has no task
        self._needs_restart = False
        self._first_task_began = math.inf
        self.changes = Watched()
        spec = ChildSpec("delegate", task.entry.name, self._run, POLICY, self._failed, (RpcError, OSError))
        self.actor = parent.start(spec)
        self.actor.facts = lambda: {"state": "idle" if self.task.outcome else "working"}

    @property
    def usable(self) -> bool:
        """Whether the delegate is free for a further task."""
        if not self.task.outcome or self.actor.stop_reason or self._session.actor.failure or self._needs_restart:
            return False
        if self.task.parent and self.task.parent.gate.guarded and not self._caller.began_guarded:
            return False  # An agent hears of its caller's guard only as it starts.
        if self._budget() is not None:
            return False  # An agent takes a budget only as it starts, and the next task has less.
        return not (self._session.thread.is_claimed and self._session.thread.engine.is_outdated)

    def _budget(self) -> float | None:
        """Return what the calling thread has left to spend, if the agent can take that as its own budget."""
        parent = self.task.parent
        left = parent.money_left if parent and self._cost is Cost.OWN_BUDGET else None
        return None if left is None else min(left, self._guards.limits.cost or math.inf)

    def _warn_of_cost(self, parent: ParentThread) -> None:
        if parent.money_left is None or self._cost is Cost.OWN_BUDGET:
            return
        why = "It reports no cost." if self._cost is Cost.NEVER else "What it reports counts once its task has ended."
        self.task.warn(f"--max-cost does not stop the delegate {self.task.entry.label}.\n{why}")

    async def _run(self, actor: Actor) -> None:
        caller = Caller(self.task, LocalServices(actor, self._launch).services(), self._stop_late_turn)
        self._caller = caller
        try:
            await self._open(caller)
            while not self.task.outcome:
                await self._turn(caller)
                await self._rest()
            actor.stop_reason = "its session was not continued"
        except trio.Cancelled:
            self._finish(self.task, ev.StopReason.CANCELLED)
            raise

    async def _rest(self) -> None:
        """Wait for a further task for a while, and for as long as a job runs, since that would end with the agent."""
        with trio.move_on_after(KEPT_SECONDS if self.usable else 0):
            await self.changes.until(lambda: not (self.task.outcome and self._is_wanted))
        while self.task.outcome and not self._session.actor.failure and await self.has_jobs():
            with trio.move_on_after(JOB_POLL_SECONDS):
                await self.changes.until(lambda: not self.task.outcome)

    async def has_jobs(self) -> bool:
        found = await off_loop(survey, programs(self.actor), abandon=True)
        # What is older than the first task is the agent's own, such as an MCP server.
        return any(not job.helper and job.started >= self._first_task_began - START_TIME_ERROR for job in found)

    def retire(self) -> None:
        """Have the delegate end once it has no job left, unless it is given another task."""
        self._is_wanted = False
        self.changes.changed()

    async def _open(self, caller: Caller) -> None:
        entry = self.task.entry
        stored = self.task.session
        workspace = Workspace(self._launch.cwd)
        gate: Gate | None = CallersGate(caller, self.has_spare_hook) if self.task.parent else None
        if gate and (self._guards.permission or self._guards.deny or self._guards.sandbox):
            gate = BothGates(gate)
        guarding = Guarding(asking_mode=entry.asking_mode, mode=entry.mode, gate=gate, budget=self._budget())
        runtime = AcpRuntime(entry.label, self._launch, guarding, POLICY, delegated=True)
        config = attrs.evolve(self._guards, silence_limit=math.inf, delegated=True)
        prestart = Prestart(self.actor, enabled=False)

        async def open_engine(side: EngineSide) -> Engine:
            if isinstance(gate, BothGates):
                gate.own = side.gate(side.permission, None)
            return await (runtime.reopen(side, stored, workspace) if stored else runtime.create(side, workspace))

        self._session = Session(self.actor, SessionContext(runtime, config, prestart, self._spawn), stored, open_engine)
        self.task.session, _ = await self._session.request(partial(Attach, caller, Past.NOTHING))

    async def confine(self) -> None:
        """Have the agent ask before it acts, if its caller must. Raises if it cannot be made to."""
        await self._session.thread.engine.enforce_mode()

    def command_killed(self, kill: Kill) -> bool:
        is_own = any(each.pid == kill.program for each in programs(self.actor))
        if is_own:
            self._session.features.limits.command_killed(kill)
        return is_own

    @property
    def is_at_work_on_own_budget(self) -> bool:
        return self._cost is Cost.OWN_BUDGET and not self.task.outcome

    def abandon(self) -> None:
        self.task.abandoned = True
        self.changes.changed()
        if not self.task.delivered:
            self.actor.cancel("its task was cancelled")
            self._finish(self.task, ev.StopReason.CANCELLED)

    def _stop_late_turn(self) -> None:
        """Stop a turn that belongs to no task, since nobody would see it, limit it or record it."""
        task = self._caller.task
        self._session.post(Cancel(self._caller))
        if not self._has_told_of_late_turn:
            self._has_told_of_late_turn = True
            task.warn(LATE_TURN.format(task.entry.label))

    def _spawn(self, parent: Actor, name: str, program: Launch | Spawned) -> ChildProcess:
        child = ChildProcess(parent, self.task.entry.label, program, kind="agent")
        child.conceal = partial(conceal, secrets=self.task.entry.secrets())
        return child

    async def _turn(self, caller: Caller) -> None:
        task = caller.task = self.task
        task.delivered = True
        self._is_wanted = True
        self._first_task_began = min(self._first_task_began, time.time())
        self._has_told_of_late_turn = False
        if task.parent:
            self._warn_of_cost(task.parent)
            task.parent.begin()
        # The prompt is a model's, which must not widen the mode with `/mode`.
        self._session.post(Prompt(caller, (task.prompt,), lambda _: None, partial(self._finish, task), literal=True))
        await self.changes.until(lambda: task.outcome or task.abandoned)
        if not task.outcome:
            self._session.post(Cancel(caller))
        await self.changes.until(lambda: task.outcome)

    def _failed(self, error: BaseException) -> None:
        self._finish(self.task, as_failure(error))

    def _finish(self, task: Task, outcome: ev.Outcome) -> None:
        if isinstance(outcome, Failure) and RESTART_BY_HAND.search(outcome.message):
            self._needs_restart = True
            outcome = Failure(outcome.kind, RESTART_BY_HAND.sub(RESTART_BY_CALL, outcome.message))
        task.outcome = task.outcome or outcome
        self.actor.touch()
        self.changes.changed()

    async def carry_out(self, task: Task) -> None:
        """Run a task, and raise a Failure unless its turn ends normally. If this is cancelled, so is the turn."""
        self.task = task
        self.actor.touch()
        self.changes.changed()
        try:
            await self.changes.until(lambda: task.outcome)
        except trio.Cancelled:
            if self.task is task:
                self.abandon()
            raise
        if isinstance(task.outcome, Failure):
            raise task.outcome
        if task.outcome and task.outcome is not ev.StopReason.END_TURN:
            raise Failure("stopped", f"{task.entry.label} did not finish: its turn ended with {task.outcome.value}.")


class Delegates:
    """The delegates of one caller. Each task gets its own, unless it continues the session of one that is here."""

    def __init__(self, parent: Actor, place: Place) -> None:
        self._parent = parent
        self._place = place
        self._all: list[Delegate] = []  # in the order of their latest tasks
        self._without_hooks: set[str] = set()  # the entries whose agents have turned out to run none

    def _holder(self, task: Task) -> Delegate | None:
        self._all = [each for each in self._all if not each.actor.stopped.is_set()]
        wanted = (task.entry.name, task.session)
        return next(
            (each for each in self._all if task.session and (each.task.entry.name, each.task.session) == wanted), None
        )

    async def carry_out(self, task: Task) -> None:
        delegate = self._holder(task)
        while delegate and not delegate.usable:
            await self._make_way(delegate, task)
            delegate = self._holder(task)
        may_hook = bool(task.parent and not task.parent.gate.guarded) and task.entry.name not in self._without_hooks
        delegate = delegate or Delegate(self._parent, task, self._place, may_hook=may_hook)
        self._all = [*(each for each in self._all if each is not delegate), delegate]
        try:
            await delegate.carry_out(task)
        except Failure as failure:
            if task.delivered or not (delegate.has_spare_hook and failure.kind == "unguardable"):
                raise
            # Its settings turn hooks off. If a guard needs one, the second try is refused too.
            await delegate.actor.stop("it runs no hook")
            self._without_hooks.add(task.entry.name)
            task.outcome = None
            await self.carry_out(task)
        finally:
            for each in [each for each in self._all if each.usable][:-MAX_KEPT]:
                each.retire()

    def abandon(self, task: Task) -> None:
        for delegate in self._all:
            if delegate.task is task:
                delegate.abandon()

    def command_killed(self, kill: Kill) -> bool:
        return any(delegate.command_killed(kill) for delegate in self._all)

    @property
    def at_work_on_own_budget(self) -> str | None:
        return next((each.task.entry.label for each in self._all if each.is_at_work_on_own_budget), None)

    async def confine(self) -> None:
        """Confine the delegates at work, and end any that cannot be. An idle one is confined before its next task."""
        for delegate in self._all:
            try:
                with trio.fail_after(CANCEL_SECONDS):
                    if delegate.task.delivered and not delegate.task.outcome:
                        await delegate.confine()
            except (RpcError, trio.TooSlowError) as error:
                slow = Failure("unresponsive", f"{delegate.task.entry.label} did not take on the thread's new mode.")
                delegate.actor.fail(error if isinstance(error, RpcError) else slow)

    async def _make_way(self, delegate: Delegate, task: Task) -> None:
        earlier = delegate.task
        if earlier.outcome:
            if await delegate.has_jobs():
                text = JOBS_ENDED.format(task.entry.label)
                task.notes.append(text)
                task.warn(text)
            await delegate.actor.stop("its agent has exited")
            return
        # A cancel that came just before this call needs a moment to take hold.
        with trio.move_on_after(CANCEL_NOTICE_SECONDS):
            await delegate.changes.until(lambda: earlier.outcome or earlier.abandoned)
        if not (earlier.outcome or earlier.abandoned):
            raise Failure("busy", f"Session {earlier.session} is still working on an earlier call. Wait for that.")
        await delegate.changes.until(lambda: earlier.outcome)
