"""The jobs below an actor: what its programs have started, how much that uses, and how one is ended.

A *job* is a process, with its descendants, that has left the group of the program that we started, as each of an
engine's commands does, or whose parent has ended. What stays in that group is a *helper* of the program's, such as a
language server. Everything here blocks.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress

import psutil
from attrs import frozen

from acptree.supervision.actor import Actor
from acptree.supervision.process import spawn
from acptree.supervision.process.local import local_system
from acptree.supervision.process.members import Members
from acptree.supervision.process.record import Record, record_path
from acptree.supervision.process.sweep import sweep

# Windows has no process groups, so there a job is known by its shell.
WINDOWS_SHELLS = {"bash.exe", "sh.exe", "cmd.exe", "powershell.exe", "pwsh.exe"}


@frozen
class Program:
    """A process that we started, and the keeper of its tree."""

    pid: int
    spawned: spawn.Spawned


@frozen
class Job:
    program: Program
    processes: tuple[psutil.Process, ...]  # the first is the ancestor of the others
    command: str
    started: float
    helper: bool
    # The session that its command began, which it shares with whatever else that command left behind.
    session: int | None

    @property
    def pid(self) -> int:
        return self.processes[0].pid

    @property
    def alive(self) -> bool:
        with suppress(psutil.Error):
            return self.processes[0].is_running() and self.processes[0].status() != psutil.STATUS_ZOMBIE
        return False

    def memory(self, *, exact: bool = False) -> int:
        """Resident bytes. The `exact` figure counts a shared page once, where the system can, and is slow to get."""
        total = 0
        for process in self.processes:
            with suppress(psutil.Error, OSError):
                resident = process.memory_info().rss
                with suppress(psutil.AccessDenied):
                    if exact and sys.platform == "linux":
                        resident = process.memory_full_info().pss
                total += resident
        return total

    def ports(self) -> list[int]:
        found: set[int] = set()
        for process in self.processes:
            with suppress(psutil.Error, OSError):
                found |= {each.laddr[1] for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN}
        return sorted(found)


def programs(actor: Actor) -> list[Program]:
    """Those that run at or below `actor`. Unlike the rest, this is for the event loop."""
    own = [Program(actor.pid, actor.spawned)] if actor.pid and actor.spawned else []
    return own + [program for child in actor.children for program in programs(child)]


def survey(running: list[Program]) -> list[Job]:
    """Their jobs and helpers, oldest first. A spared program, such as tmux, is the user's and is left out."""
    return sorted((job for program in running for job in _jobs(program)), key=lambda job: (job.started, job.pid))


def _jobs(program: Program) -> Iterator[Job]:
    tree = _tree(program)
    below: dict[int, list[int]] = {}
    for pid, place in tree.items():
        below.setdefault(place.parent, []).append(pid)
    pending = [(pid, False) for pid, place in tree.items() if place.parent not in tree and pid != program.pid]
    pending += [(pid, not tree[pid].apart) for pid in below.get(program.pid, ())]
    for root, helper in pending:
        pids = [root]
        for pid in pids:
            for child in below.get(pid, ()):
                if helper and tree[child].apart:
                    pending.append((child, False))
                else:
                    pids.append(child)
        processes = []
        for pid in pids:
            with suppress(psutil.Error):
                processes.append(psutil.Process(pid))
        with suppress(psutil.Error, IndexError):
            first = processes[0]
            command = " ".join(first.cmdline()).strip() or first.name()
            yield Job(program, tuple(processes), command, first.create_time(), helper, tree[root].session)


@frozen
class _Place:
    parent: int
    apart: bool  # from the program, in a group of its own
    session: int | None = None


if sys.platform == "win32":

    def _tree(program: Program) -> dict[int, _Place]:
        tree = {program.pid: _Place(0, apart=False)}
        with suppress(psutil.Error):
            for process in psutil.Process(program.pid).children(recursive=True):
                with suppress(psutil.Error):
                    tree[process.pid] = _Place(process.ppid(), process.name().lower() in WINDOWS_SHELLS)
        return tree

    def end(jobs: list[Job], grace: float, *, whole_command: bool = False) -> None:
        for process in (process for job in jobs for process in job.processes):
            with suppress(psutil.Error):
                process.kill()

else:
    _system = local_system()

    def _tree(program: Program) -> dict[int, _Place]:
        spawned, keeper = program.spawned, program.spawned.process.pid
        # The keeper's record has the project, and the sessions by which orphans are known where it cannot adopt them.
        record = Record.load(record_path(spawn.records, keeper, spawned.marker), _system) if spawn.records else None
        members = (
            record.members if record else Members(_system, spawned.marker, spawned.launch.keep, spawned.launch.cwd)
        )
        members.child = program.pid
        if spawned.process.returncode is None:
            members.note(keeper, _system.now())
        return {
            each.pid: _Place(each.parent, each.group != program.pid, None if each.session == keeper else each.session)
            for each in members.look()
            if not each.zombie and each.pid != keeper
        }

    def end(jobs: list[Job], grace: float, *, whole_command: bool = False) -> None:
        """SIGTERM these and all below them, and SIGKILL after `grace` seconds. Returns when they are gone."""
        launch, now = jobs[0].program.spawned.launch, _system.now()
        # The tree's own marker would take in its other jobs, and nothing carries this one.
        members = Members(_system, f"{jobs[0].program.spawned.marker}_JOB", launch.keep, launch.cwd)
        for job in jobs:
            # An id is ours only while its process is the one that was surveyed.
            living = [process.pid for process in job.processes if process.is_running()]
            for pid in (*living, *([job.session] if whole_command and living and job.session else [])):
                members.note(pid, now)
        sweep(_system, members.find, kill_at=time.monotonic() + grace)
