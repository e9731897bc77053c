"""The terminal actor: one `acptree threads`, as an adapter serves it.

It speaks JSON-RPC, with the methods in `Terminal.on_request`. A terminal is a guest of the thread that it follows: it
is sent ACP v1 updates and may steer, while the editor stays the controller.
"""

import logging
import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import trio

from acptree.actors.connection.actor import POLICY
from acptree.actors.connection.admission import INSIDE, PrivateListener
from acptree.actors.connection.sockets import sockets_folder
from acptree.actors.connection.subscription import Subscription
from acptree.actors.delegation.progress import details
from acptree.actors.session.actor import CLOSED_IN_TERMINAL, Session
from acptree.actors.session.messages import Attach, Cancel, Past, Prompt, Reply, Withdraw
from acptree.actors.session.questions import OpenQuestion
from acptree.protocol import events as ev
from acptree.protocol.acp.initialize import read_client
from acptree.protocol.jsonrpc.errors import METHOD_NOT_FOUND, Failure, RpcError, invalid_params, unknown_thread
from acptree.protocol.jsonrpc.framing import Json, encode
from acptree.protocol.jsonrpc.peer import Peer, Request
from acptree.protocol.questions import Form
from acptree.protocol.transport.lines import Lines, Transport
from acptree.supervision.actor import Actor, ChildSpec

log = logging.getLogger(__name__)

Threads = Callable[[], Iterable[Session]]
CAPABILITIES = {"session": {"notices": {}}, "_meta": {"terminal_output": True}}
CLIENT = read_client({"protocolVersion": 1, "clientCapabilities": CAPABILITIES})


async def serve_terminals(actor: Actor, threads: Threads, relayed: Callable[[], list[Json]] = list) -> None:
    """Until cancelled. An adapter that cannot listen runs all the same. What is `relayed` can only be listed."""

    async def serve(stream: trio.SocketStream, pid: int, inside: bool) -> None:
        terminal = Terminal(Lines(stream, stream), threads, relayed, may_steer=not inside)
        await actor.start(ChildSpec("terminal", f"of process {pid}", terminal.run, POLICY)).stopped.wait()

    try:
        listener = PrivateListener(os.path.join(sockets_folder(), f"{os.getpid()}-{os.urandom(4).hex()}.sock"))
    except OSError as error:
        log.warning("`acptree threads` will not reach this adapter: %s", error)
        return
    async with trio.open_nursery() as nursery:
        listening = trio.CancelScope(shield=True)

        async def listen() -> None:
            with listening:
                await listener.run(serve)

        nursery.start_soon(listen)
        try:
            await trio.sleep_forever()
        finally:
            await actor.stop_children()  # Their last answers need their sockets.
            listening.cancel()


def _described(session: Session, asked: OpenQuestion) -> Json:
    question = asked.question
    if isinstance(question, Form):
        fields = [
            {
                "name": each.name,
                "title": each.title,
                "kind": each.kind.value,
                "required": each.required,
                "choices": [[choice.value, choice.name] for choice in each.choices],
            }
            for each in question.fields
        ]
        return {"id": asked.id, "title": question.message, "details": [], "fields": fields}
    call = session.thread.snapshot.open_calls.get(question.tool.id, question.tool).changed_by(question.tool)
    # A title can be cut short, and nobody should allow what they have not seen.
    shown = details(call) or _arguments(call)
    options = [{"id": each.id, "name": each.name, "kind": each.kind.value} for each in question.options]
    return {"id": asked.id, "title": call.title or "a tool call", "details": shown, "options": options}


def _arguments(call: ev.ToolCall) -> list[str]:
    """Those that its title does not show whole."""
    given = call.input if isinstance(call.input, dict) else {"input": call.input} if call.input else {}
    texts = {name: value if isinstance(value, str) else encode(value).decode() for name, value in given.items()}
    return [f"{name}: {text}" for name, text in texts.items() if text not in (call.title or "")]


def _questions(session: Session) -> list[Json]:
    return [_described(session, asked) for asked in session.thread.questions.open]


