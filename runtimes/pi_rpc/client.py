"""pi's RPC: commands and their responses, and the stream of records between them."""

import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from types import GenericAlias
from typing import Any, TypeVar

import trio

from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import BadFrame, Json, Oversized, decode, encode, without_noise
from acptree.protocol.jsonrpc.pending import PendingCalls
from acptree.protocol.structure import lenient
from acptree.protocol.transport.lines import Outbox, Transport
from acptree.protocol.transport.tokens import InBatches, JoinedTokens
from acptree.runtimes.interface.failures import within
from acptree.runtimes.pi_rpc.records import State

log = logging.getLogger(__name__)

T = TypeVar("T")

_DELTA = b',"delta":"'
_END = b'"}}'
_OUR_ID = re.compile(r"[0-9]{1,18}")
_RESPONSE_START = re.compile(rb'\{"id":"([0-9]+)","type":"response"')


class Refused(Failure):
    """The engine answered a command with `success: false`."""

    def __init__(self, reason: str) -> None:
        super().__init__("rpcFailed", reason)


def rows(data: Json, key: str) -> list[Json]:
    listed = data.get(key)
    return [row for row in listed if isinstance(row, dict)] if isinstance(listed, list) else []


def around_text(frame: bytes) -> tuple[bytes, bytes] | None:
    """Return what precedes and what follows a token in its record."""
    start = frame.rfind(_DELTA) if frame.startswith(b'{"type":"message_update"') else -1
    return (frame[: start + len(_DELTA)], _END) if start > 0 else None


class PiClient:
    def __init__(self, transport: Transport, title: str, time_limit: float) -> None:
        self.outbox = Outbox(transport)
        self.stray = b""  # the last line that was not a record
        self._transport = JoinedTokens(InBatches(transport, around_text), around_text)
        self.title = title
        self._time_limit = time_limit
        self._calls = PendingCalls()
        self._has_records = False

    def send(self, record: Json) -> None:
        self.outbox.put(encode(record))

    async def request(self, command: str, **fields: Any) -> Json:
        """Send a control request, and return its data.

        Raises Refused, a Failure if it takes too long, or Disconnected.
        """
        what = f"{self.title}'s answer to {command}"
        data: Json = await within(self._time_limit, what, lambda: self.work(command, None, **fields))
        return data

    async def state(self) -> State:
        return lenient(State, await self.request("get_state"))

    async def listed(self, kind: type[T], command: str, key: str, **fields: Any) -> tuple[T, ...]:
        """Send a request whose data is one list under `key`, and return those of its members that are a `kind`."""
        members = (await self.request(command, **fields)).get(key)
        many: Any = GenericAlias(tuple, (kind, ...))
        return lenient(many, members) if isinstance(members, list) else ()

    async def work(self, command: str, on_response: Callable[[Json], None] | None, **fields: Any) -> Json:
        """Send a request that has no time limit. `on_response` sees the data in its place among the records."""
        with self._calls.open(on_response) as call:
            self.send({"id": str(call.id), "type": command, **fields})
            data: Json = await call.result()
            return data

    async def read(
        self, on_record: Callable[[Json], Awaitable[None] | None], on_batch: Callable[[], Awaitable[None]]
    ) -> None:
        """Hand over records until the stream ends, or `on_record` raises. A line that is no record is skipped."""
        try:
            while frames := await self._transport.receive():
                for frame in frames:
                    waiting = self._receive(frame, on_record)
                    if waiting:
                        await waiting
                # An answer to a request of ours says nothing of whether the work goes on.
                if self._has_records:
                    self._has_records = False
                    await on_batch()
        finally:
            self._calls.close()

    @asynccontextmanager
    async def last_requests(self) -> AsyncIterator[None]:
        """Take requests again for a block, after `read` has been cancelled. Records are dropped meanwhile."""
        self.outbox = Outbox(self._transport)
        self._calls = PendingCalls()
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self.outbox.run)
            tasks.start_soon(self.read, lambda _: None, trio.lowlevel.checkpoint)
            yield
            tasks.cancel_scope.cancel()

    def _receive(self, frame: bytes, on_record: Callable[[Json], Awaitable[None] | None]) -> Awaitable[None] | None:
        try:
            record = decode(frame)
        except BadFrame as error:
            record = _salvaged(frame, error)
        if not isinstance(record, dict):
            log.info("Skipped a line from %s that is not a record: %.200r", self.title, frame)
            self.stray = frame[:500]
        elif record.get("type") != "response":
            self._has_records = True
            return on_record(record)
        elif _OUR_ID.fullmatch(str(record.get("id"))):
            self._calls.settle(int(record["id"]), _outcome(record))
        return None


def _salvaged(frame: bytes, error: BadFrame) -> Any:
    """Return the record that stands for a line which is not JSON, if any."""
    if isinstance(frame, Oversized):
        response = _RESPONSE_START.match(frame)
        if response:
            return {"type": "response", "id": response[1].decode(), "success": False, "error": str(error)}
        return {"type": "oversized", "reason": str(error), "start": frame.decode(errors="replace")}
    with suppress(BadFrame):
        return decode(without_noise(frame))
    return None


def _outcome(response: Json) -> Json | Refused:
    match response:
        case {"success": True, "data": dict(data)}:
            return data
        case {"success": True}:
            return {}
    return Refused(str(response.get("error")))
