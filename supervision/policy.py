"""What happens after an actor fails, as data."""

import enum
from collections import deque

import attrs


class Restart(enum.Enum):
    NEVER = "never restarted"
    ON_NEXT_MESSAGE = "restarted by the next message"


@attrs.frozen
class Intensity:
    """How many failed starts within how many seconds make the supervisor give up."""

    failures: int
    seconds: float


@attrs.frozen
class Policy:
    restart: Restart = Restart.NEVER
    give_up: Intensity = Intensity(failures=5, seconds=60)


NEVER = Policy()


class Restarts:
    """Reads a policy against the failed starts of one child. Once it has given up, only `forgive` changes its mind."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.gave_up = False
        self._failures: deque[float] = deque(maxlen=policy.give_up.failures)

    @property
    def allowed(self) -> bool:
        return self.policy.restart is Restart.ON_NEXT_MESSAGE and not self.gave_up

    def start_failed(self, now: float) -> None:
        self._failures.append(now)
        limit = self.policy.give_up
        if len(self._failures) == limit.failures and now - self._failures[0] <= limit.seconds:
            self.gave_up = True

    def forgive(self) -> None:
        self._failures.clear()
        self.gave_up = False
