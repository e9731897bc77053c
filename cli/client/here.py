"""A run whose thread is opened in this process, with the terminal in the place of an editor."""

import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import trio

from acptree.actors.session.actor import Session
from acptree.actors.session.messages import Attach, Cancel, Past, Prompt, Reach, Reply, SetOption, SetTitle
from acptree.actors.session.registry import Registry
from acptree.cli.client.order import Order, Result
from acptree.cli.client.turn_printer import Approver, TextConsole
from acptree.protocol import events as ev
from acptree.protocol.acp.initialize import read_client
from acptree.protocol.acp.subagents import view_for
from acptree.protocol.acp.v1 import V1
from acptree.protocol.jsonrpc.errors import METHOD_NOT_FOUND, Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.pending import Awaited, Disconnected
from acptree.protocol.questions import Form, Permission
from acptree.runtimes.interface.workspace import Original, Workspace

CLIENT = read_client({"protocolVersion": 1, "clientCapabilities": {"session": {"notices": {}}}})
CANCEL_SECONDS = 3
UNASKED = "Approvals and rules cover only what this agent chooses to ask about."
# As pi counts them, and as an ACP agent's result does.
TOKENS = {
    "input": "inputTokens",
    "output": "outputTokens",
    "cacheRead": "cachedReadTokens",
    "cacheWrite": "cachedWriteTokens",
}


class Onlooker:
    """Implements `Subscriber`, and a `Channel` that offers nothing. Writing blocks, so it is never behind."""

    behind, has_forms, files, offers = 0, False, None, CLIENT.offers

    def __init__(self, console: TextConsole, approver: Approver) -> None:
        self.peer = self
        self.listening = True
        self._console, self._approver = console, approver
        self._renderer = V1(CLIENT)
        self._subagents = view_for(self._renderer)

    def begin(self) -> None: ...

    def end(self) -> None: ...

    def replay(self, events: Iterable[ev.Event]) -> None: ...

    async def room(self) -> None: ...

    def notify(self, method: str, params: Any) -> None: ...

    async def request(self, method: str, params: Any) -> Any:
        raise RpcError(METHOD_NOT_FOUND, f"This client does not offer {method}.")

    def show(self, event: ev.Event) -> None:
        if isinstance(event, ev.FromSubagent):
            updates: Iterable[Json] = (update for _, update in self._subagents.render(event, ""))
        else:
            updates = self._renderer.render(self._subagents.card(event) if isinstance(event, ev.ToolCall) else event)
        for update in updates if self.listening else ():
            self._console.update(update)

    async def ask(self, question: Permission | Form) -> Any:
        if isinstance(question, Form):
            return None
        return await self._approver.decide(question, self._renderer.permission(question)["toolCall"])


class OwnThread:
    """Each method raises an RpcError with words for the user."""

    session: Session

    def __init__(self, sessions: Registry, order: Order, console: TextConsole, approver: Approver) -> None:
        self._sessions, self._order, self._console = sessions, order, console
        self._onlooker = Onlooker(console, approver)

    async def open(self, stored: str | None) -> str:
        workspace = Workspace(self._order.cwd)
        self.session = self._sessions.reopen(stored, workspace) if stored else self._sessions.create(workspace)

        def attach(reply: Reply[Any]) -> Attach:
            # The id goes first, before the notices of the engine's start.
            def done(opened: Any) -> None:
                self._console.opened(opened[0])
                reply.done(opened)

            return Attach(self._onlooker, Past.NOTHING, Reply(done, reply.fail))

        return str((await self.session.request(attach))[0])

    async def prepare(self, *, new: bool) -> None:
        order, runtime = self._order, self._sessions.runtime
        if order.model:
            await self.session.request(partial(SetOption, order.model, categories=("model",)))
        if order.name and new and runtime.features.set_title:
            await self.session.request(partial(SetTitle, order.name))
        if order.guarded and runtime.lobby:
            await self._have_it_ask()

    async def _have_it_ask(self) -> None:
        from acptree.actors.delegation.delegate import ASKING_MODES

        picker = next((each for each in self.session.thread.snapshot.options.options if each.category == "mode"), None)
        modes = [picker.value, *(choice.value for choice in picker.choices)] if picker else []
        if mode := next((each for each in modes if each in ASKING_MODES), None):
            await self.session.request(partial(SetOption, mode, categories=("mode",)))
        else:
            self._onlooker.show(ev.warning(UNASKED))

    async def turn(self, result: Result) -> None:
        session, snapshot = self.session, self.session.thread.snapshot
        answer, original, before, began = Awaited(), Original(), snapshot.usage, time.time()
        session.post(Prompt(self._onlooker, (self._order.prompt,), lambda _: None, answer.give, original=original))
        try:
            result.stop_reason = (await answer.result()).value
        except trio.Cancelled:
            session.post(Cancel(self._onlooker))
            with trio.move_on_after(CANCEL_SECONDS, shield=True), suppress(RpcError):
                await answer.result()
            raise
        finally:
            result.cost, result.tokens = _spent(before, snapshot.usage, original.extra.get("usage"))
            result.limited = session.features.limits.ended_a_job
            if self._console.lists_files:
                with trio.CancelScope(shield=True), suppress(Failure):
                    result.files = await session.features.undo.changed_since(began)
        # Another terminal may have queued a prompt here.
        self._onlooker.listening = False
        await session.thread.changes.until(lambda: not session.thread.busy)

    async def forget(self, thread_id: str) -> None:
        if self._sessions.runtime.lobby:
            try:
                with trio.fail_after(CANCEL_SECONDS):
                    await (await self.session.request(Reach)).request("session/delete", {"sessionId": thread_id})
            except (RpcError, Disconnected, trio.TooSlowError):
                self._console.warn("--no-save: the agent did not delete the thread, so it may still be in its history.")
        await self.session.actor.stop("its run is over")
        await self._sessions.delete(thread_id)


def _spent(before: ev.Usage | None, after: ev.Usage | None, reported: object) -> tuple[float | None, Json | None]:
    """The cost and the tokens of one turn, from the thread's totals or else from the agent's result."""
    before = before or ev.Usage(0, 0)
    cost = None if after is None or after.cost is None else round(max(0, after.cost - (before.cost or 0)), 6)
    if after and after.tokens:
        return cost, {name: after.tokens.get(name, 0) - before.tokens.get(name, 0) for name in TOKENS}
    return cost, {name: reported.get(key) or 0 for name, key in TOKENS.items()} if isinstance(reported, dict) else None
