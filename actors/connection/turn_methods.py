"""The requests that prompt and stop a thread, and change its settings."""

from __future__ import annotations

from functools import partial
from typing import Any

from acptree.actors.connection import steering
from acptree.actors.connection.editor import Editor, Method
from acptree.actors.session.messages import Cancel, Prompt, SetOption, Withdraw
from acptree.actors.session.registry import OpenThreads
from acptree.protocol.acp import requests, terminals
from acptree.protocol.acp.initialize import Features
from acptree.protocol.events import Options
from acptree.protocol.jsonrpc.errors import (
    Failure,
    invalid_params,
)
from acptree.protocol.jsonrpc.peer import Request
from acptree.runtimes.interface.workspace import Original


class TurnMethods:
    def __init__(self, editor: Editor, sessions: OpenThreads, features: Features) -> None:
        self._editor = editor
        self._sessions = sessions
        self._features = features

    def offered(self) -> dict[str, Method]:
        return {
            "session/prompt": self._prompt,
            "session/cancel": self._cancel_as_request,
            "session/set_config_option": self._set_option,
            "session/set_mode": self._set_mode,
            "session/set_model": self._set_model,
            "terminal/cancel": self._cancel_job,
            **({steering.METHOD: self._prompt} if self._features.own else {}),
        }

    def _prompt(self, request: Request) -> None:
        asked = requests.read(requests.SendPrompt, request.params)
        content = requests.read_prompt(asked.prompt, self._features, lenient=self._editor.v1)
        key = None if self._editor.v1 else asked.idempotency_key
        if key is not None and not 1 <= len(key) <= 255:
            raise invalid_params("idempotencyKey must have 1 to 255 characters.")
        if self._sessions.draining:
            raise Failure("draining", "The server is stopping, and takes no new prompts.", delivered=False)
        session = self._editor.session(asked.session_id)
        subscription = self._editor.subscription(session)
        if requests.is_from_avante(asked.prompt):
            subscription.client = subscription.client._replace(bare_questions=True, repeats_always=True)
        if request.method == steering.METHOD:
            prompt = steering.steering_prompt(request, subscription, content)
        else:
            original = Original(request.params)
            accepted = partial(subscription.accepted, request)
            finished = partial(subscription.finished, request, original.extra)
            terms = terminals.terms_in(request.params)
            prompt = Prompt(subscription, content, accepted, finished, key, original, terms=terms)
        session.post(prompt)
        request.on_cancel = partial(session.post, Withdraw(prompt))

    def cancel(self, raw: Any) -> None:
        named = requests.read(requests.AboutSession, raw).session_id
        session = self._sessions.find(named)
        if session:
            session.post(Cancel(self._editor.subscription(session)))
            return
        for session, subscription in self._editor.subscriptions.items():
            if named in subscription.subagents:
                session.post(Cancel(subscription, named))

    def _cancel_as_request(self, request: Request) -> None:
        self.cancel(request.params)
        request.respond({})

    def _cancel_job(self, request: Request) -> None:
        asked = requests.read(requests.AboutTerminal, request.params)
        session = self._editor.session(asked.session_id)
        session.cancel_job(self._editor.subscription(session), asked.terminal_id)
        request.respond({})

    def _set_option(self, request: Request) -> None:
        asked = requests.read(requests.SetOption, request.params)
        if asked.type != "id" and not self._editor.v1:
            raise invalid_params(f'Each option here takes a value of the type "id", not {asked.type!r:.100}.')
        session = self._editor.session(asked.session_id)

        def respond(options: Options) -> None:
            request.respond({"configOptions": self._editor.subscription(session).renderer.options(options)})

        session.post(SetOption(asked.value, self._editor.reply(session, request, respond), asked.config_id))

    def _set_mode(self, request: Request) -> None:
        asked = requests.read(requests.SetMode, request.params)
        # Clients of the adapters that we replace send a thinking level as the mode.
        self._set_category(request, asked.session_id, asked.mode_id, "mode", "thought_level")

    def _set_model(self, request: Request) -> None:
        asked = requests.read(requests.SetModel, request.params)
        self._set_category(request, asked.session_id, asked.model_id, "model")

    def _set_category(self, request: Request, thread_id: str, value: str, *categories: str) -> None:
        session = self._editor.session(thread_id)
        session.post(
            SetOption(value, self._editor.reply(session, request, lambda _: request.respond({})), None, categories)
        )
