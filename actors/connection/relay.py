"""What an editor sends that passes through unread to an engine that speaks ACP itself."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from acptree.actors.session.messages import Reach, Reply
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.peer import Peer, Request
from acptree.runtimes.interface.session import Channel

if TYPE_CHECKING:
    from acptree.actors.session.actor import Session

V1_NAMES = {"auth/login": "authenticate", "auth/logout": "logout"}


class Relay:
    """A message goes to the process of the open thread that it names, or else to the sessionless process."""

    def __init__(
        self,
        peer: Peer,
        sessionless: Channel,
        find: Callable[[str], Session | None],
        controls: Callable[[Session], bool],
    ) -> None:
        self._peer = peer
        self.sessionless = sessionless
        self._find = find
        self._controls = controls

    def request(self, request: Request) -> None:
        def send(channel: Channel) -> None:
            method = V1_NAMES.get(request.method, request.method)
            request.answer_with(partial(channel.request, method, request.params), withdrawable=True)

        self._route(request.params, Reply(send, request.fail))

    def notify(self, method: str, params: Any) -> None:
        async def send(channel: Channel) -> None:
            channel.notify(method, params)

        # It takes a task as a request does, so that it overtakes none.
        self._route(params, Reply(lambda channel: self._peer.beside(partial(send, channel)), lambda _: None))

    def _route(self, params: Any, reply: Reply[Channel]) -> None:
        thread_id = params.get("sessionId") if isinstance(params, dict) else None
        session = self._find(thread_id) if isinstance(thread_id, str) else None
        if session is None:
            reply.done(self.sessionless)
        elif self._controls(session):
            session.post(Reach(reply))
        else:
            raise Failure("threadLocked", f"Another editor controls thread {thread_id}. Load it to take it back.")
