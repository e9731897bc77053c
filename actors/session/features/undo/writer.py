"""Carrying out an undo or a redo: the files are written, and then the conversation follows them."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol, TypeVar

import attrs
import trio

from acptree.actors.session.features.files.thread_files import ThreadFiles
from acptree.actors.session.features.undo import notes
from acptree.actors.session.thread import Thread
from acptree.project.plan import Plan, Reason
from acptree.project.spans import Locked
from acptree.project.undo import NothingChanged, Undoer
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.runtimes.interface.files import Conversation

T = TypeVar("T")

# The stored fact that says where the conversation has yet to go.
PLACE = "place"

LOCK_SECONDS = 10


class UseUndoer(Protocol):
    """A function that runs `work` on the thread's Undoer, off the event loop."""

    async def __call__(self, work: Callable[[Undoer], T], *, abandon: bool = True) -> T: ...


class UndoWriter:
    def __init__(self, thread: Thread, files: ThreadFiles, use: UseUndoer) -> None:
        self._thread = thread
        self._files = files
        self._use = use
        self._writing = trio.Lock()

    @property
    def _conversation(self) -> Conversation | None:
        return self._thread.engine.conversation

    async def run_to_completion(self, work: Callable[[], Awaitable[str]]) -> str:
        """Run `work` to its end, since files that are being put back cannot be stopped half way.

        Return its answer. If the turn is cancelled meanwhile, the answer is shown as a notice instead.
        """
        is_awaited = True

        async def run() -> str:
            async with self._writing:
                answer = await work()
            if not is_awaited:
                self._thread.subscribers.emit(ev.warning(f"The command could no longer be stopped.\n{answer}"))
            return answer

        try:
            return await self._files.recording.regardless(run)
        finally:
            is_awaited = False

    async def write(self, plan: Plan, write: Callable[[Undoer], list[str]]) -> Plan:
        """Write a plan's files, and return the plan without the paths that somebody changed meanwhile."""
        give_up = trio.current_time() + LOCK_SECONDS
        while True:
            try:
                missed = set(await self._use(write, abandon=False))
                break
            except NothingChanged as cause:
                raise Failure("checkpoint", f"Nothing was changed: {cause}") from None
            except Locked as path:
                if trio.current_time() > give_up:
                    raise Failure("busy", f"Nothing was changed, since another thread is editing {path}.") from None
                await trio.sleep(0.05)
        with suppress(Disconnected):  # The conversation then follows once the engine runs again.
            await self.move_conversation()
        steps = [step for step in plan.steps if step.path not in missed]
        return attrs.evolve(plan, steps=steps, left=plan.left | dict.fromkeys(missed, Reason.CHANGED_JUST_NOW))

    async def move_conversation(self) -> None:
        """Have the conversation follow the files, also after an adapter that was killed between the two."""
        place = await self._use(lambda undoer: undoer.settled_fact(PLACE))
        if self._conversation and place:
            await self._files.forget_reads()
            try:
                await self._conversation.go_to(place)
            except Failure as failure:
                self._thread.subscribers.emit(ev.warning(f"The conversation stays as it is.\n{failure.message}"))
                told = "[The user has undone or redone changes to files. Read files again before you rely on them.]"
                await self._use(lambda undoer: undoer.set_fact(notes.UNTOLD, told))
            await self._use(lambda undoer: undoer.set_fact(PLACE, None))

    async def settle(self) -> None:
        """Wait for an undo or a redo that is still being written, and have the conversation follow the files."""
        async with self._writing:
            await self.move_conversation()
