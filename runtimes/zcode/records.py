"""What ZCode's engine says, read with `lenient`. Tokens stay raw.

A field is `Any` where only its presence counts, or where a value of the wrong type must not pass for an absent one.
"""

import math
from typing import Annotated, Any, Literal

from attrs import frozen
from attrs.validators import min_len

from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.structure import named


def _amount(value: Any) -> float | None:
    """Read a finite number that is not negative. The account service writes some as strings."""
    return float(value) if type(value) in (int, float, str) and 0 <= float(value) < math.inf else None


Amount = Annotated[float | None, _amount]


@frozen
class Selection:
    provider: str = named("providerId", validator=min_len(1))
    model: str = named("modelId", validator=min_len(1))
    level: str | None = named("options.reasoningLevel", default=None)

    @property
    def words(self) -> str:
        return f"{self.provider}/{self.model}"


@frozen
class Labelled:
    """A level of reasoning, or an answer to a question."""

    value: str = ""
    label: str = ""
    description: str = ""


@frozen
class ListedModel:
    ref: Selection
    label: str = ""
    description: str = ""
    provider_label: str = ""
    disabled_reason: Any = None
    levels: tuple[Labelled, ...] = named("reasoning.levels", default=())
    default_level: str = named("reasoning.defaultLevel", default="")
    context_window: Amount = None


@frozen
class Settings:
    mode: str = named("mode.current", default="")
    model: Selection | None = named("model.current", default=None)
    models: tuple[ListedModel, ...] = named("model.available", default=())
    thinks: Any = named("thoughtLevel.enabled", default=None)
    level: str = named("thoughtLevel.current", default="")
    levels: tuple[Labelled, ...] = named("thoughtLevel.available", default=())


@frozen
class Todo:
    content: str = ""
    status: Literal["pending", "in_progress", "completed"] = "pending"
    priority: Literal["high", "medium", "low"] = "medium"


@frozen
class SlashCommand:
    name: str
    description: str = ""
    input_hint: str = ""


@frozen
class TurnError:
    message: str = ""
    underlying_error_message: str = ""
    data_cause: str = named("data.cause.message", default="")
    cause: str = named("cause.message", default="")
    detail: str = ""
    underlying_error_detail: str = ""
    code: Any = None
    provider_code: Any = named("attribution.providerErrorCode", default=None)
    http_status: Any = named("attribution.statusCode", default=None)
    retryable: Any = None
    provider_retryable: Any = named("attribution.retryable", default=None)


@frozen
class Snapshot:
    session_id: str = named("session.sessionId", default="")
    title: str = named("session.title", default="")
    settings: Settings = Settings()
    todos: tuple[Todo, ...] = ()
    slash_commands: tuple[SlashCommand, ...] = ()
    context_used: Amount = named("runtime.contextUsage.used", default=None)
    context_size: Amount = named("runtime.contextUsage.size", default=None)
    last_error: TurnError = named("projection.lastError", default=TurnError())
    messages: Any = None  # of any length, and so read one at a time


@frozen
class ListedSession:
    session_id: str
    path: str = named("workspace.workspacePath", default="")


@frozen
class Answer:
    """The result of a request, other than a snapshot."""

    status: str = ""
    started_turn: Any = None
    response: str = ""
    sessions: tuple[ListedSession, ...] = ()


@frozen
class TurnEvent:
    """The payload of a `turn.*` event."""

    input_id: str = ""
    input_source: Any = None
    background_source: str = ""
    message_id: str = ""
    pending_input_id: str = ""
    pending_input_ids: tuple[str, ...] = ()
    result_type: str = ""
    response: str = ""
    error: TurnError = TurnError()


@frozen
class SessionUpdate:
    """The payload of `session.updated`: the end of a model's answer, a change of mode, or a compaction's progress."""

    usage: Any = None
    input_tokens: Amount = named("usage.inputTokens", default=None)
    output_tokens: Amount = named("usage.outputTokens", default=None)
    total_tokens: Amount = named("usage.totalTokens", default=None)
    context_window: Amount = None
    stop_reason: str = ""
    query_source: Any = "main_turn"  # the engine also calls the model for titles, summaries and subagents
    mode: str = ""
    plan_enabled: bool = False
    source: str = ""
    operation_id: Any = None
    trigger: str = ""
    status: str = ""


