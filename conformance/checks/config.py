"""Config options and modes. An agent may remember a choice, so they are changed only in a scratch home."""

from collections import Counter
from typing import Any

import attrs

from acptree.conformance.check import MUST, SHOULD, check
from acptree.conformance.client.connection import expect_error, succeeded
from acptree.conformance.client.recording import Line, dig, objects
from acptree.conformance.client.sessions import Thread, choices
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.fixtures.scenarios import expect_before, expect_none, heard, repeated, tour
from acptree.conformance.verdicts import blame, expect, need
from acptree.protocol.jsonrpc import errors
from acptree.protocol.jsonrpc.framing import Json

SETTING = "session-config-options#setting-a-config-option"


def _options(line: Line) -> list[Json]:
    return objects(dig(line.update or line.result, "configOptions"))


def _modes(thread: Thread) -> list[Any]:
    return [mode.get("id") for mode in objects(dig(thread.opened.result, "modes", "availableModes"))]


def mode_option(thread: Thread) -> Json | None:
    return next((option for option in thread.options if option.get("category") == "mode"), None)


def current_mode(thread: Thread) -> Any:
    """Return the mode that the session was opened in."""
    return dig(mode_option(thread), "currentValue") or dig(thread.opened.result, "modes", "currentModeId")


async def switch_mode(thread: Thread, mode: str) -> str | None:
    """Switch the mode by whichever means the session offers. Return the mode's id, or None if that did not work."""
    option = mode_option(thread)
    offered = [*(choices(option) if option else ()), *_modes(thread)]
    if mode not in offered:
        mode = next((each for each in offered if str(each).casefold() == mode.strip().casefold()), mode)
    if option and mode in choices(option):
        return mode if (await thread.set_option(option, mode)).ok else None
    if mode not in _modes(thread):
        return None
    answer = await thread.ask("session/set_mode", modeId=mode)
    return mode if answer.ok else None


@check("config.current-value", "session-config-options#initial-state", v1=MUST, v2=MUST, phase="last")
async def current_value(context: CheckContext) -> None:
    """A select option's currentValue is one of its choices."""
    expect_none(
        (f"{option.get('currentValue')!r} is no choice of {option.get('name')!r}", line)
        for line in await heard(context, _options, "config options")
        for option in _options(line)
        if option.get("type") == "select" and option.get("currentValue") not in choices(option)
    )


@check("config.well-formed", "session-config-options#sessionconfigoption", v2=MUST, phase="last")
async def well_formed(context: CheckContext) -> None:
    """No two options have one id, nor two groups or two values of an option. No select or group is empty."""
    for line in await heard(context, _options, "config options"):
        twice = repeated(option.get("configId") for option in _options(line))
        for option in (option for option in _options(line) if option.get("type") == "select"):
            groups = [entry for entry in objects(option.get("options")) if "groupId" in entry]
            expect(all(each.get("options") for each in (option, *groups)), "A select or a group is empty.", line)
            twice += repeated(choices(option)) + repeated(group["groupId"] for group in groups)
        expect(not twice, f"{', '.join(twice)} is there twice.", line)


@attrs.frozen
class Change:
    thread: Thread
    option: Json
    value: Any
    answer: Line
    after_set_mode: list[Line]  # lists of options, after the same change was made as a mode
    announcements: list[Line]
    refusals: list[Line]
    after_refusals: list[Line]


@scene
async def _change(context: CheckContext) -> Change:
    context.need_model()
    # Use a home of its own if possible, or the other checks' sessions might start with this choice.
    home = None if context.environment.target.url else context.environment.fresh_home(context.environment.profile)
    async with context.connect(env=home) as link, context.thread(link) as thread:
        selects = [option for option in thread.options if len(choices(option)) > 1]
        option = mode_option(thread) or need(selects, "the agent has no option with two choices")[0]
        values = [value for value in choices(option) if value != option["currentValue"]]
        value = need(values, "the agent has no option with two choices")[0]
        with blame("config.set"):
            answer = await thread.set_option(option, value)
            await link.settle()
            told = [line for line in thread.heard(answer.request) if _value(thread, option, line) == value]
            await thread.set_option(option, option["currentValue"])
        lists = await _as_mode(thread, value) if value in _modes(thread) else []
        link.abused = True
        with blame("config.bad-value"):
            await thread.set_option(option, option["currentValue"])
            wrong = [(option, "no-such-value"), ({"id": "no-such-option", "configId": "no-such-option"}, value)]
            if context.version == 2:
                wrong.append((option, True))
            refusals = [await thread.set_option(*each) for each in wrong]
            after = await _read_options(thread, option)
    return Change(thread, option, value, answer, lists, told, refusals, after)


