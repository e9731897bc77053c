"""Stored sessions: listing, renaming and deleting them. Only sessions that the suite made are changed."""

import re

import attrs
import trio

from acptree.conformance.check import BEYOND, MUST, SHOULD, check
from acptree.conformance.checks.errors import expect_not_found
from acptree.conformance.client.connection import expect_error, succeeded
from acptree.conformance.client.recording import Line, dig, objects
from acptree.conformance.client.sessions import Thread, Turn
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.fixtures.scenarios import expect_before, streaming, tour, unknown_id
from acptree.conformance.verdicts import blame, expect, need
from acptree.protocol.jsonrpc import errors
from acptree.protocol.jsonrpc.framing import Json

LIST = "session-list#listing-sessions"
TITLES = "session-titles#setting-a-title"
MAX_PAGES = 20


@attrs.frozen
class Listing:
    thread: Thread
    entry: Json | None  # the thread's own entry
    entries: list[Json]
    answer: Line


async def _list(thread: Thread) -> Listing:
    entries: list[Json] = []
    page: Json = {}
    for _ in range(MAX_PAGES):
        with blame("list.finds"):
            answer = await thread.link.call("session/list", {"cwd": str(thread.cwd), **page})
        entries += objects(dig(answer.result, "sessions"))
        cursor = dig(answer.result, "nextCursor")
        if not cursor:
            break
        page = {"cursor": cursor}
    own = next((entry for entry in entries if entry.get("sessionId") == thread.id), None)
    return Listing(thread, own, entries, answer)


@attrs.frozen
class Step:
    answer: Line | None
    listing: Listing


@scene
async def _life(context: CheckContext) -> dict[str, Step]:
    """Take one stored thread from its first turn to its deletion, and note how it is listed after each step."""
    link = await context.shared()
    link.require("session", "list")
    first = context.chat()
    second = context.chat()
    await tour(context)  # so that there is a session in another folder
    steps: dict[str, Step] = {}

    async def step(name: str, answer: Line | None = None) -> None:
        steps[name] = Step(answer, await _list(thread))

    async with context.thread(link, keep=True) as thread:
        with blame("prompts.text"):
            await thread.say(first)
        await step("stored")
        if link.offers("session", "title"):
            await step("renamed", await thread.ask("session/set_title", title="First name"))
            with blame("prompts.text"):
                await thread.say(second)
            await link.settle()
            await step("continued")
    if link.offers("session", "title") and link.offers("session", "close"):
        await step("renamed closed", await thread.ask("session/set_title", title="Second name"))
    if link.offers("session", "archive"):
        await step("archived", await thread.ask("session/archive"))
        await step("unarchived", await thread.ask("session/unarchive"))
    if link.offers("session", "delete"):
        await step("deleted", await thread.ask("session/delete"))
    return steps


async def _after(context: CheckContext, name: str, *capabilities: str) -> Listing:
    for capability in capabilities:
        context.first.require("session", capability)
    steps = await _life(context)
    need(steps["stored"].listing.entry, "the session was never listed")
    answer = steps[name].answer
    if answer:
        succeeded(answer)
    return steps[name].listing


@check("list.finds", LIST, v1=MUST, v2=MUST)
async def finds(context: CheckContext) -> None:
    """session/list, if advertised, finds a session that has had a turn."""
    listing = (await _life(context))["stored"].listing
    expect(listing.entry, "Expected the session in the list.", listing.answer.request, listing.answer)


@check("list.filters", LIST, v1=MUST, v2=MUST)
async def filters(context: CheckContext) -> None:
    """With a cwd, only that folder's sessions are listed."""
    listing = await _after(context, "stored")
    folders = {str(entry.get("cwd")) for entry in listing.entries}
    expect(len(folders) == 1, f"Expected one folder, but got {len(folders)}.", listing.answer.request, listing.answer)


@check("list.empty", LIST, v1=MUST, v2=MUST)
async def empty(context: CheckContext) -> None:
    """When nothing matches, the list is an empty array."""
    link = await context.shared()
    link.require("session", "list")
    answer = await link.ask("session/list", {"cwd": str(context.environment.folder())})
    need(answer.code != errors.AUTH_REQUIRED, "the agent asks for a login")
    expect(dig(succeeded(answer).result, "sessions") == [], "Expected `sessions: []`.", answer.request, answer)


@check("list.bad-cursor", "session-list#pagination", v1=SHOULD, v2=MUST)
async def bad_cursor(context: CheckContext) -> None:
    """A cursor that the agent never gave out gets -32602."""
    link = await context.probing()
    link.require("session", "list")
    expect_error(await link.ask("session/list", {"cursor": "not a cursor!"}), errors.INVALID_PARAMS)


@check("list.relative-cwd", LIST, v2=SHOULD)
async def relative_cwd(context: CheckContext) -> None:
    """A relative cwd gets -32602."""
    link = await context.probing()
    link.require("session", "list")
    expect_error(await link.ask("session/list", {"cwd": "no/such/folder"}), errors.INVALID_PARAMS)


