"""What one run is asked to do, and what came of it. Standard library only, since the engine starts before Trio does."""

from typing import Any, NamedTuple

# The exit statuses
NORMAL = 0
FAILED = 1
MISUSE = 2
LIMIT = 3
NO_THREAD = 4
REFUSED = 5


class RunOptions(NamedTuple):
    engine: str
    arguments: tuple[str, ...]  # as for `acptree ENGINE`
    agent: tuple[str, ...]  # what tells this agent's threads from another's
    cwd: str
    is_cwd_given: bool
    prompt: str
    session: str | None
    name: str | None
    model: str | None
    approve: str | None
    detach: bool
    save: bool
    settings: tuple[str, ...] = ()  # the flags that were given and that hold only in a thread which they have opened
    seconds: float | None = None


class Result:
    """What came of a run. It is filled in as the run goes, so that an interrupted one still has its facts."""

    def __init__(self) -> None:
        self.stop_reason = "cancelled"
        self.thread_id: str | None = None
        self.error: Any = None  # an RpcError
        self.limited = False  # a job was ended at a limit
        self.refused = False  # something was refused, and not by a person
        self.cost: float | None = None
        self.tokens: dict[str, int] | None = None
        self.files: list[str] = []
        self.worktree: dict[str, str] | None = None
