"""Stopping a turn."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import attrs

from acptree.conformance.check import BEYOND, MUST, SHOULD, check
from acptree.conformance.checks.tools import expect_finished
from acptree.conformance.client.connection import expect_error, succeeded
from acptree.conformance.client.recording import Line
from acptree.conformance.client.sessions import CONTENT_UPDATES, Turn, said
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.fixtures.scenarios import chat_turn, running_job, streaming
from acptree.conformance.load import stretch
from acptree.conformance.model import Pause, Text
from acptree.conformance.verdicts import Failed, Skipped, blame, expect, need
from acptree.protocol.jsonrpc import errors

CANCEL = "prompt-turn#cancellation"


@attrs.frozen
class Stop:
    turn: Turn
    cancel: Line
    stopped: bool  # the model call or the command ended
    afterwards: list[Line]


async def _stop(turn: Turn, stops: Callable[[], Awaitable[bool]]) -> Stop:
    cancel = turn.thread.cancel()
    await turn.finish()
    stopped = await stops()
    await turn.thread.link.settle()
    return Stop(turn, cancel, stopped, turn.thread.heard(turn.end))


@scene
async def _while_streaming(context: CheckContext) -> tuple[Stop, Turn | Failed]:
    async def hangs_up() -> bool:
        calls = turn.cue.calls
        return await context.eventually(lambda: all(c.hung_up.is_set() for c in calls), context.limits.stop_seconds)

    following = context.chat()
    async with context.any_thread() as thread:
        turn = await streaming(context, thread)
        with blame("cancel.streaming"):
            stop = await _stop(turn, hangs_up)
        thread.cancel()
        await thread.link.settle()
        try:
            return stop, await thread.prompt(following).finish()
        except Failed as failure:
            return stop, failure


@scene
async def _while_running(context: CheckContext) -> Stop:
    context.tool("shell")
    async with context.any_thread() as thread:
        job = await running_job(context, thread)
        with blame("cancel.tool"):
            return await _stop(job.turn, lambda: job.stops(context))


@check("cancel.streaming", CANCEL, v1=MUST, v2=MUST)
async def while_streaming(context: CheckContext) -> None:
    """A turn cancelled while the model is answering ends with `cancelled`, not with an error."""
    stop, _ = await _while_streaming(context)
    need(context.scripted or stop.turn.stop_reason != "end_turn", "the real model may have finished first")
    stop.turn.expect_stop("cancelled", stop.cancel)


@check("cancel.stops-model", CANCEL, v1=SHOULD, v2=SHOULD)
async def stops_model(context: CheckContext) -> None:
    """Cancelling ends the call to the model."""
    context.need_model()
    stop, _ = await _while_streaming(context)
    expect(stop.stopped, f"The model call was still open after {context.limits.stop_seconds:g} s.", stop.cancel)


@check("cancel.next-prompt", CANCEL, v1=MUST, v2=MUST)
async def next_prompt(context: CheckContext) -> None:
    """After a cancel, and another while idle, the next prompt runs normally."""
    await chat_turn(context)
    stop, following = await _while_streaming(context)
    if isinstance(following, Failed):
        raise following
    following.expect_stop("end_turn", stop.cancel)


@check("cancel.tool", CANCEL, v1=MUST, v2=MUST)
async def while_running(context: CheckContext) -> None:
    """A turn cancelled while a command runs ends with `cancelled`."""
    stop = await _while_running(context)
    stop.turn.expect_stop("cancelled", stop.cancel)


@check("cancel.stops-tool", CANCEL, v1=SHOULD, v2=SHOULD)
async def stops_tool(context: CheckContext) -> None:
    """Cancelling ends the command that is running."""
    stop = await _while_running(context)
    need(not stop.turn.end.update.get("background"), "the agent moved the command to the background")
    expect(stop.stopped, f"The command was still running after {context.limits.stop_seconds:g} s.", stop.cancel)


@check("cancel.finishes-tool", "tool-calls#status", v2=SHOULD)
async def finishes_tool(context: CheckContext) -> None:
    """The tool call that a cancel interrupts gets a final status."""
    stop = await _while_running(context)
    need(not stop.turn.end.update.get("background"), "the agent moved the command to the background")
    expect_finished(stop.turn)


@check("cancel.then-prompt", CANCEL, v2=MUST)
async def then_prompt(context: CheckContext) -> None:
    """A prompt right behind a cancel is not cancelled by it, and starts only once the cancelled turn has ended."""
    words = "The next answer."
    cue = context.cue(words)
    async with context.thread() as thread:
        stopped = await streaming(context, thread)
        cancel = thread.cancel()
        following = thread.prompt(cue)
        with blame("cancel.streaming"):
            (await stopped.finish()).expect_stop("cancelled", cancel)
        succeeded(await thread.link.answer(following.request))
        answer = await thread.link.until(
            lambda line: line.session == thread.id and words in said([line], "agent"), "its answer", cancel
        )
    expect(
        answer.index > stopped.end.index, "The new turn began before the cancelled one had ended.", answer, stopped.end
    )


@check("cancel.last-word", CANCEL, v1=MUST, v2=MUST)
async def last_word(context: CheckContext) -> None:
    """The cancelled turn's message and tool updates all come before its end."""
    stops = [(await _while_streaming(context))[0]]
    with suppress(Failed, Skipped):
        stops.append(await _while_running(context))
    for stop in stops:
        late = [line for line in stop.afterwards if line.kind in CONTENT_UPDATES]
        if not stop.turn.end.update.get("background"):
            expect(not late, "The turn had ended, but its updates went on.", stop.cancel, stop.turn.end, *late)


