"""Slash commands that start workflow stages or subagents, whose own tool calls the gate may never see."""

import os
from typing import TYPE_CHECKING

from acptree.protocol import events as ev
from acptree.protocol.errors import Failure
from acptree.protocol.questions import Permission
from acptree.protocol.text import fenced, title_from
from acptree.runtimes.atomic.command import WORKFLOW_COMMANDS, WorkflowCommand
from acptree.runtimes.atomic.translate import UNGUARDED
from acptree.runtimes.modes import Mode
from acptree.runtimes.pi.gate import ONCE, REJECT

if TYPE_CHECKING:
    from acptree.runtimes.atomic.engine import AtomicEngine

SUBAGENT_COMMANDS = ("run", "parallel", "chain", "run-chain")


def starts_agents(message: str, extension_commands: set[str]) -> bool:
    """Judges the text that Atomic gets, since it takes a command also from a prompt with attachments."""
    first, *rest = message.split(maxsplit=1) or [""]
    name = first[1:] if first.startswith("/") and first[1:] in extension_commands else None
    return name in SUBAGENT_COMMANDS or (name in WORKFLOW_COMMANDS and WorkflowCommand(name, "".join(rest)).starts_work)


async def refusal(engine: "AtomicEngine", message: str) -> Failure | None:
    """Why this prompt may not be sent, after asking the user if it takes that."""
    if not (engine.gate.guarded and starts_agents(message, engine.panel.extension_commands)):
        return None
    if engine.gate.mode is Mode.PLAN:
        return Failure("notAllowed", f"Plan mode does not allow this command. {UNGUARDED} Choose another mode first.")
    content = (fenced(message), UNGUARDED)
    card = ev.ToolCall(
        f"command-{os.urandom(6).hex()}", ev.ToolStatus.PENDING, title_from(message), None, ev.ToolKind.OTHER, content
    )
    engine.host.emit(card)
    allowed = await engine.permit(Permission(card, (ONCE, REJECT))) == ONCE.id
    engine.host.emit(ev.ToolCall(card.id, ev.ToolStatus.COMPLETED if allowed else ev.ToolStatus.FAILED))
    return None if allowed else Failure("notAllowed", "The command was not allowed, so nothing was started.")
