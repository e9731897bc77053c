"""Closing a thread that nobody has come back to."""

import time

from acptree.actors.session.features.feature import Feature
from acptree.actors.session.states import Asleep, State
from acptree.actors.session.thread import Thread
from acptree.supervision.timer import Timer


class Grace(Feature):
    """A durable thread counts only the time in which it is idle."""

    def __init__(self, thread: Thread) -> None:
        super().__init__(thread)
        self._timer = Timer(thread.actor.beside, self._ended)

    def somebody_came(self) -> None:
        if self.thread.subscribers or self.thread.config.durable:
            self._timer.start()

    def somebody_left(self, *, was_editor: bool) -> None:
        if self.thread.config.durable:
            self._count_idle_time()
        elif was_editor and not self.thread.subscribers:
            self._timer.start(self.thread.config.grace)

    def changed(self, before: State) -> None:
        if not isinstance(self.thread.state, Asleep):  # The time before a sleep was idle too.
            self._count_idle_time()

    def _count_idle_time(self) -> None:
        thread = self.thread
        if thread.config.durable and not (thread.subscribers or thread.subscribers.guests):
            self._timer.start(thread.config.grace if thread.was_prompted else 0)

    def _ended(self) -> None:
        thread = self.thread
        if thread.config.durable and (thread.busy or thread.questions):
            return  # The count begins again when that is over.
        is_waiting = thread.snapshot.paused_call and time.time() < thread.updated + thread.config.question_limit
        if thread.config.durable and (thread.snapshot.tool_running or thread.mailbox or is_waiting):
            self._timer.start(max(thread.config.grace, 1))
        else:
            thread.actor.cancel("its editor did not come back")
