"""The one vocabulary between engines and editors. It is shaped like ACP v2; only a renderer knows the wire."""

import enum
import os
from operator import attrgetter
from typing import Any

from attrs import field, fields, frozen

from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json

# Content. Plain text is a `str`.


@frozen
class Image:
    data: str
    mime_type: str


@frozen
class Link:
    uri: str
    name: str


@frozen
class Resource:
    """Context embedded in a prompt. It has `text`, or else `blob` in base64."""

    uri: str
    mime_type: str | None = None
    text: str | None = None
    blob: str | None = None


Block = str | Image | Link | Resource


# Messages


class Role(enum.StrEnum):
    USER = "user_message"
    AGENT = "agent_message"
    THOUGHT = "agent_thought"


@frozen
class Chunk:
    """More text for a message."""

    role: Role
    id: str
    text: str


@frozen
class Message:
    """A whole message. If `seen`, the editor already has it, from chunks or because it sent it."""

    role: Role
    id: str
    content: tuple[Block, ...]
    seen: bool = False


def reply(*content: Block) -> Message:
    """Make a message for an answer that comes from the adapter or an extension, and is in no stored thread."""
    return Message(Role.AGENT, f"reply-{os.urandom(6).hex()}", content)


@frozen
class Cursor:
    """A mark that the thread can be forked just before the user's message with this id."""

    id: str


# Tool calls


class ToolKind(enum.StrEnum):
    READ = "read"
    EDIT = "edit"
    DELETE = "delete"
    MOVE = "move"
    SEARCH = "search"
    EXECUTE = "execute"
    THINK = "think"
    FETCH = "fetch"
    SWITCH_MODE = "switch_mode"
    OTHER = "other"


class ToolStatus(enum.StrEnum):
    PENDING = "pending"
    RUNNING = "in_progress"
    PAUSED = "paused"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def final(self) -> bool:
        return self in _FINAL


_FINAL = frozenset({ToolStatus.COMPLETED, ToolStatus.FAILED, ToolStatus.CANCELLED})


@frozen
class Diff:
    """A change to the file at an absolute path. `old` is None for a new file, or when the old text is not known.

    The texts are the whole file, or else an excerpt that starts at `line`.
    """

    path: str
    old: str | None
    new: str
    line: int = 1


@frozen
class Location:
    path: str
    line: int | None = None


@frozen
class Terminal:
    """The command that a tool call runs, whose output follows as TerminalOutput."""

    command: str
    cwd: str


@frozen
class Subagent:
    """Another session that works for the thread, on one task. A session that is given another task keeps its `id`."""

    id: str
    title: str
    call: str | None  # the thread's tool call that it works for
    task: str = ""
    cancellable: bool = False


@frozen
class SessionLink:
    """A card's link to a subagent's session. Only a renderer puts it there."""

    id: str


# The prefix of the id of a card that is a question of ours, and no tool call.
QUESTION_CARD = "question-"
# The prefix of the id of a card that /diff shows. Its input has the file's patch, whose bytes need not be text.
DIFF_CARD = "diff-"
PATCH = "patchBase64"

ToolContent = tuple[Block | Diff | SessionLink, ...]


@frozen
class ToolCall:
    """A new tool call, or a change to one. None leaves a field as it is.

    `terminal` belongs on the first event for an id. A call that is still open when its turn ends is closed by the
    session, unless it is `background` work.
    """

    id: str
    status: ToolStatus | None = None
    title: str | None = None
    name: str | None = None
    kind: ToolKind | None = None
    content: ToolContent | None = None
    locations: tuple[Location, ...] | None = None
    input: Any = None
    terminal: Terminal | None = None
    background: bool | None = None
    subagent: Subagent | None = None  # in a question, the subagent that would make the call

    def changed_by(self, later: "ToolCall") -> "ToolCall":
        return ToolCall(*[old if new is None else new for old, new in zip(_values(self), _values(later), strict=True)])


_values = attrgetter(*(each.name for each in fields(ToolCall)))


@frozen
class TerminalOutput:
    """More output from the command of the tool call `id`."""

    id: str
    text: str


@frozen
class TerminalExit:
    id: str
    code: int | None


# The state of a thread


@frozen
class PlanEntry:
    content: str
    status: str = "pending"
    priority: str = "medium"


@frozen
class Plan:
    entries: tuple[PlanEntry, ...]


@frozen
class Command:
    name: str
    description: str
    hint: str | None = None
    extra: Json = field(factory=dict, hash=False)  # further fields that an ACP agent gave, which are passed on


@frozen
class Commands:
    commands: tuple[Command, ...]


@frozen
class Choice:
    value: str
    name: str
    description: str | None = None
    group: str | None = None
    # What a person reads and types, where `value` is fixed by an older interface.
    alias: str | None = None
    extra: Json = field(factory=dict, hash=False)


@frozen
class Option:
    """A picker. The one of category `mode` also appears as ACP v1's modes."""

    id: str
    name: str
    category: str
    value: str
    choices: tuple[Choice, ...]
    extra: Json = field(factory=dict, hash=False)


@frozen
class Options:
    options: tuple[Option, ...]


@frozen
class Title:
    title: str


@frozen
class Usage:
    used: int
    size: int
    cost: float | None = None
    # The thread's totals, where the engine counts them: input, output, cacheRead and cacheWrite.
    tokens: Json = field(factory=dict, hash=False)


@frozen
class Job:
    id: str
    command: str = field(eq=False)  # A process can change its own command line, and is still the same job.


@frozen
class Jobs:
    """All the processes that the thread's commands have left running."""

    jobs: tuple[Job, ...]


class Severity(enum.Enum):
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@frozen
class Notice:
    """Something that the user should know, and that is no part of the conversation."""

    text: str
    severity: Severity = Severity.INFO


def warning(text: str) -> Notice:
    return Notice(text, Severity.WARNING)


@frozen
class Compaction:
    """The progress of a compaction of the conversation.

    `status` is in_progress, completed, failed or cancelled. `detail` is the summary, or the error.
    """

    id: str
    status: str
    detail: str | None = None


@frozen
class Relayed:
    """An ACP v1 update as another agent sent it, and as much of its meaning as these events can express."""

    update: Json
    meaning: "tuple[Event, ...]"

    @property
    def id(self) -> str | None:
        return getattr(self.meaning[0], "id", None) if self.meaning else None


@frozen
class FromSubagent:
    """An event of a subagent's. Its work lies between a Running and an Idle."""

    subagent: Subagent
    event: "Event"


# Turns. Only the session sends these for the thread itself.


class StopReason(enum.Enum):
    END_TURN = "end_turn"
    MAX_TOKENS = "max_tokens"
    MAX_TURN_REQUESTS = "max_turn_requests"
    REFUSAL = "refusal"
    CANCELLED = "cancelled"


Outcome = StopReason | Failure


@frozen
class Running:
    """Work is under way. If `waiting`, it waits for the user."""

    waiting: bool = False


@frozen
class Idle:
    outcome: Outcome | None = None


Event = (
    Chunk
    | Message
    | Cursor
    | ToolCall
    | TerminalOutput
    | TerminalExit
    | Plan
    | Commands
    | Options
    | Title
    | Usage
    | Jobs
    | Notice
    | Compaction
    | Relayed
    | FromSubagent
    | Running
    | Idle
)


@frozen
class ThreadInfo:
    """One row of a list of threads. `updated` is in seconds since the epoch."""

    id: str
    cwd: str
    title: str | None = None
    updated: float | None = None
    extra_directories: tuple[str, ...] = ()
