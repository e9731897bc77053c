"""Closing sessions."""

import attrs

from acptree.conformance.check import MUST, SHOULD, check
from acptree.conformance.checks.errors import expect_not_found
from acptree.conformance.client.connection import expect_error, succeeded
from acptree.conformance.client.recording import Line
from acptree.conformance.client.sessions import Turn, said
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.fixtures.scenarios import streaming, tour, unknown_id
from acptree.conformance.verdicts import blame, expect, need
from acptree.protocol.jsonrpc import errors

CLOSE = "session-setup#closing-active-sessions"


@attrs.frozen
class Closing:
    turn: Turn
    answer: Line
    afterwards: list[Line]
    late_prompt: Line | None
    held: Turn | None


@scene
async def _close_at_work(context: CheckContext) -> Closing:
    context.first.require("session", "close")
    context.need_model()
    async with context.thread() as thread:
        turn = await streaming(context, thread)
        held = thread.prompt(context.chat()) if context.version == 2 else None
        await thread.link.settle()
        with blame("close.cancels"):
            answer = await thread.call("session/close")
            await turn.finish()
        await context.eventually(turn.cue.calls[-1].hung_up.is_set, context.limits.stop_seconds)
        await thread.link.settle()
        afterwards = thread.heard(answer)
        late = None
        if context.version == 2:
            with blame("close.deactivates"):
                late = await thread.link.answer(thread.prompt(context.chat()).request)
        return Closing(turn, answer, afterwards, late, held)


@check("close.idle", CLOSE, v1=MUST, v2=MUST)
async def idle(context: CheckContext) -> None:
    """session/close, if advertised, succeeds on an idle session."""
    context.first.require("session", "close")
    thread = (await tour(context)).thread
    closes = [line for line in thread.link.wire.lines if line.method == "session/close" and line.session == thread.id]
    succeeded(await thread.link.answer(need(closes, "the connection did not get that far")[0]))


@check("close.unknown", CLOSE, v1=SHOULD, v2=SHOULD)
async def unknown(context: CheckContext) -> None:
    """Closing a session that does not exist succeeds or, as v1 has also allowed, gets -32002."""
    link = await context.probing()
    link.require("session", "close")
    answer = await link.ask("session/close", {"sessionId": unknown_id()})
    if (context.version, answer.code) != (1, errors.NOT_FOUND):
        succeeded(answer)


@check("close.cancels", CLOSE, v1=MUST, v2=MUST)
async def cancels(context: CheckContext) -> None:
    """Closing a session cancels its turn, as session/cancel would."""
    closing = await _close_at_work(context)
    closing.turn.expect_stop("cancelled", closing.answer)


@check("close.last-word", CLOSE, v2=MUST)
async def last_word(context: CheckContext) -> None:
    """The turn's last updates and its idle state come before the response to close, and nothing comes after."""
    closing = await _close_at_work(context)
    expect(not closing.afterwards, "The session went on after close was answered.", closing.answer, *closing.afterwards)


@check("close.held-prompt", CLOSE, v2=MUST)
async def held_prompt(context: CheckContext) -> None:
    """Closing answers a prompt that was being held with -32800."""
    closing = await _close_at_work(context)
    held = need(closing.held, "no prompt was sent")
    answer = await held.thread.link.answer(held.request)
    need(
        not answer.ok or held.cue.key not in said(held.thread.heard(), "user"), "the agent inserted the prompt at once"
    )
    expect_error(answer, errors.REQUEST_CANCELLED)


@check("close.deactivates", "error#unknown-sessions", v2=MUST)
async def deactivates(context: CheckContext) -> None:
    """A prompt for a closed session gets -32002."""
    closing = await _close_at_work(context)
    expect_not_found(need(closing.late_prompt, "no prompt was sent"), closing.turn.thread.id)
