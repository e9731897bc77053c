"""The slash commands that start workflows or subagents, and the modes that rule them out."""

from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.atomic.workflows.command import WORKFLOW_COMMANDS, WorkflowCommand
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.pi_rpc.calls import OUT_OF_REACH

SUBAGENT_COMMANDS = ("run", "parallel", "chain", "run-chain")

NOT_IN_PLAN = (
    "Plan mode does not allow this command, since workflows and subagents write files of their own. "
    "Choose another mode first."
)


def refusal(name: str, argument: str, mode: Mode, guards_subagents: bool) -> Failure | None:
    """Return why an extension's command may not be sent. The tool calls that come of it pass the gate one by one."""
    starts_work = name in SUBAGENT_COMMANDS or (
        name in WORKFLOW_COMMANDS and WorkflowCommand(name, argument).starts_work
    )
    if starts_work and mode is Mode.PLAN:
        return Failure("notAllowed", NOT_IN_PLAN)
    if name in SUBAGENT_COMMANDS and mode is not Mode.FULL and not guards_subagents:
        return Failure("gateMissing", OUT_OF_REACH)
    return None
