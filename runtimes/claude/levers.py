"""How Claude Code is made to put every tool call to our gate: by a hook in the settings of one session."""

from collections.abc import Mapping

import attrs

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.acp.guard.hook_server import HookCall, command_hook
from acptree.runtimes.acp.guard.levers import Levers

KINDS = {
    **dict.fromkeys(("Bash", "PowerShell", "Monitor"), ev.ToolKind.EXECUTE),
    **dict.fromkeys(("Edit", "MultiEdit", "NotebookEdit", "Write"), ev.ToolKind.EDIT),
    **dict.fromkeys(("Glob", "Grep"), ev.ToolKind.SEARCH),
    **dict.fromkeys(("WebFetch", "WebSearch"), ev.ToolKind.FETCH),
    "Read": ev.ToolKind.READ,
}
# The calls of a subagent come to the hook one by one.
SUBAGENTS = ("Agent", "Task", "ListAgents", "ReportFindings")
PLANS = ("EnterPlanMode", "ExitPlanMode", "TodoWrite", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate")


class ClaudeLevers(Levers):
    plain_mode = "default"
    kinds = KINDS
    harmless = frozenset({*SUBAGENTS, *PLANS, "AskUserQuestion", "TaskOutput", "ToolSearch"})
    reads_by_shell = True  # Its native builds have neither Glob nor Grep.
    no_hook = "Check that none of its settings has disableAllHooks or allowManagedHooksOnly."

    def opening(self, params: Json) -> Json:
        group = {"hooks": [command_hook()]}
        return _merged(params, ("_meta", "claudeCode", "options", "settings", "hooks"), group)

    def card(self, call: HookCall) -> ev.ToolCall:
        notebook = call.input.get("notebook_path")
        locations = (ev.Location(notebook),) if isinstance(notebook, str) else None
        return attrs.evolve(super().card(call), locations=locations)

    def is_harmless(self, call: HookCall) -> bool:
        return super().is_harmless(call) and not call.input.get("isolation")  # That makes a worktree and a branch.

    def shell(self, env: Mapping[str, str]) -> str:
        chosen = (env.get(variable, "") for variable in ("CLAUDE_CODE_SHELL", "SHELL"))
        return next((shell for shell in chosen if "bash" in shell or "zsh" in shell), "bash")


def _merged(holder: Json, path: tuple[str, ...], group: Json) -> Json:
    """Return a copy of `holder` with a group of hooks added at `path`, beside those that an editor has put there."""
    if not path:
        return holder | {event: [*holder.get(event, ()), group] for event in ("SessionStart", "PreToolUse")}
    inner = holder.get(path[0]) or {}
    if not isinstance(inner, dict):
        raise Failure("unguardable", f"acptree must add its hook to the editor's `{path[0]}`, which is not an object.")
    return holder | {path[0]: _merged(inner, path[1:], group)}


LEVERS = ClaudeLevers()