class Terminal:
    def __init__(
        self, transport: Transport, threads: Threads, relayed: Callable[[], list[Json]] = list, *, may_steer: bool
    ) -> None:
        self.peer = Peer(transport, self)
        self._threads, self._relayed, self._may_steer = threads, relayed, may_steer
        self._followed: dict[Session, Subscription] = {}

    async def run(self, actor: Actor) -> None:
        """Serve until the terminal has gone."""
        async with trio.open_nursery() as nursery:
            writing = trio.CancelScope(shield=True)

            async def talk() -> None:
                with writing:
                    await self.peer.run()

            nursery.start_soon(talk)
            try:
                await self.peer.ended.wait()
            finally:
                for session, guest in self._followed.items():
                    session.detach(guest)
                with actor.stopping():
                    await self.peer.outbox.room(0)
                writing.cancel()

    def on_notification(self, method: str, params: Any) -> None:
        """There are none."""

    def on_request(self, request: Request) -> None:
        match request.method, request.params:
            case "threads/list", _:
                request.respond(
                    [session.thread.summary() for session in self._threads() if session.thread.id] + self._relayed()
                )
            case "threads/questions", {"id": str(thread_id)}:
                request.respond(_questions(self._find(thread_id)))
            case _ if not self._may_steer:
                raise Failure("refused", INSIDE)
            case "threads/follow", {"id": str(thread_id)}:
                self._follow(self._find(thread_id), request)
            case "threads/prompt", {"id": str(thread_id), "text": str(text), "wait": bool(wait)} if text.strip():
                self._prompt(self._find(thread_id), request, text, wait=wait)
            case "threads/answer", {"id": str(thread_id), "question": str(question), "answer": answer}:
                self._find(thread_id).thread.questions.answer(question, answer)
                request.respond({})
            case "threads/cancel", {"id": str(thread_id)}:
                request.answer_with(partial(self._cancel, self._find(thread_id)))
            case "threads/close", {"id": str(thread_id)}:
                request.answer_with(partial(self._find(thread_id).actor.stop, CLOSED_IN_TERMINAL))
            case method, _ if method.startswith("threads/"):
                raise invalid_params(f"This is not how {method!r:.200} is asked.")
            case method, _:
                raise RpcError(METHOD_NOT_FOUND, f"There is no method {method!r:.200}.")

    def _find(self, thread_id: str) -> Session:
        for session in self._threads():
            if session.thread.id == thread_id:
                return session
        if any(row["id"] == thread_id for row in self._relayed()):
            advice = "Use its editor. To steer it from here, start the agent with `acptree acp` or with --durable."
            raise Failure("unsupported", f"`acptree agent` only relays thread {thread_id}. {advice}")
        raise unknown_thread(thread_id)

    def _guest(self, session: Session, past: Past = Past.OPEN_CALLS, reply: Reply[Any] | None = None) -> Subscription:
        guest = self._followed.setdefault(session, Subscription(self.peer, CLIENT, [], session.thread.id))
        if reply or guest not in session.thread.subscribers:
            session.thread.subscribers.invite(guest)
            session.post(Attach(guest, past, reply))
        return guest

    async def _tell(self, session: Session) -> None:
        def standing() -> object:
            return session.thread.activity, session.thread.questions.open, session.actor.stop_reason

        while session.actor.stop_reason is None:
            self.peer.notify("threads/state", {"state": session.thread.activity, "questions": _questions(session)})
            await session.thread.changes.until(partial(lambda told: standing() != told, standing()))
        self.peer.notify("threads/closed", {"reason": session.actor.stop_reason})

    def _follow(self, session: Session, request: Request) -> None:
        def shown(_: object = None) -> None:
            request.respond({})
            self.peer.beside(partial(self._tell, session))

        # Some engines tell their history themselves, and looking at a thread should start nothing.
        if session.thread.activity in ("asleep", "down"):
            self._guest(session, Past.THIS_TURN)
            shown()
        else:
            self._guest(session, Past.EVERYTHING, Reply(shown, request.fail))

    def _prompt(self, session: Session, request: Request, text: str, *, wait: bool) -> None:
        guest = self._guest(session)

        def finished(outcome: ev.Outcome) -> None:
            if request.answered and isinstance(outcome, Failure):
                guest.show(ev.Notice(outcome.message, ev.Severity.ERROR))
            guest.finished(request, {}, outcome)

        async def queued() -> Json:
            """A thread that is down refuses at once, and its failure is then the answer."""
            await session.thread.changes.until(lambda: session.thread.busy or request.answered)
            return {}

        session.post(prompt := Prompt(guest, (text,), lambda _: self.peer.notify("threads/accepted", {}), finished))
        if wait:
            request.on_cancel = partial(session.post, Withdraw(prompt))
            self.peer.beside(partial(self._tell, session))
        else:
            request.answer_with(queued)

    async def _cancel(self, session: Session) -> Json:
        was_busy, turn = session.thread.busy or bool(session.thread.questions), session.thread.snapshot.turn
        session.post(Cancel(self._guest(session)))
        # A prompt that is sent right after the cancel begins another turn.
        await session.thread.changes.until(lambda: not session.thread.busy or session.thread.snapshot.turn is not turn)
        return {"stopped": was_busy}
