"""What the parts of a session share. It holds none of them, and they report through its `send`."""

import time
from collections import deque
from collections.abc import Callable

from acptree.actors.session import inputs as on
from acptree.actors.session.config import SessionContext
from acptree.actors.session.in_order import InOrder
from acptree.actors.session.machine import Machine
from acptree.actors.session.messages import Message
from acptree.actors.session.news import News
from acptree.actors.session.questions import Questions
from acptree.actors.session.remarks import Remarks
from acptree.actors.session.states import Asleep, Down, State, Timeouts, Working
from acptree.actors.session.subscribers import Subscribers
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.interface.delegation import Delegation
from acptree.runtimes.interface.engine import Engine
from acptree.state.summaries import Summary
from acptree.state.thread_state import ThreadState
from acptree.supervision.actor import Actor
from acptree.supervision.watched import Watched


class Thread:
    """One open thread. `id` is None until the engine has named a new one."""

    engine: Engine  # set once `is_claimed` is true
    engine_actor: Actor  # likewise

    def __init__(
        self, actor: Actor, context: SessionContext, thread_id: str | None, send: Callable[[on.Input], None]
    ) -> None:
        self.actor = actor
        self.context = context
        self.config = context.config
        self.runtime = context.runtime
        self.id = thread_id
        self.send = send
        self.is_reopened = thread_id is not None
        self.is_claimed = False
        self.was_prompted = False
        self.forked_from: ThreadState | None = None  # until its state has been copied
        self.delegation: Delegation | None = None  # once this life of the engine has delegated
        self.opened = time.time()
        self.updated = self.opened
        self.last = Summary()  # how it stood after its last turn
        self.changes = Watched()  # of the machine's state, of the open questions, and of who has come or left
        self.news = News(lambda: self.stored if self.subscribers.ever_shown else None)
        self.subscribers = Subscribers(self.news, durable=self.config.durable)
        self.snapshot = self.subscribers.snapshot
        self.questions = Questions(self.subscribers, self.config.question_limit, send)
        self.remarks = Remarks()
        self.requests = InOrder(actor)
        self.mailbox: deque[Message] = deque()
        timeouts = Timeouts(self.config.idle_timeout, self.config.silence_limit, self.runtime.policy.stop_seconds)
        self.machine = Machine(self.runtime.features.title, timeouts, steer=self.config.steer)

    @property
    def state(self) -> State:
        return self.machine.state

    @property
    def stored(self) -> ThreadState:
        """The thread's files in the state folder. Use this only once the engine has named the thread."""
        return ThreadState(self.runtime.name, self.engine.thread_id or "" if self.id is None else self.id)

    @property
    def busy(self) -> bool:
        """Whether a turn is under way, or a prompt waits for one."""
        return isinstance(self.state, Working) or bool(self.machine.waiting)

    @property
    def in_use(self) -> bool:
        """Whether something is open that no turn accounts for."""
        return bool(self.snapshot.open_calls or self.snapshot.subagents or self.requests.busy or self.questions)

    @property
    def is_stopping(self) -> bool:
        return self.machine.verdict is not None

    @property
    def activity(self) -> str:
        """What the thread is doing, as `acptree threads` words it."""
        if self.questions:
            return "waiting"
        if self.busy:
            return "working"
        if self.snapshot.paused_call:
            return "waiting"
        return self.state.word if isinstance(self.state, Asleep | Down) else "idle"

    def summary(self) -> Json:
        return {
            "id": self.id,
            "state": self.activity,
            "title": self.snapshot.title.title if self.snapshot.title else self.last.title,
            "engine": self.runtime.label,
            "project": self.engine.workspace.cwd if self.is_claimed else None,
            "cost": self.snapshot.usage.cost if self.snapshot.usage else self.last.cost,
            "outcome": self.last.outcome,
            "error": self.last.error,
            "files": self.last.files,
            "updated": self.updated,
            "durable": self.config.durable,
            "editors": len(self.subscribers),
        }

    def for_commands(self) -> Json:
        """What acptree's own commands need to know beside the summary."""
        return {"opened": self.opened, "runtime": self.runtime.id_space, "guards": self.config.guards()}
