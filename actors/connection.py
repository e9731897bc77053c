"""The connection actor: one editor. It checks each request and hands it to the session that it concerns."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import trio

from acptree.actors import controls, folders
from acptree.actors.hosting import Hosting
from acptree.actors.prompts import Prompt
from acptree.actors.session import Attach, Cancel, Control, Detach, Session
from acptree.actors.sessions import Sessions
from acptree.actors.view import View
from acptree.protocol import handshake, params, rendering
from acptree.protocol.errors import INVALID_REQUEST, METHOD_NOT_FOUND, NOT_FOUND, Failure, RpcError, invalid_params
from acptree.protocol.framing import Json
from acptree.protocol.handshake import Client
from acptree.protocol.rpc import Peer, Request
from acptree.protocol.transport import Transport
from acptree.supervision.supervisor import Actor

# How long an editor that has stopped talking gets to read our last answers.
FAREWELL_SECONDS = 0.5

ONLY_IN = {"authenticate": 1, "session/load": 1, "session/set_mode": 1, "session/set_model": 1}
ONLY_IN |= {"auth/login": 2, "auth/logout": 2}


class Connection:
    def __init__(self, transport: Transport, sessions: Sessions) -> None:
        self.peer = Peer(transport, self)
        self._sessions = sessions
        self._features = features = sessions.runtime.features
        self._client: Client | None = None
        self._in_use = False
        self._closed_threads: set[str] = set()
        self._methods: dict[str, Callable[[Request], None]] = {
            "authenticate": self._authenticate,
            "session/new": self._new,
            "session/load": self._load,
            "session/resume": self._load,
            "session/list": self._list,
            "session/close": self._close,
            "session/delete": self._delete,
            "session/prompt": self._prompt,
            "session/cancel": self._cancel_as_request,
            "session/set_config_option": self._set_option,
            "session/set_mode": self._set_mode,
            "session/set_model": self._set_model,
            **({"session/fork": self._fork} if features.fork else {}),
            **({"session/set_title": self._set_title} if features.set_title else {}),
            **({"auth/login": self._authenticate, "auth/logout": self._logout} if features.login else {}),
        }

    async def run(self, actor: Actor) -> None:
        """Serve until stopped. `peer.ended` tells the owner that the editor has gone."""
        self._touch = actor.touch
        actor.facts = lambda: {"editor": self._client.name, "acp": str(self._client.version)} if self._client else {}
        async with trio.open_nursery() as nursery:
            writing = trio.CancelScope(shield=True)
            nursery.start_soon(self._run_peer, writing)
            try:
                await trio.sleep_forever()
            finally:
                for session in self.threads():
                    session.post(Detach(self.peer))
                with trio.move_on_after(FAREWELL_SECONDS, shield=True):
                    await self.peer.outbox.room(0)
                writing.cancel()

    def threads(self) -> list[Session]:
        """The open threads that this editor has."""
        return [each for each in self._sessions.open_ones() if each.editor and each.editor.peer is self.peer]

    async def _run_peer(self, scope: trio.CancelScope) -> None:
        with scope:
            await self.peer.run()

    def on_request(self, request: Request) -> None:
        if request.method == "initialize":
            if self._in_use:
                raise RpcError(INVALID_REQUEST, "This connection is already initialized and in use.")
            self._client = handshake.read_client(request.params)
            self._touch()
            request.respond(handshake.greeting(self._client, self._features))
            return
        if self._client is None:
            raise RpcError(INVALID_REQUEST, "Send initialize first.")
        self._in_use = True
        version = self._client.version
        if request.method not in self._methods or ONLY_IN.get(request.method, version) != version:
            raise RpcError(METHOD_NOT_FOUND, f"There is no method {request.method!r:.200}.")
        self._methods[request.method](request)

    def on_notification(self, method: str, raw: Any) -> None:
        if method == "session/cancel" and self._client:
            self._cancel(raw)

    @property
    def _v1(self) -> bool:
        return self._client is not None and self._client.version == 1

    def _view(self, thread_id: str | None = None) -> View:
        assert self._client is not None
        return View(self.peer, self._client, handshake.auth_methods(self._client, self._features), thread_id)

    def _session(self, thread_id: str) -> tuple[Session, View]:
        """The session of a thread that a request names, which is restored or taken over if need be."""
        if thread_id in self._closed_threads:
            message = f"Thread {thread_id} was closed. Load or resume it first."
            raise Failure("sessionClosed", message, code=NOT_FOUND, sessionId=thread_id)
        session = self._sessions.reopen(thread_id, None)
        view = session.editor
        if view is None or view.peer is not self.peer:
            view = self._view(thread_id)
            session.post(Attach(view))
        view.heard_from()
        return session, view

    # Signing in happens in a terminal or in the engine's own app, so these have nothing to do.

    def _authenticate(self, request: Request) -> None:
        method, login = params.read(params.Authenticate, request.params).method_id, self._features.login
        if login is None or method != login.id:
            raise invalid_params(f"There is no sign-in method {method!r:.200}.")
        request.respond({})

    def _logout(self, request: Request) -> None:
        request.respond({})

    # Threads

    def _new(self, request: Request) -> None:
        workspace = folders.workspace_of(params.read(params.NewSession, request.params))
        self._sessions.create(workspace).post(Attach(self._view(), request))

    def _fork(self, request: Request) -> None:
        asked = params.read(params.StoredSession, request.params)
        if request.params.get("cursorId") is not None:
            raise invalid_params("This agent announces no cursors, and forks only at the end of a thread.")
        self._sessions.fork(asked.session_id, folders.workspace_of(asked)).post(Attach(self._view(), request))

    def _load(self, request: Request) -> None:
        asked = params.read(params.StoredSession, request.params)
        workspace = folders.workspace_of(asked)
        cursor = None if self._v1 else asked.replay_from
        if cursor and cursor.type != "start":
            raise invalid_params(f'Cannot replay from {cursor.type!r:.100}; only {{"type": "start"}} is known.')
        self._closed_threads.discard(asked.session_id)
        attach = Attach(
            self._view(asked.session_id), request, workspace, request.method == "session/load" or bool(cursor)
        )
        session = self._sessions.reopen(asked.session_id, workspace)
        if session.editor:
            session.editor.heard_from()
        session.post(attach)

    def _list(self, request: Request) -> None:
        asked = params.read(params.ListSessions, request.params)
        cwd = None if asked.cwd is None else folders.absolute(asked.cwd, "cwd")

        async def page() -> Json:
            threads, cursor = await self._sessions.runtime.threads(cwd, asked.cursor)
            return rendering.present(sessions=[rendering.thread_info(thread) for thread in threads], nextCursor=cursor)

        request.answer_with(page, withdrawable=True)

    def _close(self, request: Request, then: Callable[[str], Awaitable[None]] | None = None) -> None:
        thread_id = params.read(params.AboutSession, request.params).session_id
        if session := self._sessions.find(thread_id):
            self._closed_threads.add(thread_id)
            # An editor that shuts its old tab must not end the work of the one that took the thread over.
            if then or self.peer not in session.displaced:
                if session.editor:
                    session.editor.heard_from()
                session.node.cancel("the editor closed it")

        async def finish() -> Json:
            await self._sessions.settled(thread_id)
            if then:
                await then(thread_id)
            return {}

        request.answer_with(finish)

    def _delete(self, request: Request) -> None:
        self._close(request, then=self._sessions.delete)

    def _set_title(self, request: Request) -> None:
        asked = params.read(params.SetTitle, request.params)
        title = " ".join(asked.title.split())
        if not title:
            raise invalid_params("The title is empty.")

        rename = partial(controls.set_title, title)

        async def rename_stored() -> None:
            if await self._sessions.rename(asked.session_id, title):
                request.respond({"title": title})
            else:
                self._closed_threads.discard(asked.session_id)
                self._control(asked.session_id, request, rename)

        if self._sessions.find(asked.session_id):
            self._control(asked.session_id, request, rename)
        else:
            request.handle_with(rename_stored)

    # Turns and settings

    def _prompt(self, request: Request) -> None:
        asked = params.read(params.SendPrompt, request.params)
        content = params.read_prompt(asked.prompt, self._features, lenient=self._v1)
        key = None if self._v1 else asked.idempotency_key
        if key is not None and not 1 <= len(key) <= 255:
            raise invalid_params("idempotencyKey must have 1 to 255 characters.")
        if self._sessions.draining:
            raise Failure("draining", "The server is stopping, and takes no new prompts.", delivered=False)
        session, view = self._session(asked.session_id)
        session.post(Prompt(view, request, content, key))

    def _cancel(self, raw: Any) -> None:
        if session := self._sessions.find(params.read(params.AboutSession, raw).session_id):
            session.post(Cancel())

    def _cancel_as_request(self, request: Request) -> None:
        self._cancel(request.params)
        request.respond({})

    def _set_option(self, request: Request) -> None:
        asked = params.read(params.SetOption, request.params)

        async def choose(host: Hosting) -> Json:
            await controls.set_option(host, host.option(asked.config_id), asked.config_id, asked.value)
            return {"configOptions": self._view().renderer.options(host.outlet.transcript.options)}

        self._control(asked.session_id, request, choose)

    def _set_mode(self, request: Request) -> None:
        asked = params.read(params.SetMode, request.params)
        # Clients of the adapters that we replace send a thinking level as the mode.
        self._control(
            asked.session_id, request, partial(controls.set_category, ("mode", "thought_level"), asked.mode_id)
        )

    def _set_model(self, request: Request) -> None:
        asked = params.read(params.SetModel, request.params)
        self._control(asked.session_id, request, partial(controls.set_category, ("model",), asked.model_id))

    def _control(self, thread_id: str, request: Request, work: Callable[[Hosting], Awaitable[Json]]) -> None:
        session, view = self._session(thread_id)
        session.post(Control(view, request, work))
