"""The protocol between the adapter and our extension: what that reports, what it asks, and what it is answered.

Each message is a JSON object whose `event` names its class in REPORTS or QUESTIONS. The extension is checked against
`extension/protocol.d.ts`, which `scripts/extension_types.py` writes from these classes.
"""

import json
from collections.abc import Mapping
from enum import StrEnum
from typing import Any, TypeVar, dataclass_transform

from attrs import field, frozen, has

from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.structure import Misshapen, lenient, named, unstructure
from acptree.runtimes.interface.bridge import BridgedTool

T = TypeVar("T")


@dataclass_transform(frozen_default=True)
def _message(cls: type[T]) -> type[T]:
    """Make an attrs class without comparison, repr and slots, which would add 4 ms to the first thread's start."""
    return frozen(eq=False, repr=False, slots=False)(cls)


# What the extension reports


@frozen
class SessionFacts:
    """The facts of a session that RPC does not give. They come whenever one starts."""

    trusted: bool = True
    skill_commands: bool = True
    models: tuple[str, ...] = ()  # what the user's `enabledModels` setting comes to; none means all
    default_model: str | None = None
    models_fault: str | None = None


class ModelsChanged:
    """The model, or the list of models, is no longer what it was."""


class OverlayOpened:
    """An extension has opened a view that only a terminal can show."""


class TrustRecorded:
    """The engine has stored that the project is trusted."""


@_message
class ExtensionsDropped:
    """The engine has read its extensions again, and goes on without those that it could not load."""

    errors: dict[str, str]  # by the extension's path


@_message
class Steps:
    """How many prompts of extensions are under way. RPC shows no work while one is in an input hook or a command."""

    count: int = 0


class Patch(StrEnum):
    """The patches in `patches.mjs`."""

    LOCKS = "locks"
    DISK = "disk"
    SPAWN = "spawn"
    SESSION = "session"
    DIALOGS = "dialogs"
    EXIT = "exit"
    TOOLS = "tools"
    HOOKS = "hooks"
    STEPS = "steps"
    GATE = "gate"
    REWIND = "rewind"
    CHOICES = "choices"
    DEFAULTS = "defaults"
    ABORT = "abort"
    SUBAGENTS = "subagents"
    OVERLAYS = "overlays"


@_message
class PatchTried:
    """The outcome of a patch, which is tried when it is first needed."""

    name: Patch
    installed: bool


@_message
class Memory:
    """What a process has in its memory alone. The defaults keep its thread awake."""

    extensions: tuple[str, ...] | None = None  # their paths
    tools: dict[str, str] = field(factory=dict)  # the path of each tool's source, by the tool's name
    warming: bool = True  # whether the engine keeps the provider's prompt cache warm


@_message
class ToolStarted:
    """A tool has been started. The calls of one message are reported in their order."""

    id: str
    name: str


@_message
class ToolReturned:
    id: str


@_message
class TextBefore:
    """The text of the file that a call is about to change. It is None if there is no such file."""

    id: str
    text: str | None = None


@_message
class FileChange:
    path: str
    before: str | None = None
    after: str | None = None


@_message
class TextsAfter:
    """The files that a call has changed in a way that its arguments and its result do not show."""

    id: str
    files: tuple[FileChange, ...]
    builtin: bool = False


@_message
class CallEnded:
    """The result of a call that the adapter has asked to follow."""

    key: str
    result: Json


@_message
class CallAborted:
    """The engine no longer waits for the question or the call with this key."""

    key: str


@_message
class Beginning:
    name: str = ""
    run: str | None = None  # the workflow run, for one of its stages
    task: str = ""
    cwd: str = ""
    window: int = 0


@_message
class SubagentNews:
    """The beginning, one record or the end of a further session in the process."""

    id: str
    begins: Beginning | None = None
    record: Json | None = None
    ends: bool = False


Report = (
    SessionFacts
    | ModelsChanged
    | OverlayOpened
    | TrustRecorded
    | ExtensionsDropped
    | Steps
    | PatchTried
    | Memory
    | ToolStarted
    | ToolReturned
    | TextBefore
    | TextsAfter
    | CallEnded
    | CallAborted
    | SubagentNews
)

REPORTS: Mapping[str, type[Report]] = {
    "session": SessionFacts,
    "model": ModelsChanged,
    "overlay": OverlayOpened,
    "trusted": TrustRecorded,
    "dropped": ExtensionsDropped,
    "steps": Steps,
    "patch": PatchTried,
    "memory": Memory,
    "started": ToolStarted,
    "returned": ToolReturned,
    "before": TextBefore,
    "after": TextsAfter,
    "result": CallEnded,
    "cancel": CallAborted,
    "subagent": SubagentNews,
}

