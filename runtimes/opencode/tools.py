"""The kinds and the names of OpenCode's tools."""

import re

from acptree.protocol import events as ev
from acptree.runtimes.acp.guard.hook_server import HookCall

KINDS = {
    **dict.fromkeys(("apply_patch", "edit", "write"), ev.ToolKind.EDIT),
    **dict.fromkeys(("glob", "grep", "list", "lsp"), ev.ToolKind.SEARCH),
    **dict.fromkeys(("webfetch", "websearch"), ev.ToolKind.FETCH),
    "bash": ev.ToolKind.EXECUTE,
    "read": ev.ToolKind.READ,
}


def mcp_names(call: HookCall) -> list[str]:
    """Return `mcp__SERVER__TOOL` for each server that a tool may be from. OpenCode calls it `SERVER_TOOL`."""
    servers = (re.sub(r"[^A-Za-z0-9_-]", "_", server) for server in call.details.get("servers", ()))
    owners = [server for server in servers if call.tool.startswith(f"{server}_")]
    return [f"mcp__{server}__{call.tool.removeprefix(f'{server}_')}" for server in owners]
