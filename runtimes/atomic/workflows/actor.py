"""The workflow-run actor. It keeps one run's tool call up to date, watches for its questions, and quits it."""

import math
from collections.abc import Callable
from contextlib import suppress

import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import as_failure
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.runtimes.atomic.workflows.run import STOPPED, Run, shown
from acptree.runtimes.atomic.workflows.run_list import RunList
from acptree.runtimes.interface.session import Session
from acptree.runtimes.interface.turn import Turn
from acptree.supervision.actor import ChildSpec, root_cause
from acptree.supervision.policy import Policy, Restart
from acptree.supervision.watched import Watched

# A run that we have lost sight of is shown as failed. Only the user resumes one.
POLICY = Policy(restart=Restart.NEVER)

REDRAW_SECONDS = 0.1
POLL_SECONDS = 1.0
SLOWEST_POLL_SECONDS = 300.0
QUESTION_SECONDS = 3.0
QUIT_SECONDS = 5.0
QUIT_RETRY_SECONDS = 1.5
UNCONFIRMED_QUIT = f"Atomic did not confirm the quit within {QUIT_SECONDS:g} s. Type /restart to stop it and its runs."


class WorkflowRun:
    """The actor that follows a root run from a start or a resume until it stops."""

    def __init__(
        self,
        run: Run,
        call_id: str,
        session: Session,
        run_list: RunList,
        say: Callable[[str], None],
        on_change: Callable[[], None],
        *,
        headless: bool,
    ) -> None:
        self.run = run
        self.message: Turn | None = None  # the one that stays open for this run
        self.announced: set[str] = set()  # the open questions that the user has been shown
        self.model_knows = False
        self.call_id = call_id
        self._session = session
        self._emit = session.send
        self._files = session.files
        self._run_list = run_list
        self._tell = say
        self._on_change = on_change
        self._headless = headless
        self._card: ev.ToolCall | None = None
        self._changed = trio.Event()
        self._questions = Watched()
        self._quitting = False
        self._quit_by_us = False
        self.over = False
        self._draw()
        self._actor = session.actor.start(ChildSpec("workflow", run.name, lambda _: self._live(), POLICY))
        self._actor.facts = lambda: {"run": run.id, "state": "waiting" if run.questions else run.status}

    @property
    def waiting(self) -> bool:
        """Return whether the run needs a reply, which can come only once the open message has ended."""
        return bool(self.announced) and not self._quitting

    @property
    def has_failed(self) -> bool:
        """Return whether the run has stopped short, other than because the model or the user has quit it."""
        was_quit_for_its_question = self._headless and self._quit_by_us
        return self.over and (STOPPED.get(self.run.status) is ev.ToolStatus.FAILED or was_quit_for_its_question)

    def update(self) -> None:
        """Take in a change of the run. Its end is shown at once, so that it precedes the end of the message."""
        run = self.run
        self.announced.intersection_update(run.questions)
        self._changed.set()
        self._questions.changed()
        if run.live:
            return
        self._draw()
        if not (self.over or self._quit_by_us or STOPPED[run.status] is ev.ToolStatus.COMPLETED):
            verb = {"paused": "was stopped", "failed": "failed", "crashed": "crashed"}.get(run.status)
            parts = (run.error and shown(run.error), run.how_to_resume if run.resumable else None)
            self._say(f"{run.title} {verb or f'was {run.status}'}.", *filter(None, parts))
        self.over = True
        self._actor.cancel(run.status)

    def lose(self) -> None:
        """Show that the run has ended with its process.

        Without this, the failed call would go on saying that the run is running.
        """
        self.run.status = "crashed"
        self.run.resumable = True
        self._draw()

    def quit(self, why: str, *more: str) -> None:
        if not (self.over or self._quitting):
            self._quitting = True
            self._quit_by_us = True
            self._say(f"{self.run.title} is being quit: {why}. {self.run.how_to_resume}", *more)
            self._run_list.send_quit(self.run.id)
            self._changed.set()

    def _draw(self) -> None:
        card = self.run.card(self.call_id)
        if card != self._card:
            self._card = card
            self._emit(card)

    def _say(self, *paragraphs: str) -> None:
        self._tell("\n\n".join(paragraphs))

    async def _live(self) -> None:
        try:
            async with trio.open_nursery() as recording:
                recording.start_soon(self._record)
                recording.start_soon(self._limit_time)
                await self._follow()
                recording.cancel_scope.cancel()
        except Exception as error:
            # With nobody to watch it, the run must not go on holding its message.
            self.run.status = "failed"
            self.run.error = as_failure(root_cause(error)).message
            self.update()
            self._on_change()
            raise

    async def _record(self) -> None:
        """Have the journal count the run as a command while it works, since its own code can change any file."""
        while True:
            async with self._files.command(self.run.title):
                await self._questions.until(lambda: self.run.questions)
            await self._questions.until(lambda: not self.run.questions)

    async def _limit_time(self) -> None:
        """Quit a run that works for longer than a turn may. It need not have a turn that would stop it."""
        while True:
            await self._questions.until(lambda: not self.run.questions)
            seconds = self._session.time_limit or math.inf
            with trio.move_on_after(seconds) as clock:
                await self._questions.until(lambda: self.run.questions)
            if clock.cancelled_caught:
                self.quit(f"it has reached its limit of {seconds:g} s (--max-time)")

    async def _follow(self) -> None:
        pause = POLL_SECONDS
        next_poll = trio.current_time() + pause
        with suppress(Disconnected):
            while not self.over:
                self._changed = trio.Event()
                if self._quitting:
                    await self._see_it_quit()
                elif self.run.questions.keys() - self.announced:
                    await self._announce()
                elif trio.current_time() >= next_poll and not self.announced:
                    await self._run_list.look(self.run.id, unless_within=POLL_SECONDS / 2)
                    # Without a run list each look adds a message to the thread, so those grow rare.
                    pause = POLL_SECONDS if self._run_list.offered else min(pause * 4, SLOWEST_POLL_SECONDS)
                    next_poll = trio.current_time() + pause
                else:
                    self._draw()
                    await trio.sleep(REDRAW_SECONDS)
                    # A waiting run is not polled: the answers would pass for signs of life in later turns.
                    with trio.move_on_at(math.inf if self.announced else next_poll):
                        await self._changed.wait()

    async def _announce(self) -> None:
        run = self.run
        if not all(run.questions.values()):
            with trio.move_on_after(QUESTION_SECONDS):
                await self._run_list.look(run.id)
        if self.over or not run.questions:
            return
        self.announced = set(run.questions)
        self.model_knows = False
        self._draw()
        question = [shown(run.question)] if run.question else []
        if self._headless:
            self.quit("it asks for input, and nobody is here to answer", *question)
        elif not self._quitting:
            self._say(f"{run.title} is waiting for your answer. Reply in this thread, and it goes on.", *question)
        self._on_change()

    async def _see_it_quit(self) -> None:
        """Wait for Atomic to confirm a quit.

        This actor is stopped as soon as the run is. After a cancel, the session kills an Atomic that ignores it.
        """
        with trio.move_on_after(QUIT_SECONDS):
            while True:
                await trio.sleep(QUIT_RETRY_SECONDS / 3)
                await self._run_list.look(self.run.id)
                await trio.sleep(QUIT_RETRY_SECONDS * 2 / 3)
                self._run_list.send_quit(self.run.id)
        self._emit(ev.warning(UNCONFIRMED_QUIT))
        self._quitting = False
        self._quit_by_us = False
        self._on_change()
