"""Start-up time and memory. The limits are the profile's."""

from contextlib import suppress

import psutil

from acptree.conformance.check import BEYOND, check
from acptree.conformance.fixtures.context import CheckContext
from acptree.conformance.load import stretch
from acptree.conformance.verdicts import blame, expect


@check("footprint.start-up", v1=BEYOND, v2=BEYOND, phase="alone")
async def start_up(context: CheckContext) -> str:
    """The agent answers initialize soon after it is started."""
    context.need_stdio()
    link = context.first
    assert link.child
    seconds = link.hello.at - link.child.spawned.started
    limit = context.limits.start_seconds
    expect(seconds <= limit * stretch(), f"Expected an answer within {limit:g} s, but it took {seconds:.1f} s.")
    return f"{seconds:.2f} s"


@check("footprint.memory", v1=BEYOND, v2=BEYOND, phase="alone")
async def memory(context: CheckContext) -> str:
    """With one thread open, the agent and its children hold a modest amount of memory."""
    context.need_stdio()
    async with context.any_thread() as thread:
        if context.scripted:
            with blame("prompts.text"):
                await thread.say(context.chat())
        assert thread.link.child
        agent = psutil.Process(thread.link.child.actor.pid)
        size = 0
        for process in (agent, *agent.children(recursive=True)):
            with suppress(psutil.Error):
                size += process.memory_info().rss
    mib = size / (1 << 20)
    limit = context.limits.memory_mib
    expect(mib <= limit, f"Expected at most {limit:g} MiB resident, but it holds {mib:.0f} MiB.")
    return f"{mib:.0f} MiB"
