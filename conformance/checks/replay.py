"""What v2 asks of a resume, so that a client which still shows the session ends up with each thing once."""

import itertools

from acptree.conformance.check import MUST, SHOULD, check
from acptree.conformance.checks.history import RESUME, replayed, returns
from acptree.conformance.client.recording import Line, dig, objects
from acptree.conformance.client.sessions import MESSAGE_KINDS, Thread
from acptree.conformance.fixtures.context import CheckContext
from acptree.conformance.verdicts import expect, need

CONTENTS = "session-setup#replay-contents"
SYNCHRONIZATION = "session-setup#current-state-synchronization"


def _expect_replaced_first(lines: list[Line], whole: str, chunk: str, id_field: str, field: str) -> None:
    replaced = set()
    for line in lines:
        id = str(line.update.get(id_field))
        if line.kind == whole and field in line.update:
            replaced.add(id)
        expect(line.kind != chunk or id in replaced, f"No {whole} with `{field}` came before this chunk.", line)


@check("history.whole-messages", CONTENTS, v2=MUST)
async def whole_messages(context: CheckContext) -> None:
    """In a replay, a message's chunks follow an update that sets its content, or a client would show it twice."""
    back = await replayed(context)
    for kind in MESSAGE_KINDS:
        _expect_replaced_first(back.replay, kind, f"{kind}_chunk", "messageId", "content")


@check("history.whole-output", CONTENTS, v2=MUST)
async def whole_output(context: CheckContext) -> None:
    """In a replay, a terminal's chunks follow an update that sets its output, or a client would show that twice."""
    lines = (await replayed(context)).replay
    need(any(line.kind.startswith("terminal_") for line in lines), "the agent shows no terminal in a replay")
    _expect_replaced_first(lines, "terminal_update", "terminal_output_chunk", "terminalId", "output")


@check("history.only-history", SYNCHRONIZATION, v2=MUST)
async def only_history(context: CheckContext) -> None:
    """A replay has no earlier state, and repeats none of the agent's requests."""
    lines = (await replayed(context)).replay
    end = need([line for line in lines if line.kind == "replay_complete"], "the replay has no end")[0]
    again = [line for line in lines if line.index < end.index and (line.state or "id" in line.message)]
    expect(not again, "A state or a request came with the history.", *again, end)


@check("history.answer-ids", RESUME, v2=SHOULD)
async def answer_ids(context: CheckContext) -> None:
    """A replayed answer keeps the id that it had when it was new."""
    back = await replayed(context)
    first, again = (
        need([line for line in lines if line.kind.startswith("agent_message")], "no message was replayed")
        for lines in (back.past.turns[0].lines, back.replay)
    )
    ids = {str(line.update.get("messageId")) for line in first}
    expect(any(line.update.get("messageId") in ids for line in again), "The answer has another id.", first[0], again[0])


async def _both_resumes(context: CheckContext) -> list[tuple[list[Line], Line]]:
    """Return, for each resume, the lines that came before its response, and that response."""
    back = await replayed(context)
    plain: Thread = (await returns(context))["resumed"]
    resumes = [(back.replay, back.answer)]
    if plain.opened.ok:
        resumes.append((plain.opening, plain.opened))
    return resumes


@check("history.session-info", SYNCHRONIZATION, v2=SHOULD)
async def session_info(context: CheckContext) -> None:
    """Every resume of a session that has a title sends it in a session_info_update, before the response."""
    past = (await replayed(context)).past.thread
    listed = await (await context.shared()).ask("session/list", {"cwd": str(past.cwd)})
    titles = [entry.get("title") for entry in objects(dig(listed.result, "sessions")) if entry["sessionId"] == past.id]
    need(any(titles), "the agent lists no title for the session")
    for lines, answer in await _both_resumes(context):
        told = any(line.kind == "session_info_update" and line.update.get("title") for line in lines)
        expect(told, "Expected a session_info_update with the title before the response.", answer.request, answer)


@check("history.options", SYNCHRONIZATION, v2=SHOULD)
async def options(context: CheckContext) -> None:
    """Every resume answers with the session's config options and commands, if opening it did."""
    opened = (await replayed(context)).past.thread.opened
    lists = need(
        [key for key in ("configOptions", "availableCommands") if opened.result.get(key)], "the agent has no options"
    )
    for (_, answer), key in itertools.product(await _both_resumes(context), lists):
        expect(dig(answer.result, key), f"Expected {key}.", answer.request, answer)
