"""The jobs below an actor: what its programs have started, how much that uses, and how one is ended.

A *job* is a process, with its descendants, that has left the group of the program that we started, as each of an
engine's commands does, or whose parent has ended. What stays in that group is a *helper* of the program's, such as a
language server. But what the program started before it was ready is part of it, like the real agent behind a wrapper.
So are the keepers of an agent that is an acptree too, and their programs. Everything here blocks.
"""

import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

import psutil
from attrs import frozen

from acptree.supervision.actor import Actor
from acptree.supervision.process import keeper_code, spawn
from acptree.supervision.process.listening import ports_of
from acptree.supervision.process.local import local_system
from acptree.supervision.process.members import Members
from acptree.supervision.process.record import Record, record_path
from acptree.supervision.process.sweep import sweep

SHELLS = {"bash", "sh", "dash", "zsh", "cmd", "powershell", "pwsh"}
SANDBOXES = {"bwrap", "nsenter", "codex-linux-sandbox"}
SANDBOX = "sandbox"  # the kind of the actor whose program adopts what confined commands leave running


@frozen
class Program:
    """A process that we started, and the keeper of its tree."""

    pid: int
    spawned: spawn.Spawned
    ready: float  # when it had finished starting, in seconds since the epoch
    is_job: bool  # it is a command that we run for an agent
    is_sandbox: bool = False


@frozen
class Job:
    program: Program
    processes: tuple[psutil.Process, ...]  # the first is the ancestor of the others
    command: str
    started: float
    helper: bool
    # The session that its command began, which it shares with whatever else that command left behind.
    session: int | None
    # Exactly when it began, if the program has started it without a shell and is still its parent.
    started_directly: float | None

    @property
    def pid(self) -> int:
        return self.processes[0].pid

    @property
    def alive(self) -> bool:
        with suppress(psutil.Error):
            return self.processes[0].is_running() and self.processes[0].status() != psutil.STATUS_ZOMBIE
        return False

    def memory(self, *, exact: bool = False) -> int:
        """Return the job's resident bytes.

        The `exact` figure counts a shared page once, where the system can, and is slow to get.
        """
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
                found |= ports_of(process)
        return sorted(found)


def programs(actor: Actor) -> list[Program]:
    """Return the programs that run below `actor`. Unlike the rest of this module, call it on the event loop."""
    found = []
    for child in actor.children:
        if child.pid and child.spawned:
            ready = actor.ready_at or math.inf
            found.append(Program(child.pid, child.spawned, ready, child.kind == "terminal", child.kind == SANDBOX))
        found += programs(child)
    return found


def survey(running: list[Program]) -> list[Job]:
    """Return the programs' jobs and helpers, oldest first.

    A spared program, such as tmux, is the user's and is left out.
    """
    # What a sandbox has adopted may still be in a session of the engine's tree.
    by_pid = {job.pid: job for program in running for job in _jobs(program)}
    return sorted(by_pid.values(), key=lambda job: (job.started, job.pid))


def is_alone(program: Program) -> bool:
    """Return whether a program is the only process of its tree. Unlike `survey`, this counts spared ones too."""
    try:
        below = psutil.Process(program.spawned.process.pid).children(recursive=True)
    except psutil.Error:
        return False
    return {*_tree(program), *(each.pid for each in below)} == {program.pid}


