"""The MCP servers of a session. The editor's would replace the user's own, which are therefore passed on with them."""

import os
from typing import Any, Literal

from attrs import field, frozen

from acptree.protocol.acp.requests import McpServer, Pair
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.structure import Misshapen, lenient, named, strict, unstructure
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.workspace import Workspace
from acptree.runtimes.zcode.install.json_files import BadFile, read_object

USERS_FILE = "~/.zcode/cli/config.json"
PROJECTS_FILE = os.path.join(".zcode", "config.json")
LARGEST_FILE = 1 << 20

# A request has no place for some other settings, such as `cwd`.
_PASSED_KEYS = {"type", "command", "args", "env", "url", "headers", "enabled", "timeoutMs"}
_LEFT_OFF = (
    "Some of ZCode's own MCP servers are off in this thread.\n"
    "The editor's servers replace them, and acptree cannot pass on {} from {}. Add them to the editor's to use them."
)
_UNREAD = "The MCP servers in it are off in this thread."


@frozen
class _Settings:
    servers: dict[str, Json] = named("mcp.servers", factory=dict)
    has_mcp: bool = named("features.mcp", default=True)


@frozen
class _Entry:
    type: Literal["stdio", "http", "sse"] | None = None
    command: str = ""
    args: tuple[str, ...] = field(default=(), repr=False)
    env: dict[str, str] = field(factory=dict, repr=False)
    url: str = field(default="", repr=False)
    headers: dict[str, str] = field(factory=dict, repr=False)
    timeout_ms: int = 0


@frozen
class Servers:
    """The servers to name to the engine, and what the user must be told of those that are missing."""

    named: tuple[McpServer, ...] = ()
    timeouts: dict[str, int] = field(factory=dict)  # in milliseconds, by name
    warnings: tuple[str, ...] = ()

    def to_json(self) -> list[Json]:
        return [{**_address(server), "isolation": "session", **self._timeout(server)} for server in self.named]

    def _timeout(self, server: McpServer) -> Json:
        milliseconds = self.timeouts.get(server.name, 0)
        return {"timeoutMs": milliseconds} if milliseconds > 0 else {}


def with_the_users(workspace: Workspace, machine: Machine) -> Servers:
    """Return the editor's servers, and those of the user's that have other names. This reads files.

    A project's servers are only named in a warning, since a repository must not make us run a program.
    """
    servers = {server.name: server for server in workspace.mcp_servers}
    timeouts = {}
    warnings = []
    users_file = machine.expand(USERS_FILE)
    for file in (users_file, os.path.join(workspace.cwd, PROJECTS_FILE)):
        try:
            configured = {name: given for name, given in _enabled_in(file).items() if name not in servers}
        except BadFile as error:
            warnings.append(error.message)
            continue
        for name, given in configured.items():
            entry = _passable(given) if file == users_file and name.strip() else None
            if entry:
                servers[name] = _server(name, entry)
                timeouts[name] = entry.timeout_ms
        missing = [name for name in configured if name not in servers]
        if missing:
            warnings.append(_LEFT_OFF.format(", ".join(missing)[:500], file))
    return Servers(tuple(servers.values()), timeouts, tuple(warnings))


def _enabled_in(file: str) -> dict[str, Json]:
    settings = lenient(_Settings, read_object(file, LARGEST_FILE, _UNREAD))
    return {name: given for name, given in settings.servers.items() if settings.has_mcp and given.get("enabled", True)}


def _passable(given: dict[str, Any]) -> _Entry | None:
    """Return a server's settings if a request can say the same. A variable in them might be left unexpanded."""
    if not given.keys() <= _PASSED_KEYS or "${" in str(given):
        return None
    try:
        entry = strict(_Entry, given)
    except Misshapen:
        return None
    address = entry.url if entry.type in ("http", "sse") else entry.command
    return entry if address.strip() else None


def _server(name: str, entry: _Entry) -> McpServer:
    env = tuple(Pair(*pair) for pair in entry.env.items())
    headers = tuple(Pair(*pair) for pair in entry.headers.items())
    return McpServer(name, entry.type or "stdio", entry.command, entry.args, env, entry.url, headers)


def _address(server: McpServer) -> Json:
    if server.type == "stdio":
        return {"name": server.name, "command": server.command, "args": server.args, "env": unstructure(server.env)}
    return {"name": server.name, "type": server.type, "url": server.url, "headers": unstructure(server.headers)}
