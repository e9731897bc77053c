"""Project trust. Over RPC pi never asks, and passes over what an untrusted project has for it without a word."""

import os
from pathlib import Path

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.questions import Field, FieldKind, Form
from acptree.runtimes.interface.session import Outdated, Session
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.runtimes.pi_rpc.process import PiProcess

COMMAND = ev.Command("trust", "Trust this project, and load its settings, extensions, skills and prompts")

_NEED_TRUST = (
    "settings.json",
    "mcp.json",
    "extensions",
    "skills",
    "prompts",
    "themes",
    "SYSTEM.md",
    "APPEND_SYSTEM.md",
)


def skipped(config: PiConfig, cwd: str) -> str:
    """Return what the project has that needs trust, in words. A fork also reads pi's folder."""
    folders = dict.fromkeys((f".{config.package.command}", ".pi"))
    own = (Path(cwd, folder, name) for folder in folders for name in _NEED_TRUST)
    above = (each / ".agents/skills" for each in (Path(cwd), *Path(cwd).parents) if each != Path(config.machine.home))
    found = [f"`{os.path.relpath(path, cwd)}`" for path in (*own, *above) if os.path.exists(path)]
    return ", ".join(found) or "its settings, extensions, skills and prompts"


def warning(config: PiConfig, cwd: str) -> str:
    skips = f"{config.package.title} skipped {skipped(config, cwd)}"
    return f"This project is not trusted, so {skips}.\nType /trust to load them."


async def ask_and_record(session: Session, process: PiProcess, config: PiConfig, cwd: str) -> str:
    title = config.package.title
    if process.hook.session.trusted:
        return f"{title} has skipped nothing in this project."
    flag = next((flag for flag in ("--no-approve", "-na") if flag in config.arguments), None)
    if flag:
        return f"{title} is started with {flag}, so it trusts no project."
    question = (
        f"Trust {cwd}?\n\n{title} will load {skipped(config, cwd)}, here and in its terminal, from now on. "
        "A project's extensions and packages run with all your rights, whatever the permission mode."
    )
    answers = await session.fill(Form(question, (Field("trust", "Trust this project", FieldKind.YES_NO),)))
    turn = process.turn_tracker.turn
    if answers != {"trust": True} or (turn and turn.cancelled):
        return "The project is still not trusted."
    if not await process.hook.record_trust(config.agent_folder):
        advice = f"Run `{config.package.command}` in this folder, and type /trust there."
        raise Failure("rpcFailed", f"{title} did not record that the project is trusted. {advice}")
    session.send(Outdated())  # pi settles trust once, as it starts.
    return f"The project is now trusted. {title} is started again on this thread, with what it had skipped."
