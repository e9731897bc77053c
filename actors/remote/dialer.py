"""`acptree connect`: an editor's stdio joined to a server, through as many sockets as it takes."""

import logging
import os
import ssl
from functools import partial

import attrs
import trio

from acptree.actors.remote.passthrough import Passthrough
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.trace.recorder import traced
from acptree.protocol.transport.lines import Lines, Transport
from acptree.protocol.transport.resumable import LINK_HEADER, RESUME_HEADER, Resumable
from acptree.protocol.transport.websocket import Socket, dial, keep_alive, public_form

log = logging.getLogger(__name__)

DIAL_SECONDS = 10
LONGEST_PAUSE = 2.0
# A proxy answers with these while the server behind it is out of reach.
PASSING_STATUSES = (502, 503, 504)


@attrs.frozen
class Remote:
    url: str
    token: str | None = attrs.field(repr=False)
    tls: ssl.SSLContext | None
    patience: float  # seconds for which a dropped link is tried again


class Dialer:
    def __init__(self, remote: Remote, editor: Transport) -> None:
        self._remote = remote
        self._editor = traced(editor, "editor")
        self._id = os.urandom(16).hex()
        self._link = Resumable()
        self._failure = Failure("disconnected", f"{public_form(remote.url)} closed the connection.")
        self._relaying = False
        self._result: Failure | None = None

    async def run(self) -> Failure | None:
        """Join the editor to the server. Returns why the server was lost, or None if the editor left first."""
        async with trio.open_nursery() as self._tasks:
            try:
                await self._stay_connected()
            except Failure as failure:
                self._failure = failure
            self._link.abandon()
            self._start_relay()
        return self._result

    async def _why(self) -> Failure:
        return self._failure

    def _start_relay(self, plain: Socket | None = None) -> None:
        async def relay() -> None:
            server = traced(plain or Lines(self._link, self._link), "server")
            dismiss = plain.connection.aclose if plain else self._link.aclose
            self._result = await Passthrough(self._editor, server).run(dismiss, self._why)
            self._tasks.cancel_scope.cancel()

        if not self._relaying:
            self._relaying = True
            self._tasks.start_soon(relay)

    async def _stay_connected(self) -> None:
        remote = self._remote
        pause = 0.0
        connect = partial(dial, remote.url, remote.token, seconds=DIAL_SECONDS, tls=remote.tls)
        give_up = None
        while not self._link.ended:
            headers = {LINK_HEADER: self._id, **({RESUME_HEADER: "1"} if self._link.ever_connected else {})}
            try:
                async with connect(headers=headers) as socket:
                    if not any(name.lower() == LINK_HEADER.encode() for name, _ in socket.connection.handshake_headers):
                        await self._use_plain(socket)
                    self._start_relay()
                    await self._link.carry(socket.connection)
                give_up = trio.current_time() + remote.patience
                pause = 0.0
                log.info("The link dropped; connecting again")
            except Failure as failure:
                status = failure.data.get("status")
                if status == 410:
                    message = f"{public_form(remote.url)} no longer has this connection: it was restarted, or gave up."
                    raise Failure("disconnected", f"{message} Open the thread again.") from None
                if give_up is None or trio.current_time() >= give_up or status not in (None, *PASSING_STATUSES):
                    raise
                pause = min(LONGEST_PAUSE, 2 * pause or 0.05)
            await trio.sleep(pause or 0.005)

    async def _use_plain(self, socket: Socket) -> None:
        """Any other ACP server, or `acptree serve agent`: the connection lasts as long as its one socket."""
        if self._relaying:
            raise Failure("disconnected", f"Another kind of server now answers at {public_form(self._remote.url)}.")
        self._start_relay(socket)
        await keep_alive(socket.connection)
        await trio.sleep_forever()