# What the extension asks


class AskSettings:
    """The extension asks for its settings."""


class AskTrust:
    """The extension asks whether the user has agreed to trust the project."""


class AskSpend:
    """The extension asks whether the model may be called."""


class AskPlace:
    """The extension asks where in its tree the conversation is to go."""


@_message
class AboutCall:
    """A question about the call `id`. A CallAborted with the same `key` withdraws it."""

    key: str
    id: str


@_message
class OtherSession:
    cwd: str
    stage: str | None = None


@_message
class Approve(AboutCall):
    """A tool call that waits for the gate."""

    name: str
    input: Json
    builtin: bool = False
    typed: Json | None = None  # the model's own arguments, if an extension has changed them
    shell: str | None = None  # the user's `shellPath`
    session: OtherSession | None = named("from", default=None)  # that makes it, if that is not the thread's own


@_message
class Confined(AboutCall):
    """A call whose processes were to be confined has ended."""

    has_run: bool  # whether it is sure to have run a command


@_message
class CallServer(AboutCall):
    """A call of a tool of the editor's MCP servers."""

    name: str
    input: Json


class Delegate(CallServer):
    """A call of a delegation tool."""


@_message
class BeginCall(AboutCall):
    """A tool is about to run. If it is `routed`, its reads and writes of its file come as questions."""

    name: str
    cwd: str
    builtin: bool
    input: Any = None
    routed: bool = False


@_message
class BeginHooks(AboutCall):
    """The user's hooks are about to run."""

    last: bool


@_message
class Wait(AboutCall):
    """A tool has not found its file, and will look again after the calls that come before it."""

    name: str


@_message
class End(AboutCall):
    """A call has ended, or its write of `path` has."""

    path: str | None = None


@_message
class Read(AboutCall):
    name: str
    path: str
    input: Any = None


@_message
class Write(AboutCall):
    name: str
    path: str
    text: str


FileQuestion = BeginCall | BeginHooks | Wait | End | Read | Write
Question = AskSettings | AskTrust | AskSpend | AskPlace | AboutCall

# What it is answered


@frozen
class Settings:
    """The extension's settings. It begins with these defaults, so a thread that keeps them never has to send them."""

    gate: bool = False
    metered: bool = False
    activate: tuple[str, ...] = ()  # the engine's own tools that are to be turned on
    blocked: dict[str, str] = field(factory=dict)  # tools, each with the reason that the model is given
    tools: tuple[BridgedTool, ...] = ()
    instructions: str = ""
    system_prompt: str = ""


@_message
class Verdict:
    allowed: bool
    reason: str | None
    follow: bool = False  # whether the extension is to report the call's end
    confine: str | None = None  # the program through which the call's processes must be started


@_message
class FileAnswer:
    reason: str | None = None  # a refusal, for the model
    open: bool = False  # whether the call's end must be reported
    text: str | None = None  # the editor's, if the disk has another
    written: bool = False


Answer = Settings | Verdict | FileAnswer | Json | str | bool | None

# Each question with the type of its answer. A tool's result is JSON as MCP spells it.
QUESTIONS: Mapping[str, tuple[type[Question], Any]] = {
    "settings": (AskSettings, Settings),
    "trust": (AskTrust, str | None),  # the engine's folder, if the user has agreed
    "spend": (AskSpend, bool),
    "place": (AskPlace, str | None),
    "approve": (Approve, Verdict),
    "confined": (Confined, str | None),  # a note for its result
    "call": (CallServer, Json),
    "delegate": (Delegate, Json),
    "begin": (BeginCall, FileAnswer),
    "hooks": (BeginHooks, FileAnswer),
    "wait": (Wait, FileAnswer),
    "end": (End, FileAnswer),
    "read": (Read, FileAnswer),
    "write": (Write, FileAnswer),
}
_QUESTION_CLASSES = {event: kind for event, (kind, _) in QUESTIONS.items()}


def read_report(text: str) -> Report:
    """Parse a report. Raises ValueError or RecursionError if it is none."""
    report: Report = _read(REPORTS, text)
    return report


def read_question(text: str) -> Question:
    """Parse a question. Raises ValueError or RecursionError if it is none."""
    question: Question = _read(_QUESTION_CLASSES, text)
    return question


def write_answer(answer: Answer) -> str:
    return json.dumps(answer if isinstance(answer, dict) else unstructure(answer))


def _read(classes: Mapping[str, type], text: str) -> Any:
    match json.loads(text):
        case {"event": str(event)} as message if event in classes:
            kind = classes[event]
            return lenient(kind, message) if has(kind) else kind()
    raise Misshapen("expected a message of acptree's extension")
