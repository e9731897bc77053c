"""One prompt from its arrival to its answer, and the one queue in which prompts wait."""

import logging
import os
from collections.abc import Callable
from functools import partial

import attrs

from acptree.actors.outlet import Outlet
from acptree.actors.receipts import UNCONFIRMED, Receipts
from acptree.actors.view import View
from acptree.protocol import events as ev
from acptree.protocol.errors import Failure
from acptree.protocol.rpc import Request
from acptree.runtimes.engine import Turn

log = logging.getLogger(__name__)

MAX_QUEUED = 100


@attrs.frozen
class Prompt:
    """The command that brings a prompt to a session."""

    view: View
    request: Request
    content: tuple[ev.Block, ...]
    key: str | None = None


class Withdrawn(Exception):
    """The turn was cancelled before its prompt was written."""


class Pending:
    def __init__(self, prompt: Prompt, queue: "Queue") -> None:
        self.key = prompt.key
        self.askers = [prompt]
        self.turn = Turn(prompt.content, self._deliver, self.accept)
        self.message_id: str | None = None
        self.has_restarted = False
        self._queue = queue

    def _deliver(self) -> None:
        if self.turn.cancelled:
            raise Withdrawn
        if self.key:
            self._queue.receipts().set(self.key, UNCONFIRMED)
        self.turn.delivered = True

    def accept(self, message_id: str | None) -> None:
        if self.message_id or not self.askers:
            return
        self.message_id = message_id or f"prompt-{os.urandom(6).hex()}"
        self._note(self.message_id)
        outlet = self._queue.outlet
        outlet.emit(ev.Message(ev.Role.USER, self.message_id, self.turn.content, seen=True))
        for asker in self.askers:
            outlet.then(partial(asker.view.accepted, asker.request, self.message_id))
        self._queue.on_accepted(self)

    def finish(self, outcome: ev.Outcome) -> None:
        self.turn.cancelled = True
        if isinstance(outcome, Failure):
            outcome = outcome.but(delivered=self.turn.delivered)
        if not (self.message_id or self.turn.delivered):
            self._note(None)
        askers, self.askers = self.askers, []
        for asker in askers:
            self._queue.outlet.then(partial(asker.view.finished, asker.request, outcome))

    def _note(self, message_id: str | None) -> None:
        try:
            if self.key and self._queue.receipts().get(self.key) != message_id:
                self._queue.receipts().set(self.key, message_id)
        except OSError as error:
            # The key stays unconfirmed, which errs on the side of not sending twice.
            log.warning("Could not store a prompt's receipt: %s", error)


class Queue:
    def __init__(self, outlet: Outlet, receipts: Callable[[], Receipts], began: Callable[[], None]) -> None:
        self.outlet = outlet
        self.receipts = receipts
        self.waiting: list[Pending] = []
        # The prompt of the turn under way, and then those that were steered into it.
        self.active: list[Pending] = []
        self._began = began

    def add(self, prompt: Prompt) -> Pending | None:
        """Queue a prompt. None if it repeats an earlier one, whose answer it shares. Raises Failure to refuse it."""
        if prompt.key:
            for pending in self.active + self.waiting:
                if pending.key == prompt.key and not pending.message_id:
                    pending.askers.append(prompt)
                    return None
            message_id = self.receipts().get(prompt.key)
            if message_id == UNCONFIRMED:
                message = "A prompt with this idempotencyKey was sent, and never confirmed. It is not sent again."
                raise Failure("unconfirmed", message, delivered=True)
            if message_id:
                prompt.view.accepted(prompt.request, message_id)
                return None
        if len(self.waiting) >= MAX_QUEUED:
            message = f"This thread already has {MAX_QUEUED} prompts waiting, which is the limit."
            raise Failure("queueFull", message, delivered=False)
        pending = Pending(prompt, self)
        self.waiting.append(pending)
        prompt.request.on_cancel = partial(self._withdraw, pending)
        if prompt.request.withdrawn:
            self._withdraw(pending)
        return pending

    def _withdraw(self, pending: Pending) -> None:
        if pending in self.waiting and not pending.turn.delivered:
            self.waiting.remove(pending)
            pending.finish(ev.StopReason.CANCELLED)

    def take(self, pending: Pending) -> None:
        self.waiting.remove(pending)
        self.active.append(pending)

    def on_accepted(self, pending: Pending) -> None:
        if pending in self.waiting:
            self.take(pending)
        self._began()

    def finish_active(self, outcome: ev.Outcome) -> None:
        while self.active:
            self.active.pop(0).finish(outcome)

    def finish_waiting(self, outcome: ev.Outcome) -> None:
        while self.waiting:
            self.waiting.pop(0).finish(outcome)
