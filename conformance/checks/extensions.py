"""Room for growth: private methods, `_meta`, and reserved names."""

import re
from collections.abc import Iterator

from acptree.conformance.check import MUST, SHOULD, check
from acptree.conformance.checks.wire import has_definition, schema_problems
from acptree.conformance.client.recording import Line, dig
from acptree.conformance.fixtures.context import CheckContext
from acptree.conformance.fixtures.scenarios import chat_turn, expect_none, heard
from acptree.conformance.schema.definitions import definitions
from acptree.conformance.verdicts import expect

# Not an agent's own inventions: the spec has had these, as unstable fields that the schema at hand lacks.
UNSTABLE_FIELD = re.compile(r"( result: 'models'|( result|\.update|\.state): 'usage') ")

TRACE_PARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-.*)?")
BLOCKS = "text image audio resource_link resource"

# The values that v2 defines, by how the path to a field ends. A path starts at the type of an update, or else at
# "params" or "result".
V2_VALUES = {
    "state_update.state": "running idle requires_action unknown",
    "state_update.stopReason": "end_turn max_tokens max_turn_requests refusal cancelled error",
    "state_update.background.type": "terminal tool_call subagent",
    "tool_call_update.status": "pending in_progress paused completed failed cancelled",
    "tool_call_update.kind": "read edit delete move search execute think fetch switch_mode other",
    "tool_call_update.content.type": "content diff terminal session",
    "content.content.type": BLOCKS,
    "message.content.type": BLOCKS,
    "message_chunk.content.type": BLOCKS,
    "content.patch.format": "git_patch",
    "content.changes.operation": "add delete modify move copy",
    "content.changes.fileType": "text binary directory symlink",
    "plan_update.plan.type": "items markdown",
    "plan.entries.priority": "high medium low",
    "plan.entries.status": "pending in_progress completed cancelled",
    "notice.severity": "info warning error",
    "compaction_update.status": "in_progress completed failed cancelled",
    "params.options.kind": "allow_once allow_always reject_once reject_always",
    "configOptions.type": "select boolean",
    "availableCommands.type": "command",
    "result.state": "authenticated unauthenticated unknown",
    "availableCommands.input.type": "text",
    "result.authMethods.type": "agent terminal",
}


@check("extensions.unknown-request", "extensibility#custom-requests", v1=MUST, v2=MUST)
async def unknown_request(context: CheckContext) -> None:
    """A private request that the agent does not know still gets a response."""
    await (await context.shared()).settle()


@check("extensions.unknown-notification", "extensibility#custom-notifications", v1=SHOULD, v2=SHOULD)
async def unknown_notification(context: CheckContext) -> None:
    """A notification that the agent does not know is ignored."""
    link = await context.shared()
    await link.settle()
    sent = link.notify("_acptree/notice", {})
    link.notify("$/later_version", {})
    await link.settle()
    replies = [line for line in link.wire.heard(sent) if line.is_response and not line.request]
    expect(not replies, "Expected no reply to a notification.", sent, *replies)


@check("extensions.meta", "extensibility#the-_meta-field", v1=MUST, v2=MUST)
async def meta(context: CheckContext) -> None:
    """A request may carry any `_meta`."""
    meta = {"example.org/tag": [1, {"deep": None}], "traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}
    async with context.any_thread(), context.thread(_meta=meta) as thread:
        if context.can_prompt:
            await chat_turn(context)
            await thread.say(context.chat(), _meta=meta)


@check("extensions.meta-keys", "extensibility#the-_meta-field", v2=SHOULD, phase="last")
async def meta_keys(context: CheckContext) -> None:
    """A key of the agent's own in `_meta` has a prefix such as `org.example/`, and `traceparent` has W3C's form."""

    def entries(line: Line) -> list[tuple[str, object]]:
        holders = (line.params, line.update, line.result, dig(line.result, "capabilities"))
        metas = [dig(holder, "_meta") for holder in holders]
        return [entry for meta in metas if isinstance(meta, dict) for entry in meta.items()]

    def fits(key: str, value: object) -> bool:
        if key == "traceparent":
            return value is None or bool(TRACE_PARENT.fullmatch(str(value)))
        return key in ("tracestate", "baggage") or "/" in key

    lines = await heard(context, lambda line: has_definition(line, 2) and entries(line), "`_meta`")
    expect_none(
        (f"The key {key!r} is reserved", line) for line in lines for key, value in entries(line) if not fits(key, value)
    )


@check("extensions.root-keys", "extensibility#the-_meta-field", v1=MUST, v2=MUST, phase="last")
async def root_keys(context: CheckContext) -> None:
    """The spec's objects get no fields of the agent's own: private data goes in `_meta`."""
    lines = await heard(context, lambda line: has_definition(line, context.version), "messages")
    expect_none(
        (problem, line)
        for line in lines
        for problem in schema_problems(line, context.version, closed=True)
        if problem.endswith("is not a field of this object") and not UNSTABLE_FIELD.search(problem)
    )


@check("extensions.method-names", "extensibility#extension-methods", v1=MUST, v2=MUST, phase="last")
async def method_names(context: CheckContext) -> None:
    """A method of the agent's own begins with an underscore."""
    lines = await heard(context, lambda line: line.method, "requests or notifications")
    known = {key.rpartition(" ")[2] for key in definitions(context.version)}
    strange = (line for line in lines if line.method not in known and not str(line.method).startswith("_"))
    expect_none((f"ACP v{context.version} has no method {line.method}", line) for line in strange)


def _texts(value: object, path: str) -> Iterator[tuple[str, str]]:
    """Yield each string in a message with the path to it, apart from those in fields that are the agent's own."""
    match value:
        case str():
            yield path, value
        case list():
            yield from (found for item in value for found in _texts(item, path))
        case dict():
            for key in value.keys() - {"_meta", "rawInput", "rawOutput", "data", "requestedSchema"}:
                yield from _texts(value[key], f"{path}.{key}")


@check("extensions.enum-values", "extensibility#enum-and-tagged-union-variants", v2=MUST, phase="last")
async def enum_values(context: CheckContext) -> None:
    """A type, kind, state, status or stop reason of the agent's own begins with an underscore."""
    variants = definitions(2)["agent notification session/update"]["properties"]["update"]["anyOf"]
    kinds = {variant["tags"].get("sessionUpdate") for variant in variants}

    def strange(line: Line) -> Iterator[str]:
        for path, value in _texts(line.update or line.message, line.kind):
            known = next((values.split() for ending, values in V2_VALUES.items() if path.endswith(ending)), [value])
            if value not in (kinds if path.endswith(".sessionUpdate") else known) and value[:1] != "_":
                yield f"The {path.rpartition('.')[2]} {value!r} is not in the spec"

    lines = await heard(context, lambda line: has_definition(line, 2), "messages")
    expect_none((fault, line) for line in lines for fault in strange(line))
