"""v2's prompt lifecycle: insertion, state, busy sessions and retries."""

import itertools
import threading
from collections.abc import Callable
from functools import partial

import attrs

from acptree.conformance.check import MUST, SHOULD, check
from acptree.conformance.checks.faults import model_refuses_once
from acptree.conformance.checks.prompts import OPTIONAL_BLOCKS
from acptree.conformance.client.connection import expect_error, succeeded
from acptree.conformance.client.recording import Line
from acptree.conformance.client.sessions import MESSAGE_KINDS, Turn
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.fixtures.scenarios import chat_turn, tour
from acptree.conformance.model import Pause, Text
from acptree.conformance.verdicts import blame, expect, need
from acptree.protocol.jsonrpc import errors

ACCEPTED = "prompt-lifecycle#2-prompt-accepted"
RETRYING = "prompt-lifecycle#retrying-a-prompt"
ID_FIELDS = {"tool_call_update": "toolCallId", "terminal_update": "terminalId"}


def _echoes(lines: list[Line], key: str) -> list[Line]:
    return [line for line in lines if line.kind.startswith("user_message") and key.encode() in line.raw]


@check("state.echo", ACCEPTED, v2=MUST)
async def echo(context: CheckContext) -> None:
    """A prompt is echoed as a user message, under the messageId of its response."""
    turn = await chat_turn(context)
    echoes = _echoes(turn.thread.heard(turn.request), turn.cue.key)
    matched = any(line.update.get("messageId") == turn.message_id for line in echoes)
    expect(matched, f"Expected a user message with the id {turn.message_id!r}.", turn.request.answer, *echoes)


def _expect_running(turn: Turn) -> None:
    states = [line for line in turn.lines if line.state in ("running", "requires_action")]
    expect(states, "Expected the state `running` before `idle`.", turn.request, turn.end)


@check("state.running", "prompt-lifecycle#session-states", v2=MUST)
async def running(context: CheckContext) -> None:
    """Each turn is reported as running, and then as idle."""
    await chat_turn(context)
    for turn in (await tour(context)).turns:
        _expect_running(turn)


@check("state.stop-reason", "prompt-lifecycle#stop-reasons", v2=SHOULD)
async def stop_reason(context: CheckContext) -> None:
    """The idle state that ends a turn says why it ended."""
    turn = await chat_turn(context)
    expect(turn.stop_reason, "Expected a stopReason.", turn.end)


def _entities(lines: list[Line], *kinds: str) -> dict[tuple[str, str], Line]:
    found = {}
    for line in lines:
        kind = line.kind.removesuffix("_chunk")
        if kind in kinds:
            found[kind, str(line.update.get(ID_FIELDS.get(kind, "messageId")))] = line
    return found


@check("state.last-word", "prompt-lifecycle#4-report-completion", v2=MUST)
async def last_word(context: CheckContext) -> None:
    """A turn's messages are complete before the idle state that ends it."""
    await chat_turn(context)
    for turn in (await tour(context)).turns:
        later = itertools.takewhile(lambda line: line.state != "running", turn.thread.heard(turn.end))
        own = _entities(turn.lines, "agent_message", "agent_thought")
        late = [line for key, line in _entities(list(later), "agent_message", "agent_thought").items() if key in own]
        expect(not late, "The turn had ended, but its message went on.", turn.end, *late)


@check("state.distinct-ids", "prompt-lifecycle#entity-ids", v2=MUST)
async def distinct_ids(context: CheckContext) -> None:
    """A message, a tool call or a terminal does not get the id of an earlier one."""
    await chat_turn(context)
    seen: dict[tuple[str, str], Line] = {}
    for turn in (await tour(context)).turns:
        for key, line in _entities(turn.lines, *MESSAGE_KINDS, *ID_FIELDS).items():
            expect(key not in seen, f"Two turns use the id {key[1]!r}.", seen.get(key), line)
            seen[key] = line


