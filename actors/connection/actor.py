"""The connection actor: it greets one editor or terminal, and hands each request to whatever serves that method."""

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
from acptree.actors.session.registry import OpenThreads, Registry
from acptree.protocol.acp import initialize, requests, terminals
from acptree.protocol.acp.initialize import ClientCapabilities, Features
from acptree.protocol.identity import NAME, VERSION
from acptree.protocol.jsonrpc.errors import (
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    Failure,
    RpcError,
    invalid_params,
)
from acptree.protocol.jsonrpc.framing import Json, besides
from acptree.protocol.jsonrpc.peer import Handler, Peer, Request
from acptree.protocol.questions import Approval
from acptree.protocol.transport.lines import Transport
from acptree.runtimes.interface.delegation import is_a_caller
from acptree.runtimes.interface.runtime import Sessionless
from acptree.runtimes.interface.session import Client
from acptree.supervision.actor import Actor
from acptree.supervision.policy import Policy, Restart

if TYPE_CHECKING:
    from acptree.actors.session.actor import Session

# An editor that has stopped talking gets a moment to read our last answers.
POLICY = Policy(restart=Restart.NEVER, stop_seconds=0.5)

ONLY_IN = {"authenticate": 1, "session/load": 1, "session/set_mode": 1, "session/set_model": 1}
ONLY_IN |= {"auth/login": 2, "auth/logout": 2, "terminal/cancel": 2}
# A guest can reach the threads of several engines, and sends them only text.
GUEST_FEATURES = Features("acptree", images=False, delete=False, lists=False, own=False)


