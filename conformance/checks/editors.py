"""What particular editors, and the agent registry, need over and above the spec."""

from acptree.conformance.check import BEYOND, check
from acptree.conformance.checks.config import mode_option
from acptree.conformance.checks.permissions import approvals
from acptree.conformance.client.connection import succeeded
from acptree.conformance.client.personas import JETBRAINS, NEOVIM, REGISTRY
from acptree.conformance.client.recording import Line, dig, objects
from acptree.conformance.client.sessions import TOOL_UPDATES, Thread, choices
from acptree.conformance.fixtures.context import CheckContext
from acptree.conformance.fixtures.scenarios import expect_none, heard, shell_turn, tour
from acptree.conformance.profile import Profile
from acptree.conformance.verdicts import Failed, expect, need

# Zed registers a session a moment after it reads the response. This is about the least that has to be allowed for it.
ZED_REGISTERS_SECONDS = 0.02


@check("zed.early-updates", v1=BEYOND, phase="alone")
async def early_updates(context: CheckContext) -> None:
    """The list of commands comes a moment after the response to session/new. Sooner, Zed can drop it."""
    # On a busy machine one gap can seem shorter or longer than the agent meant it, so three of five decide.
    timely = 0
    hasty = list[tuple[Line, Line]]()
    while max(timely, len(hasty)) < 3:
        async with context.thread() as thread:

            def lists(thread: Thread = thread) -> list[Line]:
                return [line for line in thread.heard() if line.kind == "available_commands_update"]

            def in_time(thread: Thread = thread) -> bool:
                return any(line.at > thread.opened.at + ZED_REGISTERS_SECONDS for line in lists())

            if await context.eventually(in_time, context.limits.stop_seconds / 5):
                timely += 1
            else:
                hasty.append((thread.opened, need(lists(), "the agent lists no commands")[-1]))
    if timely < 3:
        opened, last = hasty[-1]
        gap = (last.at - opened.at) * 1000
        raise Failed(
            f"The commands came {abs(gap):.0f} ms {'before' if gap < 0 else 'after'} the response.", opened, last
        )


@check("zed.tool-ids", v1=BEYOND, phase="last")
async def tool_ids(context: CheckContext) -> None:
    """A tool call is announced before it is updated. Zed draws any other update as a failure."""
    known = set()
    for line in await heard(
        context, lambda line: line.kind in TOOL_UPDATES or dig(line.params, "toolCall"), "tool calls"
    ):
        key = f"{line.session} {dig(line.update or line.params['toolCall'], 'toolCallId')}"
        expect(line.kind != "tool_call_update" or key in known, "An update names an unknown tool call.", line)
        known.add(key)


@check("zed.terminals", v1=BEYOND)
async def terminals(context: CheckContext) -> None:
    """A display terminal opens on tool_call, and gets its output and exit on tool_call_update, where Zed reads them."""
    places = {"terminal_info": "tool_call", "terminal_output": "tool_call_update", "terminal_exit": "tool_call_update"}
    lines = (await shell_turn(context)).lines
    used = [(key, line) for line in lines for key in places if dig(line.update, "_meta", key)]
    need(used, "the agent shows no display terminal")
    for key, kind in places.items():
        having = [line for name, line in used if name == key]
        read = any(line.kind == kind for line in having)
        expect(read or (key == "terminal_output" and not having), f"Expected {key} on a {kind}.", *having)


@check("zed.modes", v1=BEYOND)
async def modes(context: CheckContext) -> None:
    """An agent with both modes and config options has a mode option. Given options, Zed ignores `modes`."""
    thread = (await tour(context)).thread
    result = thread.opened.result
    need(result.get("modes") and result.get("configOptions") is not None, "the agent does not send both")
    modes = {mode.get("id") for mode in objects(result["modes"].get("availableModes"))}
    reachable = mode_option(thread) or any(modes <= set(choices(option)) for option in thread.options)
    expect(reachable, "No config option offers the modes.", thread.opened)


@check("jetbrains.reapplied-options", v1=BEYOND)
async def reapplied_options(context: CheckContext) -> None:
    """Every option can be set to the value that it has, as JetBrains does before each prompt."""
    cue = context.cue("Done.")
    async with context.connect(JETBRAINS) as link, context.thread(link) as thread:
        for option in need(thread.options, "the agent gives JetBrains no config options"):
            succeeded(await thread.set_option(option, option.get("currentValue")))
        await thread.say(cue)


@check("jetbrains.approval", v1=BEYOND)
async def approval(context: CheckContext) -> None:
    """A request for permission has a title and a kind. JetBrains draws it from the request alone."""
    request = (await approvals(context))["allow"].request
    missing = [key for key in ("title", "kind") if not dig(request.params, "toolCall", key)]
    expect(not missing, f"The tool call in the request has no {' or '.join(missing)}.", request)


@check("neovim.no-nulls", v1=BEYOND)
async def no_nulls(context: CheckContext) -> None:
    """With files as the client's only capability a command runs, and no tool call has a null, which crashes Lua."""
    cue = context.cue([context.tool("shell", COMMAND="echo printed")])
    async with context.connect(NEOVIM) as link, context.thread(link) as thread:
        turn = await thread.say(cue)
    updates = need([line for line in turn.lines if line.kind in TOOL_UPDATES], "no tool call was reported")
    expect_none((f"{key} is null", line) for line in updates for key, value in line.update.items() if value is None)


@check("registry.login", "https://github.com/agentclientprotocol/registry", v1=BEYOND)
async def registry(context: CheckContext) -> None:
    """With an empty home, the first line answers initialize and offers an agent or terminal login method."""
    async with context.connect(REGISTRY, env=context.environment.fresh_home(Profile())) as link:
        first = link.wire.heard()[0]
    expect(first is link.hello, "Something came before the response to initialize.", first)
    methods = objects(dig(first.result, "authMethods"))
    offered = any(method.get("type", "agent") in ("agent", "terminal") for method in methods)
    expect(offered, "Expected a login method of the type agent or terminal.", first)
