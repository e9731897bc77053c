"""Coming back to a session from a new connection, which on stdio is a new process."""

import itertools
import threading
from collections.abc import Iterator
from typing import Any

import attrs

from acptree.conformance.check import BEYOND, MUST, SHOULD, check
from acptree.conformance.checks.state import expect_same_message
from acptree.conformance.client.connection import expect_error, succeeded
from acptree.conformance.client.recording import Line
from acptree.conformance.client.sessions import CONTENT_UPDATES, Thread, Turn, conversation, said
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.fixtures.model_script import Cue
from acptree.conformance.model import Pause, Request, Step, Text
from acptree.conformance.verdicts import blame, expect, need
from acptree.protocol.jsonrpc import errors

LOAD = "session-setup#loading-sessions"
RESUME = "session-setup#resuming-sessions"
KEY = "the-first-prompt"
FIRST_ANSWER = "Café 中文,\nin two lines."


@attrs.frozen
class Past:
    thread: Thread
    turns: list[Turn]


@attrs.frozen
class Return:
    past: Past
    answer: Line
    replay: list[Line]
    late: list[Line]  # what came between the response and the next request
    retry: Turn | None
    next_cue: Cue | None


async def _past(context: CheckContext) -> Past:
    """Hold a conversation on a new connection, and end that connection."""
    cues = [context.chat(FIRST_ANSWER)]
    if "shell" in context.environment.profile.tools:
        cues.append(context.cue([Text("Looking."), context.tool("shell", COMMAND="echo output")], "Found it."))
    async with context.connect() as link, context.thread(link, keep=True) as thread:
        with blame("prompts.text"):
            key: dict[str, Any] = {"idempotencyKey": KEY} if context.version == 2 else {}
            turns = [await thread.say(cues[0], **key)]
            for cue in cues[1:]:
                turns.append(await thread.say(cue))
            return Past(thread, turns)


@scene
async def returns(context: CheckContext) -> dict[str, Any]:
    link = await context.shared()
    replays = link.offers("session", "load")
    need(replays or link.offers("session", "resume"), "the agent advertises neither load nor resume")
    past = await _past(context)
    evidence: dict[str, Any] = {}
    if context.version == 2:
        cursors = ({"type": "_nowhere"}, {"type": 7})
        with blame("history.bad-cursor"):
            evidence["bad cursors"] = [(await past.thread.reopen(link, replayFrom=each)).opened for each in cursors]
    if link.offers("session", "resume"):
        more_roots = link.offers("session", "additionalDirectories") and not context.environment.target.cwd
        roots: dict[str, Any] = {"additionalDirectories": [str(context.environment.folder())]} if more_roots else {}
        with blame("history.resume"):
            thread = await past.thread.reopen(link, **roots)
            evidence["resumed"] = thread
        await link.settle()
        await context.close(thread)
    if replays:
        with blame("history.replay"):
            thread = await past.thread.replay(link)
        evidence["replayed"] = await _carry_on(context, past, thread)
        await context.close(thread)
    await context.forget(thread)
    return evidence


async def _carry_on(context: CheckContext, past: Past, thread: Thread) -> Return:
    await thread.link.settle()
    replay = thread.opening
    late = thread.heard(thread.opened)
    retry = None
    cue = None
    if thread.opened.ok and context.scripted:
        with blame("history.context"):
            cue = context.cue("Still here.")
            await thread.say(cue)
    if thread.opened.ok and context.version == 2:
        retry = thread.prompt(past.turns[0].cue, idempotencyKey=KEY)
        with blame("history.retry-key"):
            await thread.link.answer(retry.request)
    return Return(past, thread.opened, replay, late, retry, cue)


async def replayed(context: CheckContext) -> Return:
    context.first.require("session", "load")
    back: Return = (await returns(context))["replayed"]
    with blame("history.replay"):
        succeeded(back.answer)
    return back


@check("history.replay", LOAD, v1=MUST, v2=MUST)
async def replay(context: CheckContext) -> None:
    """Loading a session, or in v2 resuming it from the start, replays the whole conversation before the response."""
    back = await replayed(context)
    late = [line for line in back.late if line.kind in CONTENT_UPDATES]
    for turn in back.past.turns:
        told = turn.cue.key in said(back.replay, "user") and bool(said(back.replay, "agent"))
        detail = "came after the response" if late else "was not replayed"
        expect(told, f"Part of the conversation {detail}.", back.answer.request, back.answer, *late[:2])
    overdue = [line for line in late if line.kind.startswith("user_") or said([line], "agent") in ("Found it.",)]
    expect(not overdue, "Part of the conversation came after the response.", back.answer, *overdue)


@check("history.faithful", LOAD, v1=BEYOND, v2=BEYOND)
async def faithful(context: CheckContext) -> None:
    """The replay has what was said, each thing once and in order, with tool calls in their places."""
    context.need_model()
    back = await replayed(context)
    wanted = [back.past.turns[0].cue.prompt, FIRST_ANSWER]
    for turn in back.past.turns[1:]:
        wanted += [turn.cue.prompt, "Looking.", "(a tool call)", "Found it."]
    shown = [
        "(a tool call)" if role == "tool" else text.strip() for role, text in conversation(back.replay + back.late)
    ]
    for spoken, again in itertools.zip_longest(wanted, shown, fillvalue=""):
        detail = f"Where the conversation had {spoken!r:.100}, the replay has {again!r:.100}."
        expect(spoken == again, detail, back.answer.request)


@check("history.context", LOAD, v1=SHOULD, v2=SHOULD)
async def context(context: CheckContext) -> None:
    """After that, the session goes on as if it had never been interrupted: the model gets the earlier turns."""
    context.need_model()
    back = await replayed(context)
    cue = need(back.next_cue, "no prompt was sent")
    expect(cue.follows(back.past.turns[0].cue), "The model did not get the earlier conversation.", back.answer.request)


