"""The MCP bridge actor: which of a thread's servers run, what their tools are called, and where a call goes."""

import hashlib
import re
from collections.abc import Callable, Container

import attrs
import trio

from acptree.actors.mcp_bridge.server import BridgedServer
from acptree.actors.mcp_bridge.view import Fill
from acptree.protocol.events import Notice, Severity
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.interface.bridge import BridgedTool, Offer, Result
from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.policy import Policy, Restart
from acptree.supervision.watched import Watched

# A thread must not go on without the tools that its user set up, and a call to one would never be answered.
POLICY = Policy(restart=Restart.NEVER, ends_parent=True)

# How long after a server's start a prompt still waits for its tools.
PATIENCE_SECONDS = 10
LONGEST_NAME = 64  # what model providers accept


def tool_name(server: str, tool: str, taken: Container[str]) -> str:
    name = re.sub(r"[^A-Za-z0-9_]", "_", f"mcp__{server}__{tool}")
    while len(name) > LONGEST_NAME or name in taken:
        digest = hashlib.sha256(f"{server}\0{tool}\0{name}".encode(errors="replace")).hexdigest()
        name = f"{name[: LONGEST_NAME - 9]}_{digest[:8]}"
    return name


class McpBridge:
    def __init__(self, parent: Actor, tell: Callable[[Notice], None], fill: Fill) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.tools: list[BridgedTool] = []
        self._fill = fill
        self._tell = tell
        self._offers = Watched()
        self._servers: list[BridgedServer] = []
        self._routes: dict[str, tuple[BridgedServer, str]] = {}
        # A name is never given to another tool, since the user may have allowed it for the thread.
        self._names: dict[tuple[str, int, str], str] = {}
        parent.start(ChildSpec("MCP bridge", "editor's servers", self._run, POLICY))

    async def _run(self, actor: Actor) -> None:
        running: list[BridgedServer] = []
        try:
            while True:
                await self._offers.until(lambda: running != self._servers)
                for server in set(running) - set(self._servers):
                    server.stop("the editor no longer names it")
                for server in self._servers:
                    if server not in running:
                        server.start(actor)
                running[:] = self._servers
        finally:
            for server in running:
                server.stop(actor.stop_reason or "its bridge failed")

    @property
    def instructions(self) -> str:
        speaking = (server for server in self._servers if server.view.instructions)
        return "\n\n".join(f"About the MCP server {server.name}:\n{server.view.instructions}" for server in speaking)

    def offer(self, offer: Offer, *, retry: bool = False) -> None:
        before = self._servers
        running = {server.offer.servers[0]: server for server in before}
        self._servers = []
        for config in dict.fromkeys(offer.servers):
            wanted = attrs.evolve(offer, servers=(config,))
            server = running.get(config)
            if server is None or server.offer != wanted:
                server = BridgedServer(wanted, self._fill, self._changed, self._warn)
            elif retry:
                server.retry()
            self._servers.append(server)
        if before != self._servers:
            self._offers.changed()
            self._changed()

    def _warn(self, text: str) -> None:
        self._tell(Notice(text, Severity.WARNING))

    def _changed(self) -> None:
        self.tools = []
        self._routes = {}
        taken = set(self._names.values())
        for number, server in enumerate(self._servers):
            namesakes = sum(other.name == server.name for other in self._servers[:number])
            for tool in server.view.tools:
                key = (server.name, namesakes, tool.name)
                if key not in self._names:
                    self._names[key] = tool_name(server.name, tool.name, taken)
                    taken.add(self._names[key])
                self._routes[self._names[key]] = (server, tool.name)
                self.tools.append(attrs.evolve(tool, name=self._names[key]))
        self.on_change()

    async def settled(self) -> None:
        for server in self._servers:
            if not (server.attempt.decided.is_set() or server.attempt.late):
                with trio.move_on_at(server.attempt.began + PATIENCE_SECONDS) as waiting:
                    await server.attempt.decided.wait()
                if waiting.cancelled_caught:
                    server.attempt.late = True
                    self._warn(
                        f"The MCP server {server.name} is still starting.\nIts tools are added once it is ready."
                    )

    async def call(self, name: str, arguments: Json, on_progress: Callable[[str], None]) -> Result:
        if name not in self._routes:
            return Result((f"No MCP server offers the tool {name} any more.",), failed=True)
        server, tool = self._routes[name]
        return await server.call(tool, arguments, on_progress)
