"""What a terminal needs beyond ACP: the names of its extension methods, and the mark in its `initialize`."""

from typing import Any, NamedTuple

from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Approval

# A private socket answers this before `initialize`. Every version of acptree asks every other for its threads, so
# neither the name nor the meaning of a row's fields may change.
LIST = "threads/list"
# What an `acptree mcp` below a thread asks and tells that thread. It needs no `initialize` either.
DELEGATES = "_acptree/delegates"

# Requests, each with a `sessionId`
QUEUE = "_acptree/queue"  # as `session/prompt`, and answered once the prompt is in the queue
QUESTIONS = "_acptree/questions"  # the open ones, each as the `method` and `params` that its controller is sent
ANSWER = "_acptree/answer"  # with a `questionId`, and as the `answer` an option's id, a form's content or null
CANCEL_OWN = "_acptree/cancel_own"  # as `session/cancel`, for the terminal's own prompts alone
STOP = "_acptree/stop"  # as `session/cancel`, and answered once the turn has ended
# What the terminal's last turn has cost and, if `files` is true, changed. With `hasRefused`, its outcome says so.
REPORT = "_acptree/report"
WAIT = "_acptree/wait"  # answered once the thread has no turn and no queue, or with the failure of a later turn
DISCARD = "_acptree/discard"  # closes and deletes the thread

# Notifications, each with a `sessionId`
ACCEPTED = "_acptree/accepted"  # the terminal's prompt has entered the conversation
DECIDED = "_acptree/decided"  # the terminal's approval has answered a request
STATE = "_acptree/state"  # for a guest: the thread's `state` and its `questions`, which say if each `isYours`
CLOSED = "_acptree/closed"  # for a guest: the `reason` for which the thread has ended


def mark(approval: Approval) -> Json:
    """The `_meta` of a terminal's `initialize`. It is no capability, since those are passed on to another agent."""
    return {"acptree": {"terminal": {"approve": approval.value}}}


def approval_in(params: Any) -> Approval | None:
    """The approval in the params of an `initialize`. None if that is not a terminal's."""
    match params:
        case {"_meta": {"acptree": {"terminal": {"approve": approve}}}}:
            return next((each for each in Approval if each.value == approve), Approval.ASK)
    return None


class Terms(NamedTuple):
    """What a run's prompt needs of a thread that others use too. They take effect when its own turn begins."""

    model: str | None = None
    mode: str | None = None  # the widest permission mode in which it may run
    used: float = 0  # the seconds of its limit on time that the run has spent on getting this far

    @property
    def meta(self) -> Json:
        """The `_meta` of the prompt."""
        return {"acptree": {"terms": self._asdict()}}


def terms_in(params: Any) -> Terms | None:
    """The terms in the params of a prompt, if it has any."""
    match params:
        case {"_meta": {"acptree": {"terms": {"model": str() | None as model, "mode": str() | None as mode, **rest}}}}:
            used = rest.get("used")
            return Terms(model, mode, used if isinstance(used, float) and used > 0 else 0)
    return None
