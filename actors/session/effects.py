"""Everything that a session's machine can ask to have done. `turns.py` does it."""

from attrs import frozen

from acptree.actors.session.queue import QueuedPrompt
from acptree.actors.session.states import State
from acptree.protocol.events import Event, Outcome, ToolStatus
from acptree.protocol.jsonrpc.errors import Failure

# To the engine's supervisor


@frozen
class Wake:
    pass


@frozen
class Restart:
    load: bool = False  # an editor has loaded the thread, which some engines take as permission to recover work


@frozen
class Sleep:
    pass


@frozen
class Kill:
    """Kill the engine's process. `Exited` follows at once."""

    failure: Failure


# To the engine


@frozen
class Send:
    """Begin the call that runs this prompt's turn. `Finished` follows, unless the engine exits first."""

    prompt: QueuedPrompt


@frozen
class Recall:
    """Cancel the call that `Send` began, whose prompt has not been written."""


@frozen
class Steer:
    prompt: QueuedPrompt


@frozen
class Write:
    """Let the engine write this prompt."""

    prompt: QueuedPrompt


@frozen
class Abort:
    pass


# To the features


@frozen
class TurnBegan:
    pass


@frozen
class EndTurn:
    """Have the features do their part in a turn. `Settled` follows, unless the turn has ended before that."""

    outcome: Outcome


@frozen
class TurnEnded:
    pass


@frozen
class Changed:
    """Tell the features that the thread's state or its open questions have changed."""

    before: State


# To editors


@frozen
class Show:
    event: Event


@frozen
class Confirm:
    """Say that the prompt is in the conversation."""

    prompt: QueuedPrompt


@frozen
class Answer:
    prompt: QueuedPrompt
    outcome: Outcome


@frozen
class CloseCalls:
    """End the tool calls that the engine left open."""

    status: ToolStatus
    background: bool


@frozen
class WithdrawQuestions:
    pass


# To the timer


@frozen
class StartTimer:
    """Replace the time limit. If `watching`, an engine whose tool runs is asked whether it is alive meanwhile."""

    seconds: float
    watching: bool = False


Effect = (
    Wake
    | Restart
    | Sleep
    | Kill
    | Send
    | Recall
    | Steer
    | Write
    | Abort
    | TurnBegan
    | EndTurn
    | TurnEnded
    | Changed
    | Show
    | Confirm
    | Answer
    | CloseCalls
    | WithdrawQuestions
    | StartTimer
)
