"""The connection actor: it greets one editor, and hands each of its requests to whatever serves that method."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import trio

from acptree.actors.connection.editor import Editor, Method
from acptree.actors.connection.relay import Relay
from acptree.actors.connection.subscription import Subscription
from acptree.actors.connection.thread_methods import ThreadMethods
from acptree.actors.connection.turn_methods import TurnMethods
from acptree.actors.session.registry import Registry
from acptree.protocol.acp import initialize, requests
from acptree.protocol.acp.initialize import ClientCapabilities
from acptree.protocol.jsonrpc.errors import (
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    RpcError,
    invalid_params,
)
from acptree.protocol.jsonrpc.framing import Json, besides
from acptree.protocol.jsonrpc.peer import Peer, Request
from acptree.protocol.transport.lines import Transport
from acptree.runtimes.interface.runtime import Lobby
from acptree.runtimes.interface.session import Client
from acptree.supervision.actor import Actor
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
        self._editor: Editor | None = None
        self._in_use = False
        self._methods: dict[str, Method] = {}

    async def run(self, actor: Actor) -> None:
        """Serve until stopped. `peer.ended` tells the owner that the editor has gone."""
        self._actor = actor
        actor.facts = self._facts
        async with trio.open_nursery() as nursery:
            writing = trio.CancelScope(shield=True)
            nursery.start_soon(self._run_peer, writing)
            try:
                await trio.sleep_forever()
            finally:
                for session, subscription in self._subscriptions():
                    session.detach(subscription)
                with actor.stopping():
                    await self.peer.outbox.room(0)
                writing.cancel()

    def _facts(self) -> dict[str, str]:
        return {"editor": self._editor.client.name, "acp": str(self._editor.client.version)} if self._editor else {}

    def _subscriptions(self) -> list[tuple[Session, Subscription]]:
        return list(self._editor.subscriptions.items()) if self._editor else []

    def own_threads(self) -> list[Session]:
        """The open threads that this editor has, and nobody else."""
        return [
            session
            for session, subscription in self._subscriptions()
            if subscription in session.thread.subscribers and len(session.thread.subscribers) == 1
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
        if self._editor is None:
            raise RpcError(INVALID_REQUEST, "Send initialize first.")
        self._in_use = True
        version = self._editor.client.version
        serve = self._methods.get(request.method, self._relay and self._relay.request)
        if not serve or ONLY_IN.get(request.method, version) != version:
            raise RpcError(METHOD_NOT_FOUND, f"There is no method {request.method!r:.200}.")
        match request.params:
            case {"sessionId": str(named)} if request.method != "session/cancel" and self._editor.shows_subagent(named):
                raise invalid_params(f"{named} is a subagent, which can only be watched or cancelled.")
        serve(request)

    def _greet(self, request: Request, client: ClientCapabilities, greeting: Json, lobby: Lobby | None = None) -> None:
        editor = self._editor = Editor(self.peer, client, greeting["authMethods"], self._sessions)
        self._relay = Relay(lobby, self._sessions.find, editor.controls) if lobby else None
        self._turns, features = TurnMethods(editor, self._sessions, self._features), self._features
        self._methods = {
            **ThreadMethods(editor, self._sessions, features, self._relay).offered(),
            **self._turns.offered(),
            **({} if lobby else {"authenticate": self._authenticate, "auth/status": self._auth_status}),
            **({"auth/login": self._authenticate, "auth/logout": self._logout} if features.login else {}),
        }
        self._actor.touch()
        request.respond(greeting)

    async def _greet_agent(
        self, request: Request, client: ClientCapabilities, start: Callable[[Actor, Client], Lobby]
    ) -> None:
        """Our features are those of the agent, which it tells only to a client whose own it knows."""
        try:
            await self._actor.stop_children()  # the lobby of an earlier `initialize`
            lobby = start(self._actor, Subscription(self.peer, client, []))
            self._features, greeting = await lobby.greet(client)
            self._greet(request, client, greeting, lobby)
        finally:
            early, self._early = self._early or [], None
            for each in early:
                self.peer.dispatch(each)

    def on_notification(self, method: str, raw: Any) -> None:
        if method == "session/cancel" and self._editor:
            self._turns.cancel(raw)
        elif self._relay:
            self._relay.notify(method, raw)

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
