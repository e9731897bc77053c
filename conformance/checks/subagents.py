"""Subagents, as far as the agent shows them as child sessions."""

import shlex
import threading
from typing import Any

import attrs

from acptree.conformance.check import MUST, SHOULD, check
from acptree.conformance.checks.config import switch_mode
from acptree.conformance.checks.permissions import approvals, expect_withdrawn_by_close, guarded
from acptree.conformance.client.connection import expect_error, succeeded
from acptree.conformance.client.recording import Line, dig, objects
from acptree.conformance.client.sessions import Thread, Turn, choices, said
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.fixtures.model_script import Cue
from acptree.conformance.fixtures.scenarios import heard
from acptree.conformance.model import Fail, Pause, Reply, Text
from acptree.conformance.verdicts import Steps, blame, expect, need
from acptree.protocol.jsonrpc import errors

CANCELLATION = "subagents#cancellation"
CHILD_WORDS = "The child's own words."


@check("subagents.announced", "subagents#announcing-a-child-session", v1=MUST, v2=MUST, phase="last")
async def announced(context: CheckContext) -> None:
    """A subagent is announced on its parent before any traffic or reference names it, and again after a resume."""
    await heard(context, lambda line: line.kind == "subagent_update", "subagent updates")
    for link in context.links:
        children = {str(line.update.get("sessionId")) for line in link.wire.heard() if line.kind == "subagent_update"}
        parents: dict[str, Any] = {}
        for line in link.wire.lines:
            if line.method in ("session/load", "session/resume"):
                parents = {child: parent for child, parent in parents.items() if parent != line.session}
            elif line.kind == "subagent_update":
                parent = parents.setdefault(str(line.update.get("sessionId")), line.session)
                expect(
                    parent == line.session != line.update.get("sessionId"),
                    "A subagent has two parents, or is its own.",
                    line,
                )
            if not line.outgoing:
                early = (children & line.named_sessions) - parents.keys()
                expect(not early, "A subagent was named before it was announced.", line)


@attrs.frozen
class Delegation:
    turn: Turn
    task: Cue
    child: Thread
    also: list[Line] = attrs.Factory(list)  # further lines that the step keeps as evidence

    def mirrored(self, field: str) -> list[Any]:
        """Return each value of a field that the parent's updates have given for the child."""
        updates = (line.update for line in self.turn.thread.heard(self.turn.request) if line.kind == "subagent_update")
        return [update[field] for update in updates if update.get("sessionId") == self.child.id and update.get(field)]

    @property
    def states(self) -> list[Any]:
        return [*self.mirrored("state"), *(line.update for line in self.child.heard() if line.state)]

    @property
    def stop_reasons(self) -> list[Any]:
        return [state.get("stopReason") for state in self.states if state.get("state") == "idle"]


async def _delegate(context: CheckContext, thread: Thread, *replies: Reply) -> Delegation:
    """Have the model start a subagent. Return once the child has been announced, and has called the model."""
    task = context.cue(*replies)
    turn = thread.prompt(context.cue([context.tool("subagent", TEXT=task.prompt)]))
    first = await turn.until("a subagent", "subagent_update")
    need(first.kind == "subagent_update", "the agent does not show its subagents as sessions")
    need(
        await context.eventually(lambda: task.calls or turn.over) and task.calls, "the subagent did not call the model"
    )
    await thread.link.settle()
    latest = [line for line in thread.heard(turn.request) if line.kind == "subagent_update"][-1]
    return Delegation(turn, task, Thread(thread.link, latest.update["sessionId"], thread.cwd, latest))


@scene
async def _delegations(context: CheckContext) -> Steps[Delegation]:
    context.tool("subagent")
    steps = Steps[Delegation]()
    async with context.connect() as link, context.thread(link) as thread:
        with steps.until_one_fails():
            with blame("tools.turn-ends"):
                plain = await _delegate(context, thread, CHILD_WORDS)
                await plain.turn.finish()
            await link.settle()
            steps["plain"] = plain
            with blame("subagents.cancel"):
                steps["cancel"] = await _cancel_child(context, thread)
            with blame("subagents.cancel-parent"):
                steps["cancel parent"] = await _cancel_parent(context, thread)
            with blame("subagents.failure"):
                steps["failure"] = await _delegate(context, thread, [Fail(400)])
                await steps["failure"].turn.finish()
            link.abused = True
            with blame("subagents.restricted"):
                plain.also.append(await link.answer(plain.child.prompt(context.chat()).request))
                plain.also.append(await link.ask("session/list", {}))
            steps["restricted"] = plain
            with blame("subagents.asks"):
                steps["asks"] = await _ask_and_close(context, thread)
            if context.version == 2:
                with blame("history.replay"):
                    again = await thread.replay(link)
                steps["replay"] = attrs.evolve(
                    plain, also=[*link.wire.heard(again.opened.request, again.opened), succeeded(again.opened)]
                )
    return steps


