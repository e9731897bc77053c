"""Which of the editor's MCP servers a thread gets, and their tools as the extension registers and calls them."""

import os
import re
from typing import TYPE_CHECKING

import attrs

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.text import fenced
from acptree.runtimes.bridge import Bridge, Offer, Result
from acptree.runtimes.discovery.npm import read_object

if TYPE_CHECKING:
    from acptree.runtimes.pi_rpc.engine import PiRpcEngine

HOW_TO_ALLOW = "To allow them, add --mcp to the agent's arguments in your editor, or set PI_ACP_ENABLE_MCP=true there."


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", name)


class McpTools:
    """Lasts as long as the thread is open. A thread that has none never gets a bridge."""

    def __init__(self, engine: "PiRpcEngine") -> None:
        self._engine = engine
        self._bridge: Bridge | None = None
        self._configured: set[str] = set()  # the names in the user's own files, as the process read them
        self._told: set[str] = set()

    def start(self, *, trusted: bool, retry: bool = False) -> None:
        """For a new process. Until it has said whether the project is trusted, assume so and start too few."""
        settings, workspace = self._engine.settings, self._engine.workspace
        folders = [settings.agent_folder, *[os.path.join(workspace.cwd, f".{settings.package.command}")] * trusted]
        self._configured = set()
        for folder in folders if workspace.mcp_servers else ():
            if isinstance(listed := read_object(os.path.join(folder, "mcp.json")).get("mcpServers"), dict):
                self._configured.update(map(_plain, listed))
        self._offer(retry=retry)

    def _offer(self, *, retry: bool = False) -> None:
        engine = self._engine
        settings, workspace = engine.settings, engine.workspace
        wanted = tuple(each for each in workspace.mcp_servers if _plain(each.name) not in self._configured)
        if settings.mcp and wanted and not self._bridge:
            self._bridge = engine.host.bridge()
            self._bridge.on_change = self._changed
        if self._bridge:
            folders = (workspace.cwd, *workspace.extra_directories)
            offer = Offer(wanted, folders, settings.machine.env, settings.keep, engine.attended)
            self._bridge.offer(offer, retry=retry)

    def explain(self) -> None:
        """Say, once, why some servers are left out."""
        engine = self._engine
        names = [server.name for server in engine.workspace.mcp_servers]
        if names and not engine.settings.mcp:
            self._tell(f"The editor's MCP servers were not started: {', '.join(names)}.\n{HOW_TO_ALLOW}")
        elif names and not engine.relay.loaded:
            self._tell(f"{engine.title} has not loaded acptree's extension, so it lacks the editor's MCP servers.")
        elif shadowed := [name for name in names if _plain(name) in self._configured]:
            text = f"{engine.title}'s own mcp.json also names {', '.join(shadowed)}, and is used in the editor's place."
            self._tell(text, ev.Severity.INFO)

    def _tell(self, text: str, severity: ev.Severity = ev.Severity.WARNING) -> None:
        if text not in self._told:
            self._told.add(text)
            self._engine.host.emit(ev.Notice(text, severity))

    def _changed(self) -> None:
        if self._engine.ready:
            self._engine.in_background(self._engine.relay.update)

    async def settled(self) -> None:
        """Before a turn. An editor that loaded the thread during the last one may have named other servers."""
        self._offer()
        self.explain()
        if self._bridge:
            await self._bridge.settled()

    @property
    def tools(self) -> list[Json]:
        return [attrs.asdict(tool, recurse=False) for tool in self._bridge.tools] if self._bridge else []

    @property
    def instructions(self) -> str:
        return self._bridge.instructions if self._bridge else ""

    async def call(self, call: str, name: str, arguments: Json) -> Json:
        engine = self._engine

        def progress(text: str) -> None:
            if tool := engine.translator.tools.get(call):
                engine.host.emit(ev.ToolCall(tool.id, content=(fenced(text),)))

        result = Result(("This thread has no MCP servers.",), failed=True)
        if self._bridge:
            listed = self._bridge.tools
            result = await self._bridge.call(name, arguments, progress)
            if listed is not self._bridge.tools:
                await engine.relay.update()
        return {"content": list(map(_block, result.content)), "isError": result.failed, "details": {}}


def _block(block: str | ev.Image) -> Json:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    return {"type": "image", "data": block.data, "mimeType": block.mime_type}
