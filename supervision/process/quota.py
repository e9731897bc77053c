"""Keeping the jobs below an actor within the memory and the number of processes that its policy allows."""

import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import lru_cache

import psutil
import trio
from attrs import frozen

from acptree.supervision.actor import Actor
from acptree.supervision.blocking import off_loop
from acptree.supervision.policy import Limits
from acptree.supervision.process.jobs import Job, Program, programs, survey
from acptree.supervision.process.local import local_system

TICK_SECONDS = 0.4
# An argument of our hook in another agent. No limit may end it, since the call that it holds back would then run.
HOOK_MARK = "--acptree-hook"

_system = None if sys.platform == "win32" else local_system()


@frozen
class Excess:
    """The jobs of the one command that uses the most, while the total is past a limit."""

    jobs: list[Job]
    of_memory: bool
    share: int
    total: int


async def excesses(actor: Actor) -> AsyncIterator[Excess]:
    """Watch for ever, and yield each excess. The caller ends its jobs before it asks for the next."""
    limits = actor.policy.limits
    seen: frozenset[int] = frozenset()
    jobs: list[Job] = []
    while True:
        # All watchers wake together, and share one listing.
        tick = int(trio.current_time() / TICK_SECONDS + 0.01) + 1
        await trio.sleep_until(tick * TICK_SECONDS)
        running = programs(actor)
        before = seen
        seen = _pids(tick)
        if not _may_be_ours(seen - before, running, jobs) and not _may_exceed(jobs, limits):
            if any(process.pid not in seen for job in jobs for process in job.processes):
                jobs = await off_loop(_limited_jobs, running, abandon=True)
            continue
        jobs = await off_loop(_limited_jobs, running, abandon=True)
        while excess := await off_loop(_excess, jobs, limits, abandon=True):
            yield excess
            jobs = [job for job in jobs if job not in excess.jobs]


def _limited_jobs(running: list[Program]) -> list[Job]:
    return [job for job in survey(running) if not _is_hook(job)]


def _is_hook(job: Job) -> bool:
    """Return whether a job is our hook, or the shell that has the hook's command line as its last argument."""
    with suppress(psutil.Error):
        return any(HOOK_MARK in last.split() for last in job.processes[0].cmdline()[-1:])
    return False


@lru_cache(maxsize=1)
def _pids(tick: int) -> frozenset[int]:
    return frozenset(_system.pids() if _system else psutil.pids())


def _may_be_ours(new: frozenset[int], running: list[Program], jobs: list[Job]) -> bool:
    """Return whether any of these new processes may be ours. On a busy machine that saves most surveys."""
    if not (new and _system):
        return bool(new)
    ours = {pid for program in running for pid in (program.pid, program.spawned.process.pid)}
    ours |= {process.pid for job in jobs for process in job.processes}
    if sys.platform != "linux":
        ours.add(1)  # which inherits our orphans
    seen: set[int] = set()
    for pid in new:
        # The real agent is often a child of its adapter, so a command can be any way below what we know.
        while pid > 1 and pid not in seen and (process := _system.process(pid)):
            seen.add(pid)
            pid = process.parent
            if pid in ours and (pid > 1 or process.pid in new):
                return True
    return False


def _may_exceed(jobs: list[Job], limits: Limits) -> bool:
    return limits.memory is not None and sum(job.memory() for job in jobs) > limits.memory


def _excess(jobs: list[Job], limits: Limits) -> Excess | None:
    commands: dict[int, list[Job]] = {}
    for job in jobs:
        commands.setdefault(job.session or job.pid, []).append(job)
    if limits.processes is not None:
        counts = {key: sum(len(job.processes) for job in group) for key, group in commands.items()}
        if sum(counts.values()) > limits.processes:
            return _largest(commands, counts, of_memory=False)
    if limits.memory is not None and _may_exceed(jobs, limits):
        sizes = {key: sum(job.memory(exact=True) for job in group) for key, group in commands.items()}
        if sum(sizes.values()) > limits.memory:
            return _largest(commands, sizes, of_memory=True)
    return None


def _largest(commands: dict[int, list[Job]], shares: dict[int, int], *, of_memory: bool) -> Excess:
    # Among equals, the newest is the one that crossed the limit.
    key = max(reversed(shares), key=shares.__getitem__)
    return Excess(commands[key], of_memory, shares[key], sum(shares.values()))
