"""`--notify`: a program of the user's, run when a thread starts to wait, finishes or fails."""

import logging
from collections.abc import Sequence
from contextlib import suppress

import trio

from acptree.actors.session.features.feature import Feature
from acptree.actors.session.states import Down, Idle, State
from acptree.actors.session.thread import Thread
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json, encode
from acptree.protocol.questions import Form
from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.policy import TEMPORARY
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch

log = logging.getLogger(__name__)

LONGEST_SECONDS = 30
# How long the program may still run once the adapter is stopping. An adapter often ends right after its last turn, as
# that of `run` does, and its whole tree must be gone in five seconds.
LAST_SECONDS = 1.5


class Notify(Feature):
    def __init__(self, thread: Thread) -> None:
        super().__init__(thread)
        self._is_waiting = False

    def event_passes(self, event: ev.Event) -> Sequence[ev.Event]:
        match event:
            case ev.Idle(Failure() as failure):
                self._notify("failed", error=failure.message)
            case ev.Idle(ev.StopReason() as reason) if reason is not ev.StopReason.CANCELLED:
                paused = self.thread.snapshot.paused_call
                if paused:
                    self._notify("waiting", question=paused.title)
                else:
                    self._notify("finished", stopReason=reason.value)
            case ev.ToolCall(status=ev.ToolStatus.PAUSED) if not (self.thread.busy or self.thread.snapshot.paused_call):
                self._notify("waiting", question=event.title, state="waiting")
        return (event,)

    def changed(self, before: State) -> None:
        questions = self.thread.questions.open
        if questions and not self._is_waiting:
            asked = questions[0].question
            self._notify("waiting", question=asked.message if isinstance(asked, Form) else asked.tool.title)
        self._is_waiting = bool(questions)
        if isinstance(self.thread.state, Down) and isinstance(before, Idle):
            self._notify("failed", error=self.thread.state.failure.message)

    def _notify(self, event: str, **facts: object) -> None:
        thread = self.thread
        if thread.config.notify and thread.id and thread.actor.parent:
            _start(thread.actor.parent, thread.config.notify, {"event": event, **thread.summary(), **facts})


def _start(parent: Actor, launch: Launch, news: Json) -> None:
    """Start the program with `news` on its input. Nothing that it does holds the thread up."""

    async def run(actor: Actor) -> None:
        with trio.CancelScope(shield=True, relative_deadline=LONGEST_SECONDS) as time_limit:
            child = ChildProcess(actor, launch.argv[0], launch)
            with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                await child.stdin.send_all(encode(news) + b"\n")
                await child.stdin.aclose()
            time_limit.shield = False
        with trio.CancelScope(deadline=time_limit.deadline):
            try:
                await _finish(child)
            except trio.Cancelled:
                with trio.move_on_after(LAST_SECONDS, shield=True):
                    await _finish(child)
                raise

    if parent.stop_reason is None:
        parent.start(ChildSpec("notification", news["event"], run, TEMPORARY, expected=(OSError,)))


async def _finish(child: ChildProcess) -> None:
    with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
        async for _ in child.stdout:
            pass
    ended = await child.wait()
    if ended.code != 0:
        log.warning("The --notify program %s. %s", ended, child.stderr_tail[-500:])
