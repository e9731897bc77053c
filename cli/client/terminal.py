"""The one ACP client of `acptree run` and `acptree threads`. It speaks version 1 about one thread, over any link."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import trio

from acptree.protocol.acp import render, terminals
from acptree.protocol.identity import NAME, VERSION
from acptree.protocol.jsonrpc.client import running
from acptree.protocol.jsonrpc.errors import METHOD_NOT_FOUND, Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.peer import CLIENT, Peer, Request
from acptree.protocol.jsonrpc.pending import Awaited, Disconnected
from acptree.protocol.questions import Approval
from acptree.protocol.transport.lines import Transport

HOLDER_ENDED = "The acptree that held this thread has ended."
CANCEL_SECONDS = 3
_OUTPUT = {"_meta": {"terminal_output": True}}


class View:
    """What a command does with all that a terminal hears. Each overrides what it needs."""

    takes_output = False  # whether it is sent the output and the exit status of commands apart from their cards

    def opened(self, thread_id: str) -> None:
        """The thread is open, and its updates follow."""

    def update(self, update: Json) -> None:
        """The thread has sent the `update` of a `session/update`."""

    def state(self, state: str, questions: list[Json]) -> None:
        """The state or the open questions have changed, in a thread whose guest the terminal is."""

    def closed(self, reason: str) -> None:
        """The thread whose guest the terminal is has ended."""

    def decided(self, request: Json, option_id: str | None) -> None:
        """The terminal's approval has answered a permission request."""

    async def permit(self, request: Json) -> str | None:
        """Answer a permission request as the controller. One that is left open is asked again of the next."""
        await trio.sleep_forever()

    async def room(self) -> None:
        """Wait until the view can take more."""