@check("state.inserted-succeeds", ACCEPTED, v2=MUST)
async def inserted_succeeds(context: CheckContext) -> None:
    """A prompt that has been inserted is answered with its messageId, even if the model then fails."""
    turn, _ = await model_refuses_once(context)
    echoes = _echoes(turn.thread.heard(turn.request), turn.cue.key)
    expect(turn.message_id or not echoes, "The prompt was inserted, and got an error.", *echoes, turn.request.answer)


@check("state.error-detail", "prompt-lifecycle#failures", v2=SHOULD)
async def error_detail(context: CheckContext) -> None:
    """The stop reason `error` comes with the error."""
    turn, _ = await model_refuses_once(context)
    need(turn.end.update.get("stopReason") == "error", "the agent does not end a failed turn with `error`")
    expect(turn.end.update.get("error"), "Expected an `error` beside the stop reason.", turn.end)


@scene
async def _command_twice(context: CheckContext) -> tuple[Turn, Turn]:
    cue = context.command(need(context.environment.profile.local_command, "the profile names no local_command"))
    async with context.any_thread() as thread:
        with blame("state.local-command"):
            turn = await thread.prompt(cue, idempotencyKey="a-command").finish()
        need(turn.message_id, f"the agent refused {cue.prompt}")
        with blame("state.command-key"):
            return turn, await _attempt(thread.prompt(cue, idempotencyKey="a-command"), turn)


async def _attempt(turn: Turn, first: Turn) -> Turn:
    """Wait for the answer to a prompt that should start no work, and for the end of any work that it does start."""
    if (await turn.thread.link.answer(turn.request)).ok and turn.message_id != first.message_id:
        await turn.finish()
    return turn


def expect_same_message(first: Turn, retry: Turn) -> None:
    detail = f"Expected the first messageId, {first.message_id!r}, again."
    expect(retry.message_id == first.message_id, detail, first.request.answer, retry.request, retry.request.answer)


@check("state.local-command", "slash-commands#running-commands", v2=MUST)
async def local_command(context: CheckContext) -> None:
    """A slash command that needs no model also goes from running to idle."""
    _expect_running((await _command_twice(context))[0])


@check("state.command-key", RETRYING, v2=MUST)
async def command_key(context: CheckContext) -> None:
    """The idempotencyKey of a command that needs no model is honoured, though its message may not be kept."""
    expect_same_message(*await _command_twice(context))


@check("state.compaction", "prompt-lifecycle#session-compaction", v2=MUST)
async def compaction(context: CheckContext) -> None:
    """Each compaction has an id of its own, and one that is reported as begun is reported as over."""
    cue = context.command(need(context.environment.profile.compact_command, "the profile names no compact_command"))
    ended: dict[str, Line] = {}
    async with context.any_thread() as thread:
        for _ in range(2):
            with blame("prompts.text"):
                for _ in range(2):
                    await thread.say(context.chat("Something to sum up. " * 20))
            turn = await thread.prompt(cue).finish()
            await thread.link.settle()
            updates = (line for line in thread.heard(turn.request) if line.kind == "compaction_update")
            for id, line in {str(line.update.get("compactionId")): line for line in updates}.items():
                expect(line.update.get("status") != "in_progress", "The compaction never ended.", line, turn.end)
                expect(ended.setdefault(id, line) is line, "Two compactions have one id.", ended[id], line)
    need(ended, "the agent reports no compaction")


@attrs.frozen
class Queue:
    answered_at_work: bool
    first: Turn
    later: list[Turn]
    retry: Turn  # a repeat of the first later prompt, sent while that was held


@scene
async def _while_busy(context: CheckContext) -> Queue:
    gate = threading.Event()
    cue = context.cue([Text("Working."), Pause(until=gate)])
    cues = [context.chat(), context.chat()]
    async with context.thread() as thread:
        first = thread.prompt(cue)
        need(await context.eventually(lambda: cue.calls), "the prompt did not reach the model")
        answered = await context.eventually(lambda: first.request.answer, context.limits.stop_seconds)
        later = [thread.prompt(each, idempotencyKey=each.key) for each in cues]
        retry = thread.prompt(cues[0], idempotencyKey=cues[0].key)
        await thread.link.settle()
        gate.set()
        with blame("state.busy"):
            for waiting in later:
                succeeded(await thread.link.answer(waiting.request))
        with blame("state.echo"):
            for waiting in later:
                await thread.link.until(_is_echo(waiting), "a prompt's echo", first.request)
        with blame("state.held-key"):
            await thread.link.answer(retry.request)
    return Queue(answered, first, later, retry)


