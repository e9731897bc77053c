"""A prompt of a feature's own, which the engine gets within the turn of a user's prompt."""

import os

from attrs import Factory, define

from acptree.actors.session.thread import Thread
from acptree.protocol import events as ev
from acptree.runtimes.interface.turn import NotWanted, Turn


@define
class _Further:
    """Implements `PromptRecord`."""

    _thread: Thread
    _text: str
    id: str = Factory(lambda: f"prompt-{os.urandom(6).hex()}")
    written: bool = False
    message_id: str | None = None

    @property
    def stopped(self) -> bool:
        return self._thread.is_stopping

    def deliver(self) -> None:
        if self.written or self.stopped:
            raise NotWanted
        self.written = True

    def refuse(self) -> None:
        self.written = False

    def accept(self, message_id: str | None) -> None:
        if self.message_id is None:
            self.message_id = message_id or self.id
            self._thread.subscribers.emit(ev.Message(ev.Role.USER, self.message_id, (self._text,)))


def further_prompt(thread: Thread, first: Turn, text: str) -> Turn:
    record = _Further(thread, text)
    return Turn((text,), record, record.deliver, record.refuse, record.accept, is_of_a_run=first.is_of_a_run)
