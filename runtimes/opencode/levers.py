"""What is known of OpenCode. It puts every tool call to our gate by a plugin in the settings of one process."""

import json
import os
import sys
from collections.abc import Iterator, Mapping

import attrs

from acptree.protocol import events as ev
from acptree.runtimes.acp.guard.calls import patch_card
from acptree.runtimes.acp.guard.hook_server import HookCall
from acptree.runtimes.acp.guard.levers import Levers, object_in
from acptree.runtimes.opencode.commands import mentioned_paths
from acptree.runtimes.opencode.plugins import CONFIG, PERMISSION, loads_plugins, with_edit_hook, with_hook
from acptree.runtimes.opencode.relay import OpenCodeRelay
from acptree.runtimes.opencode.spec import SPEC
from acptree.runtimes.opencode.tools import KINDS, mcp_names
from acptree.supervision.process.spawn import Launch

# Of the rules that match a call, the last one counts, and a key that the user's settings have keeps its place. A
# subagent's requests reach no ACP client, so it would wait for ever.
ASK_ABOUT_EVERYTHING = {"**": "ask", "todo*": "allow", "task*": "deny", "question*": "deny"}


class OpenCodeLevers(Levers):
    plain_mode = "build"
    kinds = KINDS
    harmless = frozenset({"invalid", "question", "skill", "task", "todowrite"})  # A task's calls come one by one.
    no_hook = "Check that it is OpenCode 1, which can load plugins from files."
    cost = SPEC.guards.cost
    delete_command = "opencode session delete"
    notices_kills = False  # It waits for the command's time limit.
    relay = OpenCodeRelay

    def takes_hook(self, launch: Launch) -> bool:
        return loads_plugins(launch)

    def environment(self, launch: Launch) -> Mapping[str, str]:
        if self.takes_hook(launch):
            return with_hook(launch.env)
        config = object_in(launch.env, CONFIG)
        # A refusal would otherwise end the turn.
        config["experimental"] = {**config.get("experimental", {}), "continue_loop_on_deny": True}
        rules = object_in(launch.env, PERMISSION) | ASK_ABOUT_EVERYTHING
        return {CONFIG: json.dumps(config), PERMISSION: json.dumps(rules)}

    def edit_environment(self, launch: Launch) -> Mapping[str, str]:
        return with_edit_hook(launch.env)

    def other_forms(self, call: HookCall) -> Iterator[HookCall]:
        written = call.details.get("written")
        if isinstance(written, dict) and written != call.input:
            yield attrs.evolve(call, input=written)
        if call.tool == "task":
            for path in mentioned_paths(str(call.input.get("prompt")), call.details.get("worktree", call.cwd)):
                yield attrs.evolve(call, tool="read", input={"filePath": path})
        names = mcp_names(call)
        if names:
            # For pi, a hyphen in such a name is an underscore.
            for name in dict.fromkeys([call.tool, *names, *(name.replace("-", "_") for name in names)]):
                yield attrs.evolve(call, tool=name, details={})

    def card(self, call: HookCall) -> ev.ToolCall:
        card = super().card(call)
        names = mcp_names(call)
        if len(names) == 1:
            return attrs.evolve(card, name=names[0])
        match call.tool, call.input:
            case "apply_patch", {"patchText": str(patch)}:
                return patch_card(call, patch)
            case "edit", {"filePath": str(path), "oldString": str(old), "newString": str(new)}:
                return attrs.evolve(card, content=(ev.Diff(os.path.join(call.cwd, path), old, new),))
            case "write", {"filePath": str(path), "content": str(new)}:
                return attrs.evolve(card, content=(ev.Diff(os.path.join(call.cwd, path), None, new),))
        return card

    def shell(self, env: Mapping[str, str]) -> str:
        return env.get("SHELL") or ("zsh" if sys.platform == "darwin" else "bash")


LEVERS = OpenCodeLevers()
