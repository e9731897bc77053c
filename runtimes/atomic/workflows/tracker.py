"""The workflow runs of one Atomic process, and how they keep a message open."""

import logging
import math
from typing import TYPE_CHECKING

import trio

from acptree.protocol.events import Outcome, StopReason, reply
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.atomic.replies import if_known
from acptree.runtimes.atomic.translate import WAITING_NOTE
from acptree.runtimes.atomic.workflows.actor import WorkflowRun
from acptree.runtimes.atomic.workflows.command import WorkflowCommand
from acptree.runtimes.atomic.workflows.parse import NOTICE, RunParser
from acptree.runtimes.atomic.workflows.run import Run
from acptree.runtimes.interface import Turn
from acptree.runtimes.pi_rpc.client import rows

if TYPE_CHECKING:
    from acptree.runtimes.atomic.engine import AtomicEngine

log = logging.getLogger(__name__)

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
    def __init__(self, engine: "AtomicEngine") -> None:
        self.engine = engine
        self.has_list = True  # until it is refused
        self.changed = trio.lowlevel.ParkingLot()
        self.command: WorkflowCommand | None = None  # the one that is waiting for its response
        self._board = RunParser()
        self._followers: dict[Run, WorkflowRun] = {}
        self._follow_up_by = -math.inf
        self._looked = -math.inf
        self._peeks: set[str] = set()
        self._pause = trio.CancelScope()

    @property
    def live(self) -> list[WorkflowRun]:
        return [follower for follower in self._followers.values() if not follower.over]

    def observe(self, record: Json) -> bool:
        """Take in a record. True if it only answers a question of ours, and is not for the user."""
        self._update(self._board.observe(record))
        if self.command:
            self.command.observe(record)
        match record:
            case {"type": "agent_start"}:
                self._expect_turn(within=-math.inf)
            case {"type": "message_end", "message": {"customType": kind}} if kind in (NOTICE, MODELS_COPY):
                self._expect_turn(within=FOLLOW_UP_SECONDS if kind == NOTICE else -math.inf)
            case {"type": "message_end", "message": {"details": {"kind": "detail", "detail": {"runId": str(run_id)}}}}:
                return run_id in self._peeks
        return False

    def _expect_turn(self, within: float) -> None:
        self._follow_up_by = trio.current_time() + within
        self.changed.unpark_all()

    def _update(self, changed: list[Run]) -> None:
        message = self.engine.turn if self.engine.preferences.wait_for_workflows else None
        for run in changed:
            follower = self._followers.get(run)
            if follower is None or (follower.over and run.live):
                follower = self._followers[run] = WorkflowRun(self, run, message)
                if self.command:
                    self.command.run_began()
                    self._expect_turn(within=FOLLOW_UP_SECONDS)
            was_over, was_waiting = follower.over, follower.waiting
            follower.update()
            if follower.over and not was_over:
                self._expect_turn(within=FOLLOW_UP_SECONDS)
            elif was_waiting and not follower.waiting and message:
                # The reply takes over from the message that was released for it, with all of that one's runs.
                for each in [follower, *(self._runs_of(follower.message) if follower.message else ())]:
                    each.message = message
            if message and message.cancelled:
                self.quit(message)
            self.changed.unpark_all()

    async def carry_out(self, command: WorkflowCommand, message: Turn, fields: Json) -> Outcome:
        """A resume is sent again only after a refusal that says that nothing was done, and that time will cure."""
        outcome = await self._send(command, message, fields)
        if command.resumed and _says(outcome, "durability is not ready") and not message.cancelled:
            # In a new process, `resume` is the one action that does not open the store of runs.
            await self._peek(command.resumed)
            message.refuse()
            outcome = await self._send(command, message, fields)
        give_up, told = trio.current_time() + HELD_SECONDS, False
        while command.resumed and _says(outcome, "running in another Atomic session") and trio.current_time() < give_up:
            if not told:
                told = True
                self.engine.host.emit(reply(STILL_HELD))
            with trio.CancelScope() as self._pause:
                await trio.sleep(0 if message.cancelled else RESUME_RETRY_SECONDS)
            if message.cancelled:
                return StopReason.CANCELLED
            message.refuse()
            outcome = await self._send(command, message, fields)
        return outcome

    async def _send(self, command: WorkflowCommand, message: Turn, fields: Json) -> Outcome:
        await self.engine.runs.idle()
        self.command = command
        try:
            return await command.send(self.engine.runs, message, fields)
        finally:
            self.command = None

    def _runs_of(self, message: Turn) -> list[WorkflowRun]:
        return [follower for follower in self.live if follower.message is message]

    def quit(self, message: Turn) -> None:
        self._pause.cancel()
        for follower in self._runs_of(message):
            follower.quit("its message was cancelled")

    async def hold(self, message: Turn) -> None:
        """Return once the runs of `message` have stopped and the model has had its say, or one needs a reply."""
        if self.live and self.has_list:
            await self.look(None)
        while True:
            await self.engine.runs.idle()
            runs = self._runs_of(message)
            held = bool(runs) and (message.cancelled or not any(follower.waiting for follower in runs))
            if not held and trio.current_time() >= self._follow_up_by:
                return
            with trio.move_on_at(math.inf if held else self._follow_up_by):
                await self.changed.park()

    async def look(self, run: Run | None, *, unless_within: float = 0) -> None:
        """Ask how the runs stand. An Atomic without a run list is asked about `run` alone."""
        link = self.engine.link
        try:
            if self.has_list and trio.current_time() - self._looked >= unless_within:
                self._looked = trio.current_time()
                listing = await if_known(link.request("list_workflow_runs"))
                self.has_list = listing is not None
                self._update(self._board.listed(rows(listing or {}, "runs")))
            if run and not self.has_list:
                await self._peek(run.id)
        except Failure as failure:
            log.info("Could not look at the workflow runs: %s", failure)

    async def _peek(self, run_id: str) -> None:
        self._peeks.add(run_id)
        try:
            await self.engine.link.request("prompt", message=f"/workflow status {run_id}")
        finally:
            self._peeks.discard(run_id)

    def note_for_model(self) -> str:
        """Atomic never tells the model of a run's question, so it could not know what the user's reply is for."""
        note = ""
        for follower in self.live:
            if follower.waiting and not follower.model_knows:
                follower.model_knows, run = True, follower.run
                note += (
                    f"{WAITING_NOTE}Run {run.id} of {run.name} is waiting for the user's answer. If the message above "
                    f"answers it, pass the answer on with the workflow tool.\n{run.question}"
                )
        return note

    def lose(self) -> str:
        """End the runs' cards, since the process has gone. Returns what the user can do about them."""
        for follower in self.live:
            follower.lose()
        return "\n".join(f"{each.run.title} was interrupted. {each.run.how_to_resume}" for each in self.live)


def _says(outcome: Outcome, words: str) -> bool:
    return isinstance(outcome, Failure) and words in outcome.message
