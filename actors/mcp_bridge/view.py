"""What the connections to one MCP server share with its actor."""

from collections.abc import Awaitable, Callable
from typing import Any

from acptree.actors.mcp_bridge.content import Overflow
from acptree.protocol.questions import Form
from acptree.protocol.trace.redact import ServerSecrets, without
from acptree.runtimes.interface.bridge import BridgedTool, Offer

Fill = Callable[[Form], Awaitable[dict[str, Any] | None]]


class ServerView:
    """A connection sets `tools` and `instructions`, and then calls `changed`."""

    def __init__(self, offer: Offer, fill: Fill, changed: Callable[[], None]) -> None:
        self.offer = offer
        self.config = offer.servers[0]
        self.name = offer.servers[0].name
        self.fill = fill
        self.changed = changed
        self.tools: list[BridgedTool] = []
        self.instructions = ""
        self.overflow = Overflow()
        self.secrets = ServerSecrets([self.config])

    def hide(self, text: str) -> str:
        return without(self.secrets.private, text)