@check("history.no-notices", "prompt-turn#session-notices", v1=SHOULD, v2=SHOULD)
async def no_notices(context: CheckContext) -> None:
    """A notice is live only, and is not replayed."""
    back = await replayed(context)
    live = [line.update for turn in back.past.turns for line in turn.lines if line.kind == "notice"]
    need(live, "the agent sent no notice during the conversation")
    # A notice before or after the history may be news about this very connection.
    content = [line.index for line in back.replay if line.kind in CONTENT_UPDATES] or [0]
    again = [line for line in back.replay if line.update in live and content[0] < line.index < content[-1]]
    expect(not again, "A notice was replayed.", *again)


@check("history.resume", RESUME, v1=MUST, v2=MUST)
async def resume(context: CheckContext) -> None:
    """Resuming without replayFrom succeeds, and replays nothing."""
    context.first.require("session", "resume")
    thread: Thread = (await returns(context))["resumed"]
    answer = succeeded(thread.opened)
    lines = [
        line for line in thread.heard(answer.request, answer) if line.kind in (*CONTENT_UPDATES, "replay_complete")
    ]
    expect(not lines, "Expected no history.", answer.request, *lines)


def _expect_closing_order(lines: list[Line], answer: Line) -> None:
    marks = [line for line in lines if line.kind == "replay_complete"]
    expect(len(marks) == 1, f"Expected one replay_complete before the response, but got {len(marks)}.", *marks, answer)
    late = [line for line in lines if line.kind in CONTENT_UPDATES and line.index > marks[0].index]
    expect(not late, "History came after replay_complete.", *marks, *late)


@check("history.replay-complete", "session-setup#replay-complete", v2=MUST)
async def replay_complete(context: CheckContext) -> None:
    """One replay_complete follows the history and comes before the response."""
    back = await replayed(context)
    _expect_closing_order(back.replay, back.answer)


@scene
async def _resume_at_once(context: CheckContext) -> Thread:
    async with context.thread() as thread:
        with blame("history.active"):
            return await thread.replay(thread.link)


@check("history.active", "session-setup#session-lifecycle", v2=SHOULD)
async def active(context: CheckContext) -> None:
    """A session that is active can be resumed, even before its first prompt."""
    succeeded((await _resume_at_once(context)).opened)


@check("history.empty-replay", "session-setup#replay-complete", v2=MUST)
async def empty_replay(context: CheckContext) -> None:
    """replay_complete is sent even when there is no history."""
    thread = await _resume_at_once(context)
    need(thread.opened.ok, f"a session without history cannot be resumed: {thread.opened.outcome}")
    _expect_closing_order(thread.opening, thread.opened)


@check("history.live-waits", "session-setup#replay-complete", v2=MUST)
async def live_waits(context: CheckContext) -> None:
    """When a session is resumed at work, its live updates wait until the history has been replayed."""
    resumed = threading.Event()

    def ticks(_: Request) -> Iterator[Step]:
        while not resumed.is_set():
            yield from (Text("tick "), Pause(0.005))

    first = context.cue("The first answer.")
    second = context.cue(ticks)
    async with context.thread() as thread:
        try:
            with blame("prompts.text"):
                await thread.say(first)
                await thread.prompt(second).until("the first words", "agent_message_chunk")
            answer = (await thread.replay(thread.link)).opened
        finally:
            resumed.set()
    need(answer.ok, f"a session at work cannot be resumed: {answer.outcome}")
    lines = thread.heard(answer.request, answer)
    earlier = [line for line in lines if first.key in said([line], "user") or "first" in said([line], "agent")]
    need(len(earlier) > 1, "the agent did not replay the earlier turn")
    live = [line for line in thread.heard(earlier[0], earlier[-1]) if "tick" in said([line], "agent")]
    expect(not live, "A live update came in the middle of the history.", earlier[0], *live[:1], earlier[-1])


@check("history.state", RESUME, v2=MUST)
async def state(context: CheckContext) -> None:
    """Every resume reports the session's state before its response, and after the replay if there is one."""
    back = await replayed(context)
    plain: Thread = (await returns(context))["resumed"]
    for lines, answer in (back.replay, back.answer), (plain.opening, plain.opened):
        kinds = [line.kind for line in lines if line.kind in ("replay_complete", "state_update")]
        expect(not answer.ok or kinds[-1:] == ["state_update"], "Expected a state_update.", answer.request, answer)


@check("history.message-ids", RESUME, v2=MUST)
async def message_ids(context: CheckContext) -> None:
    """A replayed user message keeps the id that its prompt was answered with."""
    back = await replayed(context)
    users = need([line for line in back.replay if line.kind.startswith("user_message")], "no message was replayed")
    for turn in back.past.turns:
        kept = any(line.update.get("messageId") == turn.message_id for line in users)
        expect(kept, f"No replayed message has the id {turn.message_id!r}.", turn.request.answer, *users)


@check("history.bad-cursor", RESUME, v2=MUST)
async def bad_cursor(context: CheckContext) -> None:
    """A replayFrom that is malformed, or of an unknown type, gets -32602."""
    for answer in (await returns(context))["bad cursors"]:
        expect_error(answer, errors.INVALID_PARAMS)


@check("history.retry-key", "prompt-lifecycle#retrying-a-prompt", v2=MUST)
async def retry_key(context: CheckContext) -> None:
    """An idempotencyKey lasts as long as its message, across connections and restarts."""
    back = await replayed(context)
    first = back.past.turns[0]
    retry = need(back.retry, "no prompt was sent")
    need(first.cue.key in said(back.replay, "user"), "the agent did not retain the message")
    expect_same_message(first, retry)
