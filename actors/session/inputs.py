"""Everything that can happen to a session's machine."""

from attrs import frozen

from acptree.actors.session.queue import QueuedPrompt
from acptree.protocol.events import Outcome
from acptree.protocol.jsonrpc.errors import Failure

# From editors


@frozen
class Prompted:
    prompt: QueuedPrompt


@frozen
class Withdrawn:
    """Its sender has taken back one prompt, which holds only while the engine cannot have seen it."""

    prompt: QueuedPrompt


@frozen
class Cancelled:
    pass


@frozen
class Halted:
    """The thread has passed a limit, and so any turn under way fails."""

    failure: Failure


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


# From the engine, about itself


@frozen
class Ready:
    pass


@frozen
class Began:
    """The engine is at work, whether or not a prompt caused that."""


@frozen
class Ended:
    outcome: Outcome


@frozen
class Outdated:
    """Its process must be started again to take on a change."""


@frozen
class Exited:
    """`wakes` is the supervisor's word on whether the next message starts it again."""

    failure: Failure
    wakes: bool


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
    | TimedOut
)
