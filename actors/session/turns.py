"""The shell around a session's machine: it feeds that, and carries out the effects.

Nothing here blocks, so the engine's reports and the editor's messages take effect in the order in which they arrive.
Whatever takes time runs beside the engine, and ends with its process.
"""

import math
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import attrs
import trio

from acptree.actors.session import effects as do
from acptree.actors.session import inputs as on
from acptree.actors.session import slash
from acptree.actors.session.engine_host import EngineHost
from acptree.actors.session.idempotency import IdempotencyKeys
from acptree.actors.session.in_order import InOrder
from acptree.actors.session.machine import Machine, State, Stopping
from acptree.actors.session.messages import Prompt
from acptree.actors.session.questions import Questions
from acptree.actors.session.queue import QueuedPrompt
from acptree.actors.session.subscribers import Subscribers
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, RpcError, as_failure
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.runtimes.interface.engine import Start
from acptree.runtimes.interface.turn import NotWanted, Turn
from acptree.supervision.timer import Timer
from acptree.supervision.watched import Watched

PINGS = 4  # in one silence limit, while a tool runs


@attrs.define
class _Open:
    """A prompt that has no answer yet."""

    turn: Turn
    key: str | None
    senders: list[Prompt]  # a retry with the same key shares the first one's answer


class Turns:
    def __init__(
        self,
        machine: Machine,
        host: EngineHost,
        subscribers: Subscribers,
        questions: Questions,
        keys: IdempotencyKeys,
        requests: InOrder,
        moved: Callable[[State], None],
    ) -> None:
        self.changes = Watched()  # of the machine's state
        self.timer, self.pulse = Timer(self.timed_out), Timer(self._check_pulse)
        self._machine, self._host, self._subscribers, self._questions = machine, host, subscribers, questions
        self._keys, self._requests, self._moved = keys, requests, moved
        self._inputs: deque[on.Input] = deque()
        self._open: dict[QueuedPrompt, _Open] = {}
        self._call = trio.CancelScope()
        # Work that the engine begins between the end of its prompt and the end of that turn is a turn of its own.
        self._late: list[on.Input] | None = None
        self._pulse_seconds = math.inf
        self._unnoticed: State | None = None

    # What comes in

    def prompt(self, message: Prompt) -> None:
        if message.key and self._is_retry(message, message.key):
            return
        prompt = QueuedPrompt(f"prompt-{os.urandom(6).hex()}")
        turn = Turn(
            message.content,
            prompt,
            deliver=partial(self._deliver, prompt),
            refuse=partial(self.feed, on.Refused(prompt)),
            accept=lambda message_id: self.feed(on.Accepted(prompt, message_id)),
            original=message.original,
            literal=message.literal,
        )
        prompt.restarts, prompt.steerable = slash.restarts(turn), turn.command_with_mentions is None
        if message.steering:
            prompt.steers, prompt.may_begin = True, message.steering.may_begin
        self._open[prompt] = _Open(turn, message.key, [message])
        self.feed(on.Prompted(prompt))

    def _is_retry(self, message: Prompt, key: str) -> bool:
        """If so, it has been answered, or will be with the prompt that it repeats."""
        for prompt, opened in self._open.items():
            if opened.key == key and not prompt.message_id:
                opened.senders.append(message)
                return True
        try:
            message_id = self._keys.message_id(key)
        except (Failure, OSError) as error:
            message.finished(as_failure(error))
            return True
        if message_id:
            message.accepted(message_id)
        return bool(message_id)

    def withdraw(self, message: Prompt) -> None:
        for prompt, opened in list(self._open.items()):
            if opened.senders[0] is message:
                self.feed(on.Withdrawn(prompt))

    def _deliver(self, prompt: QueuedPrompt) -> None:
        if do.Write(prompt) not in self._machine.handle(on.Writing(prompt)):
            raise NotWanted
        if key := self._open[prompt].key:
            try:
                self._keys.sending(key)
            except OSError:
                self.feed(on.Refused(prompt))
                raise

    async def pace(self) -> None:
        self.sign_of_life()
        if self._subscribers.must_wait():
            with self.timer.held():
                await self._subscribers.room()

    def sign_of_life(self) -> None:
        if not (isinstance(self._machine.state, Stopping) or self._unnoticed is self._machine.state):
            self.timer.renew()

    @contextmanager
    def unnoticed(self) -> Iterator[None]:
        """What an idle engine says in this block answers us, and does not put its idle timeout off."""
        self._unnoticed = self._machine.state
        try:
            yield
        finally:
            self._unnoticed = None

    @property
    def in_use(self) -> bool:
        """Whether something is open that no turn accounts for."""
        snapshot = self._subscribers.snapshot
        return bool(snapshot.open_calls or snapshot.subagents or self._requests.busy or self._questions)

    def timed_out(self) -> None:
        self.feed(on.TimedOut(asking=bool(self._questions), in_use=self.in_use))

    def feed(self, event: on.Input) -> None:
        if self._late is not None and isinstance(event, on.Began | on.Ended):
            self._late.append(event)
            return
        self._inputs.append(event)
        if len(self._inputs) > 1:
            return  # An effect has caused this input, which waits for the effects before it.
        try:
            while self._inputs:
                before, effects = self._machine.state, self._machine.handle(self._inputs[0])
                for effect in effects:
                    self._perform(effect)
                if type(self._machine.state) is not type(before):
                    self._moved(before)
                self._inputs.popleft()
        finally:
            self._inputs.clear()
            self.changes.changed()

    # What goes out

    def _perform(self, effect: do.Effect) -> None:
        host, subscribers = self._host, self._subscribers
        match effect:
            case do.Wake():
                host.actor.wake()
            case do.Restart(load):
                host.restart(Start.LOAD if load else Start.RESTART)
            case do.Sleep():
                host.sleep()
            case do.Kill(failure):
                host.kill(failure)
            case do.Send(prompt):
                host.oversight.limits.turn_began()
                self._call = trio.CancelScope()
                # It follows a setting that was sent before it.
                send = partial(self._send, prompt, self._open[prompt].turn, self._call, self._requests.mark())
                host.actor.beside(send, Disconnected)
            case do.Recall():
                self._call.cancel()
            case do.Steer(prompt):
                host.actor.beside(partial(self._steer, prompt), Disconnected, RpcError, NotWanted, OSError)
            case do.Abort():
                host.actor.beside(self._abort, Disconnected, RpcError)
            case do.Show(ev.Running()):
                host.oversight.limits.turn_began()
                subscribers.emit(ev.Running(waiting=bool(self._questions)))
            case do.Show(event):
                subscribers.emit(event)
            case do.Confirm(prompt):
                self._confirm(prompt)
            case do.Answer(prompt, outcome):
                self._answer(prompt, outcome)
            case do.CloseCalls(status, background):
                host.oversight.limits.turn_ended()
                for event in subscribers.snapshot.closing_events(status, background=background):
                    subscribers.emit(event)
                host.files_host.end_turn(everything=background)
            case do.WithdrawQuestions():
                self._questions.withdraw()
            case do.StartTimer(seconds, watching):
                self._pulse_seconds = seconds / PINGS if watching else math.inf
                self.timer.start(seconds)
                self.pulse.start(self._pulse_seconds)

    def _confirm(self, prompt: QueuedPrompt) -> None:
        opened, message_id = self._open[prompt], prompt.message_id or prompt.id
        if opened.key:
            self._keys.settle(opened.key, message_id)
        senders = [message.subscriber for message in opened.senders]
        self._subscribers.echo(ev.Message(ev.Role.USER, message_id, opened.turn.content), senders)
        for message in opened.senders:
            if message.steering and prompt.injected:
                self._subscribers.then(message.subscriber, message.steering.injected)
            self._subscribers.then(message.subscriber, partial(message.accepted, message_id))

    def _answer(self, prompt: QueuedPrompt, outcome: ev.Outcome) -> None:
        opened = self._open.pop(prompt)
        if opened.key and not (prompt.message_id or prompt.written):
            self._keys.settle(opened.key, None)
        for message in opened.senders:
            self._subscribers.then(message.subscriber, partial(message.finished, outcome))

    async def _send(self, prompt: QueuedPrompt, turn: Turn, call: trio.CancelScope, free: trio.Event) -> None:
        """If the engine's process ends under this call, its exit ends the turn instead, with the reason."""
        outcome: ev.Outcome = ev.StopReason.CANCELLED
        late: list[on.Input] = []

        def engine_done() -> None:
            self._late = late

        with call, suppress(NotWanted):
            try:
                await free.wait()
                outcome = await self._host.prompt(turn, engine_done)
            except (RpcError, OSError) as error:
                outcome = as_failure(error)
            finally:
                self._late = None
        for event in (on.Finished(prompt, outcome), *late):
            self.feed(event)

    async def _steer(self, prompt: QueuedPrompt) -> None:
        if self._machine.can_steer(prompt) and self._late is None:
            await self._host.engine.steer(self._open[prompt].turn)

    async def _abort(self) -> None:
        await self._questions.withdrawn()
        if isinstance(self._machine.state, Stopping):
            await self._host.engine.abort()

    def _check_pulse(self) -> None:
        """A tool may be silent for as long as it likes, provided that its engine is alive."""

        async def ping() -> None:
            with suppress(RpcError):
                await self._host.engine.ping()
            self.sign_of_life()

        self.pulse.start(self._pulse_seconds)
        if self._subscribers.snapshot.tool_running:
            self._host.actor.beside(ping, Disconnected)
