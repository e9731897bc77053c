"""Passing ACP on unchanged between an editor and an agent that is not ours, or not here."""

import logging
from collections.abc import Awaitable, Callable

import trio

from acptree.protocol.jsonrpc import errors
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.protocol.jsonrpc.framing import MAX_MESSAGE_BYTES, BadFrame, Json, Oversized, decode, encode, without_noise
from acptree.protocol.jsonrpc.peer import leading_id
from acptree.protocol.transport.lines import Outbox, Transport

log = logging.getLogger(__name__)

# An agent can be gone before the editor has spoken, and the editor should still hear why.
FIRST_REQUEST_SECONDS = 2
FLUSH_SECONDS = 0.5
LEAVE_SECONDS = 4
OPENERS = ("session/new", "session/load", "session/resume", "session/fork")

# Given the params of a request that opens a thread, it raises a Failure if that thread must not be relayed.
Admit = Callable[[Json], None]


class Passthrough:
    """A relay that keeps stray lines from the editor, and answers its open requests when the agent has gone."""

    def __init__(self, editor: Transport, agent: Transport, admit: Admit | None = None) -> None:
        self.open: set[int | str] = set()
        self.editor_left = False
        self._editor = editor
        self._agent = agent
        self._admit = admit
        self._to_editor = Outbox(editor)
        self._to_agent = Outbox(agent)
        self._heard_editor = trio.Event()

    async def run(
        self, dismiss: Callable[[], Awaitable[None]], why: Callable[[], Awaitable[Failure]]
    ) -> Failure | None:
        """Relay until the agent's output ends. Returns `why` it did, unless the editor had left and so caused it.

        `dismiss` ends the agent's input.
        """
        async with trio.open_nursery() as nursery:
            patience = trio.CancelScope()

            async def until_editor_leaves(work: Callable[[], Awaitable[None]]) -> None:
                await work()
                self.editor_left = True
                patience.relative_deadline = LEAVE_SECONDS
                self._heard_editor.set()
                with trio.move_on_after(FLUSH_SECONDS):
                    await self._to_agent.room(0)
                await dismiss()

            nursery.start_soon(self._to_agent.run)
            nursery.start_soon(until_editor_leaves, self._to_editor.run)
            nursery.start_soon(until_editor_leaves, self._from_editor)
            with patience:
                await self._from_agent()
            failure = None if self.editor_left else await why()
            with trio.move_on_after(FIRST_REQUEST_SECONDS):
                await self._heard_editor.wait()
            for request_id in list(self.open):
                self._fail(request_id, failure or Failure("sessionClosed", "The connection was closed."))
            with trio.move_on_after(FLUSH_SECONDS if self.editor_left else LEAVE_SECONDS):
                await self._to_editor.room(0)
            nursery.cancel_scope.cancel()
        return failure

    def _fail(self, request_id: int | str | None, error: RpcError) -> None:
        self.open.discard(request_id)
        self._to_editor.put(encode({"jsonrpc": "2.0", "id": request_id, "error": error.to_json()}))

    def _is_admitted(self, request: Json) -> bool:
        """Return whether a request may go on to the agent. Otherwise it has had its answer."""
        params = request.get("params")
        if self._admit and request["method"] in OPENERS and isinstance(params, dict):
            try:
                self._admit(params)
            except Failure as refusal:
                self._fail(request["id"], refusal)
                return False
        return True

    async def _from_editor(self) -> None:
        while frames := await self._editor.receive():
            for frame in frames:
                try:
                    match decode(frame):
                        case {"id": int(request_id) | str(request_id), "method": _} as request:
                            self.open.add(request_id)
                            if not self._is_admitted(request):
                                continue
                except BadFrame as error:
                    if isinstance(frame, Oversized):
                        self._refuse(frame, error, self._to_editor, self._to_agent)
                        continue
                # Over WebSocket a message may span lines, which a line cannot. In JSON these are only white space.
                self._to_agent.put(frame.replace(b"\n", b" "))
            self._heard_editor.set()
            await self._to_agent.room(2 * MAX_MESSAGE_BYTES)

    async def _from_agent(self) -> None:
        while frames := await self._agent.receive():
            for frame in frames:
                try:
                    message = decode(frame)
                except BadFrame as error:
                    message = None
                    found = frame if isinstance(frame, Oversized) else without_noise(frame)
                    if found is not frame:
                        frame = found
                        message = decode(found)
                    elif isinstance(frame, Oversized) or b'"jsonrpc"' in frame[:512]:
                        self._refuse(frame, error, self._to_agent, self._to_editor)
                match message:
                    case {"jsonrpc": _, "method": _}:
                        pass
                    case {"jsonrpc": _, "id": int() | str() | None as request_id}:
                        self.open.discard(request_id)
                    case _:
                        log.warning("Kept a stray line from the editor: %.200r", frame)
                        continue
                self._to_editor.put(frame.replace(b"\n", b" "))
            await self._to_editor.room()

    def _refuse(self, frame: bytes, error: BadFrame, sender: Outbox, receiver: Outbox) -> None:
        """Whoever waits because of a message that cannot be read gets an error in its place."""
        request_id, is_response = leading_id(frame[:512])
        if request_id is not None or sender is self._to_editor:
            refusal = RpcError(errors.INVALID_REQUEST, f"Refused: {error}.").to_json()
            waiting = receiver if is_response else sender
            waiting.put(encode({"jsonrpc": "2.0", "id": request_id, "error": refusal}))
            if waiting is self._to_editor:
                self.open.discard(request_id)
