"""The connection actor: one editor. It checks each request and hands it to the session that it concerns."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import trio

from acptree.actors.connection import folders, steering
from acptree.actors.connection.relay import Relay
from acptree.actors.connection.subscription import Subscription
from acptree.actors.session.messages import Attach, Cancel, Past, Prompt, Reply, SetOption, SetTitle, Withdraw
from acptree.actors.session.registry import Registry
from acptree.actors.session.snapshot import Snapshot
from acptree.protocol.acp import initialize, render, requests
from acptree.protocol.acp.initialize import ClientCapabilities
from acptree.protocol.events import Options
from acptree.protocol.jsonrpc.errors import (
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    NOT_FOUND,
    Failure,
    RpcError,
    invalid_params,
)
from acptree.protocol.jsonrpc.framing import Json, besides
from acptree.protocol.jsonrpc.peer import Peer, Request
from acptree.protocol.transport.lines import Transport
from acptree.runtimes.interface import Client, Lobby, Original, Workspace
from acptree.runtimes.storage.folders import keep_folders, with_folders
from acptree.supervision.actor import Actor
from acptree.supervision.blocking import off_loop
from acptree.supervision.policy import Policy, Restart

if TYPE_CHECKING:
    from acptree.actors.session.actor import Session

# An editor that has stopped talking gets a moment to read our last answers.
POLICY = Policy(restart=Restart.NEVER, stop_seconds=0.5)

ONLY_IN = {"authenticate": 1, "session/load": 1, "session/set_mode": 1, "session/set_model": 1}
ONLY_IN |= {"auth/login": 2, "auth/logout": 2, "terminal/cancel": 2}


class Connection:
    def __init__(self, transport: Transport, sessions: Registry, *, local: bool = False) -> None:
        """Only an editor that is known to be `local` has the same files as we do."""
        self._local = local
        self.peer = Peer(transport, self)
        self._sessions = sessions
        self._features = sessions.runtime.features
        self._relay: Relay | None = None
        self._early: list[Request] | None = None  # those that came while another agent was being greeted
        self._client: ClientCapabilities | None = None
        self._in_use = False
        self._closed_threads: set[str] = set()
        self._subscriptions: WeakKeyDictionary[Session, Subscription] = WeakKeyDictionary()
        self._methods: dict[str, Callable[[Request], None]] = {}

    def _offered(self) -> dict[str, Callable[[Request], None]]:
        features, sign_in = self._features, {"auth/login": self._authenticate, "auth/logout": self._logout}
        own = {"authenticate": self._authenticate, "auth/status": self._auth_status, steering.METHOD: self._prompt}
        return {
            **({} if self._relay else own),
            "session/new": self._new,
            "session/load": self._load,
            "session/resume": self._load,
            "session/list": self._list,
            "session/close": self._close,
            "session/prompt": self._prompt,
            "session/cancel": self._cancel_as_request,
            "session/set_config_option": self._set_option,
            "session/set_mode": self._set_mode,
            "session/set_model": self._set_model,
            "terminal/cancel": self._cancel_job,
            **({"session/delete": self._delete} if features.delete else {}),
            **({"session/fork": self._fork} if features.fork else {}),
            **({"session/set_title": self._set_title} if features.set_title else {}),
            **(sign_in if features.login else {}),
        }

    async def run(self, actor: Actor) -> None:
        """Serve until stopped. `peer.ended` tells the owner that the editor has gone."""
        self._actor = actor
        actor.facts = lambda: {"editor": self._client.name, "acp": str(self._client.version)} if self._client else {}
        async with trio.open_nursery() as nursery:
            writing = trio.CancelScope(shield=True)
            nursery.start_soon(self._run_peer, writing)
            try:
                await trio.sleep_forever()
            finally:
                for session, subscription in list(self._subscriptions.items()):
                    session.detach(subscription)
                with actor.stopping():
                    await self.peer.outbox.room(0)
                writing.cancel()

    def own_threads(self) -> list[Session]:
        """The open threads that this editor has, and nobody else."""
        return [
            session
            for session, subscription in self._subscriptions.items()
            if subscription in session.subscribers and len(session.subscribers) == 1
        ]

    async def _run_peer(self, scope: trio.CancelScope) -> None:
        with scope:
            await self.peer.run()

    def on_request(self, request: Request) -> None:
        if self._early is not None:
            self._early.append(request)
            return
        if request.method == "initialize":
            if self._in_use:
                raise RpcError(INVALID_REQUEST, "This connection is already initialized and in use.")
            client = initialize.read_client(request.params)
            client = client._replace(files=client.files and self._local)
            if self._sessions.durable:
                # A command in the editor's terminal would die with it. Files that are ours too can come from the disk.
                kept = besides(dict(client.offers), "terminal", *(() if self._local else ("fs",)))
                client = client._replace(offers=kept)
            if lobby := self._sessions.runtime.lobby:
                self._early = []
                request.handle_with(partial(self._greet_agent, request, client, lobby))
            else:
                self._greet(request, client, initialize.greeting(client, self._features))
            return
        if self._client is None:
            raise RpcError(INVALID_REQUEST, "Send initialize first.")
        self._in_use = True
        version = self._client.version
        serve = self._methods.get(request.method, self._relay and self._relay.request)
        if not serve or ONLY_IN.get(request.method, version) != version:
            raise RpcError(METHOD_NOT_FOUND, f"There is no method {request.method!r:.200}.")
        match request.params:
            case {"sessionId": str(named)} if request.method != "session/cancel" and self._is_subagent(named):
                raise invalid_params(f"{named} is a subagent, which can only be watched or cancelled.")
        serve(request)

    def _is_subagent(self, named: str) -> bool:
        return any(named in subscription.subagents for subscription in self._subscriptions.values())

    def _greet(self, request: Request, client: ClientCapabilities, greeting: Json) -> None:
        self._client, self._methods, self._auth_methods = client, self._offered(), greeting["authMethods"]
        self._actor.touch()
        request.respond(greeting)

    async def _greet_agent(
        self, request: Request, client: ClientCapabilities, start: Callable[[Actor, Client], Lobby]
    ) -> None:
        """Our features are those of the agent, which it tells only to a client whose own it knows."""
        try:
            await self._actor.stop_children()  # the lobby of an earlier `initialize`
            lobby = start(self._actor, Subscription(self.peer, client, []))
            self._relay = Relay(
                lobby, self._sessions.find, lambda session: session.subscribers.obeys(self._subscription(session))
            )
            self._features, greeting = await lobby.greet(client)
            self._greet(request, client, greeting)
        finally:
            early, self._early = self._early or [], None
            for each in early:
                self.peer.dispatch(each)

    def on_notification(self, method: str, raw: Any) -> None:
        if method == "session/cancel" and self._client:
            self._cancel(raw)
        elif self._relay and self._client:
            self._relay.notify(method, raw)

    @property
    def _v1(self) -> bool:
        return self._client is not None and self._client.version == 1

    def _subscription(self, session: Session) -> Subscription:
        """This editor's view of a thread that it has named, whether or not the session shows anything in it yet."""
        assert self._client is not None
        if session not in self._subscriptions:
            self._subscriptions[session] = Subscription(self.peer, self._client, self._auth_methods, session.thread_id)
        self._subscriptions[session].heard_from()
        return self._subscriptions[session]

    def _session(self, thread_id: str) -> Session:
        """The session of a thread that a request names. A stored one is restored for this editor."""
        if thread_id in self._closed_threads:
            message = f"Thread {thread_id} was closed. Load or resume it first."
            raise Failure("sessionClosed", message, code=NOT_FOUND, sessionId=thread_id)
        if not (session := self._sessions.find(thread_id)):
            session = self._sessions.reopen(thread_id, None)
            session.post(Attach(self._subscription(session), Past.THIS_TURN))
        return session

    def _attach(self, session: Session, request: Request, past: Past, workspace: Workspace) -> None:
        subscription, replayed = self._subscription(session), past is Past.EVERYTHING

        def respond(opened: tuple[str, Snapshot]) -> None:
            subscription.opened(request, *opened, replayed=replayed, extra=workspace.original.extra)
            if not self._relay:
                keep_folders(self._sessions.runtime.name, opened[0], workspace.extra_directories)

        session.post(Attach(subscription, past, self._reply(session, request, respond), workspace))

    def _workspace(self, asked: requests.NewSession, request: Request) -> Workspace:
        if asked.system_prompt and not self._relay:
            asked.system_prompt.check(self._features)
        if not self._v1:
            asked.check_servers(self._features)
        return folders.workspace_of(asked, request.params)

    def _reply(self, session: Session, request: Request, done: Callable[[Any], None]) -> Reply[Any]:
        return Reply(done, partial(self._subscription(session).fail, request))

    # Signing in happens in a terminal or in the engine's own app, so these have nothing to do.

    def _authenticate(self, request: Request) -> None:
        method, login = requests.read(requests.Authenticate, request.params).method_id, self._features.login
        if login is None or method != login.id:
            raise invalid_params(f"There is no sign-in method {method!r:.200}.")
        request.respond({})

    def _logout(self, request: Request) -> None:
        request.respond({})

    def _auth_status(self, request: Request) -> None:
        async def status() -> Json:
            return {"state": (await self._sessions.runtime.auth_state()).value}

        request.answer_with(status, withdrawable=True)

    # Threads

    def _new(self, request: Request) -> None:
        workspace = self._workspace(requests.read(requests.NewSession, request.params), request)
        self._attach(self._sessions.create(workspace), request, Past.NOTHING, workspace)

    def _fork(self, request: Request) -> None:
        asked = requests.read(requests.StoredSession, request.params)
        workspace = self._workspace(asked, request)
        self._attach(
            self._sessions.fork(asked.session_id, workspace, asked.cursor_id), request, Past.NOTHING, workspace
        )

    def _load(self, request: Request) -> None:
        asked = requests.read(requests.StoredSession, request.params)
        workspace = self._workspace(asked, request)
        cursor = None if self._v1 else asked.replay_from
        if cursor and cursor.type != "start":
            raise invalid_params(f'Cannot replay from {cursor.type!r:.100}; only {{"type": "start"}} is known.')
        self._closed_threads.discard(asked.session_id)
        past = Past.EVERYTHING if request.method == "session/load" or cursor else Past.OPEN_CALLS
        self._attach(self._sessions.reopen(asked.session_id, workspace), request, past, workspace)

    def _list(self, request: Request) -> None:
        asked = requests.read(requests.ListSessions, request.params)
        cwd = None if asked.cwd is None else folders.absolute(asked.cwd, "cwd")
        if self._relay and (self._v1 or self._features.lists):
            self._relay.request(request)
            return

        async def page() -> Json:
            threads, cursor = await self._sessions.runtime.threads(cwd, asked.cursor)
            threads = await off_loop(with_folders, self._sessions.runtime.name, threads)
            return render.present(sessions=[render.thread_info(thread) for thread in threads], nextCursor=cursor)

        request.answer_with(page, withdrawable=True)

    def _close(self, request: Request, then: Callable[[str], Awaitable[None]] | None = None) -> None:
        thread_id = requests.read(requests.AboutSession, request.params).session_id
        if session := self._sessions.find(thread_id):
            subscription = self._subscription(session)
            if session.subscribers.obeys(subscription):
                session.actor.cancel("the editor closed it")
            elif then:
                advice = f"Close it there, or run `acptree threads close {thread_id}`."
                raise Failure("threadLocked", f"Thread {thread_id} is open in another editor. {advice}")
            else:
                # An editor that shuts its old tab must not end the work of the one that took the thread over.
                session.detach(subscription)
            self._closed_threads.add(thread_id)

        async def finish() -> Json:
            await self._sessions.settled(thread_id)
            if then:
                await then(thread_id)
            return {}

        request.answer_with(finish)

    def _delete(self, request: Request) -> None:
        async def delete(thread_id: str) -> None:
            await self._sessions.delete(thread_id)
            keep_folders(self._sessions.runtime.name, thread_id, ())
            if self._relay:
                await self._relay.lobby.request(request.method, request.params)

        self._close(request, then=delete)

    def _set_title(self, request: Request) -> None:
        asked = requests.read(requests.SetTitle, request.params)
        title = " ".join(asked.title.split())
        if not title:
            raise invalid_params("The title is empty.")

        def rename() -> None:
            session = self._session(asked.session_id)
            session.post(SetTitle(title, self._reply(session, request, lambda _: request.respond({"title": title}))))

        async def rename_stored() -> None:
            if await self._sessions.rename(asked.session_id, title):
                request.respond({"title": title})
            else:
                self._closed_threads.discard(asked.session_id)
                rename()

        if self._sessions.find(asked.session_id):
            rename()
        elif self._relay:
            self._relay.request(request)
        else:
            request.handle_with(rename_stored)

    # Turns and settings

    def _prompt(self, request: Request) -> None:
        asked = requests.read(requests.SendPrompt, request.params)
        content = requests.read_prompt(asked.prompt, self._features, lenient=self._v1)
        key = None if self._v1 else asked.idempotency_key
        if key is not None and not 1 <= len(key) <= 255:
            raise invalid_params("idempotencyKey must have 1 to 255 characters.")
        if self._sessions.draining:
            raise Failure("draining", "The server is stopping, and takes no new prompts.", delivered=False)
        session = self._session(asked.session_id)
        subscription = self._subscription(session)
        if request.method == steering.METHOD:
            prompt = steering.steering_prompt(request, subscription, content)
        else:
            original, accepted = Original(request.params), partial(subscription.accepted, request)
            finished = partial(subscription.finished, request, original.extra)
            prompt = Prompt(subscription, content, accepted, finished, key, original)
        session.post(prompt)
        request.on_cancel = partial(session.post, Withdraw(prompt))

    def _cancel(self, raw: Any) -> None:
        named = requests.read(requests.AboutSession, raw).session_id
        if session := self._sessions.find(named):
            session.post(Cancel(self._subscription(session)))
            return
        for session, subscription in self._subscriptions.items():
            if named in subscription.subagents:
                session.post(Cancel(subscription, named))

    def _cancel_as_request(self, request: Request) -> None:
        self._cancel(request.params)
        request.respond({})

    def _cancel_job(self, request: Request) -> None:
        asked = requests.read(requests.AboutTerminal, request.params)
        session = self._session(asked.session_id)
        session.cancel_job(self._subscription(session), asked.terminal_id)
        request.respond({})

    def _set_option(self, request: Request) -> None:
        asked = requests.read(requests.SetOption, request.params)
        if asked.type != "id" and not self._v1:
            raise invalid_params(f'Each option here takes a value of the type "id", not {asked.type!r:.100}.')
        session = self._session(asked.session_id)

        def respond(options: Options) -> None:
            request.respond({"configOptions": self._subscription(session).renderer.options(options)})

        session.post(SetOption(asked.value, self._reply(session, request, respond), asked.config_id))

    def _set_mode(self, request: Request) -> None:
        asked = requests.read(requests.SetMode, request.params)
        # Clients of the adapters that we replace send a thinking level as the mode.
        self._set_category(request, asked.session_id, asked.mode_id, "mode", "thought_level")

    def _set_model(self, request: Request) -> None:
        asked = requests.read(requests.SetModel, request.params)
        self._set_category(request, asked.session_id, asked.model_id, "model")

    def _set_category(self, request: Request, thread_id: str, value: str, *categories: str) -> None:
        session = self._session(thread_id)
        session.post(SetOption(value, self._reply(session, request, lambda _: request.respond({})), None, categories))
