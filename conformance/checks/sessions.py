"""Opening sessions."""

from acptree.conformance.check import BEYOND, MUST, SHOULD, check
from acptree.conformance.client.connection import expect_error
from acptree.conformance.client.recording import Line, dig
from acptree.conformance.client.sessions import Thread, Turn
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.fixtures.scenarios import shell_turn, tour
from acptree.conformance.verdicts import blame, expect, need
from acptree.protocol.jsonrpc import errors

SYSTEM_PROMPT = "session-setup#system-prompt"
LISTS = ("config_option_update", "available_commands_update")
WORDS = "Always answer like a lighthouse keeper."
INSTRUCTIONS = {"mode": "append", "content": [{"type": "text", "text": WORDS}]}


@check("sessions.new", "session-setup#creating-a-session", v1=MUST, v2=MUST)
async def new(context: CheckContext) -> None:
    """session/new answers with the id of a new session."""
    async with context.any_thread():
        pass


@check("sessions.unique-ids", "session-setup#session-id", v1=MUST, v2=MUST)
async def unique_ids(context: CheckContext) -> None:
    """No two sessions of a connection have the same id."""
    async with context.any_thread(), context.any_thread() as thread:
        pass
    seen: dict[str, Line] = {}
    for line in thread.link.wire.heard():
        if line.ok and line.request and line.request.method == "session/new":
            first = seen.setdefault(str(dig(line.result, "sessionId")), line)
            expect(first is line, "Two sessions got the same id.", first, line)


@check("sessions.cwd", "session-setup#working-directory", v1=MUST, v2=MUST)
async def cwd(context: CheckContext) -> None:
    """Commands run in the session's cwd, wherever the agent was started."""
    turn = await shell_turn(context)
    results = [result.text for result in turn.cue.calls[-1].results]
    need(any("printed" in result for result in results), "the command did not run")
    detail = f"Expected the command to see the files of {turn.thread.cwd}, but it printed {results[-1]!r:.200}."
    expect("in-the-project" in results[-1], detail, turn.request)


@check("sessions.relative-cwd", "session-setup#working-directory", v1=BEYOND, v2=SHOULD)
async def relative_cwd(context: CheckContext) -> None:
    """A relative cwd, which a client must not send, is refused instead of being guessed at."""
    context.need_model()
    answer = await (await context.probing()).ask("session/new", {"cwd": "no/such/folder", "mcpServers": []})
    expect(not answer.ok, "Expected an error.", answer.request, answer)


@check("sessions.extra-roots", "session-setup#additional-workspace-roots", v1=MUST, v2=MUST)
async def extra_roots(context: CheckContext) -> None:
    """additionalDirectories, if advertised, is accepted."""
    context.first.require("session", "additionalDirectories")
    need(not context.environment.target.cwd, "needs a second folder where the agent runs")
    async with context.thread(additionalDirectories=[str(context.environment.folder())]):
        pass


@check("sessions.relative-roots", "session-setup#additional-workspace-roots", v2=SHOULD)
async def relative_roots(context: CheckContext) -> None:
    """A relative path among additionalDirectories gets -32602."""
    context.first.require("session", "additionalDirectories")
    context.need_model()
    params = {"cwd": str(context.environment.folder()), "additionalDirectories": ["no/such/folder"]}
    expect_error(await (await context.probing()).ask("session/new", params), errors.INVALID_PARAMS)


@check("sessions.quiet-opening", "session-setup#initial-session-state", v2=SHOULD)
async def quiet_opening(context: CheckContext) -> None:
    """A new session's options and commands are in the response, and neither they nor a request come ahead of it."""
    thread = (await tour(context)).thread
    early = [line for line in thread.opening if line.kind in LISTS or "id" in line.message]
    expect(not early, "The client could not know the session yet.", *early, thread.opened)


@scene
async def _instructed(context: CheckContext) -> Turn:
    context.first.require("session", "systemPrompt")
    cue = context.cue("Done.")
    with blame("sessions.system-prompt"):
        async with context.thread(systemPrompt=INSTRUCTIONS) as thread:
            with blame("prompts.text"):
                turn = await thread.say(cue)
        expect(cue.saw(WORDS), "The model never saw the system prompt.", thread.opened.request)
    return turn


@check("sessions.system-prompt", SYSTEM_PROMPT, v1=MUST, v2=MUST)
async def system_prompt(context: CheckContext) -> None:
    """systemPrompt, if advertised, reaches the model. The mode `override` is taken if that is advertised too."""
    await _instructed(context)
    if context.first.offers("session", "systemPrompt", "mode", "override"):
        async with context.thread(systemPrompt={**INSTRUCTIONS, "mode": "override"}):
            pass


@check("sessions.system-level", SYSTEM_PROMPT, v1=SHOULD, v2=SHOULD)
async def system_level(context: CheckContext) -> None:
    """systemPrompt reaches the model as instructions, not as something that the user said."""
    turn = await _instructed(context)
    roles = {message.role for call in turn.cue.calls for message in call.messages if WORDS in message.text}
    expect("system" in roles, f"The model got it in a message of the role {min(roles)}.", turn.thread.opened.request)


@check("sessions.bad-system-prompt", SYSTEM_PROMPT, v1=MUST, v2=MUST)
async def bad_system_prompt(context: CheckContext) -> None:
    """A systemPrompt with an unknown mode, or an unknown type of content, gets an error."""
    context.first.require("session", "systemPrompt")
    context.need_model()
    link = await context.probing()
    for change in ({"mode": "_whisper"}, {"content": [{"type": "_acptree/hologram"}]}):
        params = {
            "cwd": str(context.environment.folder()),
            "mcpServers": [],
            "systemPrompt": {**INSTRUCTIONS, **change},
        }
        answer = await link.ask("session/new", params)
        expect(not answer.ok, "Expected an error.", answer.request, answer)


@check("sessions.fork", "draft/session-setup", v1=BEYOND, v2=BEYOND)
async def fork(context: CheckContext) -> None:
    """session/fork (unstable) makes a new session that knows the conversation, and leaves the source alone."""
    context.first.require("session", "fork")
    before = context.cue("First.")
    in_fork = context.cue("Second.")
    in_source = context.cue("Third.")
    async with context.thread() as source:
        with blame("prompts.text"):
            await source.say(before)
        answer = await source.call("session/fork", cwd=str(source.cwd), mcpServers=[])
        copy = Thread(source.link, answer.result["sessionId"], source.cwd, answer)
        expect(copy.id != source.id, "Expected a new session id.", answer.request, answer)
        await copy.say(in_fork)
        await source.say(in_source)
        await context.close(copy)
    expect(in_fork.follows(before), "The fork's model did not get the earlier conversation.", answer)
    expect(not in_source.follows(in_fork), "What was said in the fork reached the source.", answer)