async def _cancel_child(context: CheckContext, thread: Thread) -> Delegation:
    work = await _delegate(context, thread, [Text("Starting."), Pause()])
    if dig((work.mirrored("capabilities") or [None])[-1], "cancel") is None:
        thread.cancel()
    else:
        work.also.append(work.child.cancel())
        if not await context.eventually(lambda: work.stop_reasons, context.limits.stop_seconds):
            thread.cancel()
    await work.turn.finish()
    return work


async def _cancel_parent(context: CheckContext, thread: Thread) -> Delegation:
    work = await _delegate(context, thread, [Text("Starting."), Pause()])
    work.also.append(thread.cancel())
    await work.turn.finish()
    await context.eventually(lambda: work.stop_reasons, context.limits.stop_seconds)
    return attrs.evolve(work, also=work.also if work.stop_reasons else [])


async def _ask_and_close(context: CheckContext, thread: Thread) -> Delegation:
    """Have the child ask to run a command, and close the parent while that request waits for the user."""
    link = thread.link
    witness = thread.cwd / "ran-by-the-child"
    mode = context.environment.profile.asking_mode
    if mode:
        await switch_mode(thread, mode)
    go = threading.Event()
    work = await _delegate(
        context,
        thread,
        [Pause(until=go), guarded(context, f"touch {shlex.quote(str(witness))}")],
    )
    link.handlers.usual = "hold"
    go.set()

    def questions() -> list[Line]:
        return [
            line
            for line in link.wire.heard(work.child.opened)
            if line.method == "session/request_permission" and not line.answer
        ]

    await context.eventually(lambda: questions() or work.turn.over)
    work.also.extend(questions()[:1])
    await link.settle()
    await context.close(thread)
    return work


@check("subagents.own-session", "subagents#what-the-agent-exposes", v1=MUST, v2=MUST)
async def own_session(context: CheckContext) -> None:
    """What a subagent says comes under its own session id, not as its parent's message."""
    work = (await _delegations(context))["plain"]
    own = CHILD_WORDS in said(work.child.heard(), "agent")
    need(own or CHILD_WORDS in work.turn.text, "the agent does not show what its subagents say")
    expect(own, "The child's words came only as the parent's.", work.child.opened, work.turn.end)


@check("subagents.task", "subagents#messages-from-a-parent-to-a-child", v1=SHOULD, v2=SHOULD)
async def task(context: CheckContext) -> None:
    """A subagent's task is a session_message from its parent, not a message from the user."""
    work = (await _delegations(context))["plain"]
    lines = work.child.heard()
    expect(work.task.key not in said(lines, "user"), "The task is shown as the user's message.", *lines[:2])
    sent = any(line.update.get("senderSessionId") == work.turn.thread.id for line in lines)
    expect(sent, "Expected a session_message whose sender is the parent.", work.child.opened, *lines[:2])


@check("subagents.states", "subagents#work-state", v1=MUST, v2=MUST)
async def states(context: CheckContext) -> None:
    """A subagent's work is reported as running, and then as idle."""
    work = (await _delegations(context))["plain"]
    names = {state.get("state") for state in work.states}
    expect(names >= {"running", "idle"}, "Expected running and idle.", work.child.opened, work.turn.end)


@check("subagents.waiting", "subagents#work-state", v1=SHOULD, v2=SHOULD)
async def waiting(context: CheckContext) -> None:
    """A subagent that waits for an approval is reported as requires_action."""
    work = (await _delegations(context))["asks"]
    [request] = need(work.also, "the agent did not ask for permission")
    expect(any(state.get("state") == "requires_action" for state in work.states), "Expected requires_action.", request)


