"""An editor that has been greeted, and the threads that it has named."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from acptree.actors.connection.subscription import Subscription
from acptree.actors.session.messages import Attach, Past, Reply
from acptree.actors.session.registry import OpenThreads
from acptree.protocol.acp.initialize import ClientCapabilities
from acptree.protocol.jsonrpc.errors import (
    NOT_FOUND,
    Failure,
)
from acptree.protocol.jsonrpc.peer import Request

if TYPE_CHECKING:
    from acptree.actors.session.actor import Session

Method = Callable[[Request], None]


class Editor:
    """A client that has been greeted. A terminal is one too, and only its view of each thread differs."""

    def __init__(
        self,
        client: ClientCapabilities,
        subscribe: Callable[[Session], Subscription],
        sessions: OpenThreads,
        *,
        is_terminal: bool = False,
    ) -> None:
        self.client = client
        self.v1 = client.version == 1
        self.is_terminal = is_terminal
        self.closed: set[str] = set()
        self.subscriptions: WeakKeyDictionary[Session, Subscription] = WeakKeyDictionary()
        self._subscribe = subscribe
        self._sessions = sessions

    def subscription(self, session: Session) -> Subscription:
        """The editor's view of a thread, whether or not the session shows anything in it yet."""
        if session not in self.subscriptions:
            self.subscriptions[session] = self._subscribe(session)
        self.subscriptions[session].heard_from()
        return self.subscriptions[session]

    def session(self, thread_id: str) -> Session:
        """The session of a thread that a request names. A stored one is restored for this editor."""
        if thread_id in self.closed:
            message = f"Thread {thread_id} was closed. Load or resume it first."
            raise Failure("sessionClosed", message, code=NOT_FOUND, sessionId=thread_id)
        session = self._sessions.find(thread_id)
        if session is None:
            session = self._sessions.reopen(thread_id, None)
            session.post(Attach(self.subscription(session), Past.THIS_TURN))
        return session

    def reply(self, session: Session, request: Request, done: Callable[[Any], None]) -> Reply[Any]:
        return Reply(done, partial(self.subscription(session).fail, request))

    def controls(self, session: Session) -> bool:
        return session.thread.subscribers.obeys(self.subscription(session))

    def shows_subagent(self, named: str) -> bool:
        return any(named in subscription.subagents for subscription in self.subscriptions.values())
