"""The editor's MCP servers, as an engine that does not speak MCP for them sees them: a list of tools to call."""

from collections.abc import Callable, Mapping
from typing import Protocol

from attrs import frozen

from acptree.protocol.acp.requests import McpServer
from acptree.protocol.events import Image
from acptree.protocol.jsonrpc.framing import Json

TRANSPORTS = frozenset({"stdio", "http", "sse"})


@frozen
class Offer:
    """The servers that a thread should have, and the conditions that they run under."""

    servers: tuple[McpServer, ...]
    folders: tuple[str, ...]  # the first is the working directory
    env: Mapping[str, str]
    keep: frozenset[str]
    attended: bool  # whether a server's questions can be put to anybody


@frozen
class BridgedTool:
    name: str
    description: str
    parameters: Json  # a JSON Schema


@frozen
class Result:
    content: tuple[str | Image, ...]
    failed: bool = False


class Bridge(Protocol):
    """A thread's bridge to its MCP servers, if it has any. It lasts through every process of the engine."""

    on_change: Callable[[], None]  # called when `tools` or `instructions` may have changed

    @property
    def tools(self) -> list[BridgedTool]: ...

    @property
    def instructions(self) -> str:
        """What the servers want the model to know."""

    def offer(self, offer: Offer, *, retry: bool = False) -> None:
        """Start what is new and stop what is gone, without waiting. With `retry`, also start what is down."""

    async def settled(self) -> None:
        """Give the servers that are still starting a little time to list their tools."""

    async def call(self, name: str, arguments: Json, on_progress: Callable[[str], None]) -> Result:
        """Send a call at most once. Whatever goes wrong is a failed result; cancelling tells the server."""
