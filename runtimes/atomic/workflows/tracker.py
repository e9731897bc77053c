"""The workflow runs of one Atomic process, and how they keep a message open."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import trio

from acptree.protocol.events import Notice, Outcome, StopReason, reply
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.atomic.launch import AtomicConfig
from acptree.runtimes.atomic.translate import WAITING_NOTE
from acptree.runtimes.atomic.workflows.actor import WorkflowRun
from acptree.runtimes.atomic.workflows.command import WorkflowCommand
from acptree.runtimes.atomic.workflows.parse import NOTICE, RunParser
from acptree.runtimes.atomic.workflows.run import Run
from acptree.runtimes.atomic.workflows.run_list import RunList
from acptree.runtimes.interface.session import Session
from acptree.runtimes.interface.turn import Remark, Turn
from acptree.runtimes.pi_rpc.client import PiClient
from acptree.runtimes.pi_rpc.translate import readable
from acptree.runtimes.pi_rpc.turn_tracker import TurnTracker
from acptree.supervision.watched import Watched

# The end of a run starts a model turn within about 10 ms, unless notices are turned off or held back by an abort.
FOLLOW_UP_SECONDS = 1.0
# Atomic takes a run for another process's until it has been quiet for 120 s, even if that process is dead.
HELD_SECONDS = 125.0
RESUME_RETRY_SECONDS = 3.0
STILL_HELD = (
    "Atomic holds a run for two minutes after the process that ran it was last heard from. "
    "It is resumed as soon as that time is up. Cancel to stop waiting."
)
MODELS_COPY = "atomic:protected-streaming-reconciliation"


class WorkflowTracker:
    def __init__(
        self,
        session: Session,
        client: PiClient,
        turns: TurnTracker,
        config: AtomicConfig,
        card_id: Callable[[str], str],
    ) -> None:
        self.command: WorkflowCommand | None = None  # the one that is waiting for its response
        self._session = session
        self._turn_tracker = turns
        self._config = config
        self._card_id = card_id
        self._parser = RunParser()
        self._run_list = RunList(client, lambda listing: self._update(self._parser.listed(listing)))
        self._actors: dict[Run, WorkflowRun] = {}
        self._changes = Watched()
        self._follow_up_by = -math.inf
        self._pause = trio.CancelScope()

    @property
    def live(self) -> list[WorkflowRun]:
        return [actor for actor in self._actors.values() if not actor.over]

    def card_of(self, run_id: str) -> str | None:
        run = self._parser.runs.get(run_id)
        actor = self._actors.get(run.root) if run else None
        return actor.call_id if actor else None

    def observe(self, record: Json) -> bool:
        """Take in a record. True if it only answers a question of ours, and is not for the user."""
        self._update(readable(self._parser.observe, record))
        if self.command:
            self.command.observe(record)
        match record:
            case {"type": "agent_start"}:
                self._expect_turn(within=-math.inf)
            case {"type": "message_end", "message": {"customType": kind}} if kind in (NOTICE, MODELS_COPY):
                self._expect_turn(within=FOLLOW_UP_SECONDS if kind == NOTICE else -math.inf)
            case {"type": "message_end", "message": {"details": {"kind": "detail", "detail": {"runId": str(run_id)}}}}:
                return run_id in self._run_list.peeks
        return False

    def _expect_turn(self, within: float) -> None:
        self._follow_up_by = trio.current_time() + within
        self._changes.changed()

    def _update(self, changed: list[Run]) -> None:
        turn = self._turn_tracker.turn
        message = turn if turn and (self._config.wait_for_workflows or turn.is_of_a_run) else None
        for run in changed:
            actor = self._actors.get(run)
            if actor is None or (actor.over and run.live):
                actor = self._follow(run)
                self._actors[run] = actor
                actor.message = message
                if self.command:
                    self.command.run_began()
                    self._expect_turn(within=FOLLOW_UP_SECONDS)
            was_over = actor.over
            was_waiting = actor.waiting
            actor.update()
            if actor.over and not was_over:
                self._expect_turn(within=FOLLOW_UP_SECONDS)
            elif was_waiting and not actor.waiting and message:
                # The reply takes over from the message that was released for it, with all of that one's runs.
                for each in [actor, *(self._runs_of(actor.message) if actor.message else ())]:
                    each.message = message
            if message and message.cancelled:
                self.quit(message)
            self._changes.changed()

    def _follow(self, run: Run) -> WorkflowRun:
        card = self._card_id(run.id)
        changed = self._changes.changed
        return WorkflowRun(run, card, self._session, self._run_list, self._say, changed, headless=self._config.headless)

    def _say(self, text: str) -> None:
        self._session.send(reply(text) if self._turn_tracker.turn else Notice(text))

    async def carry_out(self, command: WorkflowCommand, message: Turn, fields: Json) -> Outcome:
        """Send a workflow command, and return how it came out.

        A resume is sent again only after a refusal that says that nothing was done, and that time will cure.
        """
        outcome = await self._send(command, message, fields)
        if command.resumed and _says(outcome, "durability is not ready") and not message.cancelled:
            # In a new process, `resume` is the one action that does not open the store of runs.
            await self._run_list.peek(command.resumed)
            message.refuse()
            outcome = await self._send(command, message, fields)
        give_up = trio.current_time() + HELD_SECONDS
        told = False
        while command.resumed and _says(outcome, "running in another Atomic session") and trio.current_time() < give_up:
            if not told:
                told = True
                self._session.send(reply(STILL_HELD))
            with trio.CancelScope() as self._pause:
                await trio.sleep(0 if message.cancelled else RESUME_RETRY_SECONDS)
            if message.cancelled:
                return StopReason.CANCELLED
            message.refuse()
            outcome = await self._send(command, message, fields)
        return outcome

    async def _send(self, command: WorkflowCommand, message: Turn, fields: Json) -> Outcome:
        await self._turn_tracker.idle()
        self.command = command
        try:
            return await command.send(self._turn_tracker, message, fields)
        finally:
            self.command = None

    def _runs_of(self, message: Turn) -> list[WorkflowRun]:
        return [actor for actor in self.live if actor.message is message]

    def quit(self, message: Turn) -> None:
        self._pause.cancel()
        for actor in self._runs_of(message):
            actor.quit("its message was cancelled")

    async def hold(self, message: Turn) -> None:
        """Return once the runs of `message` have stopped and the model has had its say, or one needs a reply."""
        if self.live:
            await self._run_list.look(None)
        while self._turn_tracker.busy or self._holds(message) or trio.current_time() < self._follow_up_by:
            await self._turn_tracker.idle()
            await self._changes.until(lambda: not self._holds(message))
            await self._follow_up()

    def failure_of(self, message: Turn) -> Failure | None:
        """Return why a run of `message` has not completed, if one has failed or waits for an answer."""
        for actor in self._actors.values():
            run = actor.run
            if actor.message is message and actor.waiting:
                return Failure("needsAnswer", f"{run.title} has stopped at a question. {run.how_to_resume}")
            if actor.message is message and actor.has_failed:
                why = f": {run.error}" if run.error else "."
                return Failure("workflow", f"{run.title} has stopped as {run.status}{why}")
        return None

    def _holds(self, message: Turn) -> bool:
        runs = self._runs_of(message)
        return bool(runs) and (message.cancelled or not any(each.waiting for each in runs))

    async def _follow_up(self) -> None:
        """Wait for the turn that is expected, or until that expectation changes."""
        expected = self._follow_up_by
        with trio.move_on_at(expected):
            await self._changes.until(lambda: self._follow_up_by != expected)

    def remarks(self) -> Iterator[Remark]:
        """Return the questions of waiting runs, for the model.

        Atomic never tells the model of a run's question, so it could not know what the user's reply is for.
        """
        for actor in self.live:
            run = actor.run
            if actor.waiting and not actor.model_knows:
                text = (
                    f"{WAITING_NOTE}Run {run.id} of {run.name} is waiting for the user's answer. If the message above "
                    f"answers it, pass the answer on with the workflow tool.\n{run.question}"
                )
                yield Remark(text, partial(setattr, actor, "model_knows", True))

    def lose(self) -> str:
        """End the runs' cards, since the process has gone. Returns what the user can do about them."""
        for actor in self.live:
            actor.lose()
        return "\n".join(f"{each.run.title} was interrupted. {each.run.how_to_resume}" for each in self.live)


def _says(outcome: Outcome, words: str) -> bool:
    return isinstance(outcome, Failure) and words in outcome.message
