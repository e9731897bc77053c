"""What pi answers to our commands. Tokens and messages stay raw, for speed."""

from typing import Any

from attrs import field, frozen

from acptree.protocol.jsonrpc.framing import Json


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
class Entries:
    """The answer to `get_entries`."""

    leaf_id: str | None = None  # the entry from which the process goes on
    entries: tuple[Json, ...] = ()
