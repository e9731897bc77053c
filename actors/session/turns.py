"""The shell around a session's machine, which feeds it inputs and carries out its effects.

Nothing here blocks, so the engine's reports and the editor's messages take effect in the order in which they arrive.
Whatever takes time runs beside the engine, and ends with its process.
"""

import math
import os
import time
from collections import deque
from contextlib import suppress
from functools import partial

import attrs
import trio

from acptree.actors.session import effects as do
from acptree.actors.session import inputs as on
from acptree.actors.session.commands import RESTART, Commands, Source
from acptree.actors.session.engine_actor import EngineActor
from acptree.actors.session.features.features import Features
from acptree.actors.session.further_prompts import further_prompt
from acptree.actors.session.idempotency import IdempotencyKeys
from acptree.actors.session.messages import Prompt
from acptree.actors.session.queue import QueuedPrompt, ended_badly, left_unfinished, never_ran
from acptree.actors.session.states import Closed, Drowsy, Ending, Stopping
from acptree.actors.session.subscribers import Subscriber
from acptree.actors.session.thread import Thread
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, RpcError, as_failure
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.runtimes.interface.engine import Start
from acptree.runtimes.interface.turn import NotWanted, Turn
from acptree.state import writes
from acptree.supervision.timer import Timer

PINGS = 4  # in one silence limit, while a tool runs


@attrs.define
class _Open:
    """A prompt that has no answer yet."""

    turn: Turn
    key: str | None
    senders: list[Prompt]  # a retry with the same key shares the first one's answer


