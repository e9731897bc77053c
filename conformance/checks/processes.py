"""What is left running after each way of ending, with a command under way."""

import os
import signal
import sys
import time
from collections.abc import Awaitable, Callable

import psutil

from acptree.conformance.check import BEYOND, check
from acptree.conformance.checks.faults import stall
from acptree.conformance.client.connection import AgentConnection
from acptree.conformance.fixtures.context import CheckContext
from acptree.conformance.fixtures.scenarios import alive, command_line, running_job
from acptree.conformance.verdicts import expect, need
from acptree.supervision.process.sweep import members

Ending = Callable[[AgentConnection, psutil.Process], Awaitable[None]]


def _tree(link: AgentConnection) -> list[psutil.Process]:
    """The agent and all that came from it, orphans included."""
    assert link.child
    spawned = link.child.spawned
    ours = (spawned.process.pid, link.child.actor.pid)
    found = members(spawned.marker, spawned.launch.keep, lambda pid: pid == spawned.process.pid)
    return [process for process in found if process.pid not in ours and command_line(process)]


async def _expect_nothing_left(context: CheckContext, link: AgentConnection, what: str) -> None:
    deadline = time.monotonic() + context.limits.stop_seconds
    while (left := _tree(link)) and (remaining := deadline - time.monotonic()) > 0:
        await context.eventually(lambda: not any(map(alive, left)), remaining)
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
    async with context.connect(held=True) as link, context.thread(link) as thread:
        await running_job(context, thread)
        assert link.child
        agents = psutil.Process(link.child.actor.pid).children()
        link.abused = link.leaving = True
        await end(link, need(agents, "the agent's first process has gone")[0])
        await _expect_nothing_left(context, link, what)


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
        os.killpg(agent.pid, signal.SIGKILL)  # the holder made it the leader of a group of its own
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
    async with context.connect(held=True) as link, context.thread(link) as thread:
        assert link.child
        await stall(context, thread)
        link.leaving = True
        await link.child.stdin.aclose()
        await _expect_nothing_left(context, link, "the end of input")