class Terminal:
    """A terminal's connection. Each method raises an RpcError with words for the user."""

    def __init__(self, transport: Transport, view: View) -> None:
        self.peer = Peer(transport, self, CLIENT)
        self.peer.pace = self._pace
        self.thread_id = ""
        self.capabilities: Json = {}
        self.is_listening = False  # whether updates reach the view. Notices always do.
        self.is_turn_over = False  # whether its prompt has been answered
        self.terms: terminals.Terms | None = None  # those of its prompts
        self._view = view
        self._patient_until = math.inf
        self._pacing = trio.CancelScope()

    # What it hears

    def on_request(self, request: Request) -> None:
        if request.method != "session/request_permission":
            raise RpcError(METHOD_NOT_FOUND, f"This client does not offer {request.method}.")

        async def permit() -> Json:
            return render.permission_outcome(await self._view.permit(request.params))

        request.answer_with(permit, withdrawable=True)

    def on_notification(self, method: str, params: Any) -> None:
        match method:
            case "session/update" if self.is_listening or params["update"].get("sessionUpdate") == "notice":
                self._view.update(params["update"])
            case terminals.ACCEPTED:
                self.is_listening = True
            case terminals.DECIDED:
                self._view.decided(params["request"], params["optionId"])
            case terminals.STATE:
                self._view.state(params["state"], params["questions"])
            case terminals.CLOSED:
                self._view.closed(params["reason"])

    async def _pace(self) -> None:
        with trio.CancelScope(deadline=self._patient_until) as self._pacing:
            await self._view.room()

    def wait_for_view_until(self, deadline: float) -> None:
        """Let a slow view slow the thread only until `deadline`, since a turn cannot stop while it is held up."""
        self._patient_until = deadline
        self._pacing.deadline = deadline

    # What it asks

    async def _request(self, method: str, params: Json, on_response: Callable[[Any], None] | None = None) -> Any:
        try:
            return await self.peer.request(method, params, on_response)
        except Disconnected:
            raise Failure("disconnected", HOLDER_ENDED) from None

    async def call(self, method: str, **params: Any) -> Any:
        """Make a request about the terminal's thread."""
        return await self._request(method, {"sessionId": self.thread_id, **params})

    async def initialize(self, approval: Approval | None) -> None:
        params = {
            "protocolVersion": 1,
            "clientInfo": {"name": f"{NAME} terminal", "version": VERSION},
            "clientCapabilities": {"session": {"notices": {}}, **(_OUTPUT if self._view.takes_output else {})},
            **({"_meta": terminals.mark(approval)} if approval else {}),
        }
        self.capabilities = (await self._request("initialize", params))["agentCapabilities"]

    async def open(self, cwd: str, thread_id: str | None, *, with_history: bool = False) -> Json:
        """Open a new thread, or else resume or load the one with this id. Returns the result."""
        params: Json = {"cwd": cwd, "mcpServers": []}
        method = "session/new"
        if thread_id:
            params["sessionId"] = thread_id
            method = "session/load" if with_history else "session/resume"

        def opened(result: Json) -> None:
            self.thread_id = thread_id or result["sessionId"]
            self._view.opened(self.thread_id)

        result: Json = await self._request(method, params, opened)
        return result

    def _prompt_of(self, text: str) -> Json:
        return render.present(prompt=[render.block(text)], _meta=self.terms and self.terms.meta)

    async def queue(self, text: str) -> None:
        """Leave a prompt in the thread's queue, to run whether or not this terminal stays."""
        await self.call(terminals.QUEUE, isFollowing=self.is_listening, **self._prompt_of(text))

    async def queue_or_stop(self, text: str) -> None:
        """Queue a prompt as `queue` does. Cancelling takes it back, or stops its turn if that has begun."""
        try:
            await self.queue(text)
        except trio.Cancelled:
            with trio.move_on_after(CANCEL_SECONDS, shield=True), suppress(RpcError):
                await self.call(terminals.CANCEL_OWN)
            raise

    async def prompt(self, text: str) -> Json:
        """Take a turn, and return its result. The view gets its updates. Cancelling withdraws a prompt that waits."""

        def ended(_: object = None) -> None:
            self.is_listening = False
            self.is_turn_over = True

        params = {"sessionId": self.thread_id, **self._prompt_of(text)}
        try:
            result: Json = await self._request("session/prompt", params, ended)
        except RpcError:
            ended()
            raise
        return result

    async def prompt_or_stop(self, text: str) -> Json:
        """Take a turn as `prompt` does. Cancelling also stops one that has begun, and waits a while for its end."""
        answer = Awaited()
        waiting = trio.CancelScope()

        async def ask() -> None:
            with waiting:
                try:
                    answer.give(await self.prompt(text))
                except RpcError as error:
                    answer.give(error)

        await trio.lowlevel.checkpoint_if_cancelled()
        self.peer.beside(ask)
        try:
            result: Json = await answer.result()
            return result
        except trio.Cancelled:
            self.wait_for_view_until(-math.inf)
            with trio.move_on_after(CANCEL_SECONDS, shield=True), suppress(RpcError):
                await self.call(terminals.CANCEL_OWN)
                await answer.done.wait()
            raise
        finally:
            waiting.cancel()

    async def answer(self, question_id: str, answer: Any) -> None:
        """Answer an open question in its controller's place."""
        await self.call(terminals.ANSWER, questionId=question_id, answer=answer)

    async def questions(self) -> list[Json]:
        questions: list[Json] = (await self.call(terminals.QUESTIONS))["questions"]
        return questions

    async def stop(self) -> bool:
        """Stop the turn under way, whoever has begun it. False if there was none."""
        return bool((await self.call(terminals.STOP))["stopped"])

    def beside(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` for as long as the connection lasts. A request of its that is refused just ends it."""

        async def run() -> None:
            with suppress(RpcError):
                await work()

        self.peer.beside(run)


@asynccontextmanager
async def terminal_on(
    transport: Transport, view: View, approval: Approval | None = Approval.ASK
) -> AsyncIterator[Terminal]:
    """A terminal that has been greeted."""
    terminal = Terminal(transport, view)
    async with running(terminal.peer):
        await terminal.initialize(approval)
        yield terminal
