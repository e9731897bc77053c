"""The handshake, and choosing a version."""

from acptree.conformance.check import MUST, SHOULD, check
from acptree.conformance.client.connection import expect_error, succeeded
from acptree.conformance.client.personas import BARE, ZED
from acptree.conformance.client.recording import Line, dig
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.fixtures.scenarios import bare_tour, everything, expect_none
from acptree.conformance.verdicts import Failed, Skipped, Steps, blame, expect
from acptree.protocol.jsonrpc import errors

NEGOTIATION = "initialization#version-negotiation"


@check("initialize.answers", "initialization", v1=MUST, v2=MUST)
async def answers(context: CheckContext) -> None:
    """The agent answers initialize, from a client with any capabilities or none."""
    try:
        await bare_tour(context)
    except Skipped:
        pass  # at a later step
    except Failed as failure:
        if failure.owner == "initialize.answers":
            raise


@check("initialize.info", "initialization#implementation-information", v1=SHOULD)
async def info(context: CheckContext) -> None:
    """The agent gives its name and version."""
    hello = context.first.hello
    named = all(dig(hello.result, "agentInfo", key) for key in ("name", "version"))
    expect(named, "Expected agentInfo with a name and a version.", hello)


async def _offered(context: CheckContext, version: int) -> Line:
    async with context.connect(greet=False) as link:
        return await link.ask("initialize", {**BARE.hello(1), **BARE.hello(2), "protocolVersion": version})


@check("initialize.newer-client", NEGOTIATION, v1=MUST, v2=MUST)
async def newer_client(context: CheckContext) -> None:
    """Asked for a version above all that it knows, the agent answers with its newest."""
    answer = succeeded(await _offered(context, 9999))
    version, newest = dig(answer.result, "protocolVersion"), max(context.lab.versions)
    detail = f"Expected a real version, {newest} or later, but got {version!r}."
    expect(isinstance(version, int) and newest <= version < 100, detail, answer.request, answer)


@check("initialize.older-client", NEGOTIATION, v2=MUST)
async def older_client(context: CheckContext) -> None:
    """Asked for a version below all that it knows, the agent fails with -32022 and lists those that it supports."""
    answer = await _offered(context, 0)
    if dig(answer.result, "protocolVersion") in (1, 2):
        fallback = await _offered(context, 1)
        if dig(fallback.result, "protocolVersion") == 1:
            return  # v1's rule, by which it may go as well, is to answer with a version of its own
    expect_error(answer, errors.UNSUPPORTED_VERSION)
    data = dig(answer.message, "error", "data")
    described = dig(data, "requested") == 0 and 2 in (dig(data, "supported") or ())
    expect(described, "Expected error.data with `requested` and `supported`.", answer)


@scene
async def _negotiation(context: CheckContext) -> Steps[Line]:
    """Several tries on one connection, each of which leaves room for the next."""
    hello, steps = ZED.hello(2), Steps[Line]()
    unknown = {"teleport": {}, "auth": {"teleport": {"far": True}}}
    tries = {
        "repeat": hello,
        "unknown-fields": {**hello, "capabilities": unknown, "teleport": True},
        "newer-params": {**hello, "protocolVersion": 9999, "capabilities": ["a", "newer", "shape"]},
        "bad-version": {**hello, "protocolVersion": "two"},
    }
    async with context.connect() as link:
        link.abused = True
        with steps.until_one_fails():
            for name, params in tries.items():
                with blame(f"initialize.{name}"):
                    steps[name] = await link.ask("initialize", params)
    return steps


async def _tried(context: CheckContext, name: str) -> Line:
    steps = await _negotiation(context)
    with blame("initialize.repeat"):
        succeeded(steps["repeat"])
    return steps[name]


@check("initialize.repeat", "initialization#repeating-initialization", v2=SHOULD)
async def repeat(context: CheckContext) -> None:
    """Before any other request, initialize can be sent again."""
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
    """A protocolVersion that is no integer gets -32602."""
    expect_error(await _tried(context, "bad-version"), errors.INVALID_PARAMS)


@check("initialize.silent-before", "initialization#before-initialization-completes", v2=MUST, phase="last")
async def silent_before(context: CheckContext) -> None:
    """The agent sends no request or notification until it has answered initialize."""
    links = [link for link in await everything(context) if hasattr(link, "hello")]
    early = (line for link in links for line in link.wire.heard(before=link.hello) if line.method)
    expect_none((f"{line.method} came before the response to initialize", line) for line in early)
