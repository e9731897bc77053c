"""v2's prompt lifecycle: insertion, state, busy sessions and retries."""

import threading
from collections.abc import Callable

import attrs

from acptree.conformance.check import MUST, check
from acptree.conformance.client.connection import expect_error, succeeded
from acptree.conformance.client.recording import Line
from acptree.conformance.client.sessions import Turn
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.fixtures.scenarios import chat_turn
from acptree.conformance.model import Pause, Text
from acptree.conformance.verdicts import blame, expect, need
from acptree.protocol.jsonrpc import errors

ACCEPTED = "prompt-lifecycle#2-prompt-accepted"
RETRYING = "prompt-lifecycle#retrying-a-prompt"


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
    states = [line for line in turn.lines if line.state == "running"]
    expect(states, "Expected the state `running` before `idle`.", turn.request, turn.end)


@check("state.running", "prompt-lifecycle#session-states", v2=MUST)
async def running(context: CheckContext) -> None:
    """Work is reported as running, and then as idle."""
    _expect_running(await chat_turn(context))


@check("state.local-command", "slash-commands#running-commands", v2=MUST)
async def local_command(context: CheckContext) -> None:
    """A slash command that needs no model also goes from running to idle."""
    command = need(context.lab.profile.local_command, "the profile names no local_command")
    async with context.any_thread() as thread:
        turn = await thread.prompt(attrs.evolve(context.cue(), prompt=command)).finish()
    need(turn.message_id, f"the agent refused {command}")
    _expect_running(turn)


@check("state.busy", ACCEPTED, v2=MUST)
async def busy(context: CheckContext) -> None:
    """A busy agent rejects no prompt. It inserts them in order, at once or when it can."""
    gate = threading.Event()
    first, later = context.cue([Text("Working."), Pause(until=gate)]), [context.chat(), context.chat()]
    async with context.thread() as thread:
        turn = thread.prompt(first)
        need(await context.eventually(lambda: first.calls), "the prompt did not reach the model")
        turns = [thread.prompt(cue) for cue in later]
        await thread.link.settle()
        gate.set()
        for waiting in turns:
            succeeded(await thread.link.answer(waiting.request))
        with blame("state.echo"):
            echoes = [await thread.link.until(_is_echo(one), "a prompt's echo", turn.request) for one in turns]
    expect(echoes[0].index < echoes[1].index, "The prompts were inserted out of order.", *echoes)


def _is_echo(turn: Turn) -> Callable[[Line], object]:
    return lambda line: _echoes([line], turn.cue.key)


@scene
async def _odd_prompts(context: CheckContext) -> dict[str, Turn]:
    """Prompts that must not be inserted."""
    turns = {}
    cue = context.chat()
    async with context.any_thread() as thread:
        with blame("prompts.text"):
            turns["first"] = await thread.say(cue, idempotencyKey="once")
        odd: dict[str, Callable[[], Turn]] = {
            "retry": lambda: thread.prompt(cue, idempotencyKey="once"),
            "empty key": lambda: thread.prompt(context.chat(), idempotencyKey=""),
            "long key": lambda: thread.prompt(context.chat(), idempotencyKey="k" * 256),
            "unknown block": lambda: thread.prompt(context.chat(), {"type": "_acptree/hologram"}),
        }
        if not thread.link.offers("session", "prompt", "audio"):
            odd["audio"] = lambda: thread.prompt(context.chat(), {"type": "audio", "mimeType": "audio/wav", "data": ""})
        for name, send in odd.items():
            turn = turns[name] = send()
            if (await thread.link.answer(turn.request)).ok and turn.message_id != turns["first"].message_id:
                await turn.finish()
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
    first, retry = turns["first"], turns["retry"]
    detail = f"Expected the first messageId, {first.message_id!r}, again."
    expect(retry.message_id == first.message_id, detail, first.request.answer, retry.request, retry.request.answer)
    expect(len(first.cue.calls) <= 1, "The prompt reached the model twice.", retry.request)


@check("state.bad-key", RETRYING, v2=MUST)
async def bad_key(context: CheckContext) -> None:
    """An idempotencyKey that is empty or longer than 255 characters gets -32602."""
    turns = await _odd_prompts(context)
    _expect_refused(turns["empty key"])
    _expect_refused(turns["long key"])


@check("state.unknown-block", "initialization#prompt-capabilities", v2=MUST)
async def unknown_block(context: CheckContext) -> None:
    """A prompt with a block that is unknown or was not advertised gets -32602, and is not inserted."""
    for name, turn in (await _odd_prompts(context)).items():
        if name in ("unknown block", "audio"):
            _expect_refused(turn)
