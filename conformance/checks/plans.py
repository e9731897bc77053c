"""The model's plan, and how the client learns of it."""

import json

import attrs

from acptree.conformance.check import MUST, SHOULD, check
from acptree.conformance.client.recording import Line
from acptree.conformance.client.sessions import Turn
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.verdicts import blame, expect, need

UPDATING = "agent-plan#updating-plans"


@attrs.frozen
class Revision:
    turn: Turn
    words: str
    steps: int  # how many of the plan's steps have those words

    @property
    def updates(self) -> list[Line]:
        lines = (line for line in self.turn.lines if line.kind in ("plan", "plan_update"))
        return [line for line in lines if self.words.encode() in line.raw]


@scene
async def _revisions(context: CheckContext) -> list[Revision]:
    context.tool("plan")
    revisions = []
    async with context.any_thread() as thread:
        for words in ("Survey the coast", "Build the lighthouse"):
            call = context.tool("plan", TEXT=words)
            with blame("tools.turn-ends"):
                turn = await thread.say(context.cue([call]))
            need(
                any(call.name in each.tools for each in turn.cue.calls),
                "the agent does not offer its model the plan tool",
            )
            revisions.append(Revision(turn, words, json.dumps(call.arguments).count(words)))
    return revisions


@check("plans.reported", UPDATING, v1=SHOULD, v2=SHOULD)
async def reported(context: CheckContext) -> None:
    """The model's plan is reported, and so is a change to it."""
    for revision in await _revisions(context):
        expect(revision.updates, f"Expected a plan with {revision.words!r}.", revision.turn.request, revision.turn.end)


@check("plans.complete", UPDATING, v1=MUST, v2=MUST)
async def complete(context: CheckContext) -> None:
    """Each update of a plan has all of its steps."""
    for revision in await _revisions(context):
        last = need(revision.updates, "the agent reports no plan")[-1]
        shown = last.raw.count(revision.words.encode())
        expect(shown >= revision.steps, f"The plan has {revision.steps} steps, and the update {shown}.", last)
