"""A session's side towards its engine: it starts and stops the engine's lives, and is the engine's `Host`."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import attrs
import trio

from acptree.actors import commands
from acptree.actors.asking import Questions
from acptree.actors.life import Life
from acptree.actors.outlet import Outlet
from acptree.actors.receipts import Receipts
from acptree.actors.spare import TURN_DELAY, Spares
from acptree.actors.states import State
from acptree.actors.turns import Habits, Turns
from acptree.protocol import events as ev
from acptree.protocol.calls import Disconnected
from acptree.protocol.errors import Failure, RpcError
from acptree.protocol.questions import Form, Permission
from acptree.runtimes.bridge import Bridge
from acptree.runtimes.claims import Tenure
from acptree.runtimes.engine import Engine, Runtime, Start
from acptree.supervision.child import Child
from acptree.supervision.spawn import Launch, Spawned
from acptree.supervision.supervisor import Actor


@attrs.frozen
class Setting:
    """What every session of one adapter shares."""

    runtime: Runtime
    habits: Habits
    spares: Spares


class Hosting:
    engine: Engine

    def __init__(
        self, node: Actor, setting: Setting, on_ready: Callable[[], None], on_exit: Callable[[Failure], None]
    ) -> None:
        self.outlet = Outlet()
        self.questions = Questions(self.outlet)
        # Held while a request is served. A prompt waits its turn here, so that it follows a setting sent before it.
        self.control = trio.StrictFIFOLock()
        self.has_forms = False
        self.next_start = Start.NEW
        self.node, self._setting = node, setting
        self._on_ready, self._on_exit = on_ready, on_exit
        self._life: Life | None = None
        self._menu = ev.Commands(())
        self._receipts: Receipts | None = None
        self.tenure = Tenure(setting.runtime.name)
        self.turns = Turns(self, setting.runtime, setting.habits)

    # What the session and its turn logic ask for

    def start_engine(self) -> None:
        before, start, self.next_start = self._life, self.next_start, Start.RESTART
        self.stop_engine("restarted")
        chosen = self.outlet.transcript.options

        async def live(tasks: trio.Nursery) -> None:
            if before:
                await before.actor.stopped.wait()
            await tasks.start(self.engine.run, start)
            with suppress(Disconnected):
                await self._restore(chosen)
                self._on_ready()

        runtime = self._setting.runtime
        self._life = Life(self.node, runtime.name, runtime.policy, live, self._on_exit)

    async def _restore(self, chosen: ev.Options) -> None:
        """A restarted engine has the settings of the one before it, even those that it never stored."""
        for wanted in chosen.options:
            now = self.option(wanted.id)
            if now and now.value != wanted.value and any(choice.value == wanted.value for choice in now.choices):
                with suppress(RpcError):
                    await self.engine.set_option(wanted.id, wanted.value)

    def option(self, option_id: str) -> ev.Option | None:
        return next((option for option in self.outlet.transcript.options.options if option.id == option_id), None)

    def stop_engine(self, reason: str, *, kill: bool = False) -> None:
        if kill:
            self.node.failure = reason
        if self._life:
            self._life.stop(reason, kill=kill)

    async def started(self) -> None:
        while self.turns.state is State.STARTING:
            await self.turns.changed.park()

    async def running(self) -> Engine:
        """The engine, once its process runs. Raises the reason if it is down and its policy leaves it so."""
        turns = self.turns
        if turns.state is State.ASLEEP or (turns.state is State.DOWN and turns.restarts.allowed):
            turns.wake()
        await self.started()
        if turns.state is State.DOWN:
            raise turns.down_reason()
        return self.engine

    def beside_engine(self, work: Callable[[], Awaitable[None]]) -> None:
        self._current.beside(work)

    def receipts(self) -> Receipts:
        self._receipts = self._receipts or Receipts(self._setting.runtime.name, self.node.name)
        return self._receipts

    def turn_over(self) -> None:
        self.prestart(TURN_DELAY)

    def prestart(self, delay: float) -> None:
        if self.turns.state is State.IDLE:
            self._setting.spares.want(self.engine.spare, delay)

    # What the engine asks for

    @property
    def _current(self) -> Life:
        assert self._life is not None
        return self._life

    @property
    def actor(self) -> Actor:
        return self._current.actor

    def spawn(self, launch: Launch | Spawned) -> Child:
        runtime = self._setting.runtime
        process = self._current.process = Child(self.actor, runtime.name, launch, runtime.policy)
        self.tenure.cover(process)
        return process

    def writes(self, thread_id: str) -> None:
        self.tenure.add(thread_id, self._current.process)

    def adopt(self, launch: Launch) -> Child | None:
        spawned = self._setting.spares.take(launch)
        return self.spawn(spawned) if spawned else None

    def bridge(self) -> Bridge:
        from acptree.actors.mcp.bridge import McpBridge

        return McpBridge(self.node, self.outlet.emit, self.fill)

    def emit(self, event: ev.Event) -> None:
        if self._life and self._life.over:
            return
        if isinstance(event, ev.Commands):
            self._menu = event
        else:
            self.outlet.emit(event)
        if isinstance(event, ev.Title):
            self.node.touch()
        if isinstance(event, ev.Commands | ev.Options):
            self.outlet.emit(commands.menu(self._menu, self.outlet.transcript.options))

    async def pace(self) -> None:
        self.turns.sign_of_life()
        if self.outlet.blocked:
            with self.turns.countdown.held():
                await self.outlet.room()

    def began(self) -> None:
        if not self._current.over:
            self.turns.began()

    def ended(self, outcome: ev.Outcome) -> None:
        if not self._current.over:
            self.turns.ended(outcome)

    async def permit(self, question: Permission) -> str | None:
        answer: str | None = await self._ask(question)
        return answer

    async def fill(self, question: Form) -> dict[str, Any] | None:
        answers: dict[str, Any] | None = await self._ask(question)
        return answers

    async def _ask(self, question: Permission | Form) -> Any:
        answer = await self.questions.ask(question)
        self.turns.sign_of_life()
        return answer