@check("state.answers-at-once", ACCEPTED, v2=MUST)
async def answers_at_once(context: CheckContext) -> None:
    """The response to a prompt does not wait for the work to end."""
    queue = await _while_busy(context)
    expect(queue.answered_at_work, "The model was at work, and the prompt had no response.", queue.first.request)


@check("state.busy", ACCEPTED, v2=MUST)
async def busy(context: CheckContext) -> None:
    """A busy agent rejects no prompt. It inserts them in order, at once or when it can."""
    one, two = (_echoes(turn.thread.heard(), turn.cue.key)[0] for turn in (await _while_busy(context)).later)
    expect(one.index < two.index, "The prompts were inserted out of order.", one, two)


@check("state.held-key", RETRYING, v2=MUST)
async def held_key(context: CheckContext) -> None:
    """A prompt that is sent again while it is being held is inserted once, and both requests get its messageId."""
    queue = await _while_busy(context)
    expect_same_message(queue.later[0], queue.retry)


def _is_echo(turn: Turn) -> Callable[[Line], object]:
    return lambda line: _echoes([line], turn.cue.key)


@scene
async def _odd_prompts(context: CheckContext) -> dict[str, Turn]:
    """Send one normal prompt, and then several that must not be inserted."""
    turns = {}
    cue = context.chat()
    async with context.any_thread() as thread:
        with blame("prompts.text"):
            turns["first"] = await thread.say(cue, idempotencyKey="once")
        odd: dict[str, Callable[[], Turn]] = {
            "retry": lambda: thread.prompt(cue, idempotencyKey="once"),
            "empty key": lambda: thread.prompt(context.chat(), idempotencyKey=""),
            "long key": lambda: thread.prompt(context.chat(), idempotencyKey="k" * 256),
            "numeric key": lambda: thread.prompt(context.chat(), idempotencyKey=7),
            "unknown block": lambda: thread.prompt(context.chat(), {"type": "_acptree/hologram"}),
        }
        for name, block in OPTIONAL_BLOCKS.items():
            if not thread.link.offers("session", "prompt", name):
                odd[name] = partial(thread.prompt, context.chat(), block)
        for name, send in odd.items():
            turns[name] = await _attempt(send(), turns["first"])
        await thread.link.settle()
    return turns


def _expect_refused(turn: Turn) -> None:
    expect_error(need(turn.request.answer, "no answer"), errors.INVALID_PARAMS)
    echoes = _echoes(turn.thread.heard(turn.request), turn.cue.key)
    expect(not echoes, "The refused prompt was inserted all the same.", turn.request.answer, *echoes)


@check("state.retry-key", RETRYING, v2=MUST)
async def retry_key(context: CheckContext) -> None:
    """A prompt sent again with its idempotencyKey gets the first messageId, and is not run again."""
    turns = await _odd_prompts(context)
    first = turns["first"]
    retry = turns["retry"]
    expect_same_message(first, retry)
    expect(len(first.cue.calls) <= 1, "The prompt reached the model twice.", retry.request)


@check("state.bad-key", RETRYING, v2=MUST)
async def bad_key(context: CheckContext) -> None:
    """An idempotencyKey that is not a string of 1 to 255 characters gets -32602."""
    turns = await _odd_prompts(context)
    for name in ("empty key", "long key", "numeric key"):
        _expect_refused(turns[name])


@check("state.unknown-block", "initialization#prompt-capabilities", v2=MUST)
async def unknown_block(context: CheckContext) -> None:
    """A prompt with a block that is unknown or was not advertised gets -32602, and is not inserted."""
    for name, turn in (await _odd_prompts(context)).items():
        if name in ("unknown block", *OPTIONAL_BLOCKS):
            _expect_refused(turn)