def _jobs(program: Program) -> Iterator[Job]:
    tree = _tree(program)
    processes: dict[int, psutil.Process] = {}
    for pid in tree:
        with suppress(psutil.Error):
            processes[pid] = psutil.Process(pid)
    below: dict[int, list[int]] = {}
    for pid in sorted(processes, key=lambda pid: (processes[pid].create_time(), pid)):
        parent = tree[pid].parent if tree[pid].parent in processes else 0
        below.setdefault(parent, []).append(pid)

    # Each process with the group of the program above it, or with None if it is an orphan.
    pending: list[tuple[int, int | None]] = [(pid, None) for pid in below.get(0, ())]
    programs = set() if program.is_job else {program.pid}
    for root, group in pending:
        helper = group is not None and tree[root].group == group
        children = below.get(root, [])
        if root == program.pid and program.is_sandbox:
            pending += [(orphan, None) for holder in children for orphan in below.get(holder, ())]
        elif root in programs:
            pending += [(child, root) for child in children]
        elif helper and processes[root].create_time() < program.ready:
            pending += [(child, group) for child in children]
        elif group and tree[root].session == root and _is_keeper(processes[root]):
            programs.update(children[:1])
            pending += [(child, None) for child in children]
        else:
            pids = [root]
            for pid in pids:
                for child in below.get(pid, ()):
                    if helper and tree[child].group != group:
                        pending.append((child, group))
                    else:
                        pids.append(child)
            first = processes[root]
            shown = root
            # If a shell waits for one command, show that command. Agents put much before it in the shell's own line.
            while _name(processes[shown]) in SHELLS | SANDBOXES and len(below.get(shown, ())) == 1:
                [shown] = below[shown]
            members = tuple(processes[pid] for pid in pids)
            is_direct = group is not None and _name(first) not in SHELLS | SANDBOXES
            command = _command(processes[shown])
            began = tree[root].began if is_direct else None
            yield Job(program, members, command, first.create_time(), helper, tree[root].session, began)


def _arguments(process: psutil.Process) -> list[str]:
    with suppress(psutil.Error):
        return process.cmdline() or [process.name()]
    return [""]


def _command(process: psutil.Process) -> str:
    program, *arguments = _arguments(process)
    return " ".join([os.path.basename(program) if os.path.isfile(program) else program, *arguments]).strip()


def _name(process: psutil.Process) -> str:
    return os.path.basename(_arguments(process)[0]).lower().removesuffix(".exe")


def _is_keeper(process: psutil.Process) -> bool:
    return _arguments(process)[-2:-1] == keeper_code.command(0)[-2:-1]


@frozen
class _Place:
    parent: int
    group: int | None
    session: int | None = None
    began: float | None = None


if sys.platform == "win32":

    def _tree(program: Program) -> dict[int, _Place]:
        tree = {program.pid: _Place(0, program.pid)}
        with suppress(psutil.Error):
            for process in psutil.Process(program.pid).children(recursive=True):
                with suppress(psutil.Error):
                    # There are no process groups, so a job is known by its shell.
                    tree[process.pid] = _Place(process.ppid(), None if _name(process) in SHELLS else program.pid)
        return tree

    def end(jobs: list[Job], grace: float, *, whole_command: bool = False) -> None:
        for process in (process for job in jobs for process in job.processes):
            with suppress(psutil.Error):
                process.kill()

else:
    _system = local_system()

    def _tree(program: Program) -> dict[int, _Place]:
        spawned = program.spawned
        keeper = program.spawned.process.pid
        # The keeper's record has the project, and the sessions by which orphans are known where it cannot adopt them.
        record = Record.load(record_path(spawn.records, keeper, spawned.marker), _system) if spawn.records else None
        members = (
            record.members if record else Members(_system, spawned.marker, spawned.launch.keep, spawned.launch.cwd)
        )
        members.child = program.pid
        if spawned.process.returncode is None:
            members.note(keeper, _system.now())
        epoch = time.time() - _system.now() / 1000
        return {
            each.pid: _Place(
                each.parent, each.group, None if each.session == keeper else each.session, epoch + each.started / 1000
            )
            for each in members.look()
            if not each.zombie and each.pid != keeper
        }

    def end(jobs: list[Job], grace: float, *, whole_command: bool = False) -> None:
        """Send SIGTERM to these jobs and all below them, and SIGKILL after `grace` seconds. Wait for their end."""
        launch = jobs[0].program.spawned.launch
        now = _system.now()
        # The tree's own marker would take in its other jobs, so use one that no process carries.
        members = Members(_system, f"{jobs[0].program.spawned.marker}_JOB", launch.keep, launch.cwd)
        for job in jobs:
            # An id is ours only while its process is the one that was surveyed.
            living = [process.pid for process in job.processes if process.is_running()]
            for pid in living:
                members.note(pid, now)
            if whole_command and living and job.session:
                members.note(job.session, now)
        sweep(_system, members.find, kill_at=time.monotonic() + grace)
