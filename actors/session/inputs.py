"""Everything that can happen to a session's machine."""

from attrs import frozen

from acptree.actors.session.queue import QueuedPrompt
from acptree.protocol.events import Outcome
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.interface.session import Began as Began
from acptree.runtimes.interface.session import Ended as Ended
from acptree.runtimes.interface.session import Halted as Halted
from acptree.runtimes.interface.session import Outdated as Outdated

# From editors


@frozen
class Prompted:
    prompt: QueuedPrompt


@frozen
class Withdrawn:
    """A prompt's sender has taken it back. If the engine may have seen it, its turn goes on unless `stops` is set."""

    prompt: QueuedPrompt
    stops: bool = False


@frozen
class Cancelled:
    pass


@frozen
class Needed:
    """A request other than a prompt needs the engine's process."""


@frozen
class Reloaded:
    """An editor has loaded the thread again. `changed` says whether with other folders or MCP servers."""

    changed: bool


@frozen
class Closing:
    outcome: Outcome


# From the engine, about a prompt


@frozen
class Writing:
    """The engine is about to write this prompt, and may do so only if the answer is `Write`."""

    prompt: QueuedPrompt


@frozen
class Refused:
    """The engine has surely not kept the prompt that was written."""

    prompt: QueuedPrompt


@frozen
class Accepted:
    prompt: QueuedPrompt
    message_id: str | None


@frozen
class Finished:
    """The call that `Send` began has ended."""

    prompt: QueuedPrompt
    outcome: Outcome


# From the engine, about itself. It also sends Began, Ended, Outdated and Halted.


@frozen
class Ready:
    pass


@frozen
class Exited:
    """The engine has exited. `wakes` says whether its supervisor starts it again at the next message."""

    failure: Failure
    wakes: bool


# From the features, which also send Halted


@frozen
class Settled:
    """The features have done their part in the turn, as `EndTurn` asked."""


@frozen
class Overdue:
    """Prompts have waited for the engine's start for as long as a turn may take."""

    failure: Failure


@frozen
class Tired:
    """The thread has been idle for long enough, and its engine is about to be asked whether it could sleep."""


@frozen
class Checked:
    """The engine has been asked whether it could sleep, and `may_sleep` is the answer."""

    may_sleep: bool


@frozen
class Asked:
    """A question has been put to a person, or has been closed."""


# From the timer


@frozen
class TimedOut:
    asking: bool = False  # a person has yet to answer a question
    in_use: bool = False  # a request is being served, or background work is open


Input = (
    Prompted
    | Withdrawn
    | Cancelled
    | Halted
    | Needed
    | Reloaded
    | Closing
    | Writing
    | Refused
    | Accepted
    | Finished
    | Ready
    | Began
    | Ended
    | Outdated
    | Exited
    | Settled
    | Overdue
    | Tired
    | Checked
    | Asked
    | TimedOut
)
