"""Checks on the folders that an editor names."""

import os
import re
import sys

from acptree.protocol.acp.requests import NewSession
from acptree.protocol.jsonrpc.errors import invalid_params
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.interface.workspace import Original, Workspace


def absolute(path: str, field: str, platform: str = sys.platform) -> str:
    if "\0" in path:
        raise invalid_params(f"{field} holds a NUL character.")
    windows_notation = re.match(r"[A-Za-z]:[/\\]|\\\\|//", path) is not None
    if windows_notation if platform == "win32" else path.startswith("/"):
        return path
    if windows_notation:
        raise invalid_params(
            f"{field} is the Windows path {path}, and the agent runs on {platform}. In WSL, use its /mnt path."
        )
    if path.startswith("/"):
        raise invalid_params(
            f"{field} is the Unix path {path}, and the agent runs on Windows. For a project in WSL, run acptree there."
        )
    raise invalid_params(f"{field} must be an absolute path, and is {path!r:.200}.")


def workspace_of(params: NewSession, raw: Json) -> Workspace:
    cwd = absolute(params.cwd, "cwd")
    if not os.path.isdir(cwd):
        raise invalid_params(f"cwd is {cwd}, and there is no such folder.")
    extra = tuple(absolute(folder, "additionalDirectories") for folder in params.additional_directories)
    for server in params.mcp_servers:
        if not (server.command if server.type == "stdio" else server.url or server.type not in ("http", "sse")):
            raise invalid_params(
                f"The MCP server {server.name!r} has no {'command' if server.type == 'stdio' else 'url'}."
            )
    return Workspace(cwd, extra, params.mcp_servers, Original(raw), params.system_prompt)