class Turns:
    def __init__(self, thread: Thread, features: Features, commands: Commands, engine: EngineActor) -> None:
        self._thread = thread
        self._features = features
        self._commands = commands
        self._engine = engine
        self._keys = IdempotencyKeys(lambda: thread.stored)
        self._timer = Timer(thread.actor.beside, self._timed_out)
        self._ping_timer = Timer(thread.actor.beside, self._ping_engine)
        self._ping_seconds = math.inf
        self._inputs: deque[on.Input] = deque()
        self._open: dict[QueuedPrompt, _Open] = {}
        self._call = trio.CancelScope()  # covers the engine's part in the turn under way, and then the features' part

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
            is_of_a_run=message.terms is not None and message.detached is None,
        )
        prompt.restarts = turn.command is not None and turn.command[0] == RESTART.name
        prompt.steerable = turn.command_with_mentions is None and self._may_join_the_turn(message)
        prompt.seconds_used = message.terms.used if message.terms else 0
        if message.steering:
            prompt.steers = True
            prompt.may_begin = message.steering.may_begin
        self._open[prompt] = _Open(turn, message.key, [message])
        if message.detached or self._thread.config.durable:
            self._thread.news.expect(prompt.id, left_unfinished(message.content))
        if self._thread.is_claimed and self._thread.engine.is_outdated:
            self.feed(on.Outdated())
        self.feed(on.Prompted(prompt))
        self._features.limits.time_the_start()

    def _may_join_the_turn(self, message: Prompt) -> bool:
        together = [message, *(self._open[each].senders[0] for each in self._thread.machine.active)]
        if any(each.terms for each in together):
            return False
        return self._features.permissions.may_share_a_turn([each.subscriber for each in together])

    def _is_retry(self, message: Prompt, key: str) -> bool:
        """Return whether a prompt repeats an earlier one. If so, it has its answer, or will share that one's."""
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

    def cancel_own(self, subscriber: Subscriber) -> None:
        for prompt in [each for each in self._open if self._sender_of(each) is subscriber]:
            self.feed(on.Withdrawn(prompt, stops=True))

    @property
    def senders(self) -> list[Subscriber]:
        """The senders of the prompts that have no answer yet."""
        return [self._sender_of(prompt) for prompt in self._open]

    def _sender_of(self, prompt: QueuedPrompt) -> Subscriber:
        return self._open[prompt].senders[0].subscriber

    def _deliver(self, prompt: QueuedPrompt) -> None:
        if do.Write(prompt) not in self._thread.machine.handle(on.Writing(prompt)):
            raise NotWanted

    async def pace(self) -> None:
        """Take a batch of the engine's output as a sign of life, and wait for a slow editor."""
        self.sign_of_life()
        if self._thread.subscribers.must_wait():
            with self._timer.held():
                await self._thread.subscribers.room()

    def sign_of_life(self) -> None:
        if not isinstance(self._thread.state, (Stopping, Ending, Drowsy)):
            self._timer.renew()

    def _timed_out(self) -> None:
        self.feed(on.TimedOut(asking=bool(self._thread.questions), in_use=self._thread.in_use))

    def feed(self, event: on.Input) -> None:
        self._inputs.append(event)
        if len(self._inputs) > 1:
            return  # An effect has caused this input, which waits for the effects before it.
        faults = []
        try:
            while self._inputs:
                for effect in self._thread.machine.handle(self._inputs[0]):
                    try:
                        self._perform(effect)
                    except Exception as fault:  # The machine has moved on, and a later effect may be a prompt's answer.
                        faults.append(fault)
                self._inputs.popleft()
        finally:
            self._inputs.clear()
            self._thread.changes.changed()
        if faults:
            raise faults[0]

    # What goes out

    def _perform(self, effect: do.Effect) -> None:
        thread = self._thread
        match effect:
            case do.Wake():
                self._engine.wake()
            case do.Restart(load):
                self._engine.restart(Start.LOAD if load else Start.RESTART)
            case do.Sleep():
                self._engine.sleep()
            case do.Kill(failure):
                self._engine.kill(failure)

            case do.Send(prompt):
                self._call = trio.CancelScope()
                # The prompt follows a setting that was sent before it.
                thread.engine_actor.beside(
                    partial(self._send, prompt, self._call, thread.requests.mark()), Disconnected
                )
            case do.Recall():
                self._call.cancel()
            case do.Steer(prompt):
                thread.engine_actor.beside(partial(self._steer, prompt), Disconnected, RpcError, NotWanted, OSError)
            case do.Abort():
                thread.engine_actor.beside(self._abort, Disconnected, RpcError)

            case do.TurnBegan():
                for feature in self._features.all:
                    feature.turn_began()
            case do.EndTurn(outcome):
                self._call = trio.CancelScope()
                thread.engine_actor.beside(partial(self._end_turn, outcome, self._call))
            case do.TurnEnded():
                self._call.cancel()
                for feature in self._features.all:
                    feature.turn_ended()
            case do.Changed(before):
                thread.updated = time.time()
                thread.actor.touch()
                for feature in self._features.all:
                    feature.changed(before)

            case do.Show(ev.Running()):
                self._features.show(ev.Running(waiting=bool(thread.questions)))
            case do.Show(event):
                self._features.show(event)
            case do.Confirm(prompt):
                self._confirm(prompt)
            case do.Answer(prompt, outcome):
                self._answer(prompt, outcome)
            case do.CloseCalls(status, background):
                for event in thread.snapshot.closing_events(status, background=background):
                    thread.subscribers.emit(event)
            case do.WithdrawQuestions():
                thread.questions.withdraw()

            case do.StartTimer(seconds, watching):
                self._ping_seconds = seconds / PINGS if watching else math.inf
                self._timer.start(seconds)
                self._ping_timer.start(self._ping_seconds)

    def _confirm(self, prompt: QueuedPrompt) -> None:
        subscribers = self._thread.subscribers
        opened = self._open[prompt]
        message_id = prompt.message_id or prompt.id
        if opened.key:
            self._keys.settle(opened.key, message_id)
        senders = [message.subscriber for message in opened.senders]
        subscribers.echo(ev.Message(ev.Role.USER, message_id, opened.turn.content), senders)
        for message in opened.senders:
            if message.steering and prompt.injected:
                subscribers.then(message.subscriber, message.steering.injected)
            subscribers.then(message.subscriber, partial(message.accepted, message_id))

    def _answer(self, prompt: QueuedPrompt, outcome: ev.Outcome) -> None:
        opened = self._open.pop(prompt)
        if opened.key and not (prompt.message_id or prompt.written):
            self._keys.settle(opened.key, None)
        self._leave_news(prompt, opened, outcome)
        for message in opened.senders:
            self._thread.subscribers.then(message.subscriber, partial(message.finished, outcome))

    def _leave_news(self, prompt: QueuedPrompt, opened: _Open, outcome: ev.Outcome) -> None:
        """Tell whoever comes next of a prompt that went wrong, unless its sender will surely have the answer."""
        thread = self._thread
        subscribers = thread.subscribers
        is_closed = isinstance(thread.state, Closed)
        detached = opened.senders[0].detached
        waiting = [] if detached and detached() else opened.senders
        answered = [message.subscriber for message in waiting if message.subscriber in subscribers]
        if prompt.message_id:
            notice = ended_badly(opened.turn.content, outcome)
            if notice and not (answered and subscribers.is_attended):
                thread.news.keep(notice, lasting=True, shown_to=answered)
            if is_closed:
                return  # The notice that it was left unfinished stands.
        elif not answered:
            notice = never_ran(opened.turn.content, outcome)
            subscribers.emit(notice)
            subscribers.keep(notice)
        elif thread.config.durable and prompt.may_begin and (is_closed or isinstance(outcome, Failure)):
            # The answer may go to a link that has died.
            thread.news.keep(never_ran(opened.turn.content, outcome), lasting=True, shown_to=answered)
        thread.news.settle(prompt.id)

    # What runs beside the engine

    async def _send(self, prompt: QueuedPrompt, call: trio.CancelScope, free: trio.Event) -> None:
        """Run a prompt. If the engine's process ends under this call, its exit ends the turn, with the reason."""
        outcome: ev.Outcome = ev.StopReason.CANCELLED
        with call, suppress(NotWanted):
            try:
                await free.wait()
                await trio.lowlevel.checkpoint_if_cancelled()  # The turn may have ended since this task was woken.
                outcome = await self._run(self._open[prompt])
            except (RpcError, OSError) as error:
                outcome = as_failure(error)
        self.feed(on.Finished(prompt, outcome))

    async def _run(self, opened: _Open) -> ev.StopReason:
        turn = opened.turn
        sent = opened.senders[0]
        self._features.permissions.sender = sent.subscriber
        if sent.terms:
            await self._features.settings.meet(sent.terms)
        row = self._commands.find(turn)
        if row is None or row.source is Source.FOR_ENGINE:
            for feature in self._features.all:
                await feature.before_prompt(turn)
            await self._store_key(opened)
        if row and row.own and await self._commands.run(row.own, turn):
            return ev.StopReason.END_TURN
        reason = await self._prompt_engine(turn)
        while reason is ev.StopReason.END_TURN and not self._thread.is_stopping:
            further = await self._follow_up(turn)
            if further is None:
                break
            await self._features.limits.before_prompt(further)
            reason = await self._prompt_engine(further)
        return reason

    async def _follow_up(self, turn: Turn) -> Turn | None:
        for feature in self._features.all:
            text = await feature.follow_up(turn)
            if text:
                return further_prompt(self._thread, turn, text)
        return None

    async def _prompt_engine(self, turn: Turn) -> ev.StopReason:
        engine = self._thread.engine
        # A command would take the remarks for its arguments.
        is_command = turn.command_with_mentions or turn.text.startswith("/")
        remarks = [] if is_command else [*self._thread.remarks.untold, *engine.remarks()]
        try:
            return await engine.prompt(turn.with_remarks(*(each.text for each in remarks)))
        finally:
            if turn.delivered:
                self._thread.remarks.mark_told(remarks)

    async def _store_key(self, opened: _Open) -> None:
        """Store that a prompt may be seen from now on. If it turns out not to be, `_answer` takes that back."""
        if opened.key:
            await self._keys.sending(opened.key)

    async def _end_turn(self, outcome: ev.Outcome, call: trio.CancelScope) -> None:
        with call:
            for feature in self._features.all:
                await feature.turn_ends(outcome)
            await writes.done_or_late(self._thread.stored.id)
        if not call.cancel_called:
            self.feed(on.Settled())

    async def _steer(self, prompt: QueuedPrompt) -> None:
        if self._thread.machine.can_steer(prompt):
            await self._store_key(self._open[prompt])
        if self._thread.machine.can_steer(prompt):
            await self._thread.engine.steer(self._open[prompt].turn)

    async def _abort(self) -> None:
        await self._thread.questions.withdrawn()
        if isinstance(self._thread.state, Stopping):
            await self._thread.engine.abort()

    def _ping_engine(self) -> None:
        """Ping the engine. A tool may be silent for as long as it likes, provided that its engine is alive."""

        async def ping() -> None:
            with suppress(RpcError):
                await self._thread.engine.ping()
            self.sign_of_life()

        self._ping_timer.start(self._ping_seconds)
        if self._thread.snapshot.tool_running:
            self._thread.engine_actor.beside(ping, Disconnected)
