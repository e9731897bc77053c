"""An agent that work can be handed to, and how it looks as a tool. Standard library only."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from acptree.protocol.trace.redact import keys_among

PERMISSIONS = ("ask", "allow", "reject")

_PARAMETERS = {
    "type": "object",
    "properties": {
        "prompt": {
            "type": "string",
            "description": "The task. The agent cannot see this conversation, so include all that it needs.",
        },
        "session": {
            "type": "string",
            "description": "The session of an earlier result of this tool, to continue it. Leave it out for a new one.",
        },
    },
    "required": ["prompt"],
}


class Entry(NamedTuple):
    name: str
    label: str
    description: str
    commands: tuple[str, ...]  # the first that is installed is used
    advice: str  # for when none is
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = {}
    strip_env: tuple[str, ...] = ()
    permissions: str = "ask"
    mode: str | None = None  # the agent's own session mode, if it is to be set

    def secrets(self) -> list[str]:
        """The keys in its settings, which the agent can repeat and the caller's model must not read."""
        return keys_among({"args": list(self.args), "env": dict(self.env)})

    def tool(self) -> dict[str, Any]:
        return {"name": self.name, "title": self.label, "description": self.description, "inputSchema": _PARAMETERS}
