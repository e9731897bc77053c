"""What is known of Codex. It puts every tool call to our gate by a hook in the settings of one process."""

import glob
import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import MALFORMED, Json
from acptree.runtimes.acp.guard.calls import patch_card
from acptree.runtimes.acp.guard.guard import NAME_A_MODE
from acptree.runtimes.acp.guard.hook_server import HookCall, HookServer, command_hook
from acptree.runtimes.acp.guard.levers import Levers, object_in
from acptree.runtimes.acp.habits import Activity
from acptree.runtimes.acp.process import AgentError, AgentProcess
from acptree.runtimes.codex.spec import SPEC
from acptree.runtimes.discovery.node import Machine
from acptree.supervision.process.spawn import Launch

VARIABLE = "CODEX_CONFIG"
ACTIVITIES = {"active": Activity.WORKING, "systemError": Activity.FAILED}
KINDS = {"Bash": ev.ToolKind.EXECUTE, "apply_patch": ev.ToolKind.EDIT, "view_image": ev.ToolKind.READ}
# The calls of a subagent come to the hook one by one.
SUBAGENTS = ("spawn_agent", "send_input", "wait_agent", "resume_agent", "close_agent", "list_agent_models")
SUBAGENT_NAMESPACE = "multi_agent_v1"  # The hook is told of most of them with this before their name.
# Codex runs no shell for this, and applies the patch itself.
_PATCH_AS_COMMAND = re.compile(r"apply_patch <<'(\w+)'\n(\*\*\* Begin Patch\n(?:(?!\1\n).*\n)*\*\*\* End Patch)\n\1\n?")


class CodexLevers(Levers):
    plain_mode = "workspace-write"
    kinds = KINDS
    harmless = frozenset({*SUBAGENTS, "message_user", "request_user_input", "tool_search", "update_plan"})
    reads_by_shell = True
    no_hook = "Check that codex-acp is up to date, and that none of Codex's settings turns hooks off."
    cost = SPEC.guards.cost
    only_archives = True
    delete_command = "codex delete"
    sandbox = SPEC.guards.sandbox
    calls_outlive_turns = True
    has_child_sessions = True
    pause_seconds = 1.0  # It is idle for a moment between the turns of a goal, and does not say that it has one.

    def activity(self, method: str, params: Any) -> Activity | None:
        match method, params:
            case "session/update", {"update": {"_meta": {"codex": {"threadStatus": {"type": str(status)}}}}}:
                return ACTIVITIES.get(status, Activity.IDLE)
        return None

    def environment(self, launch: Launch) -> Mapping[str, str]:
        config = _config_with(launch, {"hooks": [command_hook()]})
        # What the model types into a command's terminal would come to no hook.
        # The adapter adds a table of features, which Codex applies before or after a dotted key, by chance.
        config.pop("features.unified_exec_tty", None)
        config["features"] = (config.get("features") or {}) | {"unified_exec_tty": False}
        return {VARIABLE: json.dumps(config)}

    def edit_environment(self, launch: Launch) -> Mapping[str, str]:
        group = {"matcher": "apply_patch", "hooks": [command_hook(guards=False)]}
        return {VARIABLE: json.dumps(_config_with(launch, group))}

    async def has_hook(self, agent: AgentProcess, server: HookServer, cwd: str) -> bool:
        with suppress(AgentError, *MALFORMED):
            listed = (await agent.control("_codex/hooks/list", {"cwd": cwd}))["hooks"]
            command = command_hook(guards=server.guards)["command"]
            ours = (each for each in listed if each.get("command") == command)
            return any(each["enabled"] and each["trustStatus"] == "trusted" for each in ours)
        return False

    def thread_files(self, env: Mapping[str, str], session_id: str) -> Iterable[str]:
        folder = glob.escape(Machine(env).expand(env.get("CODEX_HOME") or "~/.codex"))
        return glob.iglob(os.path.join(folder, "sessions", "*", "*", "*", f"rollout-*{glob.escape(session_id)}*.jsonl"))

    def card(self, call: HookCall) -> ev.ToolCall:
        text = str(call.input.get("command"))
        if call.tool == "apply_patch":
            return patch_card(call, text)
        as_command = _PATCH_AS_COMMAND.fullmatch(text) if call.tool == "Bash" else None
        return patch_card(call, as_command[2]) if as_command else super().card(call)

    def is_harmless(self, call: HookCall) -> bool:
        return super().is_harmless(call) or call.tool.removeprefix(SUBAGENT_NAMESPACE) in SUBAGENTS

    def shell(self, env: Mapping[str, str]) -> str:
        if sys.platform != "win32":
            import pwd

            with suppress(KeyError):
                return pwd.getpwuid(os.getuid()).pw_shell
        return "sh"


def _config_with(launch: Launch, group: Json) -> Json:
    """Return the settings of a process, with a group of hooks that run before a call."""
    if sys.platform == "win32":
        raise Failure("unguardable", f"acptree has no hook for Codex on Windows. {NAME_A_MODE}")
    config = object_in(launch.env, VARIABLE)
    # Such a setting counts only for the session, so Codex would still list the hook as enabled.
    if False in (config.get("features.hooks"), (config.get("features") or {}).get("hooks")):
        raise Failure("unguardable", f"{VARIABLE} turns Codex's hooks off. {NAME_A_MODE}")
    hooks = config.get("hooks") or {}
    groups = [*(each for each in hooks.get("PreToolUse", ()) if each != group), group]
    # Codex runs only the hooks that it has been told to trust, by their place and their digest.
    trust = {f"/<session-flags>/config.toml:pre_tool_use:{len(groups) - 1}:0": _trust_in(group)}
    config["hooks"] = hooks | {"PreToolUse": groups, "state": hooks.get("state", {}) | trust}
    return config


def _trust_in(group: Json) -> Json:
    identity = {**group, "event_name": "pre_tool_use", "hooks": [{**hook, "async": False} for hook in group["hooks"]]}
    spelled = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return {"enabled": True, "trusted_hash": f"sha256:{hashlib.sha256(spelled.encode()).hexdigest()}"}


LEVERS = CodexLevers()
