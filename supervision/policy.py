"""How a child is supervised, as data."""

import enum

import attrs


class Restart(enum.Enum):
    NEVER = "it leaves the tree when it ends"
    ON_REQUEST = "it stays down until a person asks for it"
    ON_NEXT_MESSAGE = "the next message for it starts it again"


@attrs.frozen
class Intensity:
    """How many failed starts within how many seconds make the supervisor give up, until a person asks."""

    failures: int
    seconds: float


@attrs.frozen
class Limits:
    """The most that a child and all below it may use.

    None means no limit. Passing a limit ends a job or a turn, never the child.
    """

    memory: int | None = None  # in bytes, of all that its programs have started
    processes: int | None = None  # likewise
    seconds: float | None = None  # for one turn
    cost: float | None = None  # in US dollars


@attrs.frozen(kw_only=True)
class Policy:
    restart: Restart
    give_up: Intensity | None = None
    # How long the child may go on in `Actor.stopping` once it is told to stop.
    stop_seconds: float = 0
    # For a child without which its parent is of no use.
    ends_parent: bool = False
    limits: Limits = attrs.Factory(Limits)


# For a child that does one job, and whose failure costs that job alone.
TEMPORARY = Policy(restart=Restart.NEVER)
