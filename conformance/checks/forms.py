"""Elicitation: forms and links that the agent puts to the user, as far as it uses them."""

import re
from urllib.parse import parse_qs, urlsplit

import attrs

from acptree.conformance.check import MUST, SHOULD, check
from acptree.conformance.checks.permissions import expect_waiting
from acptree.conformance.client.recording import Line, dig
from acptree.conformance.client.sessions import Turn
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.fixtures.scenarios import expect_none, heard, tour
from acptree.conformance.verdicts import Steps, blame, expect, need

CREATE = "elicitation/create"
SECRET_FIELD = re.compile(r"password|passphrase|api.?key|access.?token|private.?key", re.IGNORECASE)
MARK = "words-that-the-user-never-gave"


async def _requests(context: CheckContext, mode: str) -> list[Line]:
    return await heard(
        context, lambda line: line.method == CREATE and dig(line.params, "mode") == mode, f"{mode} elicitations"
    )


@check("forms.no-secrets", "elicitation#form-mode", v1=MUST, v2=MUST, phase="last")
async def no_secrets(context: CheckContext) -> None:
    """A form has no field for a password or a key."""
    expect_none(
        (f"A form asks for {name!r}", line)
        for line in await _requests(context, "form")
        for name in dig(line.params, "requestedSchema", "properties") or ()
        if SECRET_FIELD.fullmatch(name)
    )


@check("forms.well-formed", "elicitation#creating-an-elicitation", v1=MUST, v2=MUST, phase="last")
async def well_formed(context: CheckContext) -> None:
    """A form is flat. It belongs either to a session, or to a request whose response it does not outlive."""
    for line in await _requests(context, "form"):
        fields = (dig(line.params, "requestedSchema", "properties") or {}).values()
        expect(all(dig(field, "type") != "object" for field in fields), "A field of the form is an object.", line)
        about = line.params.get("requestId")
        expect((line.session is None) != (about is None), "Expected one of sessionId and requestId.", line)
        if about is not None:
            wire = next(link.wire for link in context.links if line in link.wire.lines)
            asked = [
                each
                for each in wire.lines[: line.index]
                if each.outgoing and each.method and each.message.get("id") == about
            ]
            expect(asked, "The form names no request of the client's.", line)
            end = asked[-1].answer
            if end:
                over = any(each and each.index < end.index for each in (line.answer, wire.withdrawal(line)))
                expect(over, "The form was still open when its request was answered.", line, end)


@check("forms.urls", "elicitation#url-security", v1=MUST, v2=MUST, phase="last")
async def urls(context: CheckContext) -> None:
    """A URL that the user is sent to has no credentials. Its elicitationId is its own, and no other is completed."""
    for line in await _requests(context, "url"):
        url = urlsplit(str(line.params.get("url")))
        expect(
            not url.password and not any(map(SECRET_FIELD.fullmatch, parse_qs(url.query))),
            "The URL has a credential.",
            line,
        )
    for link in context.links:
        issued: dict[str, Line] = {}
        for line in link.wire.heard():
            id = str(dig(line.params, "elicitationId"))
            earlier = issued.get(id)
            if line.method == CREATE and line.params.get("mode") == "url":
                expect(not earlier or earlier.answer, "Two open elicitations have one id.", earlier, line)
                issued[id] = line
            expect(line.method != "elicitation/complete" or earlier, "This client never got that elicitation.", line)


@check("forms.links", "elicitation#url-security", v1=SHOULD, v2=SHOULD, phase="last")
async def links(context: CheckContext) -> None:
    """A form has no link in it, and a URL that the user is sent to is HTTPS unless it is on this machine."""
    for line in await heard(context, lambda line: line.method == CREATE, "elicitations"):
        if line.params.get("mode") == "url":
            url = urlsplit(str(line.params.get("url")))
            expect(
                url.scheme == "https" or url.hostname in ("localhost", "127.0.0.1", "::1"),
                "The URL is not HTTPS.",
                line,
            )
        else:
            expect(not re.search("https?://", str(line.params.get("message"))), "The form has a link in it.", line)


@attrs.frozen
class Asked:
    turn: Turn
    request: Line


async def _declined(context: CheckContext) -> Asked:
    context.tool("question")
    turn = (await tour(context)).extras["question"]
    return Asked(turn, need([line for line in turn.lines if line.method == CREATE], "the agent shows no form")[0])


@check("forms.declined", "elicitation#responses", v1=MUST, v2=MUST)
async def declined(context: CheckContext) -> None:
    """When the user declines a form, the model is told and the turn goes on."""
    asked = await _declined(context)
    expect(
        len(asked.turn.cue.calls) > 1,
        "The model never heard back.",
        asked.request,
        asked.request.answer,
        asked.turn.end,
    )


@scene
async def _answers(context: CheckContext) -> Steps[Asked]:
    await _declined(context)
    steps = Steps[Asked]()

    async def ask(name: str, owner: str) -> None:
        turn = thread.prompt(context.cue([context.tool("question")]))
        with blame(owner):
            request = await turn.until("a form", CREATE)
            need(request.method == CREATE, "the agent shows no form")
            if name == "open":
                await thread.link.settle()
                thread.cancel()
            steps[name] = Asked(await turn.finish(), request)
        await thread.link.settle()

    async with context.thread() as thread:
        forms = thread.link.handlers.forms
        with steps.until_one_fails():
            forms[thread.id] = "error"
            await ask("failed", "forms.unanswered")
            forms[thread.id] = {"action": "cancel", "content": MARK}
            await ask("dismissed", "forms.unanswered")
            forms[thread.id] = {"action": "_maybe", "content": MARK}
            await ask("unknown", "forms.unanswered")
            forms[thread.id] = {"action": "accept", "content": [MARK, MARK]}
            await ask("invalid", "forms.checked")
            if context.version == 2:
                forms[thread.id] = "hold"
                await ask("open", "forms.withdrawn")
    return steps


@check("forms.unanswered", "elicitation#responses", v1=MUST, v2=MUST)
async def unanswered(context: CheckContext) -> None:
    """After an error, a dismissal or an unknown action the turn ends, and nothing is taken for the user's answer."""
    steps = await _answers(context)
    for asked in (steps["failed"], steps["dismissed"], steps["unknown"]):
        expect(not asked.turn.cue.saw(MARK), "The model got an answer that the user never gave.", asked.request.answer)


@check("forms.checked", "elicitation#form-mode", v1=SHOULD, v2=SHOULD)
async def checked(context: CheckContext) -> None:
    """An answer that does not fit the form is not passed on to the model."""
    steps = await _answers(context)
    need(not steps["unknown"].turn.cue.saw(MARK), "the agent passes on any answer")
    asked = steps["invalid"]
    expect(
        not asked.turn.cue.saw(MARK),
        "The model got a list where the form has none.",
        asked.request,
        asked.request.answer,
    )


@check("forms.state", "elicitation#foreground-state", v2=SHOULD)
async def state(context: CheckContext) -> None:
    """While the turn waits for a form, its state is requires_action."""
    asked = (await _answers(context))["open"]
    expect_waiting(asked.turn, asked.request)


@check("forms.withdrawn", "schema#createelicitationrequest", v2=MUST)
async def withdrawn(context: CheckContext) -> None:
    """The agent takes back the form of a cancelled turn with $/cancel_request."""
    asked = (await _answers(context))["open"]
    expect(
        asked.turn.thread.link.wire.withdrawal(asked.request), "The form was left open.", asked.request, asked.turn.end
    )
