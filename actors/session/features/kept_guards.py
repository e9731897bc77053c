"""Storing the guards that a thread was given, and saying what has become of its earlier ones."""

import shlex
from collections.abc import Iterable
from functools import partial

import attrs

from acptree.actors.session.features.feature import Feature
from acptree.actors.session.thread import Thread
from acptree.protocol import events as ev
from acptree.state import writes
from acptree.state.guards import GivenGuards


class KeptGuards(Feature):
    def __init__(self, thread: Thread) -> None:
        super().__init__(thread)
        self._is_done = False
        self._given = thread.config.given_guards

    def narrow(self, entry: GivenGuards, flags: list[str]) -> None:
        """Store the guards of another entry whose `flags` the thread has taken on."""
        taken = {pair: None for pair in entry.texts if f"--{pair[0]}" in flags}
        if not taken:
            return
        replaced = {key for key, _ in taken} - {"deny"}
        kept = (pair for pair in self._given.texts if pair[0] not in replaced and pair not in taken)
        of_tables = tuple(pair for pair in self._given.of_run_tables if pair not in taken)
        self._given = attrs.evolve(self._given, texts=(*kept, *taken), of_run_tables=of_tables)
        if self.thread.is_claimed and (self.thread.was_prompted or self.thread.is_reopened):
            self._store()

    def _store(self) -> None:
        stored = self.thread.stored
        writes.soon(stored.id, partial(self._given.store, stored), self._not_stored)

    def turn_began(self) -> None:
        thread = self.thread
        given = thread.config.given_guards
        earlier = thread.config.earlier_guards.texts
        if self._is_done or not (self._given.texts or earlier or thread.is_reopened) or thread.config.delegated:
            return
        self._is_done = True
        self._store()
        kept = [each for each in earlier if each in given.texts and each not in thread.config.entry_guards]
        dropped = [each for each in earlier if each not in given.texts]
        if kept:
            self._say(f"This thread keeps its earlier {_as_flags(kept)}.")
        if dropped:
            self._say(f"This thread no longer has its earlier {_as_flags(dropped)}.")

    def _not_stored(self, error: Exception) -> None:
        if self._given.texts:
            self._say(f"This thread's guards could not be stored, so give them again when you continue it: {error}")

    def _say(self, text: str) -> None:
        self.thread.subscribers.emit(ev.warning(text))


def _as_flags(guards: Iterable[tuple[str, str]]) -> str:
    return " ".join(f"--{key}" if key == "sandbox" else f"--{key} {shlex.quote(text)}" for key, text in guards)
