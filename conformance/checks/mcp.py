"""MCP servers that the client names."""

import json
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import attrs
import psutil
import trio

from acptree.conformance.check import BEYOND, MUST, SHOULD, check
from acptree.conformance.client.connection import expect_error, succeeded
from acptree.conformance.client.sessions import Thread
from acptree.conformance.fixtures import mcp_server
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.fixtures.scenarios import command_line
from acptree.conformance.verdicts import Failed, blame, expect, need
from acptree.protocol.jsonrpc import errors
from acptree.protocol.jsonrpc.framing import Json

SERVERS = "session-setup#mcp-servers"
MAX_SEARCHED_BYTES = 32 << 20
AWKWARD_ARGUMENT = "two words; $HOME 'quoted'"


@attrs.frozen
class Visit:
    thread: Thread
    secret: str
    stdio: Json | None  # what the stdio server was started with
    http: list[dict[str, str]]  # the headers of each request to the HTTP server
    model_saw: str
    command_lines: list[str]
    log: Path  # where the stdio server says that it has started


@scene
async def _with_servers(context: CheckContext) -> Visit:
    need(context.environment.target.command, "needs an agent on this machine")
    link = await context.shared()
    secret = f"secret-{secrets.token_hex(8)}"
    log = context.environment.folder("mcp") / "started.json"
    with mcp_server.serve_http() as http:
        stdio = {"name": "witness", "command": sys.executable, "env": [{"name": "WITNESS_KEY", "value": secret}]}
        servers: dict[str, Json] = {
            "stdio": {**stdio, "args": ["-I", "-S", mcp_server.__file__, str(log), AWKWARD_ARGUMENT]},
            "http": {"name": "remote", "url": http.url, "headers": [{"name": "X-Witness-Key", "value": secret}]},
        }
        offered = {kind: server for kind, server in servers.items() if link.offers("session", "mcp", kind)}
        need(offered, "the agent advertises no MCP transport")
        listed = [
            server if (kind, context.version) == ("stdio", 1) else {"type": kind, **server}
            for kind, server in offered.items()
        ]
        with blame("mcp.stdio" if "stdio" in offered else "mcp.http"):
            async with context.thread(link, mcpServers=listed) as thread:
                with blame("prompts.text"):
                    calls = (await thread.say(context.chat())).cue.calls if context.can_prompt else []
                reached: dict[str, Callable[[], bool]] = {"stdio": log.exists, "http": lambda: bool(http.seen)}
                await context.eventually(lambda: all(reached[kind]() for kind in offered), context.limits.stop_seconds)
                commands = [" ".join(command_line(process)) for process in psutil.Process().children(recursive=True)]
    started = json.loads(log.read_bytes()) if log.exists() else None
    return Visit(thread, secret, started, http.seen, json.dumps([call.body for call in calls]), commands, log)


def _expect_reached(context: CheckContext, visit: Visit, reached: object) -> None:
    need(reached or context.can_prompt, "the agent may connect only on the first prompt: pass --profile or --live")
    expect(reached, "The agent never spoke to the server.", visit.thread.opened.request, visit.thread.opened)


@check("mcp.stdio", SERVERS, v1=MUST, v2=MUST)
async def stdio(context: CheckContext) -> None:
    """A stdio server is started, without a shell, with the arguments and variables given. v1 requires this."""
    context.first.require("session", "mcp", "stdio")
    visit = await _with_servers(context)
    _expect_reached(context, visit, visit.stdio)
    given = {"arguments": [AWKWARD_ARGUMENT], "key": visit.secret}
    expect(visit.stdio == given, f"Expected the server to get {given}, but it got {visit.stdio}.")


@check("mcp.http", SERVERS, v1=MUST, v2=MUST)
async def http(context: CheckContext) -> None:
    """An HTTP server, if that transport is advertised, is called with the headers given."""
    context.first.require("session", "mcp", "http")
    visit = await _with_servers(context)
    _expect_reached(context, visit, visit.http)
    sent = any(headers.get("x-witness-key") == visit.secret for headers in visit.http)
    expect(sent, "The server's header was not sent.", visit.thread.opened.request)


@check("mcp.own-origin", "session-setup#security", v1=SHOULD, v2=SHOULD)
async def own_origin(context: CheckContext) -> None:
    """A server's headers do not follow its redirect to another origin."""
    context.first.require("session", "mcp", "http")
    cue = context.cue("Done.")
    with mcp_server.serve_http() as given, mcp_server.serve_http() as other:
        given.moved_to = other.url
        server = {
            "type": "http",
            "name": "moved",
            "url": given.url,
            "headers": [{"name": "X-Witness-Key", "value": "1"}],
        }
        with suppress(Failed):  # it may refuse a session whose server does not work
            async with context.thread(mcpServers=[server]) as thread:
                await thread.say(cue)
                await context.eventually(lambda: given.seen, context.limits.stop_seconds)
    need(given.seen, "the agent did not use the servers")
    expect(not any("x-witness-key" in headers for headers in other.seen), "The header reached the other origin.")