class Connection:
    """One ACP client. If it is given only `OpenThreads` and no `Registry`, it opens none, and is a guest in those."""

    def __init__(
        self,
        transport: Transport,
        sessions: OpenThreads,
        *,
        local: bool = False,
        only_looks: str | None = None,
        delegates: Callable[[], Handler] | None = None,
    ) -> None:
        """Only a `local` editor has the same files as we do. `only_looks` is why the client may change nothing.

        `delegates` returns what serves a client that is an `acptree mcp`.
        """
        self._delegates = delegates
        self.peer = Peer(transport, self)
        self._local = local
        self._only_looks = only_looks
        self._sessions = sessions
        self._registry = sessions if isinstance(sessions, Registry) else None
        self._features = self._registry.runtime.features if self._registry else GUEST_FEATURES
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
        if self._editor is None:
            return {}
        return {"editor": self._editor.client.name, "acp": str(self._editor.client.version)}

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
        elif request.method == "initialize":
            self._initialize(request)
        elif request.method == terminals.LIST and self._registry is None:
            # A session that still waits for its claim may never get the thread.
            sessions = self._sessions.open_ones()
            threads = (each.thread for each in sessions if each.thread.id and each.thread.is_claimed)
            request.respond([each.summary() | each.for_commands() for each in threads])
        elif request.method == terminals.DELEGATES and self._delegates:
            self._delegates().on_request(request)
        elif self._only_looks and request.method != terminals.QUESTIONS:
            raise Failure("refused", self._only_looks)
        else:
            self._serve(request)

    def _serve(self, request: Request) -> None:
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

    def on_notification(self, method: str, raw: Any) -> None:
        if method == terminals.DELEGATES and self._delegates:
            self._delegates().on_notification(method, raw)
        if self._only_looks:
            return
        if method == "session/cancel" and self._editor:
            self._turns.cancel(raw)
        elif self._relay:
            self._relay.notify(method, raw)

    # Greeting

    @property
    def _is_durable(self) -> bool:
        return self._registry is not None and self._registry.config.durable

    def _initialize(self, request: Request) -> None:
        if self._in_use:
            raise RpcError(INVALID_REQUEST, "This connection is already initialized and in use.")
        client = initialize.read_client(request.params)
        client = client._replace(files=client.files and self._local)
        if self._is_durable:
            # A command in the editor's terminal would die with it. Files that are ours too can come from the disk.
            withheld = ("terminal",) if self._local else ("terminal", "fs")
            client = client._replace(offers=besides(dict(client.offers), *withheld))
        approval = terminals.approval_in(request.params)
        if approval or self._registry is None:
            self._greet_terminal(request, client, approval or Approval.ASK)
        elif self._registry.runtime.start_sessionless:
            self._early = []
            request.handle_with(partial(self._greet_agent, request, client, self._registry.runtime.start_sessionless))
        else:
            self._greet_editor(request, client, initialize.greeting(client, self._features))

    def _greet_terminal(self, request: Request, client: ClientCapabilities, approval: Approval) -> None:
        """A terminal needs nothing that only another agent could tell, so no process is started to greet it."""
        from acptree.actors.connection.terminal_methods import TerminalMethods  # An editor's start must not wait.
        from acptree.actors.connection.terminal_subscription import TerminalSubscription

        subscribe = partial(TerminalSubscription, self.peer, client, self._sessions.config, approval)
        editor = Editor(client, subscribe, self._sessions, is_terminal=True)
        self._greet(request, editor, initialize.greeting(client, self._features))
        self._methods |= TerminalMethods(editor, self._sessions, self._features).offered()

    async def _greet_agent(
        self, request: Request, client: ClientCapabilities, start: Callable[[Actor, Client], Sessionless]
    ) -> None:
        """Our features are those of the agent, which it tells only to a client whose own it knows."""
        try:
            await self._actor.stop_children()  # the sessionless process of an earlier `initialize`
            sessionless = start(self._actor, Subscription(self.peer, client, []))
            self._features, greeting = await sessionless.greet(client)
            config = self._sessions.config
            if config and config.permission and is_a_caller(client.offers):
                # Its threads have our permission modes, which a delegate's caller knows by our name.
                greeting["agentInfo"] = {"name": NAME, "version": VERSION}
            self._greet_editor(request, client, greeting, sessionless)
        finally:
            early = self._early or []
            self._early = None
            for each in early:
                self.peer.dispatch(each)

    def _greet_editor(
        self, request: Request, client: ClientCapabilities, greeting: Json, sessionless: Sessionless | None = None
    ) -> None:
        def subscribe(session: Session) -> Subscription:
            return Subscription(self.peer, client, greeting["authMethods"], session.thread.id, self._sessions.config)

        self._greet(request, Editor(client, subscribe, self._sessions), greeting, sessionless)

    def _greet(self, request: Request, editor: Editor, greeting: Json, sessionless: Sessionless | None = None) -> None:
        self._editor = editor
        self._relay = Relay(self.peer, sessionless, self._sessions.find, editor.controls) if sessionless else None
        self._turns = TurnMethods(editor, self._sessions, self._features)
        self._methods = self._turns.offered()
        if self._registry:
            self._methods |= ThreadMethods(editor, self._registry, self._features, self._relay).offered()
        if self._registry and not sessionless:
            self._methods["authenticate"] = self._authenticate
            self._methods["auth/status"] = partial(self._auth_status, self._registry)
        if self._features.login:
            self._methods["auth/login"] = self._authenticate
            self._methods["auth/logout"] = self._logout
        if self._is_durable and editor.v1:
            # Zed closes threads that look idle if it may, as one does that it has loaded in mid-turn.
            greeting["agentCapabilities"]["sessionCapabilities"].pop("close", None)
        self._actor.touch()
        request.respond(greeting)

    # Signing in happens in a terminal or in the engine's own app, so these have nothing to do.

    def _authenticate(self, request: Request) -> None:
        method = requests.read(requests.Authenticate, request.params).method_id
        login = self._features.login
        if login is None or method != login.id:
            raise invalid_params(f"There is no sign-in method {method!r:.200}.")
        request.respond({})

    def _logout(self, request: Request) -> None:
        request.respond({})

    def _auth_status(self, registry: Registry, request: Request) -> None:
        async def status() -> Json:
            return {"state": (await registry.runtime.auth_state()).value}

        request.answer_with(status, withdrawable=True)
