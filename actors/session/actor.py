"""The session actor: it claims a thread, starts its engine as a child, and serves its mailbox."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import trio

from acptree.actors.session import inputs as on
from acptree.actors.session.commands import Commands
from acptree.actors.session.config import SessionContext
from acptree.actors.session.engine_actor import EngineActor
from acptree.actors.session.engine_side import EngineSide
from acptree.actors.session.features.features import Features
from acptree.actors.session.messages import (
    Attach,
    Cancel,
    CancelOwn,
    Message,
    Narrowed,
    Past,
    Prompt,
    Reply,
    Request,
    Withdraw,
)
from acptree.actors.session.requests import Requests
from acptree.actors.session.subscribers import Subscriber
from acptree.actors.session.thread import Thread
from acptree.actors.session.turns import Turns
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, RpcError, as_failure
from acptree.protocol.jsonrpc.pending import Awaited
from acptree.runtimes.interface.engine import Engine
from acptree.runtimes.interface.workspace import require_folder
from acptree.state import writes
from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.policy import Policy, Restart
from acptree.supervision.watched import Watched

CLOSED_IN_TERMINAL = "it was closed from a terminal"
NOT_IN_CONTROL = "Another editor controls this thread, so its turn goes on. Send a prompt, or load it, to take it back."


class Session:
    """One open thread, below the root or below the actor that it works for. Stopping `actor` closes it.

    Others read its `thread`, and change it only through the methods here.
    """

    def __init__(
        self,
        parent: Actor,
        context: SessionContext,
        thread_id: str | None,
        open_engine: Callable[[EngineSide], Awaitable[Engine]],
    ) -> None:
        policy = Policy(restart=Restart.NEVER, limits=context.config.limits)
        self.actor = parent.start(ChildSpec("thread", thread_id or "new", self._run, policy, self._crashed))
        self.actor.facts = self._facts
        self.thread = Thread(self.actor, context, thread_id, self._report)
        self.features = Features(self.thread)
        commands = Commands(self.thread, self.features)
        self._engine = EngineActor(self.thread, self.features, commands)
        self._turns = Turns(self.thread, self.features, commands, self._engine)
        self.engine_side = EngineSide(self.thread, self.features, commands, self._engine, self._turns)
        self._requests = Requests(self.thread, self.features)
        self._mail = Watched()
        self._owed: set[Reply[Any]] = set()
        self._failure: Failure | None = None
        self.thread.requests.put(partial(self._claim, open_engine))

    # What others ask

    def post(self, message: Message) -> None:
        """Queue a message. Control changes hands here and now, in the order of the wire.

        It raises for a subscriber from another project, or from an entry whose guards the thread cannot take on.
        """
        thread = self.thread
        narrowed = None
        match message:
            case Attach(subscriber, workspace=workspace):
                if workspace and thread.is_claimed:
                    require_folder(self.actor.name, thread.engine.workspace.cwd, workspace)
                narrowed = self._narrow_to(subscriber)
                thread.subscribers.add(subscriber)
                self.features.grace.somebody_came()
            case Prompt(subscriber):
                if not message.detached:  # Nobody need be reading the output of a run that detaches.
                    thread.news.seen_by(subscriber)
                if subscriber in thread.subscribers:
                    thread.subscribers.add(subscriber)
                else:
                    self.post(Attach(subscriber, Past.THIS_TURN))
                thread.was_prompted = True
            case Cancel(subscriber) if not thread.subscribers.obeys(subscriber):
                if subscriber and thread.busy:
                    subscriber.show(ev.warning(NOT_IN_CONTROL))
                return
            case Cancel(subagent=str(subagent)):
                if thread.delegation:
                    thread.delegation.cancel(subagent)
                return
            case Cancel():
                # An "allow" that follows on the wire does not pass through the mailbox, and could overtake it.
                thread.questions.withdraw()
        if isinstance(message, Request) and message.reply:
            self._owed.add(message.reply)
        thread.mailbox.append(message)
        if narrowed:
            thread.mailbox.append(narrowed)
        self._mail.changed()

    def _narrow_to(self, subscriber: Subscriber) -> Narrowed | None:
        """Take on whatever is stricter in the entry of a new subscriber. Only in a host do entries differ."""
        entry = subscriber.config
        own = self.thread.config
        if entry is None or subscriber in self.thread.subscribers:
            return None
        if entry is own or (entry.by_folder and entry.by_folder is own.by_folder):
            return None
        thread = self.thread
        entry = entry.in_folder(thread.engine.workspace.cwd if thread.is_claimed else thread.context.folder)
        caveat = self.features.limits.caveat(entry.limits)
        flags = self.features.permissions.narrow(entry, self._turns.senders)
        flags += self.features.limits.narrow(entry.limits)
        self.features.kept_guards.narrow(entry.given_guards, flags)
        return Narrowed(subscriber, flags, self.features.permissions.mode, caveat) if flags else None

    async def request(self, make: Callable[[Reply[Any]], Request]) -> Any:
        """Post the request that `make` gives, and wait for its reply."""
        answer = Awaited()
        self.post(make(Reply(answer.give, answer.give)))
        return await answer.result()

    def cancel_job(self, subscriber: Subscriber, job_id: str) -> None:
        if not self.thread.subscribers.obeys(subscriber):
            raise Failure("threadLocked", NOT_IN_CONTROL)
        self.features.jobs.cancel(job_id)

    def detach(self, subscriber: Subscriber) -> None:
        """Remove a subscriber that has gone. A thread with none left waits a while for one."""
        subscribers = self.thread.subscribers
        was_editor = subscriber in subscribers and subscriber not in subscribers.guests
        if subscriber in subscribers:
            subscribers.remove(subscriber)
        self.features.grace.somebody_left(was_editor=was_editor)
        self.thread.changes.changed()

    # Its life

    async def _run(self, actor: Actor) -> None:
        try:
            while True:
                await trio.lowlevel.checkpoint_if_cancelled()
                await self._mail.until(lambda: self.thread.mailbox)
                # All that has arrived, so that a cancel which came with its prompt is seen before that is written.
                while self.thread.mailbox:
                    self._receive(self.thread.mailbox.popleft())
        except Exception as error:
            actor.fail(error)
        finally:
            await self._close()

    def _receive(self, message: Message) -> None:
        match message:
            case Prompt():
                self._turns.prompt(message)
            case Withdraw(prompt):
                self._turns.withdraw(prompt)
            case CancelOwn(subscriber):
                self._turns.cancel_own(subscriber)
            case Cancel():
                self._turns.feed(on.Cancelled())
            case _:
                self.thread.requests.put(partial(self._serve, message))

    async def _serve(self, request: Request) -> None:
        try:
            await self._requests.serve(request)
        except RpcError as error:
            if request.reply:
                request.reply.fail(error)
            if not self.thread.subscribers.ever_shown:
                self._give_up(as_failure(error))
        if request.reply:
            self._owed.remove(request.reply)
        self.thread.changes.changed()

    async def _claim(self, open_engine: Callable[[EngineSide], Awaitable[Engine]]) -> None:
        thread = self.thread
        try:
            thread.engine = await open_engine(self.engine_side)
            self._engine.start()
            thread.is_claimed = True
            self._require_project_settings()
            if thread.engine.thread_id:
                self.engine_side.writes(thread.engine.thread_id)
        except (RpcError, OSError) as error:
            self._give_up(as_failure(error))

    def _require_project_settings(self) -> None:
        """Raise a Failure if the thread's folder was not known in time for that project's settings."""
        thread = self.thread
        if thread.context.folder is None and thread.config.in_folder(thread.engine.workspace.cwd) != thread.config:
            message = f"Thread {thread.id} is in a project with settings of its own. Load or resume it first."
            raise Failure("badSetting", message)

    def _crashed(self, error: BaseException) -> None:
        self._failure = as_failure(error)

    def _give_up(self, failure: Failure) -> None:
        self._failure = failure
        self.actor.cancel(failure.message)
        if self.thread.is_claimed:
            self.thread.engine_actor.cancel(failure.message)

    async def _close(self) -> None:
        thread = self.thread
        if thread.is_claimed:
            thread.engine_actor.cancel(self.actor.stop_reason or "closed")
        self._answer_everything()
        self.engine_side.held.leave()
        await self.actor.stop_children()
        if thread.is_claimed:
            for feature in self.features.all:
                await feature.close()
            self.engine_side.held.clear()
            thread.news.store()
            thread.engine.release()
            with trio.CancelScope(shield=True):
                await writes.done_or_late(thread.stored.id)

    def _answer_everything(self) -> None:
        self._turns.feed(on.Closing(self._failure or ev.StopReason.CANCELLED))
        farewell = "This thread was closed from a terminal. Load it again to go on."
        self.thread.subscribers.remove_all(farewell if self.actor.stop_reason == CLOSED_IN_TERMINAL else None)
        for message in self.thread.mailbox:
            if isinstance(message, Prompt):
                message.finished(self._failure.but(delivered=False) if self._failure else ev.StopReason.CANCELLED)
        for reply in self._owed:
            reply.fail(self._failure or Failure("sessionClosed", "The thread was closed."))

    # What its parts report

    def _report(self, event: on.Input) -> None:
        thread = self.thread
        match event:
            case on.Exited(failure) if not self._engine.ever_ready:
                self._give_up(failure)
                return
            case on.Ready() if thread.id is None:
                thread.id = thread.engine.thread_id or ""
                self.actor.name = thread.id
        self._turns.feed(event)

    def _facts(self) -> dict[str, str]:
        summary = self.thread.summary()
        state = "waiting" if self.thread.questions else self.thread.state.word
        return {"state": state, **{key: summary[key] for key in ("title", "project") if summary[key]}}
