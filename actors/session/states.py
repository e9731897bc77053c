"""The states of a session's machine. `word` is what `acptree ps` calls each."""

from typing import ClassVar

from attrs import frozen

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
