"""v2's work that outlives a turn, and stopping one item of it."""

import attrs

from acptree.conformance.check import MUST, SHOULD, check
from acptree.conformance.client.connection import expect_error
from acptree.conformance.client.recording import Line, dig, objects
from acptree.conformance.client.sessions import Thread
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.fixtures.scenarios import Job, alive, running_job, streaming, unknown_id
from acptree.conformance.profile import Purpose
from acptree.conformance.verdicts import blame, expect, need
from acptree.protocol.jsonrpc import errors

BACKGROUND = "prompt-lifecycle#background-work"
CANCELLING = "tool-calls#cancelling-tool-calls"
ID_FIELDS = {"terminal": "terminalId", "tool_call": "toolCallId"}


def _listed(line: Line) -> set[tuple[str, str]]:
    items = (item for item in objects(line.update.get("background")) if item.get("type") in ID_FIELDS)
    return {(item["type"], str(item.get(ID_FIELDS[item["type"]]))) for item in items}


def _subject(line: Line) -> tuple[str, str] | None:
    kind = line.kind.removesuffix("_update")
    if line.kind.endswith("_update") and kind in ID_FIELDS:
        return kind, str(line.update.get(ID_FIELDS[kind]))
    return None


def _is_final(line: Line) -> bool:
    return (
        line.update.get("status") in ("completed", "failed", "cancelled") or line.update.get("exitStatus") is not None
    )


@attrs.frozen
class Work:
    lines: list[Line]
    survived_cancel: bool
    stopped_by_close: bool
    resumed: Thread


async def _start(context: CheckContext, thread: Thread) -> Job:
    job = await running_job(context, thread, "background")
    with blame("tools.turn-ends"):
        await job.turn.finish()
    need(_listed(job.turn.end), "the agent lists no background work")
    return job


@scene
async def _outlive(context: CheckContext) -> Work:
    context.tool("background")
    async with context.thread() as thread:
        job = await _start(context, thread)
        turn = await streaming(context, thread)
        thread.cancel()
        with blame("cancel.streaming"):
            await turn.finish()
        await thread.link.settle()
        survived = not await context.eventually(lambda: not alive(job.process), 0.5)
        with blame("history.active"):
            resumed = await thread.reopen(thread.link)
    return Work(thread.heard(before=resumed.opened.request), survived, await job.stops(context), resumed)


@check("background.listed", BACKGROUND, v2=MUST)
async def listed(context: CheckContext) -> None:
    """Once `background` is used it is on every state update. An item is announced first, and finished last."""
    announced = set()
    finished = set()
    previous: Line | None = None
    for line in (await _outlive(context)).lines:
        announced.add(_subject(line))
        if _is_final(line):
            finished.add(_subject(line))
        if line.state and (previous or _listed(line)):
            expect("background" in line.update, "A state update leaves `background` out.", previous, line)
            expect(_listed(line) <= announced, "An item was listed before it was announced.", line)
            dropped = _listed(previous) - _listed(line) if previous else set()
            expect(dropped <= finished, "An item was dropped before it had finished.", previous, line)
            previous = line


@check("background.listed-once", BACKGROUND, v2=MUST)
async def listed_once(context: CheckContext) -> None:
    """One command is one item in the list, not both a terminal and a tool call."""
    for line in (await _outlive(context)).lines:
        expect(len(objects(line.update.get("background"))) <= 1, "One command is listed twice.", line)


@check("background.on-resume", "session-setup#current-state-synchronization", v2=MUST)
async def on_resume(context: CheckContext) -> None:
    """The state that a resume gives lists the background work, each item of which it has announced again."""
    work = await _outlive(context)
    lines = work.resumed.opening
    need(work.survived_cancel, "the command had already ended")
    state = need([line for line in lines if line.state], "the resume gave no state")[-1]
    expect(_listed(state), "The command still runs, and is not listed.", work.resumed.opened.request, state)
    announced = {_subject(line) for line in lines if line.index < state.index}
    expect(
        _listed(state) <= announced, "An item was listed before it was announced.", work.resumed.opened.request, state
    )


