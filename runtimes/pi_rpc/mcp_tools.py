"""Which of the editor's MCP servers a thread gets, and their tools as the extension registers and calls them."""

import os
import re
from collections.abc import Awaitable, Callable

from acptree.protocol import events as ev
from acptree.protocol.json_files import read_object
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.runtimes.interface.bridge import Bridge, BridgedTool, Offer, Result
from acptree.runtimes.interface.session import Session
from acptree.runtimes.interface.workspace import Workspace
from acptree.runtimes.pi_rpc.launch import PiConfig

HOW_TO_ALLOW = "To allow them, add --mcp to the agent's arguments in your editor, or `mcp = true` to the settings."


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", name)


class McpTools:
    """The editor's MCP tools in one open thread. A thread that has none never gets a bridge."""

    def __init__(
        self,
        session: Session,
        config: PiConfig,
        workspace: Callable[[], Workspace],
        update_hook: Callable[[], Awaitable[None]],
        *,
        attended: bool,
    ) -> None:
        self._session = session
        self._config = config
        self._workspace = workspace
        self._update_hook = update_hook
        self._attended = attended
        self._bridge: Bridge | None = None
        self._configured: set[str] = set()  # the names in the user's own files, as the process read them
        self._told: set[str] = set()

    def start(self, *, trusted: bool, retry: bool = False) -> None:
        """Start the servers for a new process.

        Until it has said whether the project is trusted, assume so and start too few.
        """
        workspace = self._workspace()
        self._configured = set()
        folders = self._config.settings_folders(workspace.cwd, trusted=trusted) if workspace.mcp_servers else []
        for folder in folders:
            listed = read_object(os.path.join(folder, "mcp.json")).get("mcpServers")
            if isinstance(listed, dict):
                self._configured.update(map(_plain, listed))
        self._offer(retry=retry)

    def _offer(self, *, retry: bool = False) -> None:
        config = self._config
        workspace = self._workspace()
        wanted = tuple(each for each in workspace.mcp_servers if _plain(each.name) not in self._configured)
        if config.mcp and wanted and not self._bridge:
            self._bridge = self._session.bridge()
            self._bridge.on_change = lambda: self._session.actor.beside(self._update_hook, RpcError, Disconnected)
        if self._bridge:
            folders = (workspace.cwd, *workspace.extra_directories)
            offer = Offer(wanted, folders, config.machine.env, config.keep, self._attended)
            self._bridge.offer(offer, retry=retry)

    def explain(self, *, hook_loaded: bool) -> None:
        """Say, once, why some servers are left out."""
        title = self._config.package.title
        names = [server.name for server in self._workspace().mcp_servers]
        if names and not self._config.mcp:
            self._tell(f"The editor's MCP servers were not started: {', '.join(names)}.\n{HOW_TO_ALLOW}")
        elif names and not hook_loaded:
            self._tell(f"{title} has not loaded acptree's extension, so it lacks the editor's MCP servers.")
        elif any(_plain(name) in self._configured for name in names):
            shadowed = [name for name in names if _plain(name) in self._configured]
            text = f"{title}'s own mcp.json also names {', '.join(shadowed)}, and is used in the editor's place."
            self._tell(text, ev.Severity.INFO)

    def _tell(self, text: str, severity: ev.Severity = ev.Severity.WARNING) -> None:
        if text not in self._told:
            self._told.add(text)
            self._session.send(ev.Notice(text, severity))

    async def settled(self, *, hook_loaded: bool) -> None:
        """Wait for the servers before a turn.

        An editor that loaded the thread during the last one may have named other servers.
        """
        self._offer()
        self.explain(hook_loaded=hook_loaded)
        if self._bridge:
            await self._bridge.settled()

    @property
    def tools(self) -> tuple[BridgedTool, ...]:
        return tuple(self._bridge.tools) if self._bridge else ()

    @property
    def instructions(self) -> str:
        return self._bridge.instructions if self._bridge else ""

    async def call(self, name: str, arguments: Json, progress: Callable[[str], None]) -> Json:
        result = Result(("This thread has no MCP servers.",), failed=True)
        if self._bridge:
            listed = self._bridge.tools
            result = await self._bridge.call(name, arguments, progress)
            if listed is not self._bridge.tools:
                await self._update_hook()
        return {"content": list(map(_block, result.content)), "isError": result.failed, "details": {}}


def _block(block: str | ev.Image) -> Json:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    return {"type": "image", "data": block.data, "mimeType": block.mime_type}
