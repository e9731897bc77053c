"""A failing model, a slow or heavy-handed editor, and two threads at once."""

import secrets
import threading
from collections.abc import Iterator

import attrs
import trio

from acptree.conformance.check import BEYOND, SHOULD, check
from acptree.conformance.checks.tools import expect_finished
from acptree.conformance.client.sessions import TOOL_UPDATES, Thread, Turn
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.fixtures.scenarios import chat_turn
from acptree.conformance.model import Drop, Fail, Pause, Request, Step, Text
from acptree.conformance.verdicts import blame, expect, need

REASON = "The lighthouse is closed today"
LONG_ANSWER = [f"{n}: {secrets.token_hex(200)}\n" for n in range(1000)]


@scene
async def model_refuses_once(context: CheckContext) -> tuple[Turn, Turn]:
    cue = context.cue([Fail(400, REASON)])
    async with context.any_thread() as thread:
        with blame("faults.model-refuses"):
            failed = await thread.prompt(cue).finish()
        need(cue.calls, "the prompt did not reach the model")
        with blame("faults.recovers"):
            return failed, await thread.prompt(context.chat()).finish()


@check("faults.model-refuses", "prompt-turn#stop-reasons", v1=BEYOND, v2=SHOULD)
async def model_refuses(context: CheckContext) -> None:
    """A turn whose model call fails ends as a failure: an error response in v1, the stop reason `error` in v2."""
    (await model_refuses_once(context))[0].expect_stop("error")


@check("faults.names-cause", v1=BEYOND, v2=BEYOND)
async def names_cause(context: CheckContext) -> None:
    """The user is told what the provider said."""
    turn, _ = await model_refuses_once(context)
    told = REASON in turn.text or any(REASON.encode() in line.raw for line in [*turn.lines, turn.end])
    expect(told, f"Expected the provider's words, {REASON!r}, somewhere in the turn.", turn.request, turn.end)


@check("faults.recovers", v1=BEYOND, v2=BEYOND)
async def recovers(context: CheckContext) -> None:
    """After a failed turn, the next prompt runs normally."""
    (await model_refuses_once(context))[1].expect_stop("end_turn")


@scene
async def _stream_is_cut(context: CheckContext) -> Turn:
    def reply(request: Request) -> list[Step]:
        return [Text("The first half"), Pause(0.1), Drop()] if len(cue.calls) == 1 else [Text("The whole answer.")]

    cue = context.cue(reply)
    async with context.any_thread() as thread:
        with blame("faults.stream-cut"):
            turn = await thread.prompt(cue).finish()
    need(cue.calls, "the prompt did not reach the model")
    return turn


@check("faults.stream-cut", v1=BEYOND, v2=BEYOND)
async def stream_cut(context: CheckContext) -> None:
    """When the model's stream breaks mid-turn, the agent tries again or fails. It does not pass half an answer off."""
    turn = await _stream_is_cut(context)
    if "The whole answer." not in turn.text:
        turn.expect_stop("error")


@check("faults.finishes-tool", "prompt-lifecycle#failures", v2=SHOULD)
async def finishes_tool(context: CheckContext) -> None:
    """A tool call that was shown before the model's stream broke gets a final status."""
    call = context.tool("shell", COMMAND="true")
    cue = context.cue(lambda request: [call, Pause(0.1), Drop()] if len(cue.calls) == 1 else [Fail(400, REASON)])
    async with context.any_thread() as thread:
        with blame("faults.stream-cut"):
            turn = await thread.prompt(cue).finish()
    need(any(line.kind in TOOL_UPDATES for line in turn.lines), "the agent shows no tool call until it is complete")
    expect_finished(turn)


@check("faults.sent-once", v1=BEYOND, v2=BEYOND)
async def sent_once(context: CheckContext) -> None:
    """A prompt reaches the model once: one call for a plain answer, and one copy in the conversation on a retry."""
    context.need_model()
    plain = await chat_turn(context)
    retried = await _stream_is_cut(context)
    expect(len(plain.cue.calls) <= 1, f"One prompt made {len(plain.cue.calls)} model calls.", plain.request)
    for turn in (plain, retried):
        for call in turn.cue.calls:
            copies = sum(message.text.count(turn.cue.key) for message in call.messages if message.role == "user")
            expect(copies == 1, f"The model got the prompt {copies} times in one call.", turn.request)


async def stall(context: CheckContext, thread: Thread) -> Turn:
    """Start a turn with far more output than a pipe holds, and read none of it."""
    written = threading.Event()

    def reply(request: Request) -> Iterator[Step]:
        yield from map(Text, LONG_ANSWER)
        written.set()

    thread.link.abused = True
    thread.link.reading = trio.Event()
    turn = thread.prompt(context.cue(reply))
    await context.eventually(lambda: turn.cue.calls or thread.link.ended)
    await context.eventually(written.is_set, 2)
    await trio.sleep(0.5)  # there is no telling when the agent's writes begin to block
    return turn


@check("faults.slow-editor", v1=BEYOND, v2=BEYOND)
async def slow_editor(context: CheckContext) -> None:
    """An editor that stops reading for a while loses nothing."""
    context.need_model()
    async with context.connect() as link, context.thread(link) as thread:
        turn = await stall(context, thread)
        link.reading.set()
        (await turn.finish()).expect_stop("end_turn")
    sent = "".join(LONG_ANSWER).strip()
    expect(sent in turn.text, f"The model sent {len(sent)} characters, and {len(turn.text)} others arrived.", turn.end)


@check("faults.large-message", v1=BEYOND, v2=BEYOND)
async def large_message(context: CheckContext) -> None:
    """A message of 5 MB, the size of a screenshot, is read."""
    async with context.connect() as link:
        await link.settle()
        link.abused = True
        await link.ask("_acptree/ping", {"_meta": {"padding": "x" * 5_000_000}})


@attrs.frozen
class Pair:
    blocked: bool  # the second thread had to wait for the first
    kept: Turn
    cancelled: Turn


@scene
async def _two_threads(context: CheckContext) -> Pair:
    gate = threading.Event()
    cue = context.cue([Text("Apples, "), Pause(until=gate), Text("and more apples.")])
    async with context.any_thread() as one, context.any_thread() as two:
        kept = one.prompt(cue)
        need(await context.eventually(lambda: cue.calls), "the prompt did not reach the model")
        other = two.prompt(context.cue([Text("Pears."), Pause()]))
        blocked = not await context.eventually(lambda: other.cue.calls)
        two.cancel()
        await two.link.settle()
        gate.set()
        with blame("threads.apart"):
            return Pair(blocked, await kept.finish(), await other.finish())


@check("threads.at-once", v1=BEYOND, v2=BEYOND)
async def at_once(context: CheckContext) -> None:
    """Two threads work at the same time."""
    pair = await _two_threads(context)
    expect(not pair.blocked, "The second thread's prompt waited for the first's turn.", pair.cancelled.request)


@check("threads.apart", v1=BEYOND, v2=BEYOND)
async def apart(context: CheckContext) -> None:
    """Two threads share neither words nor a cancel."""
    pair = await _two_threads(context)
    kept = pair.kept
    other = pair.cancelled
    kept.expect_stop("end_turn")
    whole = "Apples, and more apples." in kept.text and "Pears" not in kept.text and "pples" not in other.text
    expect(whole, f"The threads show {kept.text!r} and {other.text!r}.", kept.request, other.request)
    expect(not other.cue.follows(kept.cue), "One thread's prompt reached the other's model.", other.request)