@frozen
class SubagentUpdate:
    """A `session.updated` about a subagent, or about the task that it is while it works in the background."""

    agent_id: str = ""
    task_id: str = ""
    task_kind: str = ""
    background: bool = False
    status: str = ""
    child_session_id: str = ""
    parent_tool_call_id: str = ""
    tool_call_id: str = ""
    description: str = ""
    prompt: str = ""
    error: str = ""

    @property
    def id(self) -> str:
        return self.task_id or self.agent_id


@frozen
class Retry:
    attempt: Any = None
    max_retries: Any = None
    error: str = ""
    error_status: Any = None


@frozen
class GoalVerdict:
    passed: bool = False
    reason: str = ""


@frozen
class Hunk:
    lines: tuple[str, ...] = ()
    new_start: Amount = None


@frozen
class Display:
    kind: str = ""
    file_path: str = ""
    structured_patch: tuple[Hunk, ...] = ()
    truncated: Any = None


@frozen
class ToolEvent:
    """The payload of an event about a tool call."""

    tool_name: str = ""
    input: Any = None
    source: str = ""
    child_session_id: str = ""
    parent_tool_call_id: str = ""
    reason: str = ""
    stdout_tail: str = ""
    stderr_tail: str = ""
    message: str = ""
    error: str = named("error.message", default="")
    error_type: str = named("error.type", default="")
    success: bool = named("result.success", default=True)
    exit_code: int = named("result.perf.detail.command.exitCode", default=0)
    command_status: str = named("result.perf.detail.command.status", default="")
    content: str = named("result.content", default="")
    result_error: str = named("result.error", default="")
    result_error_message: str = named("result.error.message", default="")
    display: Display = named("result.display", default=Display())


@frozen
class Part:
    type: str = ""
    text: str = ""
    synthetic: Any = None
    ignored: Any = None
    url: str | None = None
    filename: str = ""
    call_id: str = ""
    tool: str = ""
    status: str = named("state.status", default="")
    input: Any = named("state.input", default=None)
    output: str = named("state.output", default="")
    error: str = named("state.error", default="")
    display: Display = named("state.metadata.display", default=Display())


@frozen
class StoredError:
    name: str = ""
    data: dict[str, str] = named("data", factory=dict)


@frozen
class StoredMessage:
    message_id: str = named("info.messageId", default="")
    id: str = named("info.id", default="")
    role: str = named("info.role", default="")
    synthetic: Any = named("info.synthetic", default=None)
    visibility: str = named("info.visibility", default="")
    ui_visibility: Any = named("info.semantics.uiVisibility", default="visible")
    error: StoredError | None = named("info.error", default=None)
    parts: tuple[Part, ...] = ()


@frozen
class Offer:
    """One of the ways to answer a request for permission."""

    kind: Literal["allow_once", "allow_always", "deny"]
    response: Json
    option_id: str = ""
    name: str = ""


@frozen
class Question:
    question: str = ""
    header: str = ""
    options: tuple[Labelled, ...] = ()
    multi_select: Any = None


@frozen
class Asked:
    """A request for a person: for a permission, for the approval of a plan, or for answers."""

    request_id: str = ""
    tool_call_id: str = ""
    tool_name: str = ""
    agent_id: str = named("origin.agentId", default="")  # of the subagent that asks
    input: Any = None
    risk_level: str = ""
    reason: str = ""
    options: tuple[Offer, ...] = ()
    interaction: str = named("schema.interaction", default="")
    server: str = named("schema.serverName", default="")
    plan: str = named("input.plan", default="")
    prompt: str = ""
    questions: tuple[Question, ...] = ()

    @property
    def card(self) -> str:
        """The id of the call's card. A subagent asks with the id that the call has in its own session."""
        return f"tool_subagent_{self.agent_id}_{self.tool_call_id}" if self.agent_id else self.tool_call_id


@frozen
class TokenRequest:
    """A request for the account's credentials, for a model or for one of Z.ai's MCP servers."""

    workspace: str = named("workspace.workspacePath", default="")
    plan: str = named("accountAccess.mode", default="")
    family: str = named("accountAccess.accountType", default="")
    provider_id: str = ""
    model: Selection | None = named("modelSelection", default=None)
    expected_account_scope: Any = None
    rejected_project_token_fingerprint: str = ""
    target_origin: str = ""
    consumer: str = ""
