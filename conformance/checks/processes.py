"""What is left running after each way of ending, with a command under way."""

import os
import signal
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import psutil
import trio

from acptree.conformance.check import BEYOND, check
from acptree.conformance.checks.faults import stall
from acptree.conformance.client.connection import AgentConnection
from acptree.conformance.client.sessions import Thread
from acptree.conformance.fixtures.context import CheckContext
from acptree.conformance.fixtures.scenarios import alive, command_line, running_job
from acptree.conformance.load import stretch
from acptree.conformance.verdicts import Failed, expect, need
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch
from acptree.supervision.process.sweep import members

Ending = Callable[[AgentConnection, psutil.Process], Awaitable[None]]


def _tree(link: AgentConnection) -> list[psutil.Process]:
    """Return the agent's process and all that came from it, orphans included."""
    assert link.child
    spawned = link.child.spawned
    ours = (spawned.process.pid, link.child.actor.pid)
    found = members(spawned.marker, spawned.launch.keep, lambda pid: pid == spawned.process.pid)
    return [process for process in found if process.pid not in ours and command_line(process)]


@asynccontextmanager
async def _own_thread(context: CheckContext) -> AsyncIterator[tuple[Thread, psutil.Process]]:
    """Open a thread in an agent that has no other, and yield it with the agent's first process."""
    # Threads that outlive their editor are all ended at once, so those of other checks must be in another home.
    env = (
        context.environment.fresh_home(context.environment.profile) if context.environment.target.end_threads else None
    )
    async with context.connect(held=True, env=env) as link, context.thread(link) as thread:
        assert link.child
        yield thread, need(psutil.Process(link.child.actor.pid).children(), "the agent's first process has gone")[0]


async def _end_threads(context: CheckContext, link: AgentConnection) -> None:
    assert link.child
    launch = Launch(context.environment.target.end_threads, os.getcwd(), link.child.spawned.launch.env)
    try:
        command = ChildProcess(context.environment.root, "--end-threads", launch)
    except OSError as error:
        raise Failed(f"--end-threads could not be started: {error}.") from None
    with trio.move_on_after(context.environment.target.timeout * stretch()):
        await command.wait()
    await command.stop("its time is up")


async def _expect_nothing_left(context: CheckContext, link: AgentConnection, agent: psutil.Process, what: str) -> None:
    # Only the threads may stay. The process that the editor started has to go by itself.
    if context.environment.target.end_threads and await context.eventually(
        lambda: not alive(agent), context.limits.stop_seconds
    ):
        await _end_threads(context, link)
        what += " and --end-threads"
    deadline = time.monotonic() + context.limits.stop_seconds * stretch()
    while (left := _tree(link)) and (remaining := deadline - time.monotonic()) > 0:
        await context.eventually(lambda: not any(map(alive, left)), remaining / stretch())
    names = "; ".join(" ".join(command_line(process))[:100] for process in left[:4])
    assert link.child
    link.child.kill()
    link.reading.set()
    expect(not left, f"{context.limits.stop_seconds:g} s after {what}, {len(left)} still ran: {names}")


def _need_signals() -> None:
    need(sys.platform != "win32", "needs POSIX process groups and signals")


async def _end_with(context: CheckContext, what: str, end: Ending) -> None:
    _need_signals()
    context.tool("shell")
    async with _own_thread(context) as (thread, agent):
        await running_job(context, thread)
        thread.link.abused = True
        thread.link.leaving = True
        await end(thread.link, agent)
        await _expect_nothing_left(context, thread.link, agent, what)


async def _close_input(link: AgentConnection, agent: psutil.Process) -> None:
    assert link.child
    await link.child.stdin.aclose()


@check("processes.end-of-input", v1=BEYOND, v2=BEYOND)
async def end_of_input(context: CheckContext) -> None:
    """When its standard input ends, the agent exits and leaves nothing running."""
    await _end_with(context, "the end of input", _close_input)


@check("processes.sigterm", v1=BEYOND, v2=BEYOND)
async def sigterm(context: CheckContext) -> None:
    """On SIGTERM, the agent exits and leaves nothing running."""

    async def end(link: AgentConnection, agent: psutil.Process) -> None:
        agent.terminate()

    await _end_with(context, "SIGTERM", end)


@check("processes.sigkill", v1=BEYOND, v2=BEYOND)
async def sigkill(context: CheckContext) -> None:
    """SIGKILL to the agent's process group, which is how Zed stops it, leaves nothing running."""

    async def end(link: AgentConnection, agent: psutil.Process) -> None:
        os.killpg(agent.pid, signal.SIGKILL)  # parent_process.py made it the leader of a group of its own
        await _close_input(link, agent)

    await _end_with(context, "SIGKILL to its group", end)


@check("processes.sigkill-one", v1=BEYOND)
async def sigkill_one(context: CheckContext) -> None:
    """SIGKILL to the agent's own process alone, which is how avante.nvim stops it, leaves nothing running."""

    async def end(link: AgentConnection, agent: psutil.Process) -> None:
        agent.kill()
        await _close_input(link, agent)

    await _end_with(context, "SIGKILL", end)


@check("processes.close", v1=BEYOND, v2=BEYOND)
async def close(context: CheckContext) -> None:
    """session/close ends the command that the session is running."""
    context.first.require("session", "close")
    context.tool("shell")
    async with context.thread() as thread:
        job = await running_job(context, thread)
    expect(await job.stops(context), f"{context.limits.stop_seconds:g} s after close, the command still ran.")


@check("processes.stalled-editor", v1=BEYOND, v2=BEYOND)
async def stalled_editor(context: CheckContext) -> None:
    """The end of input takes effect even while the editor is not reading."""
    _need_signals()
    context.need_model()
    async with _own_thread(context) as (thread, agent):
        await stall(context, thread)
        thread.link.leaving = True
        await _close_input(thread.link, agent)
        await _expect_nothing_left(context, thread.link, agent, "the end of input")
