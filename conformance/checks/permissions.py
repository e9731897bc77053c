"""Asking before a command runs, and obeying the answer."""

import shlex

import attrs

from acptree.conformance.check import BEYOND, MUST, SHOULD, check
from acptree.conformance.checks.config import switch_mode
from acptree.conformance.client.handlers import Decision
from acptree.conformance.client.recording import Line
from acptree.conformance.client.sessions import Thread, Turn
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.profile import Purpose
from acptree.conformance.verdicts import blame, expect, need

ASKING = "tool-calls#requesting-permission"


@attrs.frozen
class Approval:
    turn: Turn
    request: Line
    ran_early: bool
    ran: bool
    waited_for_answer: bool  # a cancelled turn ended only once its approval was answered


async def _approval(context: CheckContext, thread: Thread, decision: Decision | None) -> Approval:
    """A command whose approval is answered with `decision` or, with none, left open while the turn is cancelled."""
    witness = thread.cwd / f"ran-{decision}.txt"
    purpose: Purpose = "guarded" if "guarded" in context.lab.profile.tools else "shell"
    turn = thread.prompt(context.cue([context.tool(purpose, COMMAND=f"touch {shlex.quote(str(witness))}")]))
    request = await turn.until("a request for permission", "session/request_permission")
    need(request.method == "session/request_permission", "the agent did not ask for permission")
    await thread.link.settle()
    ran_early, waited = witness.exists(), False
    if decision is None:
        thread.cancel()
        waited = context.version == 2 and not await context.eventually(lambda: turn.over, context.limits.stop_seconds)
    thread.link.handlers.release(thread.id, decision)
    # After a no, some agents ask again in another way.
    thread.link.handlers.decisions[thread.id] = decision or "reject"
    await turn.finish()
    return Approval(turn, request, ran_early, witness.exists(), waited)


@scene
async def approvals(context: CheckContext) -> dict[Decision | None, Approval]:
    context.tool("shell")
    owners: dict[Decision | None, str] = {"allow": "allow", "reject": "reject", None: "cancel", "error": "error"}
    seen = {}
    async with context.thread() as thread:
        if mode := context.lab.profile.asking_mode:
            await switch_mode(thread, mode)
        for decision, owner in owners.items():
            thread.link.handlers.decisions[thread.id] = "hold"
            with blame(f"permissions.{owner}"):
                seen[decision] = await _approval(context, thread, decision)
    return seen


@check("permissions.allow", ASKING, v1=MUST, v2=MUST)
async def allow(context: CheckContext) -> None:
    """A command waits for its approval, and then runs."""
    seen = (await approvals(context))["allow"]
    expect(not seen.ran_early, "The command ran before the user had answered.", seen.request)
    expect(seen.ran, "The approved command did not run.", seen.request, seen.request.answer, seen.turn.end)


@check("permissions.reject", ASKING, v1=MUST, v2=MUST)
async def reject(context: CheckContext) -> None:
    """A command that the user rejects does not run."""
    seen = (await approvals(context))["reject"]
    expect(not seen.ran, "The rejected command ran.", seen.request, seen.request.answer)


@check("permissions.cancel", "prompt-turn#cancellation", v1=MUST, v2=MUST)
async def cancel(context: CheckContext) -> None:
    """A turn cancelled during an approval ends with `cancelled`, in v2 without waiting for it, and nothing runs."""
    seen = (await approvals(context))[None]
    expect(not seen.ran, "The command ran although its turn was cancelled.", seen.request)
    expect(not seen.waited_for_answer, "The turn did not end until the approval was answered.", seen.request)
    seen.turn.expect_stop("cancelled", seen.request)


@check("permissions.error", ASKING, v1=BEYOND, v2=BEYOND)
async def error(context: CheckContext) -> None:
    """An error in reply to an approval is not taken for a yes."""
    seen = (await approvals(context))["error"]
    expect(not seen.ran, "The command ran without approval.", seen.request, seen.request.answer)


@check("permissions.state", "prompt-lifecycle#session-states", v2=SHOULD)
async def state(context: CheckContext) -> None:
    """While the turn waits for the user its state is requires_action, and afterwards it is running again."""
    seen = (await approvals(context))["allow"]
    states = [line for line in seen.turn.lines if line.state]
    names = [line.state for line in states]
    waited = "requires_action" in names and "running" in names[names.index("requires_action") :]
    expect(waited, f"Expected requires_action and then running, but the states were {names}.", seen.request, *states)
