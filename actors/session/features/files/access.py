"""A thread's way to the journal, which is opened when first needed and is only ever used off the event loop."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

import trio

from acptree.actors.session.thread import Thread
from acptree.project import journal
from acptree.project.git import Git, Stopped
from acptree.project.journal import Journal
from acptree.project.places import Places
from acptree.project.scope import Scope
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.discovery.engine_folders import engine_folders
from acptree.runtimes.discovery.node import Machine, chosen_program
from acptree.state.files import state_folder
from acptree.supervision.blocking import off_loop

T = TypeVar("T")

# Work that has been told to stop gets this long to kill its git.
STOP_SECONDS = 0.3


class JournalAccess:
    def __init__(self, thread: Thread) -> None:
        self.machine = Machine(thread.config.env)
        self.lost_at = 0.0  # when the journal was last found to have been deleted or set aside
        self._thread = thread
        self._opened: Journal | None = None
        self._stop = threading.Event()  # set for good, so that work which comes late opens nothing that would stay open
        self._opening = threading.Lock()
        self._workers: set[object] = set()

    @property
    def name(self) -> str:
        return self._thread.stored.journal_name

    @cached_property
    def git(self) -> Git:
        scratch = Places(state_folder()).journal
        return Git(chosen_program("git", self.machine), self._thread.config.env, scratch, stop=self._stop)

    @property
    def may_have_turns(self) -> bool:
        places = Places(state_folder())
        old_checkpoints = places.checkpoints / self.name
        is_stored = self._thread.is_reopened and (places.database.exists() or old_checkpoints.exists())
        return self.is_open or is_stored

    @property
    def is_open(self) -> bool:
        return self._opened is not None

    async def use(self, work: Callable[[Journal], T], *, abandon: bool = True) -> T:
        """Run `work` on the journal, off the event loop. Raises a Failure if the journal fails or is stopped."""
        return await off_loop(self._guarded, lambda: work(self._journal()), abandon=abandon)

    async def ask_git(self, work: Callable[[Git], T]) -> T:
        """Run `work` as `use` does, without opening the journal."""
        return await off_loop(self._guarded, lambda: work(self.git), abandon=True)

    def _guarded(self, work: Callable[[], T]) -> T:
        worker = object()
        self._workers.add(worker)
        try:
            return work()
        except journal.FAILURES as error:
            raise Failure("checkpoint", str(error)) from error
        except Stopped:
            raise Failure("checkpoint", "It was stopped.") from None
        finally:
            self._workers.discard(worker)

    def _journal(self) -> Journal:
        with self._opening:
            self.git.raise_if_stopped()
            if self._opened and self._opened.store.is_gone:
                self._close()
                self.lost_at = time.time()
            if self._opened is None:
                places = Places(state_folder())
                self._opened = Journal(places, self.name, self._scope(), self.git)
                if (places.checkpoints / self.name).exists():
                    self._migrate(self._opened)
            return self._opened

    def _migrate(self, opened: Journal) -> None:
        from acptree.project.migration import migrate

        try:
            migrate(opened)
        except BaseException:
            self._close()
            raise

    def _scope(self) -> Scope:
        engine = self._thread.engine
        folders = (engine.workspace.cwd, *engine.workspace.extra_directories)
        spared = (str(state_folder()), *engine_folders(self.machine), *engine.own_paths)
        return Scope.of(folders, self.machine.home, spared)

    def _close(self) -> None:
        opened = self._opened
        self._opened = None
        if opened:
            opened.close()

    async def close(self, seconds: float) -> None:
        """Close the journal. Whatever is not done within `seconds` is left for the next acptree that tidies up."""

        def close() -> None:
            with self._opening:
                try:
                    self._close()
                finally:
                    self._stop.set()

        if self._opened or self._workers:
            with trio.move_on_after(seconds, shield=True), suppress(Failure):
                await off_loop(self._guarded, close, abandon=True)
        self._stop.set()
        with trio.move_on_after(STOP_SECONDS, shield=True):
            while self._workers:
                await trio.sleep(0.01)