@check("list.newest-first", "schema#listsessionsresponse", v2=SHOULD)
async def newest_first(context: CheckContext) -> None:
    """The session with the latest activity is listed first."""
    context.first.require("session", "list")
    cues = [context.chat() for _ in range(3)]
    async with context.any_thread() as older, context.thread() as newer:
        with blame("prompts.text"):
            await older.say(cues[0])
            await newer.say(cues[1])
            await trio.sleep(1)  # an agent may keep its times in whole seconds
            await older.say(cues[2])
        with blame("list.finds"):
            answer = await older.link.call("session/list", {})
    listed = [entry.get("sessionId") for entry in objects(dig(answer.result, "sessions"))]
    need(older.id in listed and newer.id in listed, "the agent does not list both sessions on its first page")
    expect(
        listed.index(older.id) < listed.index(newer.id), "The session that was prompted last is listed later.", answer
    )


@check("list.timestamps", LIST, v1=BEYOND, v2=BEYOND)
async def timestamps(context: CheckContext) -> None:
    """updatedAt is RFC 3339 with an offset. Zed discards any other form."""
    listing = await _after(context, "stored")
    stamp = need(dig(listing.entry, "updatedAt"), "the agent sends no updatedAt")
    shaped = re.fullmatch(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)", str(stamp))
    expect(shaped, f"{stamp!r} is not RFC 3339.", listing.answer)


def _expect_title(listing: Listing, title: str) -> None:
    listed = dig(listing.entry, "title")
    expect(listed == title, f"Expected the title {title!r}, but got {listed!r}.", listing.answer)


@check("title.set", TITLES, v1=MUST, v2=MUST)
async def set_title(context: CheckContext) -> None:
    """session/set_title, if advertised, has stored the title when it answers."""
    _expect_title(await _after(context, "renamed", "title"), "First name")


@check("title.update-order", "session-list#updating-session-metadata", v2=SHOULD)
async def update_order(context: CheckContext) -> None:
    """A title that is set is also sent as an update, before the response."""
    thread = (await _after(context, "renamed", "title")).thread
    answer = need((await _life(context))["renamed"].answer, "the title was not set")
    expect_before(
        answer, [line for line in thread.heard() if line.update.get("title") == "First name"], "session_info_update"
    )


@check("title.kept", TITLES, v1=SHOULD, v2=SHOULD)
async def title_kept(context: CheckContext) -> None:
    """A title that the user set is not replaced by a generated one."""
    with blame("title.set"):
        _expect_title(await _after(context, "renamed", "title"), "First name")
    _expect_title(await _after(context, "continued"), "First name")


@check("title.inactive", TITLES, v1=MUST, v2=MUST)
async def title_inactive(context: CheckContext) -> None:
    """A session can be renamed while it is not active."""
    _expect_title(await _after(context, "renamed closed", "title", "close"), "Second name")


@check("list.archive", "draft/session-list", v1=BEYOND, v2=BEYOND)
async def archive(context: CheckContext) -> None:
    """session/archive (unstable) takes a session off the list, and session/unarchive brings it back."""
    archived = await _after(context, "archived", "archive")
    restored = await _after(context, "unarchived")
    expect(not archived.entry, "The archived session is still listed.", archived.answer)
    expect(restored.entry, "The unarchived session is not listed.", restored.answer)


@check("delete.unlists", "session-delete#semantics", v1=MUST, v2=MUST)
async def delete(context: CheckContext) -> None:
    """A deleted session is no longer listed."""
    listing = await _after(context, "deleted", "delete")
    expect(not listing.entry, "The deleted session is still listed.", listing.answer)


@scene
async def _delete_at_work(context: CheckContext) -> tuple[Turn, Line]:
    context.first.require("session", "delete")
    context.need_model()
    async with context.thread() as thread:
        turn = await streaming(context, thread)
        with blame("delete.cancels"):
            await thread.call("session/delete")
            await turn.finish()
        with blame("delete.gone"):
            return turn, (await thread.reopen(thread.link)).opened


@check("delete.cancels", "session-delete#semantics", v2=MUST)
async def delete_cancels(context: CheckContext) -> None:
    """Deleting a session that is at work cancels its turn."""
    (await _delete_at_work(context))[0].expect_stop("cancelled")


@check("delete.gone", "error#unknown-sessions", v2=MUST)
async def delete_gone(context: CheckContext) -> None:
    """Resuming a deleted session gets -32002."""
    turn, answer = await _delete_at_work(context)
    expect_not_found(answer, turn.thread.id)


@check("delete.unknown", "session-delete#semantics", v1=SHOULD, v2=SHOULD)
async def delete_unknown(context: CheckContext) -> None:
    """Deleting a session that does not exist succeeds."""
    link = await context.probing()
    link.require("session", "delete")
    await link.call("session/delete", {"sessionId": unknown_id()})
