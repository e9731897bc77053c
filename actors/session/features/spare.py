"""Having a process started ahead of time, for the next thread or for this one's wake."""

import math

from acptree.actors.prestart import IDLE_DELAY, TURN_DELAY
from acptree.actors.session.features.feature import Feature
from acptree.actors.session.states import Asleep, Idle, Starting, State


class Spare(Feature):
    def changed(self, before: State) -> None:
        thread = self.thread
        if before.word == thread.state.word:
            return
        if isinstance(thread.state, Idle):
            delay = IDLE_DELAY if isinstance(before, Starting) else TURN_DELAY
            thread.context.prestart.want(thread.engine.ahead_of_time, delay)
        elif self._is_asleep() and thread.config.idle_timeout == math.inf:
            thread.context.prestart.want(thread.engine.ahead_of_time, 0, self._is_asleep)

    def _is_asleep(self) -> bool:
        return isinstance(self.thread.state, Asleep)
