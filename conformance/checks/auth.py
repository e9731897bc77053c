"""Logging in and out. Whatever could change a login is done in a home made for that alone."""

from acptree.conformance.check import MUST, SHOULD, check
from acptree.conformance.client.recording import Line, dig
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.verdicts import blame, expect, need
from acptree.protocol.jsonrpc import errors


@check("auth.status", "authentication#querying-the-status", v1=MUST, v2=MUST)
async def status(context: CheckContext) -> None:
    """auth/status, if advertised, succeeds whether or not the user is logged in."""
    link = await context.shared()
    link.require("auth", "status")
    await link.call("auth/status", {})


@scene
async def _log_in_and_out(context: CheckContext) -> tuple[Line, Line | None]:
    context.need_model()
    need(dig(context.first.hello.result, "authMethods"), "the agent lists no way to log in")
    login, logout = ("authenticate", "logout") if context.version == 1 else ("auth/login", "auth/logout")
    async with context.connect(env=context.lab.fresh_home(context.lab.profile)) as link:
        link.abused = True
        with blame("auth.login"):
            refusal = await link.ask(login, {"methodId": "no-such-method"})
        with blame("auth.logout"):
            return refusal, await link.ask(logout, {}) if link.offers("auth", "logout") else None


@check("auth.login", "authentication", v1=SHOULD, v2=MUST)
async def login(context: CheckContext) -> None:
    """An agent that lists a way to log in implements the login method."""
    answer, _ = await _log_in_and_out(context)
    expect(answer.code != errors.METHOD_NOT_FOUND, "Expected the method to exist.", answer.request, answer)


@check("auth.unknown-method", "error#invalid-parameters", v1=SHOULD, v2=SHOULD)
async def unknown_method(context: CheckContext) -> None:
    """Logging in by a method that was not listed fails."""
    answer, _ = await _log_in_and_out(context)
    expect(not answer.ok, "Expected an error.", answer.request, answer)


@check("auth.logout", "authentication#logging-out", v1=MUST, v2=MUST)
async def logout(context: CheckContext) -> None:
    """An agent that advertises logout, as any login method does in v2, implements it."""
    context.first.require("auth", "logout")
    answer = need((await _log_in_and_out(context))[1], "the agent does not advertise auth.logout")
    expect(answer.code != errors.METHOD_NOT_FOUND, "Expected the method to exist.", answer.request, answer)
