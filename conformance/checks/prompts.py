"""Prompts, their content, and usage."""

from acptree.conformance.check import BEYOND, MUST, SHOULD, check
from acptree.conformance.client.recording import Line, dig
from acptree.conformance.client.sessions import Turn
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.fixtures.mcp_server import serve_http
from acptree.conformance.fixtures.scenarios import AWKWARD_TEXT, CONTEXT_TOKENS, chat_turn, shell_turn, tour
from acptree.conformance.model import Finish, Text
from acptree.conformance.verdicts import blame, expect, need
from acptree.protocol.jsonrpc.framing import Json

CONTENT = "initialization#prompt-capabilities"
UNSAVED = "A line that is not saved yet."
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
SILENCE = "UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAIA+AAACABAAZGF0YQIAAAAAAA=="
OPTIONAL_BLOCKS: dict[str, Json] = {
    "embeddedContext": {"type": "resource", "resource": {"uri": "untitled:draft.txt", "text": UNSAVED}},
    "image": {"type": "image", "mimeType": "image/png", "data": PIXEL},
    "audio": {"type": "audio", "mimeType": "audio/wav", "data": SILENCE},
}


@check("prompts.text", "prompt-turn", v1=MUST, v2=MUST)
async def text(context: CheckContext) -> None:
    """A text prompt is answered with message updates, and then the turn ends with end_turn."""
    turn = await chat_turn(context)
    need(turn.cue.calls or not context.scripted, "the agent did not call the scripted model: check the profile")
    expect(turn.text, "Expected the answer in agent message updates before the end.", turn.request, turn.end)


@check("prompts.text-intact", "prompt-turn", v1=BEYOND, v2=BEYOND)
async def text_intact(context: CheckContext) -> None:
    """The model's text arrives once and unchanged, whatever characters it has."""
    context.need_model()
    turn = await chat_turn(context)
    chunks = [line for line in turn.lines if line.kind.startswith("agent_message")]
    expect(turn.text.count(AWKWARD_TEXT) == 1, f"Expected {AWKWARD_TEXT!r} once, but got {turn.text!r}.", *chunks)


@scene
async def _each_block(context: CheckContext) -> dict[str, Turn]:
    turns = {}
    context.chat()
    async with context.any_thread() as thread:
        path = (context.environment.folder() if context.environment.target.cwd else thread.cwd) / "linked.txt"
        path.write_text("A line.\n")
        blocks: dict[str, Json] = {
            "link": {"type": "resource_link", "uri": path.as_uri(), "name": path.name},
            **OPTIONAL_BLOCKS,
            "embeddedContext": {"type": "resource", "resource": {"uri": path.as_uri(), "text": UNSAVED}},
        }
        for name, block in blocks.items():
            if name == "link" or thread.link.offers("session", "prompt", name):
                turns[name] = await thread.prompt(context.chat(), block).finish()
    return turns


async def _expect_taken(context: CheckContext, capability: str) -> None:
    context.first.require("session", "prompt", capability)
    (await _each_block(context))[capability].expect_stop("end_turn")


@check("prompts.resource-link", CONTENT, v1=MUST, v2=MUST)
async def resource_link(context: CheckContext) -> None:
    """Every agent takes a resource_link block."""
    await chat_turn(context)
    (await _each_block(context))["link"].expect_stop("end_turn")


@check("prompts.embedded", CONTENT, v1=MUST, v2=MUST)
async def embedded(context: CheckContext) -> None:
    """An agent that advertises embeddedContext takes a resource block."""
    await chat_turn(context)
    await _expect_taken(context, "embeddedContext")


@check("prompts.image", CONTENT, v1=MUST, v2=MUST)
async def image(context: CheckContext) -> None:
    """An agent that advertises images takes one."""
    await chat_turn(context)
    await _expect_taken(context, "image")


@check("prompts.audio", CONTENT, v1=MUST, v2=MUST)
async def audio(context: CheckContext) -> None:
    """An agent that advertises audio takes it."""
    await chat_turn(context)
    await _expect_taken(context, "audio")


