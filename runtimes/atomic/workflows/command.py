"""One `/workflow` command from the user, and each way in which its response may never come."""

import math

import trio

from acptree.protocol.events import Outcome, StopReason
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.atomic.workflows import parse
from acptree.runtimes.atomic.workflows.actor import QUIT_SECONDS, UNCONFIRMED_QUIT
from acptree.runtimes.interface.turn import Turn
from acptree.runtimes.pi_rpc.turn_tracker import TurnTracker

WORKFLOW_COMMANDS = ("workflow", "workflows")
# Any other first word after /workflow is the name of one to launch.
ACTIONS = ("", "attach", "connect", "inputs", "interrupt", "list", "pause", "quit", "reload", "resume", "status")
NO_FORM = "--no-picker"


class WorkflowCommand:
    def __init__(self, name: str, argument: str) -> None:
        self._words = argument.split()
        self._action = "".join(self._words[:1]) if name == "workflow" else "resume"
        self.launches = self._action not in ACTIONS
        self.starts_work = self.launches or self._action == "resume"
        self.shows_graph = self._action in ("attach", "connect")
        self.resumed = "".join(self._words[name == "workflow" :][:1]) if self._action == "resume" else ""  # a run's id
        self._patience = QUIT_SECONDS if self._action == "quit" else math.inf
        self._waiting = trio.CancelScope()
        self._fault: Failure | None = None

    async def send(self, turn_tracker: TurnTracker, turn: Turn, fields: Json) -> Outcome:
        if self.launches and NO_FORM not in self._words:
            fields = {**fields, "message": f"{fields['message'].rstrip()} {NO_FORM}"}
        self._waiting = trio.CancelScope(deadline=trio.current_time() + self._patience)
        self._fault = None
        outcome: Outcome = Failure("rpcTimeout", UNCONFIRMED_QUIT) if self._action == "quit" else StopReason.END_TURN
        with self._waiting:
            outcome = await turn_tracker.send(turn, fields, is_command=True)
        return self._fault or outcome

    def fail(self, reason: str) -> None:
        self._fault = Failure("workflow", reason)

    def run_began(self) -> None:
        # The response to a resume can wait for the resumed stage, and that stage for the user.
        if self._action == "resume":
            self._waiting.cancel()

    def observe(self, record: Json) -> None:
        match record:
            case {"type": "message_end", "message": {"customType": parse.INPUT_FORM}}:
                # Atomic now waits for a form that only its terminal can show.
                self.fail(f"The workflow needs inputs. `/workflow inputs {''.join(self._words[:1])}` lists them.")
                self._waiting.cancel()
            case {"type": "agent_start"}:
                self._waiting.deadline = math.inf  # The model is told of a quit, and may take its time.
            case {"type": "agent_settled"}:
                self._waiting.deadline = trio.current_time() + self._patience
