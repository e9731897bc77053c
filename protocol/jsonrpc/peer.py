"""The JSON-RPC peer: either end of a connection, over any transport."""

import logging
import re
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import attrs
import trio

from acptree.protocol.jsonrpc import errors
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.protocol.jsonrpc.framing import MAX_MESSAGE_BYTES, BadFrame, Json, Oversized, decode, encode, without_noise
from acptree.protocol.jsonrpc.pending import PendingCalls
from acptree.protocol.transport.lines import Outbox, Transport

log = logging.getLogger(__name__)


def leading_id(start: bytes) -> tuple[int | str | None, bool]:
    """The id of a message that cannot be parsed, if nothing nested precedes it, and whether that is a response."""
    request_id = None
    found = re.match(rb'\s*\{[^{\[]*?"id"\s*:\s*(-?\d{1,18}|"[\w.:-]*")\s*,', start)
    if found:
        with suppress(BadFrame):
            request_id = decode(found[1])
    return request_id, re.match(rb'\s*\{[^{\[]*"(result|error)"', start) is not None


@attrs.frozen
class Quirks:
    """How one kind of peer departs from plain JSON-RPC 2.0."""

    versioned: bool = True  # messages carry "jsonrpc": "2.0"
    ascii_only: bool = False
    answers_garbage: bool = True  # False logs and skips it, as suits a child's stray output
    withdraws: bool = True  # a request that we stop waiting for is followed by $/cancel_request


SERVER = Quirks()
CLIENT = Quirks(answers_garbage=False)


