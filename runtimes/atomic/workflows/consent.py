"""The slash commands that start workflows or subagents, and the modes that rule them out."""

from typing import TYPE_CHECKING

from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.atomic.workflows.command import WORKFLOW_COMMANDS, WorkflowCommand
from acptree.runtimes.permission_modes import Mode
from acptree.runtimes.pi_rpc.calls import OUT_OF_REACH

if TYPE_CHECKING:
    from acptree.runtimes.atomic.engine import AtomicEngine

SUBAGENT_COMMANDS = ("run", "parallel", "chain", "run-chain")

NOT_IN_PLAN = (
    "Plan mode does not allow this command, since workflows and subagents write files of their own. "
    "Choose another mode first."
)


def refusal(engine: "AtomicEngine", name: str, argument: str) -> Failure | None:
    """Why an extension's command may not be sent. The tool calls that come of it pass the gate one by one."""
    starts_work = name in SUBAGENT_COMMANDS or (
        name in WORKFLOW_COMMANDS and WorkflowCommand(name, argument).starts_work
    )
    if starts_work and engine.gate.mode is Mode.PLAN:
        return Failure("notAllowed", NOT_IN_PLAN)
    if name in SUBAGENT_COMMANDS and engine.gate.guarded and not engine.relay.guards_every_session:
        return Failure("gateMissing", OUT_OF_REACH)
    return None
