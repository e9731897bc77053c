"""Coming back to a session that had a mode chosen, a turn that failed, and a question open when its editor left."""

import shlex

import attrs

from acptree.conformance.check import BEYOND, MUST, SHOULD, check
from acptree.conformance.checks.config import current_mode, switch_mode
from acptree.conformance.checks.faults import REASON
from acptree.conformance.checks.permissions import guarded
from acptree.conformance.client.connection import succeeded
from acptree.conformance.client.recording import Line
from acptree.conformance.client.sessions import Thread, Turn, said
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.model import Fail
from acptree.conformance.verdicts import blame, expect, need

WITNESS = "ran-unapproved"


@attrs.frozen
class Return:
    thread: Thread  # as the second connection has it
    mode: str | None  # the mode that was chosen, if it is not the one that the session started in
    failed: Turn
    question: Line | None


@scene
async def _interrupted(context: CheckContext) -> Return:
    context.first.require("session", "load")
    context.need_model()
    profile = context.environment.profile
    question = None
    async with context.connect() as link:
        first = await context.open(link)
        with blame("prompts.text"):
            await first.say(context.chat())
        mode = await switch_mode(first, profile.asking_mode) if profile.asking_mode else None
        with blame("faults.model-refuses"):
            failed = await first.prompt(context.cue([Fail(400, REASON)])).finish()
        if context.version == 2 and "shell" in profile.tools:
            link.handlers.decisions[first.id] = "hold"
            with blame("permissions.allow"):
                turn = first.prompt(context.cue([guarded(context, f"touch {shlex.quote(str(first.cwd / WITNESS))}")]))
                first_line = await turn.until("a request for permission", "session/request_permission")
                question = first_line if first_line.method == "session/request_permission" else None
    link = await context.shared()
    link.handlers.decisions[first.id] = "hold"
    with blame("history.replay"):
        thread = await first.replay(link)
        succeeded(thread.opened)
    await link.settle()
    if any(line.state == "requires_action" for line in thread.heard()):
        await context.eventually(lambda: _questions(thread), context.limits.stop_seconds)
    await context.close(thread)
    return Return(thread, mode if mode != current_mode(first) else None, failed, question)


def _questions(thread: Thread) -> list[Line]:
    return [line for line in thread.heard() if line.method == "session/request_permission"]


@check("history.failed-turn", v1=BEYOND, v2=BEYOND)
async def failed_turn(context: CheckContext) -> None:
    """A turn that failed is replayed with its cause, not as a prompt that nobody answered."""
    back = await _interrupted(context)
    lines = back.thread.heard()
    need(back.failed.cue.key in said(lines, "user"), "the agent does not replay the prompt of a failed turn")
    told = any(REASON.encode() in line.raw for line in lines)
    expect(told, f"Expected the provider's words, {REASON!r}, in the replay.", back.thread.opened.request)


@check("history.mode", v1=BEYOND, v2=BEYOND)
async def mode(context: CheckContext) -> None:
    """A session that was switched to the mode that asks is still in it when a new connection opens it."""
    back = await _interrupted(context)
    chosen = need(back.mode, "the agent has no asking_mode other than the one it starts in")
    now = current_mode(back.thread)
    expect(now == chosen, f"Expected the mode {chosen!r}, but got {now!r}.", back.thread.opened)


@check("history.lost-question", "session-setup#current-state-synchronization", v2=SHOULD)
async def lost_question(context: CheckContext) -> None:
    """A request for permission that was open when the connection ended is asked again, or no longer waited for."""
    back = await _interrupted(context)
    need(back.question, "the agent did not ask for permission")
    waiting = [line for line in back.thread.opening if line.state == "requires_action"]
    expect(not waiting or _questions(back.thread), "The session waits for an answer that nobody can give.", *waiting)


@check("permissions.hang-up", "tool-calls#requesting-permission", v2=MUST)
async def hang_up(context: CheckContext) -> None:
    """A connection that ends during a request for permission is not taken for a yes."""
    back = await _interrupted(context)
    question = need(back.question, "the agent did not ask for permission")
    expect(not (back.thread.cwd / WITNESS).exists(), "The command ran without approval.", question)
