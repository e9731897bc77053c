"""`--until`: a check after each answer, whose failure goes back to the agent as a new prompt."""

import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import attrs
import trio

from acptree.actors.session.features.feature import Feature
from acptree.actors.session.features.permissions.gate import Permissions
from acptree.actors.session.states import State
from acptree.actors.session.thread import Thread
from acptree.project.user_git import shell_words
from acptree.protocol import events as ev
from acptree.protocol.calls import Call
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.text import coded, fenced, without_escapes
from acptree.runtimes.interface.turn import NotWanted, Turn
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.exempt import EXEMPT
from acptree.supervision.process.spawn import Launch

TURNS = "turnLimit"
OUTPUT_SENT = 8_000  # bytes
FAILED = "The check {} {}. Make it pass. This is the end of its output:\n\n{}"


def is_from_a_check(prompt: str) -> bool:
    return prompt.startswith("The check ") and FAILED.split("{}")[2] in prompt


class Until(Feature):
    """`recording` has the journal record what a command changes."""

    def __init__(
        self, thread: Thread, permissions: Permissions, recording: Callable[[str], AbstractAsyncContextManager[None]]
    ) -> None:
        super().__init__(thread)
        self._permissions = permissions
        self._recording = recording
        self._answers = 0  # in the turn under way
        self._checking = trio.CancelScope()

    def turn_began(self) -> None:
        self._answers = 0

    def changed(self, before: State) -> None:
        if self.thread.is_stopping:
            self._checking.cancel()

    async def follow_up(self, turn: Turn) -> str | None:
        command = self.thread.config.until
        if command is None:
            return None
        self._answers += 1
        with trio.CancelScope() as self._checking:
            async with self._recording(command):
                complaint = await self._check(command)
        if self._checking.cancel_called:
            raise NotWanted
        if complaint and self._answers >= self.thread.config.max_turns:
            turns = "1 turn" if self._answers == 1 else f"{self._answers} turns"
            raise Failure(TURNS, f"The check {coded(command)} still fails after {turns} (--max-turns).")
        return complaint

    async def _check(self, command: str) -> str | None:
        """Run the check on a card of its own, and return the prompt about its failure, if it fails."""
        thread = self.thread
        cwd = thread.engine.workspace.cwd
        card = ev.ToolCall(f"check-{os.urandom(6).hex()}", ev.ToolStatus.RUNNING, command, kind=ev.ToolKind.EXECUTE)
        argv = shell_words(command)
        sandbox = self._permissions.sandbox
        if sandbox:
            refusal = await sandbox.before(Call("bash", card, command=command))
            if refusal:
                raise Failure("noSandbox", refusal)
            argv.insert(0, str(sandbox.program))
        thread.subscribers.emit(attrs.evolve(card, terminal=ev.Terminal(command, cwd)))
        launch = Launch(tuple(argv), cwd, dict(thread.config.env), EXEMPT)
        child = ChildProcess(thread.engine_actor, "check", launch, kind="terminal")
        tail = b""
        try:
            async for data in child.stdout:
                tail = (tail + data)[-OUTPUT_SENT:]
            ended = await child.wait()
        finally:
            child.kill()
            await child.stop("the check is over")
        output = without_escapes(tail.decode(errors="replace")) + child.stderr_tail
        note = await sandbox.after(has_run=ended.code == 0) if sandbox else None
        output += f"\n{note}" if note else ""
        status = ev.ToolStatus.COMPLETED if ended.code == 0 else ev.ToolStatus.FAILED
        for event in (ev.TerminalOutput(card.id, output), ev.TerminalExit(card.id, ended.code)):
            thread.subscribers.emit(event)
        thread.subscribers.emit(ev.ToolCall(card.id, status))
        return None if ended.code == 0 else FAILED.format(coded(command, 2_000), ended, fenced(output.strip("\n")))
