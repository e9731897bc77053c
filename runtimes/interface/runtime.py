"""One kind of engine, with its settings and its stored threads."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from acptree.protocol.acp.initialize import AuthState, ClientCapabilities, Features
from acptree.protocol.events import ThreadInfo
from acptree.protocol.jsonrpc.errors import invalid_params
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.interface.engine import Engine
from acptree.runtimes.interface.session import Channel, Client, Session
from acptree.runtimes.interface.workspace import Workspace
from acptree.supervision.actor import Actor
from acptree.supervision.policy import Policy
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch, Spawned

if TYPE_CHECKING:
    from acptree.runtimes.interface.conversations import Conversations

# Starts a named process under a parent. The simulation has one of its own.
Spawn = Callable[[Actor, str, Launch | Spawned], ChildProcess]


class Sessionless(Channel, Protocol):
    """The receiver of one editor's messages that concern no open thread."""

    async def greet(self, client: ClientCapabilities) -> tuple[Features, Json]:
        """Return what the engine offers to this editor, and the result of `initialize` that says so."""


class Runtime(ABC):
    """One kind of engine, with its settings and its stored threads."""

    name: str  # in lower case, as in `acptree NAME`
    features: Features
    policy: Policy  # its time to stop is how long an abort may take
    # Starts a named process that serves no thread. Set before any method is called.
    spawn: Callable[[str, Launch], ChildProcess]

    # An engine that speaks ACP itself has this. It is given a connection's actor, and its editor.
    start_sessionless: Callable[[Actor, Client], Sessionless] | None = None

    @property
    def conversations(self) -> "Conversations | None":
        """The engine's own files, if they can be read. Otherwise each session stores what is said in it."""
        return None

    @property
    def speaks_acp(self) -> bool:
        """Whether the engine is another ACP agent, whose messages are relayed."""
        return self.start_sessionless is not None

    @property
    def label(self) -> str:
        """What `acptree ps` and `acptree threads` call the engine."""
        return self.name

    @property
    def id_space(self) -> str:
        """The name of the set of threads among which an id is unique, for the claims on them."""
        return self.name

    @abstractmethod
    async def create(self, session: Session, workspace: Workspace) -> Engine: ...

    @abstractmethod
    async def reopen(self, session: Session, thread_id: str, workspace: Workspace | None) -> Engine:
        """Claim a stored thread. `workspace` is None when a request named the thread without loading it."""

    async def fork_at(self, session: Session, thread_id: str, workspace: Workspace, cursor: str) -> Engine:
        """Fork a thread as `fork` does, with the history up to a Cursor that was emitted."""
        raise invalid_params("This agent announces no cursors, and forks only at the end of a thread.")

    async def fork(self, session: Session, thread_id: str, workspace: Workspace) -> Engine:
        """Make a new thread with a copy of the history. This is called only if the features offer it."""
        raise NotImplementedError

    @abstractmethod
    async def threads(self, cwd: str | None, cursor: str | None) -> tuple[list[ThreadInfo], str | None]:
        """Return a page of stored threads, newest first, and the cursor of the next page."""

    @abstractmethod
    async def delete(self, thread_id: str) -> None:
        """Remove a thread that is not open here. An unknown id is no error."""

    async def auth_state(self) -> AuthState:
        """Return whether a thread could be opened without signing in. This starts and changes nothing."""
        return AuthState.UNKNOWN

    async def rename(self, thread_id: str, title: str) -> bool:
        """Set the title of a thread that is not open here. Return False to have the thread opened for that."""
        return False
