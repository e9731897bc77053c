"""Bad requests, and the codes that answer them."""

from contextlib import suppress

import attrs

from acptree.conformance.check import MUST, SHOULD, check
from acptree.conformance.client.connection import AgentConnection, expect_error
from acptree.conformance.client.personas import ZED
from acptree.conformance.client.recording import Line, dig
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.fixtures.scenarios import expect_none, heard, unknown_id
from acptree.conformance.verdicts import Failed, blame, expect, need
from acptree.protocol.jsonrpc import errors

CODES = "error#error-codes"
DEFINED = {-32700, -32600, -32601, -32602, -32603, -32800, -32000, -32002, -32003, -32004, -32022}

BAD_LINES = {
    "json": b'{"jsonrpc": "2.0", "id": ',
    "envelope": b'{"jsonrpc":"2.0","id":"numbered","method":7}',
    "batch": b'[{"jsonrpc":"2.0","id":"batched","method":"_acptree/ping","params":{}}]',
}


@attrs.frozen
class Reaction:
    sent: Line
    replies: list[Line]
    fatal: Failed | None


@scene
async def _bad_lines(context: CheckContext) -> dict[str, Reaction]:
    """Send each bad line in turn, on a connection that is replaced if one of them ends it."""
    reactions: dict[str, Reaction] = {}
    while len(reactions) < len(BAD_LINES):
        async with context.connect() as link:
            await link.settle()
            link.abused = True
            for name in list(BAD_LINES)[len(reactions) :]:
                sent = link.put(BAD_LINES[name])
                fatal = None
                try:
                    await link.settle()
                except Failed as failure:
                    fatal = failure
                replies = [line for line in link.wire.heard(sent) if not line.method and line.request in (None, sent)]
                reactions[name] = Reaction(sent, replies, fatal)
                if fatal:
                    break
    return reactions


def _expect_refusal(reaction: Reaction, code: int, ids: tuple[str | None, ...] = (None,)) -> None:
    codes = [reply.code if reply.message.get("id", "") in ids else "another reply" for reply in reaction.replies]
    detail = f"Expected one error {code} with a null id, but got {', '.join(map(str, codes)) or 'no reply'}."
    expect(codes == [code], detail, reaction.sent, *reaction.replies)


@check("errors.bad-json", CODES, v1=SHOULD, v2=SHOULD)
async def bad_json(context: CheckContext) -> None:
    """A line that is not JSON gets -32700 with a null id."""
    _expect_refusal((await _bad_lines(context))["json"], errors.PARSE_ERROR)


@check("errors.bad-envelope", CODES, v1=SHOULD, v2=MUST)
async def bad_envelope(context: CheckContext) -> None:
    """A request whose method is not a string gets -32600."""
    _expect_refusal((await _bad_lines(context))["envelope"], errors.INVALID_REQUEST, (None, "numbered"))


@check("errors.batch", "transports", v1=SHOULD, v2=SHOULD)
async def batch(context: CheckContext) -> None:
    """A JSON array gets one -32600 with a null id: ACP has no batches."""
    _expect_refusal((await _bad_lines(context))["batch"], errors.INVALID_REQUEST)


@check("errors.carries-on", CODES, v1=SHOULD, v2=SHOULD)
async def carries_on(context: CheckContext) -> None:
    """After a bad line the agent goes on serving."""
    for reaction in (await _bad_lines(context)).values():
        expect(not reaction.fatal, str(reaction.fatal), reaction.sent)


@scene
async def _out_of_order(context: CheckContext) -> tuple[Line, AgentConnection]:
    async with context.connect(greet=False) as link:
        with blame("errors.before-initialize"):
            method = "session/list" if context.first.offers("session", "list") else "session/new"
            try:
                early = await link.ask(method, {"cwd": str(context.environment.folder()), "mcpServers": []})
            except Failed:
                need(
                    not (context.environment.target.url and link.ended),
                    "the server closed the socket instead, as it may",
                )
                raise
        with suppress(Failed):
            link.hello = await link.call("initialize", ZED.hello(context.version))
            if context.version == 2:
                await link.ask("session/list", {"cwd": str(context.environment.folder())})
                await link.answer(link.send("initialize", ZED.hello(2), "again"))
        return early, link


@check("errors.before-initialize", "error#requests-before-initialization", v1=SHOULD, v2=MUST)
async def before_initialize(context: CheckContext) -> None:
    """A request before initialize gets -32600."""
    expect_error((await _out_of_order(context))[0], errors.INVALID_REQUEST)


@check("errors.second-initialize", "error#requests-before-initialization", v2=MUST)
async def second_initialize(context: CheckContext) -> None:
    """Once another request has been made, initialize gets -32600."""
    _, link = await _out_of_order(context)
    answers = [line for line in link.wire.heard() if line.request and line.message["id"] == "again"]
    expect_error(need(answers, "the connection did not get that far")[0], errors.INVALID_REQUEST)