@check("subagents.mirrored", "subagents#work-state", v2=SHOULD)
async def mirrored(context: CheckContext) -> None:
    """Each state of a subagent is also reported on its parent."""
    work = (await _delegations(context))["plain"]
    own = need([line for line in work.child.heard() if line.state], "the agent reports no state of its subagents")
    told = [state.get("state") for state in work.mirrored("state")]
    missing = [line for line in own if line.state not in told]
    expect(not missing, "The parent was not told of this state.", *missing)


@check("subagents.failure", "schema#errorstopreason", v1=SHOULD, v2=SHOULD)
async def failure(context: CheckContext) -> None:
    """The state of a subagent that failed has the error in it."""
    work = (await _delegations(context))["failure"]
    failed = [state for state in work.mirrored("state") if state.get("stopReason") == "error"]
    need(failed, "the agent does not end a failed subagent with `error`")
    expect(failed[-1].get("error"), "Expected an `error` beside the stop reason.", work.child.opened, work.turn.end)


@check("subagents.cancel", CANCELLATION, v1=MUST, v2=MUST)
async def cancel(context: CheckContext) -> None:
    """A subagent that advertises `cancel` can be cancelled by itself, and its parent's turn goes on."""
    work = (await _delegations(context))["cancel"]
    [sent] = need(work.also, "nothing advertised `cancel`")
    expect("cancelled" in work.stop_reasons, "Expected the child to end as cancelled.", sent, work.turn.end)
    expect(work.turn.stop_reason != "cancelled", "The parent's turn did not go on.", sent, work.turn.end)


@check("subagents.cancel-parent", CANCELLATION, v1=SHOULD, v2=SHOULD)
async def cancel_parent(context: CheckContext) -> None:
    """Cancelling a turn ends the subagent that it was waiting for."""
    work = (await _delegations(context))["cancel parent"]
    need(work.child.id not in work.turn.end.named_sessions, "the agent moved the subagent to the background")
    expect(work.also, "The child was never reported as idle.", work.child.opened, work.turn.end)


@check("subagents.restricted", "subagents#restricted-methods", v1=SHOULD, v2=SHOULD)
async def restricted(context: CheckContext) -> None:
    """A prompt for a subagent gets -32602, its options offer no other values, and session/list leaves it out."""
    work = (await _delegations(context))["restricted"]
    refusal, listing = work.also
    expect_error(refusal, errors.INVALID_PARAMS)
    listed = [entry.get("sessionId") for entry in objects(dig(listing.result, "sessions"))]
    expect(work.child.id not in listed, "The subagent is listed as a session.", listing)
    for line in work.child.heard():
        fixed = all(len(choices(option)) <= 1 for option in objects(line.update.get("configOptions")))
        expect(fixed, "An option of the subagent offers values that cannot be chosen.", line)


@check("subagents.asks", "subagents#what-the-agent-exposes", v1=MUST, v2=MUST)
async def asks(context: CheckContext) -> None:
    """A subagent asks for permission where its parent would, and under its own session id."""
    work = (await _delegations(context))["asks"]
    parents_own = (await approvals(context))["allow"].request
    expect(not (work.child.cwd / "ran-by-the-child").exists(), "The child's command ran unasked.", parents_own)
    [request] = need(work.also, "the agent did not ask for permission")
    expect(request.session == work.child.id, "The request does not name the child.", work.child.opened, request)


@check("subagents.withdrawn", "subagents#closing-the-parent", v2=MUST)
async def withdrawn(context: CheckContext) -> None:
    """Closing a session takes back the open requests of its subagents with $/cancel_request, before the response."""
    work = (await _delegations(context))["asks"]
    [request] = need(work.also, "the agent did not ask for permission")
    expect_withdrawn_by_close(work.turn.thread, request)


@check("subagents.replay-complete", "subagents#replayed-child-history", v2=MUST)
async def replay_complete(context: CheckContext) -> None:
    """Each subagent that a replay announces gets one replay_complete of its own, with no state before that."""
    *lines, answer = (await _delegations(context))["replay"].also
    children = {str(line.update.get("sessionId")): line for line in lines if line.kind == "subagent_update"}
    for child, announcement in need(children, "the agent does not replay its subagents").items():
        own = [line for line in lines if line.session == child and (line.state or line.kind == "replay_complete")]
        marks = sum(line.kind == "replay_complete" for line in own)
        expect(marks == 1, f"Expected one replay_complete for the child, but got {marks}.", announcement, answer)
        expect(not own[0].state, "An earlier state of the child was replayed.", own[0])
