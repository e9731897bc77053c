"""The slash commands that pi has only in its terminal, done over RPC."""

import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from acptree.protocol.events import Block, Command, Link
from acptree.protocol.jsonrpc.errors import invalid_params
from acptree.protocol.structure import lenient
from acptree.runtimes.interface.session import Session
from acptree.runtimes.pi_rpc import diagnostics, trust
from acptree.runtimes.pi_rpc.client import Refused
from acptree.runtimes.pi_rpc.hook import CHANNEL
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.runtimes.pi_rpc.process import PiProcess
from acptree.runtimes.pi_rpc.records import Stats
from acptree.runtimes.pi_rpc.translate import NOTHING_TO_COMPACT
from acptree.state.files import file_name
from acptree.supervision.blocking import off_loop


class Context(NamedTuple):
    """What a command works with."""

    session: Session
    process: PiProcess
    config: PiConfig
    thread_id: str | None
    cwd: str
    compact_argument: str
    set_title: Callable[[str], Awaitable[None]]


Action = Callable[[Context, str], Awaitable[tuple[Block, ...] | str]]

CHANGELOG_LENGTH = 20_000
QUEUE_MODES = ("all", "one-at-a-time")
SWITCH = dict.fromkeys(("on", "true", "enable", "enabled"), True) | dict.fromkeys(
    ("off", "false", "disable", "disabled"), False
)


async def compact(context: Context, instructions: str) -> str:
    fields = {context.compact_argument: instructions} if instructions else {}
    try:
        result = await context.process.client.work("compact", None, **fields)
    except Refused as refusal:
        if NOTHING_TO_COMPACT.search(refusal.message):
            return "There is nothing to compact yet."
        raise
    match result:
        case {"tokensBefore": int(before)}:
            return f"Compacted from {before:,} tokens."
    return "Compacted."


async def autocompact(context: Context, argument: str) -> str:
    if argument.lower() not in (*SWITCH, "toggle", ""):
        raise invalid_params(f"/autocompact takes on, off or toggle, not {argument!r:.100}.")
    state = await context.process.client.state()
    enabled = SWITCH.get(argument.lower(), not state.auto_compaction_enabled)
    await context.process.client.request("set_auto_compaction", enabled=enabled)
    return f"Automatic compaction is {'on' if enabled else 'off'}."


async def session(context: Context, _: str) -> str:
    stats = lenient(Stats, await context.process.client.request("get_session_stats"))
    place = stats.session_file or stats.session_location
    rows = {
        "Id": f"`{stats.session_id}`",
        "File": place and f"`{place}`",
        "Messages": stats.total_messages,
        "Cost": None if stats.cost is None else f"${stats.cost:.4f}",
        "Tokens": ", ".join(f"{count} {kind}" for kind, count in stats.tokens.items()) or None,
    }
    return "\n".join(f"- {name}: {value}" for name, value in rows.items() if value is not None)


async def name(context: Context, title: str) -> str:
    if not title:
        raise invalid_params("/name needs a name, as in: /name Fix the login page")
    await context.set_title(" ".join(title.split()))
    return "The thread has its new name."


async def queue_mode(label: str, context: Context, mode: str) -> str:
    if mode and mode.lower() not in QUEUE_MODES:
        raise invalid_params(f"The {label} mode is {' or '.join(QUEUE_MODES)}, not {mode!r:.100}.")
    setting = f"{label.replace('-', '_')}_mode"
    if mode:
        await context.process.client.request(f"set_{setting}", mode=mode.lower())
    return f"The {label} mode is {getattr(await context.process.client.state(), setting)}."


async def export(context: Context, _: str) -> tuple[Block, ...] | str:
    if not (await context.process.client.state()).message_count:
        return "There is nothing to export yet."
    file = Path(context.cwd, file_name(f"{context.config.package.command}-session-{context.thread_id}", ".html"))
    await context.process.client.request("export_html", outputPath=str(file))
    return "Exported to ", Link(file.as_uri(), file.name)


async def changelog(context: Context, _: str) -> str:
    return await off_loop(_read_changelog, context.config, abandon=True)


def _read_changelog(config: PiConfig) -> str:
    program = config.program()
    path = os.path.join(program.root or os.path.dirname(os.path.realpath(program.path)), "CHANGELOG.md")
    if not os.path.isfile(path):
        package = config.package.npm_name
        return f"There is no changelog beside {program.path}. It is in the npm package `{package}`."
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read(CHANGELOG_LENGTH)


async def reload(context: Context, _: str) -> str:
    process = context.process
    title = context.config.package.title
    if not process.hook.loaded:
        return f"{title} has not loaded acptree's extension, so it cannot reload. /restart reads everything again."
    folders = context.config.settings_folders(context.cwd, trusted=process.hook.session.trusted)
    diagnostics.require_readable(title, folders)
    process.extension_ui.in_command = True
    await process.client.work("prompt", None, message=f"/{CHANNEL}-reload")
    process.turn_tracker.raise_fault()
    await process.options.refresh()
    return "Reloaded the settings, extensions, skills, prompts and context files."


async def trust_project(context: Context, _: str) -> str:
    return await trust.ask_and_record(context.session, context.process, context.config, context.cwd)


def terminal_only(name: str) -> Action:
    """Return the action for a command that only the engine's own terminal has. It says what to do in its place."""

    async def advise(context: Context, _: str) -> str:
        package = context.config.package
        there = f"run `{package.command} --session {context.thread_id}` in this folder, and type /{name} there"
        advice = TERMINAL_ONLY[name].format(there=there, command=package.command)
        return f"/{name} belongs to {package.title}'s terminal, and was not sent to the model. {advice}"

    return advise


TERMINAL_ONLY = {
    **dict.fromkeys(("tree", "fork", "clone", "import", "share", "bug"), "Close this thread, {there}."),
    **dict.fromkeys(
        ("login", "logout", "settings", "scoped-models"),
        "Run `{command}` in this folder and type it there, and then type /restart here.",
    ),
    "new": "Open a new thread in your editor.",
    "resume": "Open the thread from your editor's history.",
    "quit": "Close this thread in your editor.",
    "copy": "Copy the answer in your editor.",
    "hotkeys": "The keys here are your editor's.",
}


COMMANDS: dict[Command, Action] = {
    Command("compact", "Summarise the conversation to free up context", "instructions"): compact,
    Command("autocompact", "Turn automatic compaction on or off, for every thread", "on|off|toggle"): autocompact,
    Command("session", "Show this thread's id, file, cost and tokens"): session,
    Command("name", "Name this thread", "name"): name,
    Command("steering", "Show or set how steering messages are delivered", "|".join(QUEUE_MODES)): partial(
        queue_mode, "steering"
    ),
    Command("follow-up", "Show or set how follow-up messages are delivered", "|".join(QUEUE_MODES)): partial(
        queue_mode, "follow-up"
    ),
    Command("reload", "Read the settings, extensions, skills and prompts again"): reload,
    trust.COMMAND: trust_project,
    Command("export", "Save this thread as an HTML page in the project"): export,
    Command("changelog", "Show the agent's changelog"): changelog,
}
