"""Logging in and out. Whatever could change a login is done in a home made for that alone."""

import itertools

from acptree.conformance.check import MUST, SHOULD, check
from acptree.conformance.client.recording import Line, dig, objects
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.fixtures.scenarios import heard, repeated
from acptree.conformance.profile import Profile
from acptree.conformance.verdicts import blame, expect, need
from acptree.protocol.jsonrpc import errors


@check("auth.status", "authentication#querying-the-status", v1=MUST, v2=MUST)
async def status(context: CheckContext) -> None:
    """auth/status, if advertised, succeeds whether or not the user is logged in, and changes nothing."""
    link = await context.shared()
    link.require("auth", "status")
    first = await link.call("auth/status", {})
    second = await link.call("auth/status", {})
    states = {str(dig(answer.result, "state")) for answer in (first, second)} - {"unknown"}  # it may yet be finding out
    expect(len(states) <= 1, "Asking changed the state.", first, second)
    if context.scripted and not context.environment.target.url:
        async with context.connect(env=context.environment.fresh_home(Profile())) as stranger:
            await stranger.call("auth/status", {})


@check("auth.status-secrets", "schema#authaccount", v1=MUST, v2=MUST)
async def status_secrets(context: CheckContext) -> None:
    """The status does not give the agent's key away."""
    link = await context.shared()
    link.require("auth", "status")
    keys = [
        value for name, value in context.environment.profile.env.items() if name.endswith(("KEY", "TOKEN")) and value
    ]
    need(keys, "needs a profile that sets a key in `env`")
    answer = await link.ask("auth/status", {})
    expect(not any(key.encode() in answer.raw for key in keys), "The status has the key in it.", answer)


@check("auth.status-changes", "schema#authstatusupdatenotification", v1=SHOULD, v2=SHOULD, phase="last")
async def status_changes(context: CheckContext) -> None:
    """auth/status_update is sent only when the status has changed."""
    await heard(context, lambda line: line.method == "auth/status_update", "auth/status_update")
    for link in context.links:
        updates = (line for line in link.wire.heard() if line.method == "auth/status_update")
        for earlier, later in itertools.pairwise(updates):
            expect(earlier.params != later.params, "The same status was sent twice.", earlier, later)


@check("auth.methods", "authentication#advertising-authentication", v1=SHOULD, v2=SHOULD)
async def methods(context: CheckContext) -> None:
    """No two login methods have one id, and none sets a variable twice."""
    hello = context.first.hello
    listed = need(objects(dig(hello.result, "authMethods")), "the agent lists no way to log in")
    twice = repeated(method.get("id", method.get("methodId")) for method in listed)
    twice += [name for method in listed for name in repeated(pair.get("name") for pair in objects(method.get("env")))]
    expect(not twice, f"{', '.join(twice)} is there twice.", hello)


@scene
async def _log_in_and_out(context: CheckContext) -> tuple[Line, Line | None]:
    context.need_model()
    need(dig(context.first.hello.result, "authMethods"), "the agent lists no way to log in")
    login, logout = ("authenticate", "logout") if context.version == 1 else ("auth/login", "auth/logout")
    async with context.connect(env=context.environment.fresh_home(context.environment.profile)) as link:
        link.abused = True
        with blame("auth.login"):
            refusal = await link.ask(login, {"methodId": "no-such-method"})
        with blame("auth.logout"):
            logout_answer = await link.ask(logout, {}) if link.offers("auth", "logout") else None
            return refusal, logout_answer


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
