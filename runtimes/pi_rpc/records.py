"""What pi answers to our commands, and what our extension says. Tokens and messages stay raw, for speed."""

from typing import Any

from attrs import field, frozen

from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.structure import named


@frozen
class Model:
    provider: str
    id: str
    name: str = ""

    @property
    def key(self) -> str | None:
        return None if self.provider == "unknown" else f"{self.provider}/{self.id}"


@frozen
class ResourceError:
    path: str = "a resource"
    error: Any = None


@frozen
class State:
    session_id: str | None = None
    session_file: str | None = None
    session_name: str | None = None
    model: Model | None = None
    thinking_level: str = "off"
    is_streaming: bool = False
    message_count: int = 0
    auto_compaction_enabled: bool = False
    steering_mode: str | None = None
    follow_up_mode: str | None = None
    # Only Atomic has these.
    resource_errors: tuple[ResourceError, ...] = ()
    model_fallback_message: str | None = None
    model_fallback_reason: str | None = None


@frozen
class Stats:
    session_id: str | None = None
    session_file: str | None = None
    session_location: str | None = None
    total_messages: int | None = None
    cost: float | None = None
    tokens: Json = field(factory=dict)
    context_usage: Json = field(factory=dict)


@frozen
class EngineCommand:
    name: str
    source: str = ""
    description: str = ""
    source_info: Any = None


@frozen
class SessionFacts:
    """What the extension says of the session."""

    trusted: bool = True
    skill_commands: bool = True
    models: tuple[str, ...] = ()  # what the user's `enabledModels` setting comes to; none means all
    default_model: str | None = None
    models_fault: str | None = None


@frozen
class HookCall:
    """A tool call that the extension puts to the gate, or passes on to an MCP server."""

    key: str
    id: str
    name: str
    input: Json
    builtin: bool = False
    # The session that makes it, if that is not the thread's own.
    session: Any = named("from", default=None)
