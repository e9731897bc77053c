"""One thread as a terminal sees it: an editor's view, with the notifications that only a terminal is sent."""

import time
from contextlib import suppress
from functools import partial
from typing import Any

import attrs

from acptree.actors.connection.subscription import Subscription
from acptree.actors.session.actor import Session
from acptree.actors.session.config import SessionConfig
from acptree.actors.session.questions import OpenQuestion
from acptree.actors.session.snapshot import Snapshot
from acptree.actors.session.subscribers import Consent
from acptree.protocol import events as ev
from acptree.protocol.acp import render, terminals
from acptree.protocol.acp.initialize import ClientCapabilities
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.peer import Peer, Request
from acptree.protocol.questions import Approval, Form, Permission


@attrs.frozen
class _Totals:
    """How a thread stands at one end of a turn."""

    moment: float
    usage: ev.Usage | None
    jobs_ended: int


class TerminalSubscription(Subscription):
    """A terminal's view of a thread. Without a `config` it has come through the private socket, and is a guest."""

    def __init__(
        self, peer: Peer, client: ClientCapabilities, config: SessionConfig | None, approval: Approval, session: Session
    ) -> None:
        super().__init__(peer, client, [], session.thread.id, config)
        self.is_guest = config is None
        self.later_failure: Failure | None = None  # of a turn that followed its own, with no other prompt in between
        self._approval = approval
        self._session = session
        self._is_watching = False
        self._was_dropped = False
        self._before: _Totals | None = None
        self._after: _Totals | None = None

    def _tell(self, method: str, **params: object) -> None:
        self.peer.notify(method, {"sessionId": self.thread_id, **params})

    # Opening and following the thread

    def opened(self, request: Request, thread_id: str, snapshot: Snapshot, *, replayed: bool, extra: Json) -> None:
        """Answer the request that opened the thread. A terminal has no menu to fill, and drops no early update."""
        self.thread_id = thread_id
        self.heard_from()
        result = self.renderer.opened(snapshot.options, snapshot.commands)
        if request.method == "session/new":
            result["sessionId"] = thread_id
        if request.method == "session/load" and isinstance(snapshot.activity, ev.Running):
            self._in_anothers_turn = True
        request.respond(result)
        if self.is_guest and not self._is_watching:
            self._is_watching = True
            self.peer.beside(self._watch)

    def end(self) -> None:
        super().end()
        self._was_dropped = True

    async def _watch(self) -> None:
        thread = self._session.thread

        def standing() -> object:
            return thread.activity, thread.questions.open, self._is_to_answer, thread.actor.stop_reason

        while thread.actor.stop_reason is None:
            self._tell(terminals.STATE, state=thread.activity, questions=self.questions())
            await thread.changes.until(partial(lambda told: standing() != told, standing()))
        self._tell(terminals.CLOSED, reason=thread.actor.stop_reason)

    def leave_prompt_behind(self) -> None:
        """Become a guest, so that questions and notices wait for somebody who will stay."""
        self.has_detached = True
        if not self.is_guest:
            self._session.detach(self)
            self.is_guest = True

    # Questions

    def questions(self) -> list[Json]:
        asked = self._session.thread.questions.open
        return [{**self._as_request(each), "isYours": self._is_to_answer} for each in asked]

    @property
    def _is_to_answer(self) -> bool:
        """Whether the latest prompt is this terminal's, in a thread that has no editor to ask."""
        controller = self._session.thread.subscribers.controller
        has_editor = controller is not None and not isinstance(controller, TerminalSubscription)
        return self._session.features.permissions.sender is self and not has_editor

    async def ask(self, question: Permission | Form) -> Any:
        """Ask as the controller. A question in another terminal's turn is that one's, for as long as it stays."""
        sender = self._session.features.permissions.sender
        if isinstance(sender, TerminalSubscription) and sender is not self:
            await sender.peer.ended.wait()
        return await super().ask(question)

    def _as_request(self, asked: OpenQuestion) -> Json:
        question = asked.question
        if isinstance(question, Form):
            return {"id": asked.id, "method": "elicitation/create", "params": render.form(question)}
        # The terminal may have seen nothing of the call so far.
        known = self._session.thread.snapshot.open_calls.get(question.tool.id, question.tool)
        whole = Permission(known.changed_by(question.tool), question.options)
        return {"id": asked.id, "method": "session/request_permission", "params": self.renderer.permission(whole)}

    @property
    def consent(self) -> Consent | None:
        """The terminal's `--approve`, which ends with its connection unless it has left its prompt behind."""
        if self.peer.ended.is_set() and not self.has_detached:
            return None
        return Consent(self._approval, self._decided)

    def _decided(self, question: Permission | Form, answer: str | None) -> None:
        if isinstance(question, Form):
            question = Permission(ev.ToolCall(question.tool_id or ev.QUESTION_CARD, title=question.message), ())
        self._tell(terminals.DECIDED, request=self.renderer.permission(question), optionId=answer)

    # Its own turn

    def accepted(self, request: Request, message_id: str) -> None:
        self._before = self._totals()
        self._after = None
        self._tell(terminals.ACCEPTED)
        super().accepted(request, message_id)

    def finished(self, request: Request, extra: Json, outcome: ev.Outcome) -> None:
        self._after = self._totals()
        if self._was_dropped and not isinstance(outcome, Failure):
            outcome = Failure(
                "disconnected", "The turn has ended, but its output was read too slowly, and part is lost."
            )
        elif not (self.peer.ended.is_set() or isinstance(outcome, Failure)):
            self._session.thread.news.seen_by(self)  # It may have prompted before it was shown the news.
        super().finished(request, extra, outcome)

    def show(self, event: ev.Event) -> None:
        match event:
            case ev.Idle(Failure() as failure) if self._after and self._session.features.permissions.sender is self:
                self.later_failure = self.later_failure or failure
        super().show(event)

    def _totals(self) -> _Totals:
        return _Totals(time.time(), self._session.thread.snapshot.usage, self._session.features.limits.jobs_ended)

    async def report(self, *, with_files: bool) -> Json:
        """The cost, tokens and files of the terminal's last turn, and whether it has passed a limit."""
        after = self._after or self._totals()
        before = self._before or after  # A prompt that never got in has cost nothing.
        earlier = before.usage or ev.Usage(0, 0)
        report: Json = {"cost": None, "tokens": None, "files": []}
        has_spent = (after.usage and after.usage.cost) != earlier.cost
        is_overspent = has_spent and self._session.features.limits.is_overspent
        report["limited"] = is_overspent or after.jobs_ended > before.jobs_ended
        if after.usage and after.usage.cost is not None:
            report["cost"] = round(max(0, after.usage.cost - (earlier.cost or 0)), 6)
        if after.usage and after.usage.tokens:
            report["tokens"] = {name: count - earlier.tokens.get(name, 0) for name, count in after.usage.tokens.items()}
        if with_files:
            with suppress(Failure):
                report["files"] = await self._session.features.undo.changed_between(before.moment, after.moment)
        return report
