"""The slash commands that pi has only in its terminal, done over RPC."""

import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from acptree.protocol.events import Block, Command, Link
from acptree.protocol.jsonrpc.errors import invalid_params
from acptree.runtimes.pi_rpc import diagnostics
from acptree.runtimes.pi_rpc.client import Refused
from acptree.runtimes.pi_rpc.hook import CHANNEL
from acptree.runtimes.pi_rpc.translate import NOTHING_TO_COMPACT
from acptree.runtimes.storage.files import file_name

if TYPE_CHECKING:
    from acptree.runtimes.pi_rpc.engine import PiRpcEngine

Action = Callable[["PiRpcEngine", str], Awaitable[tuple[Block, ...] | str]]

CHANGELOG_LENGTH = 20_000
QUEUE_MODES = ("all", "one-at-a-time")
SWITCH = dict.fromkeys(("on", "true", "enable", "enabled"), True) | dict.fromkeys(
    ("off", "false", "disable", "disabled"), False
)


async def compact(engine: "PiRpcEngine", instructions: str) -> str:
    fields = {engine.compact_argument: instructions} if instructions else {}
    try:
        result = await engine.link.work("compact", None, **fields)
    except Refused as refusal:
        if NOTHING_TO_COMPACT.search(refusal.message):
            return "There is nothing to compact yet."
        raise
    before = result.get("tokensBefore")
    return f"Compacted from {before:,} tokens." if isinstance(before, int) else "Compacted."


async def autocompact(engine: "PiRpcEngine", argument: str) -> str:
    if argument.lower() not in (*SWITCH, "toggle", ""):
        raise invalid_params(f"/autocompact takes on, off or toggle, not {argument!r:.100}.")
    state = await engine.link.request("get_state")
    enabled = SWITCH.get(argument.lower(), not state.get("autoCompactionEnabled"))
    await engine.link.request("set_auto_compaction", enabled=enabled)
    return f"Automatic compaction is {'on' if enabled else 'off'}."


async def session(engine: "PiRpcEngine", _: str) -> str:
    stats = await engine.link.request("get_session_stats")
    tokens = stats.get("tokens")
    rows = {
        "Id": f"`{stats.get('sessionId')}`",
        "File": (place := stats.get("sessionFile") or stats.get("sessionLocation")) and f"`{place}`",
        "Messages": stats.get("totalMessages"),
        "Cost": f"${stats['cost']:.4f}" if isinstance(stats.get("cost"), int | float) else None,
        "Tokens": isinstance(tokens, dict) and ", ".join(f"{count} {kind}" for kind, count in tokens.items()),
    }
    return "\n".join(f"- {name}: {value}" for name, value in rows.items() if value is not None and value is not False)


async def name(engine: "PiRpcEngine", title: str) -> str:
    if not title:
        raise invalid_params("/name needs a name, as in: /name Fix the login page")
    await engine.set_title(" ".join(title.split()))
    return "The thread has its new name."


async def queue_mode(label: str, key: str, command: str, engine: "PiRpcEngine", mode: str) -> str:
    if mode and mode.lower() not in QUEUE_MODES:
        raise invalid_params(f"The {label} mode is {' or '.join(QUEUE_MODES)}, not {mode!r:.100}.")
    if mode:
        await engine.link.request(command, mode=mode.lower())
    return f"The {label} mode is {(await engine.link.request('get_state')).get(key)}."


async def export(engine: "PiRpcEngine", _: str) -> tuple[Block, ...] | str:
    if not (await engine.link.request("get_state")).get("messageCount"):
        return "There is nothing to export yet."
    file = Path(
        engine.workspace.cwd, file_name(f"{engine.settings.package.command}-session-{engine.thread_id}", ".html")
    )
    await engine.link.request("export_html", outputPath=str(file))
    return "Exported to ", Link(file.as_uri(), file.name)


async def changelog(engine: "PiRpcEngine", _: str) -> str:
    program = engine.settings.program()
    path = os.path.join(program.root or os.path.dirname(os.path.realpath(program.path)), "CHANGELOG.md")
    if not os.path.isfile(path):
        package = engine.settings.package.npm_name
        return f"There is no changelog beside {program.path}. It is in the npm package `{package}`."
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read(CHANGELOG_LENGTH)


async def reload(engine: "PiRpcEngine", _: str) -> str:
    if not engine.relay.loaded:
        return (
            f"{engine.title} has not loaded acptree's extension, so it cannot reload. /restart reads everything again."
        )
    project = [os.path.join(engine.workspace.cwd, f".{engine.settings.package.command}")]
    trusted = engine.relay.session.get("trusted") is not False
    diagnostics.require_readable(engine.title, [engine.settings.agent_folder, *project * trusted])
    engine.extensions.in_command = True
    await engine.link.work("prompt", None, message=f"/{CHANNEL}-reload")
    engine.runs.raise_fault()
    await engine.panel.refresh()
    return "Reloaded the settings, extensions, skills, prompts and context files."


def terminal_only(engine: "PiRpcEngine", name: str) -> str | None:
    """What to do in place of a command that only the engine's own terminal has."""
    if name not in _INSTEAD:
        return None
    there = (
        f"run `{engine.settings.package.command} --session {engine.thread_id}` in this folder, and type /{name} there"
    )
    advice = _INSTEAD[name].format(there=there, command=engine.settings.package.command)
    return f"/{name} belongs to {engine.title}'s terminal, and was not sent to the model. {advice}"


_INSTEAD = {
    **dict.fromkeys(("tree", "fork", "clone", "import", "share", "bug"), "Close this thread, {there}."),
    **dict.fromkeys(
        ("login", "logout", "trust", "settings", "scoped-models"),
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
        queue_mode, "steering", "steeringMode", "set_steering_mode"
    ),
    Command("follow-up", "Show or set how follow-up messages are delivered", "|".join(QUEUE_MODES)): partial(
        queue_mode, "follow-up", "followUpMode", "set_follow_up_mode"
    ),
    Command("reload", "Read the settings, extensions, skills and prompts again"): reload,
    Command("export", "Save this thread as an HTML page in the project"): export,
    Command("changelog", "Show the agent's changelog"): changelog,
}
