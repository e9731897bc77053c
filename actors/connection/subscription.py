"""One thread as one editor sees it: the place where events and questions become ACP messages."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import attrs
import trio

from acptree.actors.session.config import SessionConfig
from acptree.actors.session.queue import CANCELLED
from acptree.actors.session.snapshot import Snapshot
from acptree.actors.session.subscribers import Consent
from acptree.protocol import events as ev
from acptree.protocol.acp import render
from acptree.protocol.acp.initialize import ClientCapabilities
from acptree.protocol.acp.subagents import Addressed, view_for
from acptree.protocol.acp.v1 import V1
from acptree.protocol.acp.v2 import V2
from acptree.protocol.forms import CONFIRM
from acptree.protocol.jsonrpc.errors import AUTH_REQUIRED, REQUEST_CANCELLED, Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.peer import Peer, Request
from acptree.protocol.questions import Form, Permission, Verdict

# Zed drops updates for a new thread until a moment after it has read the response that names it.
NEW_THREAD_DELAY = 0.15
# Nothing says when that moment is over, and Zed refuses a command that is not in its menu. It is sent the menu again
# after each of these waits.
MENU_REPEATS = (0.5, 1, 2, 4, 8)


class Subscription:
    """Implements `Subscriber` and `EditorFiles`."""

    def __init__(
        self,
        peer: Peer,
        client: ClientCapabilities,
        auth_methods: list[Json],
        thread_id: str | None = None,
        config: SessionConfig | None = None,
    ) -> None:
        self.peer = peer
        self.client = client
        self.thread_id = thread_id
        self.config = config
        self.is_guest = False
        self.renderer = (V2 if client.version == 2 else V1)(client)
        self.subagents = view_for(self.renderer)
        self.has_forms = client.forms
        self.offers = client.offers
        self.files = self if client.files else None
        self._is_zed = client.name.casefold() == "zed"
        self.reloads = self._is_zed
        self._current = False
        # Version 1 ends a turn by answering its prompt, so it says nothing of a turn that another has begun.
        self._in_anothers_turn = False
        self._has_prompt_in_turn = False  # whose answer will say how the turn has ended
        self._last_error: str | None = None  # that has been shown as a notice in this turn
        self.has_detached = False  # it has queued a prompt that is to run without it
        self._auth_methods = auth_methods
        self._delayed: list[Addressed] | None = None if thread_id else []

    @property
    def consent(self) -> Consent | None:
        """An editor agrees to nothing ahead of time."""
        return None

    @property
    def behind(self) -> int:
        return self.peer.outbox.size

    async def room(self) -> None:
        await self.peer.outbox.room()

    def begin(self) -> None:
        self.renderer = type(self.renderer)(self.client)
        self._current = True
        self._in_anothers_turn = False
        self._has_prompt_in_turn = False
        self.subagents = view_for(self.renderer)

    def end(self) -> None:
        self._current = False

    def show(self, event: ev.Event) -> None:
        if type(event) is not ev.Chunk and self.client.version == 1 and not self.renderer.replaying:
            self._follow_turn(event)
        if type(event) is ev.FromSubagent:
            self._send_each(self.subagents.render(event, self.thread_id or ""))
        else:
            self._send(self.renderer.render(self.subagents.card(event) if type(event) is ev.ToolCall else event))

    def _follow_turn(self, event: ev.Event) -> None:
        """Tell of a turn's failure, unless an answer or a notice does that."""
        match event:
            case ev.Message(ev.Role.USER):
                self._last_error = None
                if event.seen and not self.has_detached:
                    self._has_prompt_in_turn = True
                else:
                    self._in_anothers_turn = True
            case ev.Notice(text, ev.Severity.ERROR):
                self._last_error = text
            case ev.Idle(outcome):
                is_unanswered = self._in_anothers_turn and not self._has_prompt_in_turn
                if is_unanswered and isinstance(outcome, Failure) and outcome.message != self._last_error:
                    self.show(ev.Notice(outcome.message, ev.Severity.ERROR))
                self._in_anothers_turn = False
                self._has_prompt_in_turn = False
                self._last_error = None

    def replay(self, events: Iterable[ev.Event]) -> None:
        self.renderer.replaying = True
        try:
            for event in events:
                self.show(event)
        finally:
            self.renderer.replaying = False

    def opened(self, request: Request, thread_id: str, snapshot: Snapshot, *, replayed: bool, extra: Json) -> None:
        """Answer the request that opened this thread, and say how the thread stands."""
        result = self._fitting(extra) | self.renderer.opened(snapshot.options, snapshot.commands)
        standing = list(snapshot.standing())
        if self.thread_id is None:
            self.thread_id = result["sessionId"] = thread_id
            self.peer.beside(self._end_delay)
            if isinstance(snapshot.activity, ev.Running):
                self.show(snapshot.activity)
        else:
            self._send(self.renderer.before_opened(snapshot.activity, standing, replayed=replayed))
            self._send_each(self.subagents.after_replay(replayed=replayed))
            if self.client.version == 1 and isinstance(snapshot.activity, ev.Running):
                self._in_anothers_turn = True
                self.show(
                    ev.Notice(f"This thread is still at work. To stop it, run `acptree threads cancel {thread_id}`.")
                )
        request.respond(result)
        for event in standing:
            if isinstance(event, ev.Commands) and self._delayed is None and self.client.version == 1:
                self.peer.beside(partial(self._show_menu_later, snapshot))
            else:
                self.show(event)
        if self._is_zed:
            self.peer.beside(partial(self._repeat_menu, snapshot))

    def _fitting(self, extra: Json) -> Json:
        """What this editor's version has room for, of the further fields in an ACP v1 agent's result."""
        return extra if self.client.version == 1 else render.present(_meta=extra.get("_meta"))

    async def _show_menu_later(self, snapshot: Snapshot) -> None:
        # Zed also misses the slash menu of a thread that it has loaded, if that comes right behind the response.
        await trio.sleep(NEW_THREAD_DELAY)
        if self._current:
            self.show(snapshot.commands)

    async def _repeat_menu(self, snapshot: Snapshot) -> None:
        for seconds in MENU_REPEATS:
            await trio.sleep(seconds)
            if self._current:
                self.show(snapshot.commands)

    def heard_from(self) -> None:
        """Send the delayed updates. The editor has named this thread, so it will not drop them."""
        if self.thread_id is None:
            return
        delayed = self._delayed
        self._delayed = None
        self._send_each(delayed or ())

    async def _end_delay(self) -> None:
        await trio.sleep(NEW_THREAD_DELAY)
        self.heard_from()

    def _send(self, updates: Iterable[Json]) -> None:
        if self._delayed is not None:
            self._delayed.extend((None, update) for update in updates)
            return
        for update in updates:
            self.peer.notify("session/update", {"sessionId": self.thread_id, "update": update})

    def _send_each(self, updates: Iterable[Addressed]) -> None:
        if self._delayed is not None:
            self._delayed.extend(updates)
            return
        for child, update in updates:
            self.peer.notify("session/update", {"sessionId": child or self.thread_id, "update": update})

    def _permission(self, question: Permission) -> Json:
        subagent = question.tool.subagent
        if subagent is None:
            return self.renderer.permission(question)
        if subagent.id not in self.subagents:
            self.show(ev.FromSubagent(subagent, ev.Running(waiting=True)))
        first, (child, params) = self.subagents.permission(subagent, question)
        self._send_each(first)
        return {**params, "sessionId": child or self.thread_id}

    def _spelled_out(self, question: Permission) -> Permission:
        """Say in a message what the editor leaves out of a question, and return what it can safely be asked."""
        texts = [each for each in question.tool.content or () if isinstance(each, str)]
        always = [each for each in question.options if each.kind is Verdict.ALLOW_ALWAYS]
        if self.client.repeats_always:
            question = attrs.evolve(question, options=tuple(each for each in question.options if each not in always))
        else:
            texts += [f'"Always accept" means: {each.name}.' for each in always]
        if texts:
            self.show(ev.reply("\n\n".join([*texts, ""])))
        return question

    def fail(self, request: Request, error: BaseException) -> None:
        if isinstance(error, Failure) and error.code == AUTH_REQUIRED:
            error = error.but(authMethods=self._auth_methods)
        request.fail(error)

    def accepted(self, request: Request, message_id: str) -> None:
        result = self.renderer.accepted(message_id)
        if result:
            request.respond(result)

    def finished(self, request: Request, extra: Json, outcome: ev.Outcome) -> None:
        if isinstance(outcome, Failure):
            self.fail(request, outcome)
            return
        result = self.renderer.finished(outcome)
        if result:
            request.respond(extra | result)
        else:
            request.fail(RpcError(REQUEST_CANCELLED, CANCELLED))

    async def read_text(self, path: str) -> str:
        match await self.peer.request("fs/read_text_file", {"sessionId": self.thread_id, "path": path}):
            case {"content": str(text)}:
                return text
        raise Failure("editor", "The editor's answer had no text.")

    async def write_text(self, path: str, text: str) -> None:
        await self.peer.request("fs/write_text_file", {"sessionId": self.thread_id, "path": path, "content": text})

    async def ask(self, question: Permission | Form) -> Any:
        """The option id or the form's answers; None unless they are clear. Raises Disconnected."""
        if self._delayed is not None:
            await trio.sleep(NEW_THREAD_DELAY)
            self.heard_from()
        if isinstance(question, Form):
            method = "elicitation/create"
            params = render.form(question)
        else:
            if self.client.bare_questions and question.tool.id.startswith(ev.QUESTION_CARD):
                question = self._spelled_out(question)
            method = "session/request_permission"
            params = self._permission(question)
        try:
            answer = await self.peer.request(method, {"sessionId": self.thread_id, **params})
        except RpcError:
            return None
        match question, answer:
            # An ACP agent checks its own form, and tells a refusal from a dismissal.
            case Form(original=dict()), {"action": "accept" | "decline" as action}:
                content = answer.get("content")
                if action == "accept" and isinstance(content, dict):
                    return dict(content)
                return {CONFIRM: action == "accept"}
            case Form(), {"action": "accept"}:
                return question.check(answer.get("content") or {})
            case Permission(_, options), {"outcome": {"outcome": "selected", "optionId": chosen}}:
                return next((option.id for option in options if option.id == chosen), None)
        return None
