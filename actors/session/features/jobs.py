"""What a thread's commands have left running: `/jobs`, the editor's list of background work, and a word on new ones."""

import time
from typing import TYPE_CHECKING

import trio

from acptree.actors.session.subscribers import Subscribers
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import invalid_params
from acptree.protocol.text import title_from
from acptree.supervision.actor import Actor
from acptree.supervision.blocking import off_loop

if TYPE_CHECKING:
    from acptree.supervision.process.jobs import Job

COMMAND = ev.Command("jobs", "List what this thread has running, or stop one job", "stop PID")

POLL_SECONDS = 1.0
STOP_SECONDS = 2.0  # between SIGTERM and SIGKILL
MOST_NAMED = 5


def size(amount: int) -> str:
    return f"{amount / 2**30:.1f} GB" if amount >= 2**30 else f"{amount / 2**20:.0f} MB"


def named(job: "Job") -> str:
    return f"`{title_from(job.command).replace('`', chr(39))}`"


class Jobs:
    """It looks at no process before a tool has run, and watches only while it lists a job."""

    def __init__(self, session: Actor, subscribers: Subscribers) -> None:
        self.tool_ran = False  # since the last look
        self._session, self._subscribers = session, subscribers
        self._listed: dict[str, Job] = {}
        self._watching = False
        self._looking = trio.Lock()

    async def turn_ends(self) -> None:
        if not self.tool_ran:
            return
        self.tool_ran, known = False, set(self._listed)
        await self._look()
        if new := [job for name, job in self._listed.items() if name not in known]:
            rows = [f"{named(job)} (pid {job.pid})" for job in new[:MOST_NAMED]]
            rows += [f"and {len(new) - MOST_NAMED} more"] * (len(new) > MOST_NAMED)
            advice = "/jobs lists what is running, and /jobs stop PID ends a job. Closing the thread ends them all."
            self._subscribers.emit(ev.Notice(f"Still running: {', '.join(rows)}.\n{advice}"))

    async def is_alone(self, engine: Actor) -> bool:
        """Whether the engine has nothing but its own process: no job, no helper and no delegate."""
        from acptree.supervision.process.jobs import programs, survey

        return len(engine.children) == 1 and not await off_loop(survey, programs(engine), abandon=True)

    async def run(self, argument: str) -> str:
        match argument.split():
            case []:
                await self._look()
                return await off_loop(_table, list(self._listed.values()), abandon=True)
            case ["stop", pid]:
                await self._look()
                if not (job := next((job for job in self._listed.values() if str(job.pid) == pid), None)):
                    raise invalid_params(f"{pid!r:.40} is not a job of this thread. /jobs lists them.")
                await self._end(job)
                return f"Stopped {named(job)} (pid {pid})."
        raise invalid_params("Type /jobs to list this thread's jobs, or /jobs stop PID to end one.")

    def cancel(self, job_id: str) -> None:
        """Begin to stop a job."""
        if not (job := self._listed.get(job_id)):
            raise invalid_params(f"Terminal {job_id!r:.100} has exited, or is no background job.")
        self._session.beside(lambda: self._end(job))

    async def _end(self, job: "Job") -> None:
        from acptree.supervision.process.jobs import end

        await off_loop(end, [job], STOP_SECONDS, abandon=True)
        await self._look_again()

    async def _look_again(self) -> None:
        # While a tool runs, its command would be taken for a job that was left behind.
        await self._look(only_listed=self.tool_ran or self._subscribers.snapshot.tool_running)

    async def _look(self, *, only_listed: bool = False) -> None:
        from acptree.supervision.process.jobs import programs, survey

        async with self._looking:
            found = await off_loop(survey, programs(self._session), abandon=True)
            before = self._listed
            self._listed = {f"job-{job.pid}-{job.started:.0f}": job for job in found if not job.helper}
            if only_listed:
                self._listed = {name: job for name, job in self._listed.items() if name in before}
            if before.keys() != self._listed.keys():
                shown = (ev.Job(name, job.command) for name, job in self._listed.items())
                self._subscribers.emit(ev.Jobs(tuple(shown)))
        if self._listed and not self._watching:
            self._watching = True
            self._session.beside(self._watch)

    async def _watch(self) -> None:
        while self._listed:
            await trio.sleep(POLL_SECONDS)
            if not all(job.alive for job in self._listed.values()):
                await self._look_again()
        self._watching = False


def _table(jobs: "list[Job]") -> str:
    if not jobs:
        return "This thread has no jobs running."
    rows = ["| PID | Command | Age | Memory | Ports |", "|---|---|---|---|---|"]
    for job in jobs:
        command, ports = named(job).replace("|", "\\|"), ", ".join(map(str, job.ports()))
        rows.append(f"| {job.pid} | {command} | {_age(time.time() - job.started)} | {size(job.memory())} | {ports} |")
    return "\n".join(rows)


def _age(seconds: float) -> str:
    minutes, seconds = divmod(max(0, int(seconds)), 60)
    return f"{minutes // 60} h {minutes % 60} min" if minutes >= 60 else f"{minutes} min" if minutes else f"{seconds} s"