@check("cancel.at-once", CANCEL, v1=BEYOND, v2=BEYOND)
async def at_once(context: CheckContext) -> None:
    """A cancel that follows its prompt without a pause still applies."""
    cue = context.cue([Pause(context.limits.stop_seconds * stretch()), Text("Not cancelled.")])
    async with context.any_thread() as thread:
        turn = thread.prompt(cue)
        cancel = thread.cancel()
        await turn.finish()
    if not (context.version == 2 and turn.end.code == errors.REQUEST_CANCELLED):
        turn.expect_stop("cancelled", cancel)


@check("cancel.held-prompt", CANCEL, v2=MUST)
async def held_prompt(context: CheckContext) -> None:
    """Cancelling answers a prompt that was being held with -32800."""
    context.need_model()
    async with context.any_thread() as thread:
        turn = await streaming(context, thread)
        held = thread.prompt(context.chat())
        await thread.link.settle()
        thread.cancel()
        answer = await thread.link.answer(held.request)
        with blame("cancel.streaming"):
            await turn.finish()
        need(not answer.ok or answer.index > turn.end.index, "the agent inserted the prompt at once")
    expect_error(answer, errors.REQUEST_CANCELLED)


@check("cancel.request", "cancellation", v1=MUST, v2=MUST)
async def cancel_request(context: CheckContext) -> None:
    """A request that $/cancel_request names still gets one response: its result, or -32800."""
    cue = context.cue([Text("Working."), Pause(0.3), Text(" Done.")])
    async with context.any_thread() as thread:
        turn = thread.prompt(cue)
        if context.version == 1:  # in v2 the response does not wait for the model
            await context.eventually(lambda: cue.calls or turn.over)
        withdrawal = thread.link.notify("$/cancel_request", {"requestId": turn.request.message["id"]})
        answer = await thread.link.answer(turn.request)
        await turn.finish()
        await thread.link.settle()
    answers = [line for line in thread.link.wire.heard(turn.request) if line.request is turn.request]
    expect(len(answers) == 1, "The request was answered more than once.", withdrawal, *answers)
    if not answer.ok:
        expect_error(answer, errors.REQUEST_CANCELLED)