@check("background.survives-cancel", BACKGROUND, v2=MUST)
async def survives_cancel(context: CheckContext) -> None:
    """session/cancel spares background work."""
    expect((await _outlive(context)).survived_cancel, "Cancelling a later turn ended the background command.")


@check("background.ends-with-close", BACKGROUND, v2=MUST)
async def ends_with_close(context: CheckContext) -> None:
    """session/close stops background work."""
    work = await _outlive(context)
    need(work.survived_cancel, "the command had already ended")
    expect(work.stopped_by_close, f"The background command still ran {context.limits.stop_seconds:g} s after close.")


@attrs.frozen
class Stop:
    thread: Thread
    item: tuple[str, str]
    refusals: list[Line]  # the answers to cancelling it again, and to cancelling an item that never existed
    end: Line
    was_listed: bool


@scene
async def _stop_one(context: CheckContext) -> Stop:
    purpose: Purpose = "background" if "background" in context.environment.profile.tools else "shell"
    context.tool(purpose)
    async with context.thread() as thread:
        if purpose == "background":
            job = await _start(context, thread)
        else:
            job = await running_job(context, thread)
        await thread.link.settle()
        offers = [item for item, line in _offers(thread).items() if _offers_cancel(line) and not _is_final(line)]
        item = need(offers, "nothing advertised `cancel`")[0]
        kind, id = item
        with blame("background.cancel-one"):
            answer = await thread.call(f"{kind}/cancel", **{ID_FIELDS[kind]: id})
            expect(await job.stops(context), "The command went on running.", answer.request, answer)
            end = await thread.link.until(
                lambda line: _subject(line) == item and _is_final(line), "its end", job.turn.request
            )
        was_listed = purpose == "background" and item in _listed(job.turn.end)
        await context.eventually(lambda: not was_listed or _without(thread, item, end), context.limits.stop_seconds)
        with blame("background.cancel-unknown"):
            refusals = [await thread.ask(f"{kind}/cancel", **{ID_FIELDS[kind]: each}) for each in (id, unknown_id())]
    return Stop(thread, item, refusals, end, was_listed)


def _offers(thread: Thread) -> dict[tuple[str, str], Line]:
    """Return, for each tool call and terminal, the latest update that gives its capabilities or ends it."""
    latest = {}
    for line in thread.heard():
        item = _subject(line)
        if item and ("capabilities" in line.update or _is_final(line)):
            latest[item] = line
    return latest


def _offers_cancel(line: Line) -> bool:
    return dig(line.update, "capabilities", "cancel") is not None


def _without(thread: Thread, item: tuple[str, str], after: Line, before: Line | None = None) -> list[Line]:
    return [line for line in thread.heard(after, before) if line.state and item not in _listed(line)]


@check("background.cancel-one", CANCELLING, v2=MUST)
async def cancel_one(context: CheckContext) -> None:
    """A tool call or terminal that advertises `cancel` can be stopped by itself, and is then reported as over."""
    await _stop_one(context)


@check("background.cancel-lapses", CANCELLING, v2=SHOULD)
async def cancel_lapses(context: CheckContext) -> None:
    """A tool call or terminal that is over no longer advertises `cancel`."""
    stop = await _stop_one(context)
    last = [line for line in stop.thread.heard() if _subject(line) == stop.item and "capabilities" in line.update][-1]
    expect(not _offers_cancel(last), "It is over, and still advertises `cancel`.", last, stop.end)


@check("background.cancel-unknown", CANCELLING, v2=SHOULD)
async def cancel_unknown(context: CheckContext) -> None:
    """Cancelling a tool call or terminal that is over, or that there never was, gets -32602."""
    for refusal in (await _stop_one(context)).refusals:
        expect_error(refusal, errors.INVALID_PARAMS)


@check("background.list-updated", BACKGROUND, v2=SHOULD)
async def list_updated(context: CheckContext) -> None:
    """When background work ends, the state is sent again with the shorter list."""
    stop = await _stop_one(context)
    need(stop.was_listed, "the agent lists no background work")
    expect(_without(stop.thread, stop.item, stop.end, stop.refusals[0]), "The list was not sent again.", stop.end)
