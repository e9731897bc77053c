"""An editor that has been greeted, and the threads that it has named."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from acptree.actors.connection.subscription import Subscription
from acptree.actors.session.messages import Attach, Past, Reply
from acptree.actors.session.registry import Registry
from acptree.protocol.acp.initialize import ClientCapabilities
from acptree.protocol.jsonrpc.errors import (
    NOT_FOUND,
    Failure,
)
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.peer import Peer, Request

if TYPE_CHECKING:
    from acptree.actors.session.actor import Session

Method = Callable[[Request], None]


class Editor:
    def __init__(self, peer: Peer, client: ClientCapabilities, auth_methods: list[Json], sessions: Registry) -> None:
        self.client, self.v1 = client, client.version == 1
        self.closed: set[str] = set()
        self.subscriptions: WeakKeyDictionary[Session, Subscription] = WeakKeyDictionary()
        self._peer, self._auth_methods, self._sessions = peer, auth_methods, sessions

    def subscription(self, session: Session) -> Subscription:
        """Its view of a thread, whether or not the session shows anything in it yet."""
        if session not in self.subscriptions:
            self.subscriptions[session] = Subscription(self._peer, self.client, self._auth_methods, session.thread.id)
        self.subscriptions[session].heard_from()
        return self.subscriptions[session]

    def session(self, thread_id: str) -> Session:
        """The session of a thread that a request names. A stored one is restored for this editor."""
        if thread_id in self.closed:
            message = f"Thread {thread_id} was closed. Load or resume it first."
            raise Failure("sessionClosed", message, code=NOT_FOUND, sessionId=thread_id)
        if not (session := self._sessions.find(thread_id)):
            session = self._sessions.reopen(thread_id, None)
            session.post(Attach(self.subscription(session), Past.THIS_TURN))
        return session

    def reply(self, session: Session, request: Request, done: Callable[[Any], None]) -> Reply[Any]:
        return Reply(done, partial(self.subscription(session).fail, request))

    def controls(self, session: Session) -> bool:
        return session.thread.subscribers.obeys(self.subscription(session))

    def shows_subagent(self, named: str) -> bool:
        return any(named in subscription.subagents for subscription in self.subscriptions.values())