class Request:
    """A request from the other side. The first `respond` or `fail` is its one response; later ones do nothing."""

    def __init__(self, peer: "Peer", request_id: object, method: str, params: Any) -> None:
        self.id = request_id
        self.method = method
        self.params = params
        self.answered = False
        self.withdrawn = False
        # Called when the other side withdraws the request. Unset, the withdrawal is ignored.
        self.on_cancel: Callable[[], None] | None = None
        self._peer = peer

    def respond(self, result: Any) -> None:
        self._answer("result", result)

    def fail(self, error: BaseException) -> None:
        if not isinstance(error, RpcError | OSError):
            log.error("%s failed", self.method, exc_info=error)
        self._answer("error", (error if isinstance(error, RpcError) else errors.as_failure(error)).to_json())

    def answer_with(self, work: Callable[[], Awaitable[Any]], *, withdrawable: bool = False) -> None:
        """Run `work` in a task of its own, and answer with what it returns or raises."""
        scope = trio.CancelScope()
        if withdrawable:
            self.on_cancel = scope.cancel

        async def run() -> None:
            with scope:
                self.respond(await work())
            self.fail(RpcError(errors.REQUEST_CANCELLED, "The request was cancelled."))

        self.handle_with(run)

    def handle_with(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` in a task of its own. It sees to the answer itself, unless it raises."""

        async def run() -> None:
            try:
                await work()
            except Exception as error:
                self.fail(error)

        self._peer.beside(run)

    def _answer(self, key: str, value: Any) -> None:
        if not self.answered:
            self.answered = True
            self._peer.unanswered.pop(self.id, None)
            self._peer.send({"id": self.id, key: value})


class Handler(Protocol):
    """Called by the reader, in wire order, so neither may block. What they raise costs only that message."""

    def on_request(self, request: Request) -> None: ...

    def on_notification(self, method: str, params: Any) -> None: ...


class Peer:
    def __init__(self, transport: Transport, handler: Handler, quirks: Quirks = SERVER) -> None:
        self.outbox = Outbox(transport)
        self.unanswered: dict[object, Request] = {}
        # Awaited after each batch of messages, so that whoever consumes them can slow the reader down.
        self.pace: Callable[[], Awaitable[None]] | None = None
        self.ended = trio.Event()
        self._transport = transport
        self._handler = handler
        self._quirks = quirks
        self._envelope: Json = {"jsonrpc": "2.0"} if quirks.versioned else {}
        self._calls = PendingCalls()
        self._tasks: trio.Nursery | None = None
        self._not_begun: deque[Callable[[], Awaitable[None]]] = deque()

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Read and write until cancelled. `ended` is set once the input ends or the output breaks.

        Writing goes on after the end of input, so that the owner can still answer what is open.
        """
        async with trio.open_nursery() as self._tasks:
            try:
                self._tasks.start_soon(self._read)
                task_status.started()
                await self.outbox.run()
                self.ended.set()
                await trio.sleep_forever()
            finally:
                self._tasks = None
                self._calls.close()
                self.ended.set()

    def beside(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` for as long as this peer runs, and so not at all if it has stopped.

        Works begin in the order in which they were given, although Trio starts its tasks in any order.
        """
        if self._tasks:
            self._not_begun.append(work)
            self._tasks.start_soon(self._begin_oldest)

    async def _begin_oldest(self) -> None:
        await self._not_begun.popleft()()

    def send(self, message: Json) -> None:
        self.outbox.put(encode(self._envelope | message, ascii_only=self._quirks.ascii_only))

    def notify(self, method: str, params: Json) -> None:
        self.send({"method": method, "params": params})

    async def request(self, method: str, params: Any, on_response: Callable[[Any], None] | None = None) -> Any:
        """The result of a request. Raises RpcError with the other side's error, or Disconnected."""
        with self._calls.open(on_response) as call:
            self.send({"id": call.id, "method": method, "params": params})
            try:
                return await call.result()
            finally:
                if not call.done.is_set() and self._quirks.withdraws:
                    self.notify("$/cancel_request", {"requestId": call.id})

    async def forward(self, request: Request) -> None:
        """Have the other side answer a request that came over another connection, and decide on its withdrawal.

        The reader passes a result on, so that keeps its place among the messages. Raises as `request` does.
        """
        with self._calls.open(request.respond) as call:
            self.send({"id": call.id, "method": request.method, "params": request.params})
            request.on_cancel = partial(self.notify, "$/cancel_request", {"requestId": call.id})
            if request.withdrawn:
                request.on_cancel()
            await call.result()

    async def _read(self) -> None:
        while frames := await self._transport.receive():
            for frame in frames:
                self._receive(frame)
            # A client that asks and never reads would otherwise grow the outbox without end.
            await self.outbox.room(2 * MAX_MESSAGE_BYTES)
            if self.pace:
                await self.pace()
        self._calls.close()
        self.ended.set()

    def _receive(self, frame: bytes) -> None:
        try:
            message = decode(frame)
        except BadFrame as error:
            is_forgiven = not (self._quirks.answers_garbage or isinstance(frame, Oversized))
            found = without_noise(frame) if is_forgiven else frame
            if found is frame:
                self._refuse_frame(frame, error)
            else:
                self._receive(found)
            return
        if not isinstance(message, dict):
            self._refuse(None, errors.INVALID_REQUEST, "A message must be one JSON object; batches are not supported.")
            return
        request_id = message.get("id")
        method = message.get("method")
        if "method" not in message and ("result" in message or "error" in message):
            failed = message.get("error") is not None
            outcome = RpcError.from_json(message["error"]) if failed else message.get("result")
            if not self._calls.settle(request_id, outcome):
                log.debug("A response that nothing waits for: %.200r", frame)
        elif request_id is not None and type(request_id) not in (int, str):
            self._refuse(None, errors.INVALID_REQUEST, "A request's id must be a string or an integer.")
        elif not isinstance(method, str) or (self._quirks.versioned and message.get("jsonrpc") != "2.0"):
            self._refuse(request_id, errors.INVALID_REQUEST, 'A request needs "jsonrpc": "2.0" and a "method".')
        elif "id" in message:
            self.dispatch(Request(self, request_id, method, message.get("params")))
        else:
            self._on_notification(method, message.get("params"))

    def dispatch(self, request: Request) -> None:
        """Give a request to the handler, which may also do this for one that it has put off."""
        self.unanswered[request.id] = request
        try:
            self._handler.on_request(request)
        except Exception as error:
            request.fail(error)

    def _on_notification(self, method: str, params: Any) -> None:
        try:
            match method, params:
                case "$/cancel_request", {"requestId": int(request_id) | str(request_id)}:
                    request = self.unanswered.get(request_id)
                    if request:
                        request.withdrawn = True
                        if request.on_cancel:
                            request.on_cancel()
                case _:
                    self._handler.on_notification(method, params)
        except RpcError as error:
            log.warning("Ignored a %s notification: %s", method, error)
        except Exception:
            log.exception("Failed on a %s notification", method)

    def _refuse_frame(self, frame: bytes, error: BadFrame) -> None:
        # Whoever waits for this message, on either side, should hear that it failed.
        request_id, is_response = leading_id(frame[:512])
        refusal = RpcError(errors.INVALID_REQUEST, f"Refused: {error}.")
        if is_response and self._calls.settle(request_id, refusal):
            return
        if isinstance(frame, Oversized):
            # The id of a response is one of ours, and may also be that of a request of theirs.
            self._refuse(None if is_response else request_id, refusal.code, refusal.message)
        else:
            self._refuse(None, errors.PARSE_ERROR, f"Parse error: {error}.")

    def _refuse(self, request_id: object, code: int, message: str) -> None:
        if self._quirks.answers_garbage:
            self.send({"id": request_id, "error": {"code": code, "message": message}})
        else:
            log.info("Skipped a line: %s", message)
