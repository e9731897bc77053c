"""Framing, JSON-RPC and the schema."""

from collections.abc import Iterator
from pathlib import PurePosixPath, PureWindowsPath

import trio

from acptree.conformance.check import MUST, SHOULD, check
from acptree.conformance.client.recording import Line, dig, objects
from acptree.conformance.fixtures.context import CheckContext
from acptree.conformance.fixtures.scenarios import everything, expect_none, heard, unknown_id
from acptree.conformance.schema.definitions import definitions
from acptree.conformance.schema.validate import envelope_problems, payload_problems
from acptree.conformance.verdicts import Failed, expect
from acptree.protocol.jsonrpc.framing import encode


@check("wire.json", "transports#stdio", v1=MUST, v2=MUST, phase="last")
async def json_only(context: CheckContext) -> None:
    """Every line that the agent writes is one JSON object in UTF-8."""
    lines = await heard(context, lambda line: not _answers_a_batch(line), "output")
    expect_none((f"Expected a JSON object, but {line.fault}", line) for line in lines if line.fault)


def _answers_a_batch(line: Line) -> bool:
    """Return whether a line answers the batch that errors.batch sends, which is for that check to judge."""
    return line.raw.startswith(b"[") and b'"batched"' in line.raw


@check("wire.envelope", "overview#communication-model", v1=MUST, v2=MUST, phase="last")
async def envelope(context: CheckContext) -> None:
    """Every message is a JSON-RPC 2.0 request, notification or response."""
    lines = await heard(context, lambda line: not line.fault, "messages")
    expect_none((problem, line) for line in lines for problem in envelope_problems(line.message))


@check("wire.schema", "schema", v1=MUST, v2=MUST, phase="last")
async def schema(context: CheckContext) -> str:
    """Every message fits the schema of its own method."""
    lines = await heard(context, lambda line: has_definition(line, context.version), "messages")
    expect_none((problem, line) for line in lines for problem in schema_problems(line, context.version))
    return f"{len(lines)} messages"


def has_definition(line: Line, version: int) -> bool:
    """Return whether the schema is what to judge a line by. Other checks deal with the rest."""
    if line.fault or envelope_problems(line.message):
        return False
    if line.method:
        return any(f"agent {kind} {line.method}" in definitions(version) for kind in ("request", "notification"))
    if not line.ok:
        return True
    method = line.request and line.request.method
    same_version = method != "initialize" or dig(line.result, "protocolVersion") == version
    return same_version and f"agent result {method}" in definitions(version)


def schema_problems(line: Line, version: int, *, closed: bool = False) -> list[str]:
    method = (line.request or line).method
    found = payload_problems(line.message, sender="agent", version=version, method=method, closed=closed)
    return [f"{method} {problem}" if method else problem for problem in found]


@check("wire.one-response", "overview#communication-model", v1=MUST, v2=MUST, phase="last")
async def one_response(context: CheckContext) -> None:
    """A request gets one response, and nothing else gets any."""
    lines = await heard(context, lambda line: line.is_response and line.message.get("id") is not None, "responses")
    expect_none(
        ("A request was answered twice" if line.request else "A response has an id that no request had", line)
        for line in lines
        if not line.request or line.request.answer is not line
    )


@check("wire.no-reply", "overview#error-handling", v1=MUST, v2=MUST)
async def no_reply(context: CheckContext) -> None:
    """A cancel gets no response, whether it names a session, a request that was answered, or one never made."""
    async with context.any_thread() as thread:
        sent = thread.link.notify("session/cancel", {"sessionId": thread.id, "_meta": {"example.org/tag": 1}})
        for id in (thread.opened.message["id"], "never-made"):
            thread.link.notify("$/cancel_request", {"requestId": id})
        await thread.link.settle()
    replies = [
        line
        for line in thread.link.wire.heard(sent)
        if line.is_response and line.request in (None, thread.opened.request)
    ]
    expect(not replies, "Expected no reply to a notification.", sent, *replies)


@check("wire.request-ids", "schema#requestid", v1=SHOULD, v2=MUST, phase="last")
async def request_ids(context: CheckContext) -> None:
    """The id of an agent's request is not null, nor that of one which is still unanswered."""
    await heard(context, lambda line: line.method and "id" in line.message, "requests")
    for link in context.links:
        latest: dict[str, Line] = {}
        for line in (line for line in link.wire.heard() if line.method and "id" in line.message):
            expect(line.message["id"] is not None, "A request has a null id.", line)
            key = repr(line.message["id"])
            earlier = latest.get(key)
            free = not earlier or (earlier.answer and earlier.answer.index < line.index)
            expect(free, "Two open requests have the same id.", earlier, line)
            latest[key] = line


