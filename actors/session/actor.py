"""The session actor: it claims a thread, starts its engine as a child, and serves its mailbox."""

import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import trio

from acptree.actors.prestart import IDLE_DELAY, TURN_DELAY
from acptree.actors.session import inputs as on
from acptree.actors.session.config import SessionContext
from acptree.actors.session.engine_host import EngineHost
from acptree.actors.session.features.notify import notify
from acptree.actors.session.features.sleep import Sleep
from acptree.actors.session.idempotency import IdempotencyKeys
from acptree.actors.session.in_order import InOrder
from acptree.actors.session.machine import Asleep, Down, Idle, Machine, Starting, State, Stopping, Timeouts, Working
from acptree.actors.session.messages import (
    Attach,
    Cancel,
    Message,
    Past,
    Prompt,
    Reply,
    Request,
    Withdraw,
)
from acptree.actors.session.questions import Questions
from acptree.actors.session.requests import Requests
from acptree.actors.session.subscribers import Subscriber, Subscribers
from acptree.actors.session.turns import Turns
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, RpcError, as_failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.pending import Awaited
from acptree.protocol.questions import Form, Permission
from acptree.runtimes.interface.engine import Engine, Start
from acptree.runtimes.interface.session import Host
from acptree.runtimes.interface.workspace import require_folder
from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.policy import Policy, Restart
from acptree.supervision.timer import Timer

CLOSED_IN_TERMINAL = "it was closed from a terminal"
NOT_IN_CONTROL = "Another editor controls this thread, so its turn goes on. Send a prompt, or load it, to take it back."


