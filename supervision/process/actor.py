"""The child-process actor: one program, and everything that it starts."""

import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress

import trio

from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.policy import Policy, Restart
from acptree.supervision.process import keeper
from acptree.supervision.process.holds import take_hold
from acptree.supervision.process.keeper_client import Exit, Tree
from acptree.supervision.process.pipes import PipeReader, PipeWriter
from acptree.supervision.process.spawn import Launch, Spawned

log = logging.getLogger(__name__)

# Its keeper keeps this time too, so that it holds when we are dead.
POLICY = Policy(restart=Restart.NEVER, stop_seconds=keeper.KILL_AFTER)
# The keeper's clock starts a moment before ours, so its SIGTERM may come that much early.
SIGNAL_MARGIN = 0.1
STDERR_TAIL_BYTES = 4096


class ChildProcess:
    """A running program under `parent`. Its pipes are `stdin` and `stdout`; its standard error is drained here.

    Stopping the actor closes stdin, sends SIGTERM to the tree at 2 s and kills it at 3 s. When the program exits by
    itself its tree is swept at once, `stdout` ends after what was already written, and the actor stays until stopped.
    """

    def __init__(self, parent: Actor, name: str, program: Launch | Spawned, kind: str = "process") -> None:
        """Start `program`, or take over one that is already started. Raises OSError if the system refuses."""
        self.spawned = program if isinstance(program, Spawned) else Spawned(program)
        self.stdin = PipeWriter(self.spawned.stdin)
        self.stdout = PipeReader(self.spawned.stdout)
        self.exit: Exit | None = None
        # How long a stop waits for the program to exit by itself, before those 3 s begin. An interrupt ends that wait.
        self.exit_seconds = 0.0
        self.was_cut_short = False  # whether a stop had to end it by force
        # For a program that was given secrets: takes them out of its standard error before that is logged or kept.
        self.conceal: Callable[[bytes], bytes] = bytes
        self.on_stderr: Callable[[bytes], None] = lambda data: log.debug("%s: %r", name, data)
        self._stderr = PipeReader(self.spawned.stderr)
        self._tail = b""
        self._tree = Tree(self.spawned)
        if sys.platform != "win32":
            # A program says something whenever it has run a command, and a quiet one costs nothing.
            self.stdout.on_data = self._tree.look
        self._holds: dict[tuple[int, int], int] = {}
        self._gone = False
        self._exit_known = trio.Event()
        self._ended = trio.Event()
        self.actor = parent.start(ChildSpec(kind, name, self._run, POLICY))
        self.actor.facts = self.spawned.facts
        self.actor.spawned = self.spawned

    @property
    def stderr_tail(self) -> str:
        return self._tail.decode(errors="replace").strip()

    async def wait(self) -> Exit:
        """Wait until the program has exited and its last words on standard error are read."""
        await self._ended.wait()
        assert self.exit is not None
        return self.exit

    def hold(self, path: str | os.PathLike[str]) -> None:
        """Make `is_held(path)` true until the whole tree is gone, even if we are killed first. Raises OSError."""
        if self._gone:
            return
        descriptor = take_hold(path)
        file = os.fstat(descriptor)
        if self._holds.setdefault((file.st_dev, file.st_ino), descriptor) == descriptor:
            self._tree.hold(descriptor)
        else:
            os.close(descriptor)

    async def dismiss(self) -> None:
        """Begin a stop, and leave `stdout` open for the program's last output."""
        self._tree.release()
        await self.stdin.aclose()

    def kill(self) -> None:
        """Kill the program now, and sweep its tree."""
        self._tree.kill()

    async def stop(self, reason: str) -> None:
        """Return once the whole tree is gone."""
        await self.actor.stop(reason)

    async def _run(self, actor: Actor) -> None:
        async with self.stdout, self._stderr, trio.open_nursery() as nursery:
            nursery.start_soon(self._own)
            try:
                await trio.sleep_forever()
            finally:
                if self.exit_seconds:
                    await self._wait_for_own_exit(actor)
                with actor.stopping():
                    await self.dismiss()
                    with trio.move_on_after(keeper.TERMINATE_AFTER - SIGNAL_MARGIN) as politely:
                        await self._exit_known.wait()
                    await self._exit_known.wait()
                self.was_cut_short = politely.cancelled_caught and self.exit != Exit(code=0)
                self.kill()

    async def _wait_for_own_exit(self, actor: Actor) -> None:
        """Close stdin, and leave the keeper's clock stopped. It starts by itself if we are killed meanwhile."""

        async def until_interrupted() -> None:
            await actor.interrupted.wait()
            waiting.cancel()

        async def discard_output() -> None:
            with suppress(trio.BrokenResourceError):
                async for _ in self.stdout:
                    pass

        with trio.move_on_after(self.exit_seconds, shield=True) as waiting:
            await self.stdin.aclose()
            async with trio.open_nursery() as tasks:
                tasks.start_soon(until_interrupted)
                tasks.start_soon(discard_output)
                await self._exit_known.wait()
                waiting.cancel()

    async def _own(self) -> None:
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._watch)
                await self._drain()
                await self._exit_known.wait()
                self._ended.set()

    async def _watch(self) -> None:
        try:
            await self._tree.watch(self._started, self._exited)
        finally:
            self._gone = True
            for descriptor in self._holds.values():
                os.close(descriptor)

    async def _drain(self) -> None:
        # The unfinished line is held back from the log, since a secret can be split between two reads.
        unlogged = b""
        with suppress(trio.BrokenResourceError):
            async for data in self._stderr:
                self._tail = self.conceal(self._tail + data)[-STDERR_TAIL_BYTES:]
                unlogged = self.conceal(unlogged + data)
                end = max(unlogged.rfind(b"\n") + 1, len(unlogged) - STDERR_TAIL_BYTES)
                self._log(unlogged[:end])
                unlogged = unlogged[end:]
        self._log(unlogged)

    def _log(self, output: bytes) -> None:
        if output:
            self.on_stderr(output)

    def _started(self, pid: int) -> None:
        self.actor.pid = pid
        self.actor.touch()

    def _exited(self, status: Exit) -> None:
        if self.exit is None:
            self.exit = status
            self.actor.pid = None
            self.actor.facts = dict
            self.actor.touch()
            self.stdout.hang_up()
            self._stderr.hang_up()
            self._exit_known.set()
