"""What a thread's commands have left running: `/jobs`, the editor's list of background work, and notices."""

import math
import time
from collections.abc import Sequence
from functools import partial

import trio

from acptree.actors.session.features.feature import Feature
from acptree.actors.session.thread import Thread
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import invalid_params
from acptree.protocol.text import title_from
from acptree.runtimes.interface.commands import OwnCommand
from acptree.runtimes.interface.turn import Turn
from acptree.supervision.blocking import off_loop
from acptree.supervision.process.jobs import Job, end, programs, survey

COMMAND = ev.Command("jobs", "List what this thread has running, or stop one job", "stop PID")

POLL_SECONDS = 1.0
STOP_SECONDS = 2.0  # between SIGTERM and SIGKILL
MOST_NAMED = 5
MOST_CALLS = 1000
CARD_SECONDS = 0.5  # A card can arrive this long after its call has begun.
A_COMMAND = "/"
STARTS_NO_JOB = (ev.ToolKind.READ, ev.ToolKind.SEARCH, ev.ToolKind.EDIT, ev.ToolKind.FETCH)

ADVICE = "/jobs lists what is running, and /jobs stop PID ends a job. Closing the thread ends them all."


def size(amount: int) -> str:
    return f"{amount / 2**30:.1f} GB" if amount >= 2**30 else f"{amount / 2**20:.0f} MB"


def named(job: Job) -> str:
    command = title_from(job.command).replace("`", "'")
    return f"`{command}`"


class Jobs(Feature):
    """The feature that lists and stops a thread's jobs.

    It looks at no process unasked before a tool has run, and polls only while it lists a job.
    """

    def __init__(self, thread: Thread) -> None:
        super().__init__(thread)
        self._tool_ran = False  # since the last look
        self._listed: dict[str, Job] = {}
        self._calls: dict[str, tuple[float, float]] = {}  # when each began and ended that may have started a job
        self._is_watching = False
        self._looking = trio.Lock()

    @property
    def commands(self) -> Sequence[OwnCommand]:
        return [OwnCommand(COMMAND, self._jobs)]

    @property
    def are_running(self) -> bool:
        return bool(self._listed)

    def event_passes(self, event: ev.Event) -> Sequence[ev.Event]:
        # A delegate's jobs are listed by the thread that called it.
        if isinstance(event, ev.ToolCall) and not self.thread.config.delegated:
            self._tool_ran = True
            self._note_call(event)
        return (event,)

    async def before_prompt(self, turn: Turn) -> None:
        if turn.command:
            self._calls[A_COMMAND] = (time.time(), math.inf)  # An extension's command can start a job too.

    def turn_ended(self) -> None:
        self._note_end(A_COMMAND)

    def _note_call(self, card: ev.ToolCall) -> None:
        if card.kind and card.kind not in STARTS_NO_JOB:
            self._calls.setdefault(card.id, (time.time(), math.inf))
            if len(self._calls) > MOST_CALLS:
                del self._calls[next(iter(self._calls))]
        if card.status and card.status.final:
            self._note_end(card.id)

    def _note_end(self, call_id: str) -> None:
        if call_id in self._calls:
            began, ended = self._calls[call_id]
            self._calls[call_id] = (began, min(ended, time.time()))

    def _is_users(self, name: str, job: Job) -> bool:
        """Return whether a job is one that a call has left, and no helper that the engine has started for itself."""
        if any(word in job.command for word in self.thread.engine.helpers):
            return False
        started = job.started_directly
        if job.helper or started is None or name in self._listed:
            return not job.helper
        return any(began - CARD_SECONDS <= started <= ended for began, ended in self._calls.values())

    async def turn_ends(self, outcome: ev.Outcome) -> None:
        if not self._tool_ran:
            return
        self._tool_ran = False
        known = set(self._listed)
        now = time.time()
        await self._look()
        # What the calls that had ended have left is listed by now.
        self._calls = {call_id: times for call_id, times in self._calls.items() if times[1] > now}
        new = [f"{named(job)} (pid {job.pid})" for name, job in self._listed.items() if name not in known]
        if len(new) > MOST_NAMED:
            new[MOST_NAMED:] = [f"and {len(new) - MOST_NAMED} more"]
        if new:
            self.thread.subscribers.emit(ev.Notice(f"Still running: {', '.join(new)}.\n{ADVICE}"))

    async def _jobs(self, turn: Turn) -> str:
        match turn.argument.split():
            case []:
                await self._look()
                return await off_loop(_table, list(self._listed.values()), abandon=True)
            case ["stop", pid]:
                await self._look()
                job = next((job for job in self._listed.values() if str(job.pid) == pid), None)
                if job is None:
                    raise invalid_params(f"{pid!r:.40} is not a job of this thread. /jobs lists them.")
                await self._end(job)
                return f"Stopped {named(job)} (pid {pid})."
        raise invalid_params("Type /jobs to list this thread's jobs, or /jobs stop PID to end one.")

    def cancel(self, job_id: str) -> None:
        """Begin to stop a job."""
        if job_id not in self._listed:
            raise invalid_params(f"Terminal {job_id!r:.100} has exited, or is no background job.")
        self.thread.actor.beside(partial(self._end, self._listed[job_id]))

    async def _end(self, job: Job) -> None:
        await off_loop(end, [job], STOP_SECONDS, abandon=True)
        await self._look_again()

    async def _look_again(self) -> None:
        # While a tool runs, its command would be taken for a job that was left behind.
        await self._look(only_listed=self._tool_ran or self.thread.snapshot.tool_running)

    async def _look(self, *, only_listed: bool = False) -> None:
        async with self._looking:
            found = await off_loop(survey, programs(self.thread.actor), abandon=True)
            before = self._listed
            by_name = {f"job-{job.pid}-{job.started:.0f}": job for job in found}
            self._listed = {name: job for name, job in by_name.items() if self._is_users(name, job)}
            if only_listed:
                self._listed = {name: job for name, job in self._listed.items() if name in before}
            if before.keys() != self._listed.keys():
                shown = (ev.Job(name, job.command) for name, job in self._listed.items())
                self.thread.subscribers.emit(ev.Jobs(tuple(shown)))
        if self._listed and not self._is_watching:
            self._is_watching = True
            self.thread.actor.beside(self._watch)

    async def _watch(self) -> None:
        while self._listed:
            await trio.sleep(POLL_SECONDS)
            if not all(job.alive for job in self._listed.values()):
                await self._look_again()
        self._is_watching = False


def _table(jobs: list[Job]) -> str:
    if not jobs:
        return "This thread has no jobs running."
    rows = ["| PID | Command | Age | Memory | Ports |", "|---|---|---|---|---|"]
    for job in jobs:
        command = named(job).replace("|", "\\|")
        ports = ", ".join(map(str, job.ports()))
        age = _age(time.time() - job.started)
        rows.append(f"| {job.pid} | {command} | {age} | {size(job.memory())} | {ports} |")
    return "\n".join(rows)


def _age(seconds: float) -> str:
    minutes, seconds = divmod(max(0, int(seconds)), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min" if minutes else f"{seconds} s"