class Session:
    """Its parent is the root, or the actor that it works for. Stopping `actor` closes it."""

    def __init__(
        self,
        parent: Actor,
        context: SessionContext,
        thread_id: str | None,
        open_engine: Callable[[Host], Awaitable[Engine]],
    ) -> None:
        runtime, config = context.runtime, context.config
        self.thread_id = thread_id
        policy = Policy(restart=Restart.NEVER, limits=config.limits)
        self.actor = parent.start(ChildSpec("thread", thread_id or "new", self._run, policy, self._crashed))
        self.actor.facts = self._facts
        self.subscribers = Subscribers(lambda: self.questions.ask_again(), self._turn_ended)
        timeouts = Timeouts(config.idle_timeout, config.silence_limit, runtime.policy.stop_seconds)
        self._machine = Machine(runtime.features.title, timeouts, steer=config.steer)
        self.questions = Questions(self.subscribers, config.question_limit, self._questions_changed)
        self._host = EngineHost(
            self.actor, context, self.subscribers, self._report, self._ask, self._pace, self.questions
        )
        self._in_order = InOrder()
        keys = IdempotencyKeys(runtime.name, lambda: self.actor.name)
        self._turns = Turns(
            self._machine, self._host, self.subscribers, self.questions, keys, self._in_order, self._moved
        )
        self._requests = Requests(self._machine, self._host, self.subscribers, self._turns)
        self._sleep = Sleep(config.sleep_after, self._machine, self._turns, self._host)
        self.changes = self._turns.changes  # of `state`, `busy` and the open questions
        self._parent, self._context, self._open_engine = parent, context, open_engine
        self._prompted = False
        self._updated = time.time()
        self._outbox, self._inbox = trio.open_memory_channel[Message](math.inf)
        self._claimed = trio.Event()
        self._owed: set[Reply[Any]] = set()
        self._grace = Timer(self._grace_ended)
        self._failure: Failure | None = None

    @property
    def busy(self) -> bool:
        return isinstance(self._machine.state, Working) or bool(self._machine.waiting)

    @property
    def state(self) -> str:
        """As `acptree threads` words it."""
        if self.questions:
            return "waiting"
        if self.busy:
            return "working"
        return {Asleep: "asleep", Down: "down"}.get(type(self._machine.state), "idle")

    @property
    def has_passed_a_limit(self) -> bool:
        """One on memory or processes. The others fail the turn."""
        return self._host.oversight.limits.ended_a_job

    async def files_changed(self, since: float) -> list[str]:
        """The files that the turns since that time have changed. Raises a Failure if the journal cannot be read."""
        return await self._host.files_host.changed_since(since)

    def summary(self) -> Json:
        snapshot, runtime = self.subscribers.snapshot, self._context.runtime
        return {
            "id": self.thread_id,
            "state": self.state,
            "title": snapshot.title and snapshot.title.title,
            "engine": runtime.features.title if runtime.lobby else runtime.name,
            "project": self._host.engine.workspace.cwd if self._claimed.is_set() else None,
            "cost": snapshot.usage and snapshot.usage.cost,
            "updated": self._updated,
            "durable": self._context.config.durable,
            "editors": len(self.subscribers),
        }

    def post(self, message: Message) -> None:
        """Control changes hands here and now, in the order of the wire. Raises for an Attach from another project."""
        match message:
            case Attach(subscriber, workspace=workspace):
                if workspace and self._claimed.is_set():
                    require_folder(self.actor.name, self._host.engine.workspace.cwd, workspace)
                self.subscribers.give_control(subscriber)
                if self.subscribers or self._context.config.durable:
                    self._grace.start()
            case Prompt(subscriber) if subscriber not in self.subscribers:
                self.post(Attach(subscriber, Past.THIS_TURN))
            case Prompt(subscriber):
                self.subscribers.give_control(subscriber)
            case Cancel(subscriber) if not self.subscribers.obeys(subscriber):
                if subscriber and self.busy:
                    subscriber.show(ev.Notice(NOT_IN_CONTROL, ev.Severity.WARNING))
                return
            case Cancel(subagent=str(subagent)):
                self._host.cancel_subagent(subagent)
                return
            case Cancel():
                # An "allow" that follows on the wire does not pass through the mailbox, and could overtake it.
                self.questions.withdraw()
        self._prompted |= isinstance(message, Prompt)
        if isinstance(message, Request) and message.reply:
            self._owed.add(message.reply)
        self._outbox.send_nowait(message)

    async def request(self, make: Callable[[Reply[Any]], Request]) -> Any:
        """Post the request that `make` gives, and wait for its reply."""
        answer = Awaited()
        self.post(make(Reply(answer.give, answer.give)))
        return await answer.result()

    def cancel_job(self, subscriber: Subscriber, job_id: str) -> None:
        if not self.subscribers.obeys(subscriber):
            raise Failure("threadLocked", NOT_IN_CONTROL)
        self._host.oversight.jobs.cancel(job_id)

    def detach(self, subscriber: Subscriber) -> None:
        """It has gone. A thread with no subscriber left waits a while for one."""
        was_editor = subscriber in self.subscribers and subscriber not in self.subscribers.guests
        if subscriber in self.subscribers:
            self.subscribers.remove(subscriber)
        if self._context.config.durable:
            self._count_idle_time()
        elif was_editor and not self.subscribers:
            self._grace.start(self._context.config.grace)

    def _count_idle_time(self) -> None:
        config = self._context.config
        if config.durable and not (self.subscribers or self.subscribers.guests):
            self._grace.start(config.grace if self._prompted else 0)

    def _grace_ended(self) -> None:
        config = self._context.config
        if config.durable and (self.busy or self.questions):
            return  # The count begins again when that is over.
        if config.durable and (self.subscribers.snapshot.tool_running or self._inbox.statistics().current_buffer_used):
            self._grace.start(max(config.grace, 1))
        else:
            self.actor.cancel("its editor did not come back")

    async def _run(self, actor: Actor) -> None:
        for work in (self._turns.timer.run, self._turns.pulse.run, self._sleep.timer.run, self._grace.run, self._claim):
            actor.beside(work)
        self._host.oversight.limits.start()
        try:
            async for first in self._inbox:
                # All that has arrived, so that a cancel which came with its prompt is seen before that is written.
                for message in [first, *self._unread()]:
                    self._receive(message)
        except Exception as error:
            actor.fail(error)
        finally:
            self._answer_everything()
            self._host.tenure.leave()
            await actor.stop_children()
            if files := self._host.files_host.in_use:
                await files.close()
            if self._claimed.is_set():
                self._host.tenure.clear()
                self._host.engine.release()

    def _unread(self) -> list[Message]:
        return [self._inbox.receive_nowait() for _ in range(self._inbox.statistics().current_buffer_used)]

    def _receive(self, message: Message) -> None:
        match message:
            case Prompt():
                self._turns.prompt(message)
            case Withdraw(prompt):
                self._turns.withdraw(prompt)
            case Cancel():
                self._turns.feed(on.Cancelled())
            case _:
                self._in_order.put(partial(self._serve, message))

    async def _serve(self, request: Request) -> None:
        try:
            await self._requests.serve(request)
        except RpcError as error:
            if request.reply:
                request.reply.fail(error)
            if not self.subscribers.ever_shown:
                self._give_up(as_failure(error))
        if request.reply:
            self._owed.remove(request.reply)

    # Opening and closing

    async def _claim(self) -> None:
        try:
            engine = self._host.engine = await self._open_engine(self._host)
            self._claimed.set()
            if engine.thread_id:
                self._host.writes(engine.thread_id)
        except (RpcError, OSError) as error:
            self._give_up(as_failure(error))
        else:
            self._host.files_host.is_reopened = self.thread_id is not None
            self._host.start(Start.NEW if self.thread_id is None else Start.LOAD)
            await self._in_order.run()

    def _crashed(self, error: BaseException) -> None:
        self._failure = as_failure(error)

    def _give_up(self, failure: Failure) -> None:
        self._failure = failure
        self.actor.cancel(failure.message)

    def _answer_everything(self) -> None:
        self._host.stop(self.actor.stop_reason or "closed")
        self._turns.feed(on.Closing(self._failure or ev.StopReason.CANCELLED))
        farewell = "This thread was closed from a terminal. Load it again to go on."
        self.subscribers.remove_all(farewell if self.actor.stop_reason == CLOSED_IN_TERMINAL else None)
        for message in self._unread():
            if isinstance(message, Prompt):
                message.finished(self._failure.but(delivered=False) if self._failure else ev.StopReason.CANCELLED)
        for reply in self._owed:
            reply.fail(self._failure or Failure("sessionClosed", "The thread was closed."))

    # What its parts report

    def _report(self, event: on.Input) -> None:
        if isinstance(event, on.Ready) and self.thread_id is None:
            self.thread_id = self.actor.name = self._host.engine.thread_id or ""
        if isinstance(event, on.Exited) and not self._host.ever_ready:
            self._give_up(event.failure)
        else:
            self._turns.feed(event)

    async def _ask(self, question: Permission | Form) -> Any:
        if isinstance(self._machine.state, Stopping):
            return None
        files = self._host.files_host.in_use
        card = question.tool.id if isinstance(question, Permission) else question.tool_id
        if files and card:
            files.asking(card)
        answer = await self.questions.ask(question)
        if files and card and answer is not None:
            await files.answered(card)
        self._turns.sign_of_life()
        return answer

    async def _pace(self) -> None:
        await self._turns.pace()

    def _changed(self) -> None:
        self._updated = time.time()
        if not self._is_asleep():  # The time before a sleep was idle too.
            self._count_idle_time()
        self._sleep.count_afresh()
        self.actor.touch()
        self.changes.changed()

    def _notify(self, event: str, **facts: object) -> None:
        if (launch := self._context.config.notify) and self.thread_id:
            notify(self._parent, launch, {"event": event, **self.summary(), **facts})

    def _questions_changed(self, began_to_wait: bool) -> None:
        self._changed()
        if began_to_wait:
            asked = self.questions.open[0].question
            self._notify("waiting", question=asked.message if isinstance(asked, Form) else asked.tool.title)

    def _turn_ended(self, idle: ev.Idle) -> None:
        self._changed()
        if isinstance(idle.outcome, Failure):
            self._notify("failed", error=idle.outcome.message)
        elif idle.outcome not in (None, ev.StopReason.CANCELLED):
            self._notify("finished", stopReason=idle.outcome.value)

    def _moved(self, before: State) -> None:
        self._changed()
        if isinstance(state := self._machine.state, Down) and isinstance(before, Idle):
            self._notify("failed", error=state.failure.message)
        if isinstance(self._machine.state, Idle):
            delay = IDLE_DELAY if isinstance(before, Starting) else TURN_DELAY
            self._context.prestart.want(self._host.engine.ahead_of_time, delay)
        elif isinstance(self._machine.state, Asleep) and self._context.config.idle_timeout == math.inf:
            self._context.prestart.want(self._host.engine.ahead_of_time, 0, self._is_asleep)

    def _is_asleep(self) -> bool:
        return isinstance(self._machine.state, Asleep)

    def _facts(self) -> dict[str, str]:
        summary = self.summary()
        state = "waiting" if self.questions else type(self._machine.state).__name__.lower()
        return {"state": state, **{key: summary[key] for key in ("title", "project") if summary[key]}}