@check("wire.known-sessions", "transports#message-timing", v1=SHOULD, v2=MUST, phase="last")
async def known_sessions(context: CheckContext) -> None:
    """An update or a request names a session that the client opened, or a subagent that the agent announced."""
    await heard(context, lambda line: line.session, "updates")
    for link in context.links:
        holders = (line.params if line.outgoing else line.update or line.result for line in link.wire.lines)
        known = {str(dig(holder, "sessionId")) for holder in holders}
        if all(line.answer for line in link.wire.lines if line.method in ("session/new", "session/fork")):
            named = ((id, line) for line in link.wire.heard() for id in line.named_sessions)
            expect_none((f"There is no session {id!r}", line) for id, line in named if id not in known)


@check("wire.shutdown", "transports#shutdown", v2=SHOULD)
async def shutdown(context: CheckContext) -> None:
    """An agent with nothing to do exits when its standard input ends."""
    context.need_stdio()
    async with context.connect() as link:
        assert link.child
        await link.child.stdin.aclose()
        ended = await context.eventually(lambda: link.ended, context.limits.stop_seconds)
    expect(ended, f"The agent still ran {context.limits.stop_seconds:g} s after the end of input.")


@check("wire.stays-up", "overview#communication-model", v1=MUST, v2=MUST, phase="last")
async def stays_up(context: CheckContext) -> None:
    """While its client behaves, the agent neither exits nor leaves a request or a turn hanging."""
    for link in await everything(context):
        if link.stalls and not link.abused:
            raise Failed(str(link.stalls[0]), *link.stalls[0].lines)


@check("wire.string-ids", "overview#communication-model", v1=MUST, v2=MUST)
async def string_ids(context: CheckContext) -> None:
    """A request's id may be a string, as Zed's are, and comes back unchanged."""
    link = await context.shared()
    await link.settle()
    for id in (unknown_id(), "9000001"):
        await link.answer(link.send("_acptree/ping", {}, id))


@check("wire.split-writes", "transports#stdio", v1=MUST, v2=MUST)
async def split_writes(context: CheckContext) -> None:
    """Only a newline ends a message: one may come in pieces, cut even inside a character, or two at once."""
    context.need_stdio()
    async with context.connect() as link:
        await link.settle()
        link.abused = True
        assert link.child
        frames = [encode({"jsonrpc": "2.0", "id": id, "method": "_acptree/ping", "params": {}}) for id in ("é", "two")]
        requests = [link.wire.add(True, frame) for frame in frames]
        data = b"\n".join([*frames, b""])
        cut = data.index("é".encode()) + 1
        await link.child.stdin.send_all(data[:cut])
        await trio.sleep(0.1)
        await link.child.stdin.send_all(data[cut:])
        for request in requests:
            await link.answer(request)


@check("wire.absolute-paths", "overview#argument-requirements", v1=MUST, v2=MUST, phase="last")
async def absolute_paths(context: CheckContext) -> None:
    """Every path in a location, a diff, a plan, a request or a session list is absolute."""
    lines = await heard(context, lambda line: any(_paths(line)), "paths")
    expect_none(
        (f"{path!r} is not absolute", line)
        for line in lines
        for path in _paths(line)
        if not (PurePosixPath(path).is_absolute() or PureWindowsPath(path).is_absolute())
    )


def _paths(line: Line) -> Iterator[str]:
    call = line.update or dig(line.params, "toolCall") or dig(line.params, "subject", "toolCall")
    diffs = [item for item in objects(dig(call, "content")) if item.get("type") == "diff"]
    holders = [line.update, *objects(dig(call, "locations")), *diffs, *objects(dig(line.result, "sessions"))]
    holders += [dig(line.update, "plan"), dig(line.params, "subject")]
    holders += [change for diff in diffs for change in objects(diff.get("changes"))]
    if (line.method or "").startswith(("fs/", "terminal/")):
        holders.append(line.params)
    paths = [dig(holder, key) for holder in holders for key in ("path", "oldPath", "cwd")]
    paths += [path for holder in holders for path in dig(holder, "additionalDirectories") or ()]
    return (path for path in paths if isinstance(path, str))