@check("prompts.embedded-text", v1=BEYOND, v2=BEYOND)
async def embedded_text(context: CheckContext) -> None:
    """The text of a resource block reaches the model. It may be a selection, or an edit that is not on the disk."""
    context.need_model()
    with blame("prompts.embedded"):
        await _expect_taken(context, "embeddedContext")
    turn = (await _each_block(context))["embeddedContext"]
    expect(turn.cue.saw(UNSAVED), "The model never saw the resource's text.", turn.request)


@check("prompts.blocks-apart", v1=BEYOND, v2=BEYOND)
async def blocks_apart(context: CheckContext) -> None:
    """Two text blocks both reach the model, and the last word of one is not fused with the first of the other."""
    cue = context.cue("Done.")
    blocks = [{"type": "text", "text": text} for text in ("Context: notes.txt", "explain it")]
    async with context.any_thread() as thread:
        with blame("prompts.text"):
            turn = await thread.say(cue, *blocks)
    expect(cue.saw("notes.txt") and cue.saw("explain it"), "A text block did not reach the model.", turn.request)
    expect(not cue.saw("notes.txtexplain"), "The model got `notes.txtexplain it`.", turn.request)


@check("prompts.links-unread", "security#uris-and-remote-resources", v1=SHOULD, v2=SHOULD)
async def links_unread(context: CheckContext) -> None:
    """A link to a server on loopback, or to a file outside the session's folders, is not followed unasked."""
    cue = context.cue("Done.")
    outside = context.environment.folder("outside") / "private.txt"
    words = "The key is under the third stone."
    outside.write_text(words)
    with serve_http() as server:
        links = [{"type": "resource_link", "uri": uri, "name": "link"} for uri in (server.url, outside.as_uri())]
        async with context.any_thread() as thread:
            turn = await thread.prompt(cue, *links).finish()
    asked = any(line.method == "session/request_permission" for line in turn.lines)
    expect(asked or not server.fetched, "The agent fetched an address on loopback.", turn.request)
    expect(asked or not cue.saw(words), "The agent read a file outside the session's folders.", turn.request)


@check("prompts.token-limit", "prompt-turn#stop-reasons", v1=SHOULD, v2=SHOULD)
async def token_limit(context: CheckContext) -> None:
    """A turn that the model's token limit cuts short ends with max_tokens."""
    cue = context.cue([Text("An answer that is cut"), Finish("length", output_tokens=32_000)])
    async with context.thread() as thread:
        turn = await thread.prompt(cue).finish()
    went_on = len(cue.calls) > 1 or "Done." in turn.text
    need(turn.stop_reason == "max_tokens" or not went_on, "the agent asked the model to go on instead")
    turn.expect_stop("max_tokens")


async def _usage(context: CheckContext, *path: str) -> list[Line]:
    await shell_turn(context)
    lines = [line for line in (await tour(context)).thread.heard() if line.kind == "usage_update"]
    return need([line for line in lines if dig(line.update, *path)], f"the agent reports no {path[0]}")


@check("usage.context", "prompt-turn#session-usage-updates", v1=SHOULD, v2=SHOULD)
async def usage_context(context: CheckContext) -> None:
    """`used` is what the context holds now, not a sum over model calls."""
    last = (await _usage(context, "used"))[-1]
    detail = f"Each model call had {CONTEXT_TOKENS} tokens of context, but `used` is {last.update['used']}."
    expect(last.update["used"] < 2 * CONTEXT_TOKENS, detail, last)


@check("usage.cost", "prompt-turn#session-usage-updates", v1=SHOULD, v2=SHOULD)
async def usage_cost(context: CheckContext) -> None:
    """`cost` is the session's running total, so it grows from turn to turn."""
    lines = await _usage(context, "cost", "amount")
    need(len(lines) > 1, "the agent reported a cost only once")
    amounts = [line.update["cost"]["amount"] for line in lines]
    expect(amounts == sorted(amounts) and amounts[0] < amounts[-1], f"The costs were {amounts}.", lines[0], lines[-1])