@check("errors.unknown-method", "error#unknown-methods", v1=SHOULD, v2=MUST)
async def unknown_method(context: CheckContext) -> None:
    """An unknown method gets -32601."""
    for method in ("session/no_such_method", "_acptree/no_such_method"):
        expect_error(await (await context.probing()).ask(method, {}), errors.METHOD_NOT_FOUND)


@check("errors.unadvertised-method", "error#unknown-methods", v1=SHOULD, v2=MUST)
async def unadvertised_method(context: CheckContext) -> None:
    """A method whose capability the agent did not advertise gets -32601."""
    link = await context.probing()
    absent = {"sessionId": unknown_id()}
    gated = [
        (("session", "delete"), "session/delete", absent),
        (("session", "title"), "session/set_title", {**absent, "title": "A title"}),
        (("session", "close"), "session/close", absent),
        (("session", "list"), "session/list", {}),
        (("auth", "status"), "auth/status", {}),
    ]
    unadvertised = [(method, params) for path, method, params in gated if not link.offers(*path)]
    for method, params in need(unadvertised, "the agent advertises every method that is safe to try"):
        expect_error(await link.ask(method, params), errors.METHOD_NOT_FOUND)


@check("errors.invalid-params", "error#invalid-parameters", v1=SHOULD, v2=SHOULD)
async def invalid_params(context: CheckContext) -> None:
    """A request without a required parameter gets -32602."""
    expect_error(await (await context.probing()).ask("session/new", {"mcpServers": []}), errors.INVALID_PARAMS)


def expect_not_found(answer: Line, id: str) -> None:
    expect_error(answer, errors.NOT_FOUND)
    named = dig(answer.message, "error", "data", "sessionId") == id
    expect(named, "Expected the session's id as error.data.sessionId.", answer.request, answer)


@check("errors.unknown-session", "error#unknown-sessions", v1=SHOULD, v2=MUST)
async def unknown_session(context: CheckContext) -> None:
    """A prompt or a setting for a session that does not exist gets -32002, with the id in its data."""
    prompt = [{"type": "text", "text": context.chat().prompt}]
    id = unknown_id()
    link = await context.probing()
    expect_not_found(await link.ask("session/prompt", {"sessionId": id, "prompt": prompt}), id)
    if context.scripted:
        setting = {"sessionId": id, "configId": "mode", "type": "id", "value": "ask"}
        answer = await link.ask("session/set_config_option", setting)
        if answer.code != errors.METHOD_NOT_FOUND:
            expect_not_found(answer, id)


@check("errors.unknown-history", "error#unknown-sessions", v1=SHOULD, v2=MUST)
async def unknown_history(context: CheckContext) -> None:
    """Loading or resuming a session that does not exist gets -32002, with the id in its data."""
    link = await context.probing()
    id = unknown_id()
    candidates = ("load", "resume") if context.version == 1 else ("resume",)
    verbs = [verb for verb in candidates if link.offers("session", verb)]
    for verb in need(verbs, "the agent advertises neither load nor resume"):
        params = {
            "sessionId": id,
            "cwd": context.environment.target.cwd or str(context.environment.folder()),
            "mcpServers": [],
        }
        expect_not_found(await link.ask(f"session/{verb}", params), id)


@check("errors.own-codes", CODES, v1=SHOULD, v2=SHOULD, phase="last")
async def own_codes(context: CheckContext) -> None:
    """An agent's own error codes lie outside the reserved ranges."""
    await (await context.shared()).settle()
    lines = await heard(context, lambda line: isinstance(line.code, int), "errors")
    reserved = (line for line in lines if -32768 <= line.code <= -32000 or -32899 <= line.code <= -32800)
    expect_none((f"The code {line.code} is reserved", line) for line in reserved if line.code not in DEFINED)


@check("errors.message", "schema#error", v1=SHOULD, v2=SHOULD, phase="last")
async def message(context: CheckContext) -> None:
    """An error's message is one line of text."""
    await (await context.shared()).settle()
    lines = await heard(context, lambda line: isinstance(dig(line.message, "error", "message"), str), "errors")
    wordy = (line for line in lines if len(line.message["error"]["message"].strip().splitlines()) != 1)
    expect_none((f"The message of error {line.code} is empty or has several lines", line) for line in wordy)


@check("errors.login-code", CODES, v1=SHOULD, v2=SHOULD, phase="last")
async def login_code(context: CheckContext) -> None:
    """-32000 opens an editor's login screen, so an agent that is logged in uses it for nothing else."""
    context.need_model()
    await (await context.shared()).settle()
    lines = await heard(context, lambda line: line.code is not None and line.request, "errors")
    misused = (line for line in lines if line.code == errors.AUTH_REQUIRED and line.request)
    methods = (((line.request and line.request.method) or "", line) for line in misused)
    expect_none((f"{method} got -32000", line) for method, line in methods if not method.startswith("auth"))