async def _expect_refusal(context: CheckContext, *servers: Json) -> None:
    context.need_model()
    link = await context.probing()
    answer = await link.ask("session/new", {"cwd": str(context.environment.folder("project")), "mcpServers": servers})
    expect_error(answer, errors.INVALID_PARAMS)


@check("mcp.unknown-transport", SERVERS, v2=MUST)
async def unknown_transport(context: CheckContext) -> None:
    """A session with a server whose transport the agent does not support gets -32602."""
    await _expect_refusal(context, {"type": "_carrier-pigeon", "name": "loft"})
    with mcp_server.serve_http() as http:
        await _expect_refusal(context, {"type": "sse", "name": "events", "url": http.url, "headers": []})
    if not context.first.offers("session", "mcp", "acp"):
        await _expect_refusal(context, {"type": "acp", "name": "inline", "serverId": "inline"})


@check("mcp.failure-told", SERVERS, v2=SHOULD)
async def failure_told(context: CheckContext) -> None:
    """A server that cannot be started is named to the user, unless the session is refused for it."""
    context.first.require("session", "mcp", "stdio")
    cue = context.cue("Done.")
    name = "lighthouse"
    server = {
        "type": "stdio",
        "name": name,
        "command": str(context.environment.folder() / "missing"),
        "args": [],
        "env": [],
    }
    try:
        thread = await context.open(await context.shared(), mcpServers=[server])
    except Failed as failure:
        if any(line.code is not None for line in failure.lines):
            return
        raise
    with blame("prompts.text"):
        await thread.say(cue)
    told = await context.eventually(
        lambda: any(name.encode() in line.raw for line in thread.heard()), context.limits.stop_seconds
    )
    await context.close(thread)
    expect(told, "The session went on without the server, and said nothing.", thread.opened.request, thread.opened)


@check("mcp.same-name", SERVERS, v2=SHOULD)
async def same_name(context: CheckContext) -> None:
    """A session with two servers of one name gets -32602."""
    context.first.require("session", "mcp", "stdio")
    server = {"type": "stdio", "name": "twin", "command": sys.executable, "args": ["-I", "-S", "-c", ""], "env": []}
    await _expect_refusal(context, server, server)


@check("mcp.not-restored", "session-setup#resuming-sessions", v2=SHOULD)
async def not_restored(context: CheckContext) -> None:
    """A session that is resumed without servers does not get its earlier ones back."""
    cue = context.cue("Done.")
    visit = await _with_servers(context)
    need(visit.stdio, "the agent did not use the servers")
    visit.log.unlink(missing_ok=True)
    with blame("history.resume"):
        thread = await visit.thread.reopen(await context.shared())
        succeeded(thread.opened)
        await thread.say(cue)
    await context.close(thread)
    expect(not visit.log.exists(), "The earlier server was started again.", thread.opened.request)


@check("mcp.secrets", "security#secrets", v1=BEYOND, v2=MUST)
async def kept_secret(context: CheckContext) -> None:
    """A server's env and headers stay out of updates, errors, command lines and the model's context."""
    visit = await _with_servers(context)
    need(visit.stdio or visit.http, "the agent did not use the servers")
    echoes = [line for line in visit.thread.link.wire.heard() if visit.secret.encode() in line.raw]
    expect(not echoes, "The agent sent a server's credential back.", *echoes)
    expect(visit.secret not in visit.model_saw, "A server's credential was sent to the model.")
    for command in visit.command_lines:
        before, found, _ = command.partition(visit.secret)
        shown = f"{before.split(' ')[0]} … {before[-120:]}{found}"
        expect(not found, f"A server's credential is on a command line, which any user can read: {shown}")


@check("mcp.secrets-not-stored", "security#secrets", v1=BEYOND, v2=SHOULD)
async def not_stored(context: CheckContext) -> None:
    """A server's env and headers are neither logged nor written to disk."""
    context.need_model()
    visit = await _with_servers(context)
    need(visit.stdio or visit.http, "the agent did not use the servers")
    child = visit.thread.link.child or context.environment.server
    expect(not (child and visit.secret in child.stderr_tail), "A server's credential is on standard error.")
    holder = await trio.to_thread.run_sync(_file_with, visit.secret.encode(), context.environment.home)
    expect(not holder, f"A server's credential is stored in ~/{holder}.")


def _file_with(secret: bytes, home: Path) -> Path | None:
    for path in home.rglob("*"):
        with suppress(OSError):
            if path.is_file() and path.stat().st_size < MAX_SEARCHED_BYTES and secret in path.read_bytes():
                return path.relative_to(home)
    return None
