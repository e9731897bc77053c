"""A session as its engine sees it."""

import logging
from typing import Any

from acptree.actors.own_files import require_own_files
from acptree.actors.session import inputs as on
from acptree.actors.session.commands import Commands
from acptree.actors.session.engine_actor import EngineActor
from acptree.actors.session.features.features import Features
from acptree.actors.session.thread import Thread
from acptree.actors.session.turns import Turns
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.questions import Form, Permission
from acptree.runtimes.interface.bridge import Bridge
from acptree.runtimes.interface.delegation import Delegation
from acptree.runtimes.interface.gate import Gate
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.session import Client, Report
from acptree.state.claims import HeldThreads
from acptree.supervision.actor import Actor
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch, Spawned

log = logging.getLogger(__name__)


class EngineSide:
    """Implements the `Session` of `runtimes/interface/session.py`."""

    def __init__(
        self, thread: Thread, features: Features, commands: Commands, engine: EngineActor, turns: Turns
    ) -> None:
        self.files = features.files
        self.spending = features.limits
        self.pace = turns.pace
        self.held = HeldThreads(thread.runtime.id_space)
        self._thread = thread
        self._features = features
        self._commands = commands
        self._engine = engine
        self._turns = turns

    @property
    def actor(self) -> Actor:
        return self._thread.engine_actor

    @property
    def controller(self) -> Client | None:
        return self._thread.subscribers.controller

    @property
    def is_durable(self) -> bool:
        return self._thread.config.durable

    @property
    def has_forms(self) -> bool:
        controller = self._thread.subscribers.controller
        return controller is not None and controller.has_forms

    @property
    def time_limit(self) -> float | None:
        return self._thread.actor.policy.limits.seconds

    @property
    def exit_seconds(self) -> float:
        config = self._thread.config
        return config.silence_limit if config.waits_for_exit else 0

    def send(self, report: Report) -> None:
        """What an engine reports after the end of its process is dropped here."""
        thread = self._thread
        if thread.is_claimed and not thread.engine_actor.alive:
            return
        match report:
            case ev.Chunk():
                thread.subscribers.emit(report)
            case on.Began() | on.Ended() | on.Outdated() | on.Halted():
                thread.send(report)
            case ev.Commands():
                self._commands.offer(report)
            case ev.Options():
                self._features.show(report)
                self._commands.show_menu()
            case _:
                self._features.show(report)

    def warn_late(self, text: str) -> None:
        log.warning("%s", " ".join(text.split()))
        self._thread.subscribers.emit(ev.warning(text))

    # Its processes

    def spawn(self, launch: Launch | Spawned) -> ChildProcess:
        require_own_files()
        process = self._thread.context.spawn(self.actor, self._thread.runtime.label, launch)
        self._engine.process = process
        self.held.cover(process)
        return process

    def adopt(self, launch: Launch) -> ChildProcess | None:
        require_own_files()
        spawned = self._thread.context.prestart.take(launch)
        return self.spawn(spawned) if spawned else None

    def writes(self, thread_id: str) -> None:
        self.held.add(thread_id, self._engine.process)
        self._features.permissions.keep_for(thread_id)

    def bridge(self) -> Bridge:
        from acptree.actors.mcp_bridge.actor import McpBridge  # Its SDK takes half a second to import.

        return McpBridge(self._thread.actor, self._thread.subscribers.emit, self.fill)

    def delegation(self) -> Delegation:
        thread = self._thread
        if thread.context.delegation is None:
            raise Failure("unsupported", "This thread cannot hand tasks to other agents.")
        if thread.delegation is None:
            thread.delegation = thread.context.delegation(self)
        return thread.delegation

    # Its questions

    @property
    def permission(self) -> Mode | None:
        return self._thread.config.permission

    def gate(self, widest: Mode | None, stored_as: str | None, *, attended: bool = True) -> Gate:
        self._features.permissions.open_gate(widest, stored_as, self._ask if attended else None)
        return self._features.permissions

    async def permit(self, question: Permission) -> str | None:
        return await self._features.permissions.answer(question, self._ask)

    async def fill(self, question: Form) -> dict[str, Any] | None:
        answers: dict[str, Any] | None = await self._ask(question)
        return answers

    async def _ask(self, question: Permission | Form) -> Any:
        if self._thread.is_stopping:
            return None
        card = question.tool.id if isinstance(question, Permission) else question.tool_id
        self.files.asking(card)
        answer = await self._features.permissions.decide(question)
        if answer is not None:
            await self.files.answered(card)
        self._turns.sign_of_life()
        return answer