def _value(thread: Thread, option: Json, line: Line) -> Any:
    """Return an option's value in a line that lists the options."""
    same = (each for each in _options(line) if thread.option_id(each) == thread.option_id(option))
    return dig(next(same, None), "currentValue")


async def _read_options(thread: Thread, besides: Json | None) -> list[Line]:
    """Read the options in the only way there is: by setting one, other than `besides`, to the value that it has."""
    others = [option for option in thread.options if option != besides]
    return [await thread.set_option(option, option.get("currentValue")) for option in others[:1]]


async def _as_mode(thread: Thread, mode: str) -> list[Line]:
    with blame("config.set-mode"):
        if not (await thread.ask("session/set_mode", modeId=mode)).ok:
            return []
    return await _read_options(thread, mode_option(thread))


@check("config.set", SETTING, v1=MUST, v2=MUST)
async def set_option(context: CheckContext) -> None:
    """Setting an option answers with the whole list, and the new value in it."""
    change = await _change(context)
    answer = succeeded(change.answer)
    name = change.thread.option_id
    values = {name(option): option.get("currentValue") for option in _options(answer)}
    expect(values.get(name(change.option)) == change.value, "Expected the new value.", answer.request, answer)
    # Another model may well bring other options. Another mode does not take the model picker away.
    lasting = [name(option) for option in change.thread.options if option.get("category") in ("mode", "model")]
    expect(values.keys() >= set(lasting), f"Expected {lasting} in the list, but got {list(values)}.", answer)


@check("config.bad-value", "error#invalid-parameters", v1=SHOULD, v2=MUST)
async def bad_value(context: CheckContext) -> None:
    """An unknown option or value gets -32602, and changes nothing."""
    change = await _change(context)
    for refusal in change.refusals:
        expect_error(refusal, errors.INVALID_PARAMS)
    for line in change.after_refusals:
        kept = _value(change.thread, change.option, line) in (None, change.option["currentValue"])
        expect(kept, "A value that was refused changed the option.", line)


@check("config.update-order", "session-config-options#from-the-agent", v2=SHOULD)
async def update_order(context: CheckContext) -> None:
    """An option that is set is also sent as an update, before the response."""
    change = await _change(context)
    expect_before(change.answer, change.announcements, "config_option_update")


@check("config.value-type", SETTING, v2=MUST)
async def value_type(context: CheckContext) -> None:
    """A value of a type that the agent does not support gets -32602."""
    context.need_model()
    async with context.any_thread() as thread:
        option = need(thread.options, "the agent has no options")[0]
        fields = {"configId": thread.option_id(option), "value": option.get("currentValue"), "type": "_colour"}
        expect_error(await thread.ask("session/set_config_option", **fields), errors.INVALID_PARAMS)


def _command_names(line: Line) -> list[str]:
    return [str(each.get("name")) for each in objects(dig(line.update or line.result, "availableCommands"))]


@check("config.command-names", "slash-commands", v2=MUST, phase="last")
async def command_names(context: CheckContext) -> None:
    """A command's name has no whitespace, and no other command in the list has it."""
    expect_none(
        (f"The name {name!r} has whitespace, or is there twice", line)
        for line in await heard(context, _command_names, "commands")
        for name, count in Counter(_command_names(line)).items()
        if count > 1 or name.split() != [name]
    )


@check("config.modes-in-step", "session-config-options#relationship-to-session-modes", v1=SHOULD)
async def modes_in_step(context: CheckContext) -> None:
    """A mode-like option is also offered as `modes`, and the two are kept in step."""
    change = await _change(context)
    need(change.option.get("category") == "mode", "the agent has no option of the category mode")
    current = dig(change.thread.opened.result, "modes", "currentModeId")
    expect(current == change.option["currentValue"], "Expected `modes`, with the same mode.", change.thread.opened)
    for line in change.after_set_mode:
        for option in _options(line):
            stale = option.get("category") == "mode" and option.get("currentValue") != change.value
            expect(not stale, f"After session/set_mode to {change.value!r}, the option still has the old mode.", line)


@check("config.set-mode", "session-modes#setting-the-current-mode", v1=MUST)
async def set_mode(context: CheckContext) -> None:
    """The session's mode is one of those that it lists, and can be set."""
    context.need_model()
    need(_modes((await tour(context)).thread), "the agent lists no modes")
    async with context.any_thread() as thread:
        mode = dig(thread.opened.result, "modes", "currentModeId")
        expect(mode in _modes(thread), f"The mode {mode!r} is not listed.", thread.opened)
        await thread.call("session/set_mode", modeId=mode)
