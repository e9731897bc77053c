"""What can be posted to a session. A delegate's caller posts these too."""

import enum
from collections.abc import Callable
from typing import Generic, TypeVar

from attrs import Factory, frozen

from acptree.actors.session.snapshot import Snapshot
from acptree.actors.session.subscribers import Subscriber
from acptree.protocol import events as ev
from acptree.protocol.acp.terminals import Terms
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.session import Channel
from acptree.runtimes.interface.workspace import Original, Workspace

T = TypeVar("T")


@frozen(eq=False)
class Reply(Generic[T]):
    """The two ends of a request. Exactly one is called, in its true place among the events that the sender is shown."""

    done: Callable[[T], None]
    fail: Callable[[BaseException], None]


class Past(enum.Enum):
    """How much of what has already happened a subscriber is shown."""

    NOTHING = enum.auto()
    OPEN_CALLS = enum.auto()  # it will hear more of these
    THIS_TURN = enum.auto()
    EVERYTHING = enum.auto()


@frozen
class Attach:
    """Subscribe, and become the controller. Without a `reply`, the sender has named the thread and never opened it."""

    subscriber: Subscriber
    past: Past
    reply: Reply[tuple[str, Snapshot]] | None = None
    workspace: Workspace | None = None


@frozen
class Steering:
    """The mark of a prompt for the turn under way. If it gets in there, `injected` is called before `accepted`."""

    may_begin: bool  # otherwise it fails as `promptRequired` when there is no turn for it to enter
    injected: Callable[[], None]


@frozen(eq=False)
class Prompt:
    """A prompt, whose sender becomes the controller. `accepted` gets the message id, and `finished` is called once."""

    subscriber: Subscriber
    content: tuple[ev.Block, ...]
    accepted: Callable[[str], None]
    finished: Callable[[ev.Outcome], None]
    key: str | None = None
    original: Original = Factory(Original)
    literal: bool = False  # its sender may not use the session's slash commands
    steering: Steering | None = None
    terms: Terms | None = None  # a prompt that has them shares its turn with no other
    # For a prompt whose sender does not wait for its turn: whether that sender has been told that it will run.
    detached: Callable[[], bool] | None = None


@frozen
class Withdraw:
    prompt: Prompt


@frozen
class CancelOwn:
    """Withdraw a subscriber's prompts, and stop the turn that one of them has begun. Those of others stay."""

    subscriber: Subscriber


@frozen
class Cancel:
    subscriber: Subscriber | None
    subagent: str | None = None  # the only one that is to stop


@frozen
class SetOption:
    """Choose `value` in the option with this id, or else in the first of these categories that offers it."""

    value: str
    reply: Reply[ev.Options]
    option_id: str | None = None
    categories: tuple[str, ...] = ()


@frozen
class SetTitle:
    title: str
    reply: Reply[str]


@frozen
class Reach:
    """Get the channel of an engine that speaks ACP, once its process runs."""

    reply: Reply[Channel]


@frozen
class Narrowed:
    """Tell the engine and a subscriber that the thread has taken on these flags of that subscriber's entry."""

    subscriber: Subscriber
    flags: list[str]
    mode: Mode  # which a start that was under way may since have replaced by the one before
    caveat: str | None  # if one of the flags holds only in part
    reply: None = None


Request = Attach | SetOption | SetTitle | Reach | Narrowed  # These take time, and are served one by one.
Message = Request | Prompt | Withdraw | CancelOwn | Cancel
