"""What a session needs from the engine of one thread."""

import enum
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Sequence

import trio

from acptree.protocol.events import Event, StopReason
from acptree.runtimes.interface.commands import OwnCommand
from acptree.runtimes.interface.files import Conversation
from acptree.runtimes.interface.guards import Cost
from acptree.runtimes.interface.session import Channel
from acptree.runtimes.interface.turn import Remark, Turn
from acptree.runtimes.interface.workspace import Workspace
from acptree.supervision.process.spawn import Launch


class Start(enum.Enum):
    """Why an engine's process is being started."""

    NEW = "new"  # for a new or forked thread
    LOAD = "load"  # the editor opened a stored thread
    RESTART = "restart"  # after an exit or /restart
    WAKE = "wake"  # after a sleep


class Engine(ABC):
    """The engine of one thread. It outlives its processes, and holds the thread's claim until `release`.

    Methods that talk to the process are called only between the start and the end of `run`. They raise Failure with
    words for the user, or Disconnected if the process ends under them.
    """

    # Known from the start for a stored thread, and once `run` has started for a new one.
    thread_id: str | None
    workspace: Workspace
    channel: Channel | None = None  # the connection to its process, if that speaks ACP
    conversation: Conversation | None = None
    # Whether its calls wait for `Session.files`. If not, the journal follows their cards.
    announces_calls = False
    # Whether a call ends when a signal has killed its command. If not, a limit that ends a command stops the turn.
    notices_kills = True
    # Words in the command lines of programs that it starts for itself, also during a call.
    helpers: tuple[str, ...] = ()
    shell = "bash"  # that runs the commands which it asks about in requests of its own
    cost = Cost.EACH_STEP  # how far a limit on cost holds
    may_sleep = False  # whether `loses_nothing_asleep` can be true

    @property
    def own_paths(self) -> tuple[str, ...]:
        """The folders and files in which the engine keeps its threads and settings. No undo touches them."""
        return ()

    @property
    def own_commands(self) -> Sequence[OwnCommand]:
        """The slash commands that we run in the engine's place. Those that it runs itself are in its Commands event."""
        return ()

    @abstractmethod
    async def run(self, start: Start, *, task_status: trio.TaskStatus[None]) -> None:
        """Start a process, emit Options and Commands, report started, and read the process's output.

        This ends only by raising the reason why the process ended.
        """

    @abstractmethod
    def history(self) -> AsyncGenerator[Iterable[Event]]:
        """Yield the stored conversation in batches. This runs beside `run`, and may wait until that has started."""

    @abstractmethod
    async def prompt(self, turn: Turn) -> StopReason:
        """Run a turn to its end, after its retries and whatever else holds it. Never send a delivered prompt again."""

    async def steer(self, turn: Turn) -> None:  # noqa: B027 (an engine that cannot steer does nothing)
        """Offer a prompt to the turn that `prompt` is running, and `accept` it if it gets in.

        A prompt that does not get in must be refused by the time `prompt` returns. It then has a turn of its own.
        """

    @abstractmethod
    async def abort(self) -> None:
        """Ask the work to stop. Its end is still reported in the usual way, or the process is killed."""

    def remarks(self) -> list[Remark]:
        """Return what the model must be told with the next prompt, which the engine itself would not tell it."""
        return []

    async def remark(self, text: str) -> bool:
        """Have the model read a text before its next step. Return False to have it added to the next prompt instead."""
        return False

    async def ping(self) -> None:  # noqa: B027 (an engine that cannot be asked is trusted)
        """Return once the process has answered something, however long that takes. This is called while a tool runs."""

    @abstractmethod
    async def set_option(self, option_id: str, value: str) -> None:
        """Choose among the emitted Options, and emit them again."""

    async def set_unlisted_model(self, value: str) -> bool:
        """Choose a model by an id that the Options lack. Return False unless the engine has offered it elsewhere."""
        return False

    @property
    def can_enforce_mode(self) -> bool:
        """Whether an engine that has a gate could put its calls to that gate. If not, full access has no picker."""
        return True

    @property
    def is_outdated(self) -> bool:
        """Whether its process must be started again before the next prompt."""
        return False

    async def enforce_mode(self) -> None:  # noqa: B027 (an engine that always asks the gate has nothing to do)
        """Apply the gate's mode, which has just changed. Raising changes the mode back."""

    async def refresh_options(self) -> None:  # noqa: B027 (most engines say when they change)
        """Emit the Options as they are now. This is called before a value that is not among them is refused."""

    async def set_title(self, title: str) -> None:
        """Store the title and emit it. This is called only if the features offer it."""
        raise NotImplementedError

    async def store_title(self, title: str) -> bool:
        """Do what `set_title` does while there is no process. Return False if that needs a process."""
        return False

    async def loses_nothing_asleep(self) -> bool:
        """Return whether the idle process could be stopped now and started again later without the user noticing."""
        return False

    async def before_restart(self, start: Start) -> None:  # noqa: B027 (most engines' threads have no other writer)
        """Emit what has become of the stored thread since its last process. Options that it emits are put back."""

    def ahead_of_time(self) -> Launch | None:
        """Return the launch to start ahead of time for the next thread, or None if there is none."""
        return None

    @abstractmethod
    def release(self) -> None:
        """Give up the claim. Every process has stopped."""
