"""What a session needs from an engine, and what it offers in return. An engine is one folder that implements this."""

import enum
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from typing import Any, Protocol

import trio

from acptree.protocol.acp.initialize import AuthState, ClientCapabilities, Features
from acptree.protocol.events import Event, Outcome, StopReason, ThreadInfo
from acptree.protocol.jsonrpc.errors import invalid_params
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Form, Permission
from acptree.runtimes.bridge import Bridge
from acptree.runtimes.delegation import Delegation
from acptree.runtimes.files import Conversation, Files
from acptree.runtimes.gate import Gate
from acptree.runtimes.permission_modes import Mode
from acptree.runtimes.turn import Turn
from acptree.runtimes.workspace import Workspace
from acptree.supervision.actor import Actor
from acptree.supervision.policy import Policy
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch, Spawned

# Starts a named process under a parent. The simulation has one of its own.
Spawn = Callable[[Actor, str, Launch | Spawned], ChildProcess]


class Channel(Protocol):
    """One end of an ACP connection, for the messages that pass through us unread."""

    async def request(self, method: str, params: Any) -> Any: ...

    def notify(self, method: str, params: Any) -> None: ...


class Client(Protocol):
    """An editor or a delegate's caller, as an engine that speaks ACP itself sees it."""

    @property
    def offers(self) -> Mapping[str, Any]:
        """Its capabilities, as ACP v1 spells them."""

    @property
    def peer(self) -> Channel: ...


class Lobby(Channel, Protocol):
    """Takes one editor's messages that concern no open thread."""

    async def greet(self, client: ClientCapabilities) -> tuple[Features, Json]:
        """What the engine offers to this editor, and the result of `initialize` that says so."""


class Start(enum.Enum):
    """Why an engine's process is being started."""

    NEW = "new"  # for a new or forked thread
    LOAD = "load"  # the editor opened a stored thread
    RESTART = "restart"  # after an exit or /restart
    WAKE = "wake"  # after a sleep


class Spending(Protocol):
    """The session's watch on what a thread spends, for an engine that can ask before each call of the model."""

    @property
    def budget(self) -> float | None: ...

    def may_spend(self) -> bool:
        """By the Usage that was last emitted. If not, the turn is being stopped."""


class Host(Protocol):
    """The session, as its engine sees it."""

    @property
    def actor(self) -> Actor:
        """The parent for any further actors that the engine needs. They are stopped when `Engine.run` ends."""

    @property
    def has_forms(self) -> bool: ...

    @property
    def controller(self) -> Client | None: ...

    @property
    def files(self) -> Files: ...

    def spawn(self, launch: Launch) -> ChildProcess:
        """Start the engine's process. It is stopped when `Engine.run` ends."""

    def adopt(self, launch: Launch) -> ChildProcess | None:
        """Like `spawn`, with a process that was started ahead of time from an equal launch, if there is one."""

    def writes(self, thread_id: str) -> None:
        """Say that the process writes this stored thread, so that nobody else opens it before its tree is gone."""

    def bridge(self) -> Bridge:
        """A new bridge to MCP servers. They belong to the thread, and outlive `Engine.run`."""

    def delegation(self) -> Delegation:
        """The thread's delegates. They are stopped when `Engine.run` ends."""

    def gate(self, widest: Mode, stored_as: str | None, *, attended: bool = True) -> Gate:
        """Have the session keep the thread's permission mode, which starts as the stored thread `stored_as` left it."""

    @property
    def spending(self) -> Spending: ...

    def emit(self, event: Event) -> None: ...

    def pace(self) -> Awaitable[None]:
        """The engine's reader awaits this after each batch. It is a sign of life, and waits for a slow editor."""

    def outdated(self) -> None:
        """Have the process started again as soon as it is idle, and before the next prompt."""

    def began(self) -> None:
        """Report that work has begun, whether or not a prompt caused it."""

    def ended(self, outcome: Outcome) -> None:
        """Report the end of work that `began`. It is ignored while `Engine.prompt` runs, whose end is the turn's."""

    async def permit(self, question: Permission) -> str | None:
        """The id of the option chosen. None for anything else, a cancelled turn included. Cancelling withdraws it."""

    async def fill(self, question: Form) -> dict[str, Any] | None:
        """The checked answers, or None. An editor without forms is asked what permission requests can express."""


