"""What a session offers its engine."""

from collections.abc import Awaitable, Mapping
from typing import Any, Protocol

from attrs import frozen

from acptree.protocol.events import Event, Outcome
from acptree.protocol.questions import Form, Permission
from acptree.runtimes.interface.bridge import Bridge
from acptree.runtimes.interface.delegation import Delegation
from acptree.runtimes.interface.files import Files
from acptree.runtimes.interface.gate import Gate
from acptree.runtimes.interface.permission_modes import Mode
from acptree.supervision.actor import Actor
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch


@frozen
class Began:
    """The engine is at work, whether or not a prompt caused that."""


@frozen
class Ended:
    """The work that began has ended. This is ignored while `Engine.prompt` runs, whose end is the turn's."""

    outcome: Outcome


@frozen
class Outdated:
    """The engine's process must be started again, as soon as it is idle, to take on a change."""


@frozen
class Halted:
    """Any turn under way ends with this verdict, even if the engine exits.

    The thread has passed a limit or broken a guard, or the engine is leaving on purpose after its answer.
    """

    verdict: Outcome


Report = Event | Began | Ended | Outdated | Halted


class Channel(Protocol):
    """One end of an ACP connection, for the messages that pass through us unread."""

    async def request(self, method: str, params: Any) -> Any: ...

    def notify(self, method: str, params: Any) -> None: ...


class Client(Protocol):
    """An editor or a delegate's caller, as an engine that speaks ACP itself sees it."""

    @property
    def offers(self) -> Mapping[str, Any]:
        """The client's capabilities, as ACP v1 spells them."""

    @property
    def peer(self) -> Channel: ...


class Spending(Protocol):
    """The session's watch on what a thread spends, for an engine that can ask before each call of the model."""

    @property
    def budget(self) -> float | None: ...

    @property
    def left(self) -> float | None:
        """What is left of the budget, by the last Usage emitted."""

    def may_spend(self) -> bool:
        """Return whether the model may be called, by the last Usage emitted. If not, the turn is being stopped."""


class Session(Protocol):
    """The session, as its engine sees it."""

    @property
    def actor(self) -> Actor:
        """The parent for any further actors that the engine needs. They are stopped when `Engine.run` ends."""

    @property
    def has_forms(self) -> bool: ...

    @property
    def controller(self) -> Client | None: ...

    @property
    def is_durable(self) -> bool:
        """Whether the thread is to work on without its controller."""

    @property
    def files(self) -> Files: ...

    @property
    def time_limit(self) -> float | None:
        """How long a turn may take. An engine holds to this whatever work it lets go on outside a turn."""

    @property
    def exit_seconds(self) -> float:
        """How long a stop may wait for an idle process to run its exit hooks, before the usual limit begins."""

    def warn_late(self, text: str) -> None:
        """Warn of something that happens as a process ends, when `send` no longer reaches anybody."""

    def spawn(self, launch: Launch) -> ChildProcess:
        """Start the engine's process. It is stopped when `Engine.run` ends."""

    def adopt(self, launch: Launch) -> ChildProcess | None:
        """Take over a process that was started ahead of time from an equal launch, or return None if there is none.

        It is stopped when `Engine.run` ends, like one from `spawn`.
        """

    def writes(self, thread_id: str) -> None:
        """Say that the process writes this stored thread, so that nobody else opens it before its tree is gone."""

    def bridge(self) -> Bridge:
        """Return a new bridge to MCP servers. They belong to the thread, and outlive `Engine.run`."""

    def delegation(self) -> Delegation:
        """Return the thread's delegates. They are stopped when `Engine.run` ends."""

    @property
    def permission(self) -> Mode | None:
        """The thread's setting `permission`, which may depend on its folder."""

    def gate(self, widest: Mode | None, stored_as: str | None, *, attended: bool = True) -> Gate:
        """Have the session keep the thread's permission mode, which starts as the stored thread `stored_as` left it.

        Without `widest`, it keeps a mode only if that thread has one.
        """

    @property
    def spending(self) -> Spending: ...

    def send(self, report: Report) -> None:
        """Report an event for editors to see, or news of the engine's work."""

    def pace(self) -> Awaitable[None]:
        """Give a sign of life, and wait for a slow editor. The engine's reader awaits this after each batch."""

    async def permit(self, question: Permission) -> str | None:
        """Ask for permission, and return the id of the option that was chosen.

        Return None for any other outcome, a cancelled turn included. Cancelling withdraws the question.
        """

    async def fill(self, question: Form) -> dict[str, Any] | None:
        """Put a form to the user, and return the checked answers or None.

        An editor without forms is asked as much as permission requests can express.
        """
