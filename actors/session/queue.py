"""A prompt from its arrival in a session to its answer."""

import attrs

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.text import title_from

CANCELLED = "The prompt was cancelled before it was sent."
MAX_QUEUED = 100


@attrs.define(eq=False)
class QueuedPrompt:
    """What the machine knows of one prompt. Only the machine changes it."""

    id: str  # its message id, unless the engine has one for it
    restarts: bool = False  # it is /restart, and the engine has not been restarted for it yet
    steerable: bool = True  # it is no slash command, and the turn under way has the same approval
    steers: bool = False  # its sender wants it in the turn under way, whatever the thread's setting
    may_begin: bool = True  # it may have a turn of its own
    seconds_used: float = 0  # of the limit on time, before it came

    injected: bool = False  # it has entered the turn of another prompt
    written: bool = False  # the engine may have seen it
    message_id: str | None = None  # it is in the conversation
    stopped: bool = False  # it must not be written any more
    answered: bool = False


def never_ran(content: tuple[ev.Block, ...], outcome: ev.Outcome) -> ev.Notice:
    """Return the notice about a prompt whose sender may no longer be there to be answered."""
    why = outcome.message if isinstance(outcome, Failure) else CANCELLED
    return ev.Notice(f"A prompt did not get its turn: {_title(content)}\n{why}", ev.Severity.ERROR)


def ended_badly(content: tuple[ev.Block, ...], outcome: ev.Outcome) -> ev.Notice | None:
    """Return the notice about a turn that has failed or stopped short, and None for one that needs none."""
    if isinstance(outcome, Failure):
        return ev.Notice(f"A prompt failed: {_title(content)}\n{outcome.message}", ev.Severity.ERROR)
    if outcome in (ev.StopReason.END_TURN, ev.StopReason.CANCELLED):
        return None
    return ev.warning(f"A prompt did not get a whole answer: {_title(content)}\nIts turn ended with {outcome.value}.")


def left_unfinished(content: tuple[ev.Block, ...]) -> str:
    """Return the words about a prompt whose thread has ended under it, at whichever point."""
    why = "The thread was closed, or its acptree ended, before that turn did. If the history lacks it, it never ran."
    return f"A prompt was left unfinished: {_title(content)}\n{why}"


def _title(content: tuple[ev.Block, ...]) -> str:
    return title_from(" ".join(block for block in content if isinstance(block, str)))
