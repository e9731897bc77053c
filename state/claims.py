"""One writer for each stored thread.

An adapter's `Claim` ends the moment that it dies, but its engine writes for a few seconds more. So the engine's keeper
holds a second lock until that tree is gone, and a third tells an owner that is staying from one that is closing.
"""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import TypeVar

import trio

from acptree.protocol.jsonrpc.errors import Failure
from acptree.state import writes
from acptree.state.files import file_name, make_private_folder, state_folder, write_private
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.holds import is_held, take_hold

T = TypeVar("T")

# An owner whose editor has just gone needs a moment to notice, and then the time in which a tree is stopped.
NOTICE_SECONDS = 0.5
LEAVE_SECONDS = 10.0
POLL_SECONDS = 0.02

WRITING = ".writing"
STAYING = ".staying"


class Claim:
    """The right to write one thread. The system holds it for us, so an owner that dies blocks nobody."""

    def __init__(self, engine: str, folder: Path, thread_id: str) -> None:
        """Take the claim at once, or raise a Failure that names the process that has it."""
        import filelock  # Not before `initialize` has been answered.

        make_private_folder(folder)
        self._thread_id = thread_id
        self._path = folder / file_name(thread_id, ".lock")
        self._owner = folder / file_name(thread_id, ".owner")
        self._lock = filelock.FileLock(self._path, mode=0o600, thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            owner = "unknown"
            with suppress(OSError):
                owner = self._owner.read_text()
            if _is_leaving(engine, thread_id):
                message = f"Thread {thread_id} is closing in another acptree (process {owner})."
                message += " Try again once its agent has exited, which an exit hook can delay."
                raise Failure("threadLocked", message, sessionId=thread_id, ending=True) from None
            message = f"Thread {thread_id} is open in another acptree (process {owner})."
            message += f" Close it there, or run `acptree threads close {thread_id}`."
            raise Failure("threadLocked", message, sessionId=thread_id) from None
        # Look only now that we hold the claim, so that no owner can die between the look and the claim.
        try:
            is_written = is_held(_lock_file(engine, thread_id, WRITING))
        except OSError:
            self._lock.release()
            raise
        if is_written:
            self._lock.release()
            message = f"Thread {thread_id} is still being written by a program of an acptree that has ended."
            raise Failure("threadLocked", f"{message} Try again in a moment.", sessionId=thread_id, ending=True)
        writes.soon(thread_id, self._name_owner)

    def _name_owner(self) -> None:
        with suppress(OSError):
            write_private(self._owner, str(os.getpid()).encode())

    def release(self) -> None:
        """Give up the claim after the thread's writes, so that none of them lands on the next owner's."""
        writes.soon(self._thread_id, self._unlock)

    def _unlock(self) -> None:
        if self._lock.is_locked:
            with suppress(OSError):
                self._owner.unlink()
                # Unlink it while it is held, so that filelock turns away whoever has just opened it. Windows refuses.
                self._path.unlink()
            self._lock.release()

    def __enter__(self) -> "Claim":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def _lock_file(engine: str, thread_id: str, suffix: str) -> Path:
    return state_folder() / engine / "claims" / file_name(thread_id, suffix)


def is_open(engine: str, thread_id: str) -> bool:
    """Return whether some acptree has the thread open, whether or not it answers."""
    return is_held(_lock_file(engine, thread_id, STAYING))


def _is_leaving(engine: str, thread_id: str) -> bool:
    return is_held(_lock_file(engine, thread_id, WRITING)) and not is_open(engine, thread_id)


class HeldThreads:
    """The stored threads that one session has claimed, and that its processes write."""

    def __init__(self, engine: str) -> None:
        self._engine = engine
        self._staying: dict[str, int] = {}
        self._left = False

    def add(self, thread_id: str, process: ChildProcess | None) -> None:
        if not (self._left or thread_id in self._staying):
            file = _lock_file(self._engine, thread_id, STAYING)
            make_private_folder(file.parent)
            self._staying[thread_id] = take_hold(file)
            if process:
                process.hold(_lock_file(self._engine, thread_id, WRITING))

    def cover(self, process: ChildProcess) -> None:
        for thread_id in self._staying:
            process.hold(_lock_file(self._engine, thread_id, WRITING))

    def leave(self) -> None:
        self._left = True
        for descriptor in self._staying.values():
            os.close(descriptor)

    def clear(self) -> None:
        """Remove the lock files. Call this once the processes are gone, and while the claims still stand."""
        for thread_id, suffix in product(self._staying, (STAYING, WRITING)):
            writes.soon(thread_id, partial(_remove, _lock_file(self._engine, thread_id, suffix)))


def _remove(file: Path) -> None:
    with suppress(OSError):
        file.unlink()


async def once_free(engine: str, thread_id: str, claim: Callable[[], Awaitable[T]]) -> T:
    """Run `claim`, which takes the thread's Claim, once an owner that is on its way out has gone."""
    give_up = trio.current_time() + LEAVE_SECONDS
    deadline = trio.current_time() + NOTICE_SECONDS
    while True:
        await writes.done(thread_id)  # Our own release may be among them.
        try:
            return await claim()
        except Failure as failure:
            if failure.kind != "threadLocked":
                raise
            if "ending" in failure.data or _is_leaving(engine, thread_id):
                deadline = min(trio.current_time() + NOTICE_SECONDS, give_up)
            if trio.current_time() >= deadline:
                raise
        await trio.sleep(POLL_SECONDS)
