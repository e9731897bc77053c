"""What is known of Claude Code. It puts every tool call to our gate by a hook in the settings of one session."""

import glob
import os
import shlex
import shutil
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.acp.guard.hook_server import AFTER_A_CALL, HookCall, command_hook
from acptree.runtimes.acp.guard.levers import Levers
from acptree.runtimes.acp.habits import Activity
from acptree.runtimes.claude.spec import SPEC
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.sandbox import Sandbox

META = ("_meta", "claudeCode")
# The messages of its SDK by which its work is followed. A workflow may show nothing but its progress.
FOLLOWED = (
    {"type": "system", "subtype": "session_state_changed"},
    {"type": "system", "subtype": "task_progress"},
    {"type": "system", "subtype": "task_notification"},
    {"type": "result"},
)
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
# Claude's own script that notes the user's aliases must write to Claude's folder. No command of a model begins so.
# Its shell reads the user's profile inside too, since bash takes a socket as its input for a remote login.
CONFINED_SHELL = """case "$1 $2 $3" in
"-c -l SNAPSHOT_FILE="*) exec {shell} -c -l "$3"{then_clean};;
"-c -l "*) exec {program} {shell} -c -l {first_forget}"$3";;
"-c "*) exec {program} {shell} -c {first_forget}"$2";;
esac
exec {program} {shell} "$@\""""


class ClaudeLevers(Levers):
    plain_mode = "default"
    kinds = KINDS
    harmless = frozenset({*SUBAGENTS, *PLANS, "AskUserQuestion", "TaskOutput", "ToolSearch"})
    reads_by_shell = True  # Its native builds have neither Glob nor Grep.
    no_hook = "Check that none of its settings has disableAllHooks or allowManagedHooksOnly."
    cost = SPEC.guards.cost
    sandbox = SPEC.guards.sandbox
    wakes_itself = True
    greets_without_state = True
    cost_command = "/usage"

    def reporting(self, params: Json, budget: float | None) -> Json:
        def with_state(wanted: Any) -> Any:
            return True if wanted is True else [*(wanted or ()), *FOLLOWED]

        params = _changed(params, (*META, "emitRawSDKMessages"), with_state)
        if budget is not None:
            params = _changed(params, (*META, "options", "maxBudgetUsd"), lambda other: min(budget, other or budget))
        return params

    def activity(self, method: str, params: Any) -> Activity | None:
        match method, params:
            case "_claude/sdkMessage", {"message": {"subtype": "session_state_changed", "state": state}}:
                return Activity.IDLE if state == "idle" else Activity.WORKING
            case "_claude/sdkMessage", {"message": {"status": "stopped"} | {"subtype": "error_max_budget_usd"}}:
                return Activity.CUT_SHORT
            case "_claude/sdkMessage", {"message": {"subtype": "task_progress" | "task_notification"}}:
                return Activity.UNCHANGED
            case "_claude/sdkMessage", {"message": {"type": "result"}}:
                return Activity.UNCHANGED
        return None

    def spent(self, method: str, params: Any) -> float | None:
        match method, params:
            case "_claude/sdkMessage", {"message": {"type": "result", "total_cost_usd": int(cost) | float(cost)}}:
                return cost
        return None

    def opening(self, params: Json) -> Json:
        for event in ("SessionStart", "PreToolUse", *AFTER_A_CALL):
            params = _with_hooks(params, event, {"hooks": [command_hook()]})
        return params

    def edit_opening(self, params: Json) -> Json:
        editing = "|".join(name for name, kind in KINDS.items() if kind is ev.ToolKind.EDIT)
        group = {"hooks": [command_hook(guards=False)]}
        params = _with_hooks(params, "SessionStart", group)
        for event in ("PreToolUse", "PostToolUse"):
            params = _with_hooks(params, event, {"matcher": editing, **group})
        return params

    def confining(self, env: Mapping[str, str], sandbox: Sandbox) -> Mapping[str, str]:
        """Give it a shell that is confined. CLAUDE_CODE_SHELL_PREFIX would also confine its hooks and MCP servers."""
        shell = shutil.which(self.shell(env), path=env.get("PATH")) or "/bin/bash"
        lines = CONFINED_SHELL.format(
            shell=shlex.quote(shell),
            program=shlex.quote(str(sandbox.program)),
            then_clean=shlex.quote(f'\n{sandbox.cleaning_profile} "$SNAPSHOT_FILE"'),
            first_forget=shlex.quote(f"{sandbox.forgetting_secrets}; "),
        )
        confined = sandbox.script(os.path.basename(shell), lines)
        # Claude makes this only as its first command begins, which is too late for that command's mounts.
        snapshots = os.path.join(_folder(env), "shell-snapshots")
        os.makedirs(snapshots, exist_ok=True)
        # A command writes its last folder to a file, which Claude then reads.
        return {"CLAUDE_CODE_SHELL": str(confined), "CLAUDE_CODE_TMPDIR": str(sandbox.temporary)}

    def confined(self, params: Json, variables: Mapping[str, str]) -> Json:
        settings = (*META, "options", "settings")
        params = _changed(params, (*settings, "sandbox", "enabled"), lambda _: False)  # Ours cannot run inside its own.
        return _changed(params, (*settings, "env"), lambda env: {**(env or {}), **variables})

    def thread_files(self, env: Mapping[str, str], session_id: str) -> Iterable[str]:
        return glob.iglob(os.path.join(glob.escape(_folder(env)), "projects", "*", f"{glob.escape(session_id)}.jsonl"))

    def card(self, call: HookCall) -> ev.ToolCall:
        notebook = call.input.get("notebook_path")
        locations = (ev.Location(notebook),) if isinstance(notebook, str) else None
        return attrs.evolve(super().card(call), locations=locations)

    def is_harmless(self, call: HookCall) -> bool:
        return super().is_harmless(call) and not call.input.get("isolation")  # That makes a worktree and a branch.

    def shell(self, env: Mapping[str, str]) -> str:
        chosen = (env.get(variable, "") for variable in ("CLAUDE_CODE_SHELL", "SHELL"))
        otherwise = shutil.which("zsh", path=f"{env.get('PATH', '')}{os.pathsep}{os.defpath}") or "bash"
        return next((shell for shell in chosen if "bash" in shell or "zsh" in shell), otherwise)


def _folder(env: Mapping[str, str]) -> str:
    return Machine(env).expand(env.get("CLAUDE_CONFIG_DIR") or "~/.claude")


def _with_hooks(params: Json, event: str, group: Json) -> Json:
    return _changed(params, (*META, "options", "settings", "hooks", event), lambda groups: [*(groups or ()), group])


def _changed(holder: Any, path: tuple[str, ...], change: Callable[[Any], Any]) -> Json:
    """Return a copy of `holder` in which the value at `path`, which an editor may have given, is changed."""
    name, *rest = path
    if not isinstance(holder, dict | None):
        raise Failure("unguardable", f"acptree must add `{name}` to a setting of the editor's that is no object.")
    old = (holder or {}).get(name)
    return {**(holder or {}), name: _changed(old, tuple(rest), change) if rest else change(old)}


LEVERS = ClaudeLevers()