class Engine(ABC):
    """One thread. It outlives its processes, and holds the thread's claim until `release`.

    Methods that talk to the process are called only between the start and the end of `run`. They raise Failure with
    words for the user, or Disconnected if the process ends under them.
    """

    # Known from the start for a stored thread, and once `run` has started for a new one.
    thread_id: str | None
    workspace: Workspace
    channel: Channel | None = None  # to its process, if that speaks ACP
    conversation: Conversation | None = None
    # Whether its calls wait for `Host.files`. If not, the journal follows their cards.
    announces_calls = False
    may_sleep = False  # whether `loses_nothing_asleep` can be true

    @property
    def own_paths(self) -> tuple[str, ...]:
        """The folders and files in which it keeps its threads and settings. No undo touches those."""
        return ()

    @abstractmethod
    async def run(self, start: Start, *, task_status: trio.TaskStatus[None]) -> None:
        """Start a process, emit Options and Commands, report started, and read it. Ends only by raising why it did."""

    @abstractmethod
    def history(self) -> AsyncGenerator[Iterable[Event]]:
        """The stored conversation in batches. It is called beside `run`, and may wait until that has started."""

    @abstractmethod
    async def prompt(self, turn: Turn) -> StopReason:
        """Run a turn to its end, after its retries and whatever else holds it. Never sends a delivered prompt again."""

    async def steer(self, turn: Turn) -> None:  # noqa: B027 (an engine that cannot steer does nothing)
        """Offer a prompt to the turn that `prompt` is running, and `accept` it if it gets in.

        One that does not must be refused by the time `prompt` returns. It then has a turn of its own.
        """

    @abstractmethod
    async def abort(self) -> None:
        """Ask the work to stop. Its end is still reported in the usual way, or the process is killed."""

    async def remark(self, text: str) -> bool:
        """Have the model read this before its next step. False has it added to the next prompt instead."""
        return False

    async def ping(self) -> None:  # noqa: B027 (an engine that cannot be asked is trusted)
        """Return once the process has answered something, however long that takes. It is asked while a tool runs."""

    @abstractmethod
    async def set_option(self, option_id: str, value: str) -> None:
        """Choose among the emitted Options, and emit them again."""

    @property
    def can_enforce_mode(self) -> bool:
        """For an engine with a gate: whether it could put its calls to that. If not, full access has no picker."""
        return True

    async def enforce_mode(self) -> None:  # noqa: B027 (an engine that always asks the gate has nothing to do)
        """The gate's mode has changed. Raising changes it back."""

    async def refresh_options(self) -> None:  # noqa: B027 (most engines say when they change)
        """Emit the Options as they are now. Called before a value that is not among them is refused."""

    async def set_title(self, title: str) -> None:
        """Store the title and emit it. Called only if the features offer it."""
        raise NotImplementedError

    async def store_title(self, title: str) -> bool:
        """Like `set_title`, while there is no process. False if that needs one."""
        return False

    async def loses_nothing_asleep(self) -> bool:
        """Whether its idle process could be stopped now and started again later, and the user would never know."""
        return False

    async def before_wake(self) -> None:  # noqa: B027 (most engines' threads have no other writer)
        """Emit what has become of the stored thread during a sleep. What `run` then says again is not shown again."""

    def ahead_of_time(self) -> Launch | None:
        """What to start ahead of time for the next thread."""
        return None

    @abstractmethod
    def release(self) -> None:
        """Give up the claim. Every process has stopped."""


class Runtime(ABC):
    """One kind of engine, with its settings and its stored threads."""

    name: str  # in lower case, as in `acptree NAME`
    features: Features
    policy: Policy  # its time to stop is how long an abort may take
    # Starts a named process that serves no thread. Set before any method is called.
    spawn: Callable[[str, Launch], ChildProcess]

    # An engine that speaks ACP itself has this. It is given a connection's actor, and its editor.
    lobby: Callable[[Actor, Client], Lobby] | None = None

    @property
    def id_space(self) -> str:
        """Names the threads among which an id is unique, for the claims on them."""
        return self.name

    @abstractmethod
    async def create(self, host: Host, workspace: Workspace) -> Engine: ...

    @abstractmethod
    async def reopen(self, host: Host, thread_id: str, workspace: Workspace | None) -> Engine:
        """Claim a stored thread. `workspace` is None when a request named the thread without loading it."""

    async def fork_at(self, host: Host, thread_id: str, workspace: Workspace, cursor: str) -> Engine:
        """Like `fork`, with the history up to a Cursor that was emitted."""
        raise invalid_params("This agent announces no cursors, and forks only at the end of a thread.")

    async def fork(self, host: Host, thread_id: str, workspace: Workspace) -> Engine:
        """A new thread with a copy of the history. Called only if the features offer it."""
        raise NotImplementedError

    @abstractmethod
    async def threads(self, cwd: str | None, cursor: str | None) -> tuple[list[ThreadInfo], str | None]:
        """A page of stored threads, newest first, and the cursor of the next."""

    @abstractmethod
    async def delete(self, thread_id: str) -> None:
        """Remove a thread that is not open here. An unknown id is no error."""

    async def auth_state(self) -> AuthState:
        """Whether a thread could be opened without signing in. It starts and changes nothing."""
        return AuthState.UNKNOWN

    async def rename(self, thread_id: str, title: str) -> bool:
        """Set the title of a thread that is not open here. False has the thread opened for it."""
        return False
