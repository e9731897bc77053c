"""Storing the guards that a thread was given, and saying what has become of its earlier ones."""

import shlex
from collections.abc import Iterable
from functools import partial

from acptree.actors.session.features.feature import Feature
from acptree.actors.session.thread import Thread
from acptree.protocol import events as ev
from acptree.state import writes


class KeptGuards(Feature):
    def __init__(self, thread: Thread) -> None:
        super().__init__(thread)
        self._is_done = False

    def turn_began(self) -> None:
        thread = self.thread
        given = thread.config.given_guards
        earlier = thread.config.earlier_guards.texts
        if self._is_done or not (given.texts or earlier or thread.is_reopened) or thread.config.delegated:
            return
        self._is_done = True
        writes.soon(thread.stored.id, partial(given.store, thread.stored), self._not_stored)
        kept = [each for each in earlier if each in given.texts and each not in thread.config.entry_guards]
        dropped = [each for each in earlier if each not in given.texts]
        if kept:
            self._say(f"This thread keeps its earlier {_as_flags(kept)}.")
        if dropped:
            self._say(f"This thread no longer has its earlier {_as_flags(dropped)}.")

    def _not_stored(self, error: Exception) -> None:
        if self.thread.config.given_guards.texts:
            self._say(f"This thread's guards could not be stored, so give them again when you continue it: {error}")

    def _say(self, text: str) -> None:
        self.thread.subscribers.emit(ev.warning(text))


def _as_flags(guards: Iterable[tuple[str, str]]) -> str:
    return " ".join(f"--{key}" if key == "sandbox" else f"--{key} {shlex.quote(text)}" for key, text in guards)
