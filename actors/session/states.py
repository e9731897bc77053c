"""The states of a session's machine. `word` is what `acptree ps` calls each."""

from typing import ClassVar

from attrs import field, frozen

from acptree.actors.session import inputs as on
from acptree.actors.session.queue import QueuedPrompt
from acptree.protocol.events import Outcome
from acptree.protocol.jsonrpc.errors import Failure


@frozen
class Timeouts:
    """The time limits of the states, in seconds."""

    idle: float
    silence: float
    abort: float


@frozen
class Starting:
    word: ClassVar[str] = "starting"
    revived: bool = False  # after an exit, and without the user asking
    busy: bool = False  # the engine began work of its own before it was ready


@frozen
class Idle:
    word: ClassVar[str] = "idle"


@frozen
class Drowsy(Idle):
    """Idle, while the engine is asked whether a sleep would lose anything. Answers do not renew the idle timeout."""


@frozen
class Working:
    word: ClassVar[str] = "working"
    call: QueuedPrompt | None  # the prompt with which the engine is being called
    busy: bool = False  # the engine has begun work, and not ended it
    shown: bool = False  # editors have been told that work is under way
    failure: Failure | None = field(default=None, kw_only=True)  # the first among the call's runs of the model


@frozen(kw_only=True)
class Stopping(Working):
    word: ClassVar[str] = "stopping"
    verdict: Outcome


@frozen(kw_only=True)
class Ending(Working):
    """The engine's part in the turn is over, and the features are doing theirs."""

    outcome: Outcome
    stopped: bool  # the turn was stopped, and `outcome` is the verdict
    # Work that the engine begins meanwhile is a turn of its own. Its inputs are kept here until this turn has ended.
    later: tuple[on.Began | on.Ended | on.Halted, ...] = ()


@frozen
class Asleep:
    word: ClassVar[str] = "asleep"


@frozen
class Down:
    word: ClassVar[str] = "down"
    failure: Failure
    wakes: bool


@frozen
class Closed:
    word: ClassVar[str] = "closed"


State = Starting | Idle | Drowsy | Working | Stopping | Ending | Asleep | Down | Closed

# The inputs that change nothing in each state. A pair of state and input that is neither here nor in `Machine._react`
# cannot happen, and raises.
IGNORED_ALWAYS = (on.Halted, on.Overdue, on.Tired, on.Checked, on.Asked)
IGNORED: dict[type[State], tuple[type[on.Input], ...]] = {
    Starting: (on.Needed, on.Reloaded),
    Idle: (on.Cancelled, on.Needed, on.Reloaded, on.Ended),
    Drowsy: (on.Cancelled, on.Needed, on.Reloaded, on.Ended),
    Working: (on.Needed, on.Reloaded),
    Stopping: (on.Needed, on.Reloaded),
    Ending: (on.Needed, on.Reloaded),
    Asleep: (on.Cancelled,),
    Down: (on.Cancelled, on.Needed),
    Closed: (on.Cancelled, on.Needed, on.Reloaded, on.Closing, on.Ready, on.Began, on.Ended, on.Exited, on.TimedOut),
}
