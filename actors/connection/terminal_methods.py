"""The requests that only a terminal makes, and those that a guest is served differently."""

from contextlib import suppress
from functools import partial

import trio

from acptree.actors.connection.editor import Editor, Method
from acptree.actors.connection.terminal_subscription import TerminalSubscription
from acptree.actors.session.actor import CLOSED_IN_TERMINAL, Session
from acptree.actors.session.messages import Attach, Cancel, CancelOwn, Past, Prompt, Reach
from acptree.actors.session.queue import CANCELLED
from acptree.actors.session.registry import OpenThreads, Registry
from acptree.protocol import events as ev
from acptree.protocol.acp import requests, terminals
from acptree.protocol.acp.initialize import Features
from acptree.protocol.jsonrpc.errors import Failure, RpcError, invalid_params
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.peer import Request
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.state import writes

DELETE_SECONDS = 3
ACCEPT_SECONDS = 5  # for which a prompt that is next in its queue is watched, before it is left alone
NOT_STORED = "acptree cannot write to its state folder, so if this prompt fails you may never be told."


class TerminalMethods:
    def __init__(self, editor: Editor, sessions: OpenThreads, features: Features) -> None:
        self._editor = editor
        self._sessions = sessions
        self._features = features

    def offered(self) -> dict[str, Method]:
        methods: dict[str, Method] = {
            terminals.QUEUE: self._queue,
            terminals.QUESTIONS: self._questions,
            terminals.ANSWER: self._answer,
            terminals.CANCEL_OWN: self._cancel_own,
            terminals.STOP: self._stop,
            terminals.REPORT: self._report,
            terminals.WAIT: self._wait,
        }
        if isinstance(self._sessions, Registry):
            methods[terminals.DISCARD] = partial(self._discard, self._sessions)
        else:
            methods |= {"session/load": self._follow, "session/resume": self._follow, "session/close": self._close}
        return methods

    def _named(self, request: Request) -> tuple[Session, TerminalSubscription]:
        session = self._sessions.get(requests.read(requests.AboutSession, request.params).session_id)
        subscription = self._editor.subscription(session)
        assert isinstance(subscription, TerminalSubscription)
        return session, subscription

    # As a guest

    def _follow(self, request: Request) -> None:
        """Load or resume an open thread, in its own folders and with its own servers, whichever the request names."""
        session, subscription = self._named(request)
        thread = session.thread

        def respond(_: object = None) -> None:
            subscription.opened(request, thread.actor.name, thread.snapshot, replayed=False, extra={})

        if request.method == "session/resume":
            session.post(Attach(subscription, Past.OPEN_CALLS))
            respond()
        elif thread.activity in ("asleep", "down"):
            # Some engines tell their history themselves, and looking at a thread should start nothing.
            session.post(Attach(subscription, Past.THIS_TURN))
            respond()
        else:
            session.post(Attach(subscription, Past.EVERYTHING, self._editor.reply(session, request, respond)))

    def _close(self, request: Request) -> None:
        session, _ = self._named(request)

        async def close() -> Json:
            await session.actor.stop(CLOSED_IN_TERMINAL)
            return {}

        request.answer_with(close)

    # Turns

    def _queue(self, request: Request) -> None:
        session, subscription = self._named(request)
        asked = requests.read(requests.SendPrompt, request.params)
        content = requests.read_prompt(asked.prompt, self._features, lenient=True)

        thread = session.thread
        is_behind_others = thread.busy or any(isinstance(each, Prompt) for each in thread.mailbox)
        is_accepted = False

        def accepted(_: str) -> None:
            nonlocal is_accepted
            is_accepted = True

        def is_taken() -> bool:
            return is_accepted or request.answered

        def finished(outcome: ev.Outcome) -> None:
            if not is_taken():
                request.fail(outcome if isinstance(outcome, Failure) else Failure("stopped", CANCELLED))

        async def queued() -> Json:
            """Wait for whatever would refuse the prompt at once, such as a full queue or a cost limit."""
            # Until the thread has opened it stores no news, and a start that fails ends it without a trace.
            await thread.changes.until(lambda: thread.subscribers.ever_shown or thread.actor.stop_reason)
            if not thread.subscribers.ever_shown:
                raise Failure("sessionClosed", f"The thread did not open: {thread.actor.stop_reason}")
            with trio.move_on_after(ACCEPT_SECONDS):
                await thread.changes.until(lambda: is_taken() or (prompt not in thread.mailbox and must_wait()))
            await writes.done_or_late(thread.actor.name)  # From then on not even a kill makes the thread forget it.
            if not thread.news.is_stored:
                subscription.show(ev.warning(NOT_STORED))
            return {}

        def must_wait() -> bool:
            return is_behind_others or bool(thread.questions)

        if request.params.get("isFollowing") is True:
            thread.news.seen_by(subscription)
        subscription.leave_prompt_behind()
        terms = terminals.terms_in(request.params)
        prompt = Prompt(subscription, content, accepted, finished, terms=terms, detached=is_taken)
        session.post(prompt)
        request.answer_with(queued)

    def _cancel_own(self, request: Request) -> None:
        session, subscription = self._named(request)
        session.post(CancelOwn(subscription))
        request.respond({})

    def _stop(self, request: Request) -> None:
        session, subscription = self._named(request)
        thread = session.thread
        was_busy = thread.busy or bool(thread.questions)
        turn = thread.snapshot.turn

        async def stopped() -> Json:
            # A prompt that is sent right after the cancel begins another turn.
            await thread.changes.until(lambda: not thread.busy or thread.snapshot.turn is not turn)
            return {"stopped": was_busy}

        session.post(Cancel(subscription))
        request.answer_with(stopped)

    def _report(self, request: Request) -> None:
        session, subscription = self._named(request)
        if request.params.get("hasRefused") is True:
            session.features.summaries.refused()
        request.answer_with(partial(subscription.report, with_files=request.params.get("files") is True))

    def _wait(self, request: Request) -> None:
        session, subscription = self._named(request)

        async def idle() -> Json:
            await session.thread.changes.until(lambda: not session.thread.busy)
            if subscription.later_failure:
                raise subscription.later_failure
            return {}

        request.answer_with(idle, withdrawable=True)

    # Questions

    def _questions(self, request: Request) -> None:
        _, subscription = self._named(request)
        request.respond({"questions": subscription.questions()})

    def _answer(self, request: Request) -> None:
        session, _ = self._named(request)
        match request.params:
            case {"questionId": str(question_id), "answer": answer}:
                session.thread.questions.answer(question_id, answer)
                request.respond({})
            case _:
                raise invalid_params("An answer needs a questionId and an answer.")

    # Leaving nothing behind

    def _discard(self, sessions: Registry, request: Request) -> None:
        thread_id = requests.read(requests.AboutSession, request.params).session_id

        async def discard() -> Json:
            session = sessions.find(thread_id)
            is_deleted = not sessions.runtime.speaks_acp or await _delete_in_agent(session)
            if session:
                await session.actor.stop("its run is over")
            await sessions.settled(thread_id)
            await sessions.delete(thread_id)
            return {"deleted": is_deleted}

        request.answer_with(discard)


async def _delete_in_agent(session: Session | None) -> bool:
    """Have another ACP agent delete its thread, in that thread's own process. False if it has not."""
    if session:
        with trio.move_on_after(DELETE_SECONDS), suppress(RpcError, Disconnected):
            agent = await session.request(Reach)
            await agent.request("session/delete", {"sessionId": session.thread.id})
            return True
    return False
