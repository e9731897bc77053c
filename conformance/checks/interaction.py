"""Forms and subagents, as far as the agent uses them."""

import re
from typing import Any

from acptree.conformance.check import MUST, check
from acptree.conformance.client.recording import Line, dig, objects
from acptree.conformance.fixtures.context import CheckContext
from acptree.conformance.fixtures.scenarios import expect_none, heard, tour
from acptree.conformance.verdicts import expect, need

SECRET_FIELD = re.compile(r"password|passphrase|api.?key|access.?token|private.?key", re.IGNORECASE)


async def _forms(context: CheckContext) -> list[Line]:
    def is_form(line: Line) -> bool:
        return line.method == "elicitation/create" and dig(line.params, "mode") == "form"

    return await heard(context, is_form, "forms")


@check("forms.no-secrets", "elicitation#form-mode", v1=MUST, v2=MUST, phase="last")
async def no_secrets(context: CheckContext) -> None:
    """A form has no field for a password or a key."""
    expect_none(
        (f"A form asks for {name!r}", line)
        for line in await _forms(context)
        for name in dig(line.params, "requestedSchema", "properties") or ()
        if SECRET_FIELD.fullmatch(name)
    )


@check("forms.declined", "elicitation#responses", v1=MUST, v2=MUST)
async def declined(context: CheckContext) -> None:
    """When the user declines a form, the model is told and the turn goes on."""
    context.tool("question")
    turn = (await tour(context)).extras["question"]
    forms = need([line for line in turn.lines if line.method == "elicitation/create"], "the agent showed no form")
    expect(len(turn.cue.calls) > 1, "The model never heard back.", forms[0], forms[0].answer, turn.end)


def _named_children(line: Line) -> list[Any]:
    references = [*objects(line.update.get("content")), *objects(line.update.get("background"))]
    return [item.get("sessionId") for item in references if item.get("type") in ("session", "subagent")]


@check("subagents.announced", "subagents", v1=MUST, v2=MUST, phase="last")
async def announced(context: CheckContext) -> None:
    """A subagent is announced on its parent before any traffic or reference names it."""
    await heard(context, lambda line: line.kind == "subagent_update", "subagent updates")
    for link in context.links:
        unannounced: dict[str, Line] = {}
        known: set[str] = set()
        for line in link.wire.heard():
            if line.kind == "subagent_update" and (child := str(line.update.get("sessionId"))) not in known:
                known.add(child)
                early = unannounced.get(child)
                expect(not early, "A subagent was named before it was announced.", early, line)
            for id in (line.session, *_named_children(line)):
                unannounced.setdefault(str(id), line)
