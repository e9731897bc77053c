"""The handshake, and choosing a version."""

from contextlib import suppress

from acptree.conformance.check import MUST, SHOULD, check
from acptree.conformance.client.connection import expect_error, succeeded
from acptree.conformance.client.personas import BARE, ZED
from acptree.conformance.client.recording import Line, dig
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.fixtures.scenarios import bare_tour, everything, expect_none
from acptree.conformance.verdicts import Failed, Skipped, Steps, blame, expect, need
from acptree.protocol.jsonrpc import errors
from acptree.protocol.jsonrpc.framing import Json

NEGOTIATION = "initialization#version-negotiation"


@check("initialize.answers", "initialization", v1=MUST, v2=MUST)
async def answers(context: CheckContext) -> None:
    """The agent answers initialize, from a client with any capabilities or none."""
    try:
        await bare_tour(context)
    except Skipped:
        pass  # The tour was skipped at a step after initialize.
    except Failed as failure:
        if failure.owner == "initialize.answers":
            raise


@check("initialize.info", "initialization#implementation-information", v1=SHOULD)
async def info(context: CheckContext) -> None:
    """The agent gives its name and version."""
    hello = context.first.hello
    named = all(dig(hello.result, "agentInfo", key) for key in ("name", "version"))
    expect(named, "Expected agentInfo with a name and a version.", hello)


def _hello(version: int) -> Json:
    return {**BARE.hello(1), **BARE.hello(2), "protocolVersion": version}


async def _offered(context: CheckContext, version: int) -> Line:
    async with context.connect(greet=False) as link:
        return await link.ask("initialize", _hello(version))


@check("initialize.newer-client", NEGOTIATION, v1=MUST, v2=MUST)
async def newer_client(context: CheckContext) -> None:
    """Asked for a version above all that it knows, the agent answers with its newest."""
    answer = succeeded(await _offered(context, 9999))
    version = dig(answer.result, "protocolVersion")
    newest = max(context.environment.versions)
    detail = f"Expected a real version, {newest} or later, but got {version!r}."
    expect(isinstance(version, int) and newest <= version < 100, detail, answer.request, answer)


@check("initialize.older-client", NEGOTIATION, v2=MUST)
async def older_client(context: CheckContext) -> None:
    """Asked for a version below all that it knows, the agent fails with -32022 and lists those that it supports."""
    async with context.connect(greet=False) as link:
        answer = await link.ask("initialize", _hello(0))
        afterwards = None
        with suppress(Failed):  # it may also hang up
            afterwards = None if answer.ok else await link.ask("session/list", {})
    if dig(answer.result, "protocolVersion") in (1, 2):
        fallback = await _offered(context, 1)
        if dig(fallback.result, "protocolVersion") == 1:
            return  # The agent also speaks v1, whose rule is to answer with a version of its own.
    expect_error(answer, errors.UNSUPPORTED_VERSION)
    data = dig(answer.message, "error", "data")
    described = dig(data, "requested") == 0 and 2 in (dig(data, "supported") or ())
    expect(described, "Expected error.data with `requested` and `supported`.", answer)
    expect(not (afterwards and afterwards.ok), "The agent serves a client that it refused.", answer, afterwards)


@scene
async def _negotiation(context: CheckContext) -> Steps[list[Line]]:
    """Try initialize in several ways on one connection, in an order in which each try leaves room for the next."""
    hello = ZED.hello(2)
    steps = Steps[list[Line]]()
    unknown = {"teleport": {}, "auth": {"teleport": {"far": True}}}
    versionless = {key: value for key, value in hello.items() if key != "protocolVersion"}
    tries = {
        "bad-version": [versionless, *({**hello, "protocolVersion": each} for each in ("two", None, -1, 1 << 16))],
        "repeat": [hello, hello],
        "unknown-fields": [{**hello, "capabilities": unknown, "teleport": True}],
        "newer-params": [{**hello, "protocolVersion": 9999, "capabilities": ["a", "newer", "shape"]}],
    }
    async with context.connect(greet=False) as link:
        with steps.until_one_fails():
            for name, each in tries.items():
                with blame(f"initialize.{name}"):
                    try:
                        steps[name] = [await link.ask("initialize", params) for params in each]
                    except Failed:
                        need(
                            not (context.environment.target.url and link.ended),
                            "the server closed the socket instead, as it may",
                        )
                        raise
    return steps


async def _tried(context: CheckContext, name: str) -> Line:
    """Return the answer to one try. It counts only if the connection takes initialize more than once."""
    steps = await _negotiation(context)
    with blame("initialize.repeat"):
        for answer in steps["repeat"]:
            succeeded(answer)
    return steps[name][0]


@check("initialize.repeat", "initialization#repeating-initialization", v2=SHOULD)
async def repeat(context: CheckContext) -> None:
    """Before any other request, initialize can be sent again, after a failure or a success."""
    await _tried(context, "repeat")


@check("initialize.unknown-fields", "initialization#capabilities", v2=MUST)
async def unknown_fields(context: CheckContext) -> None:
    """Fields and capabilities that the agent does not know are ignored, at any depth."""
    succeeded(await _tried(context, "unknown-fields"))


@check("initialize.newer-params", NEGOTIATION, v2=MUST)
async def newer_params(context: CheckContext) -> None:
    """From a client of a newer version, parameters that the agent cannot read are ignored."""
    succeeded(await _tried(context, "newer-params"))


@check("initialize.bad-version", NEGOTIATION, v2=MUST)
async def bad_version(context: CheckContext) -> None:
    """A protocolVersion that is missing, out of range or no integer gets -32602."""
    for answer in (await _negotiation(context))["bad-version"]:
        expect_error(answer, errors.INVALID_PARAMS)


@check("initialize.silent-before", "initialization#before-initialization-completes", v2=MUST, phase="last")
async def silent_before(context: CheckContext) -> None:
    """The agent sends no request or notification until it has answered initialize."""
    links = [link for link in await everything(context) if hasattr(link, "hello")]
    early = (line for link in links for line in link.wire.heard(before=link.hello) if line.method)
    expect_none((f"{line.method} came before the response to initialize", line) for line in early)
