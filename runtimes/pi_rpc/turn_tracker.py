"""pi's runs: when it is at work, which run is a prompt's own, and how that run came out."""

import re

import trio

from acptree.protocol.events import Outcome, StopReason
from acptree.protocol.jsonrpc.errors import AUTH_REQUIRED, Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.structure import lenient
from acptree.runtimes.interface.session import Began, Ended, Halted, Session
from acptree.runtimes.interface.turn import Turn
from acptree.runtimes.pi_rpc.client import PiClient, Refused
from acptree.runtimes.pi_rpc.content import answer_failure, text_in
from acptree.runtimes.pi_rpc.records import State
from acptree.supervision.watched import Watched

_BUSY = re.compile(r"already processing|compaction is in progress", re.IGNORECASE)
_NO_LOGIN = re.compile(r"api key|no model|unauthori[sz]ed|authenticat|/login|\b40[13]\b", re.IGNORECASE)

BUSY_RETRY_SECONDS = 0.1


def _disposition(response: Json) -> object:
    """Return what pi did with a prompt: `started`, `queued` or `handled`. Older versions do not say."""
    return response.get("disposition")


class TurnTracker:
    """The runs of one process. Only `agent_settled` ends a run: `agent_end` may be followed by a retry."""

    def __init__(self, session: Session, client: PiClient, patience: float) -> None:
        self.turn: Turn | None = None  # the one that the engine is answering
        self.running = False
        self.compacting = False
        self.latest: Outcome = StopReason.END_TURN  # how the last run came out, whoever began it
        self._fault: Failure | None = None
        self._session = session
        self._client = client
        self._title = client.title
        self._patience = patience  # for an engine that says that it is busy, and shows no work
        self._changed = Watched()
        self._last_answer: Json = {}
        self._outcomes: list[Outcome] | None = None
        self._steps = 0  # the prompts of extensions that are under way
        self._earlier_steps = 0  # those of them that came before our prompt, and may last for ever
        self._settled: tuple[Turn, Outcome] | None = None  # our latest prompt that has had a run, and how it stands
        self._entering: Turn | None = None
        self._steers: list[tuple[Turn, str]] = []  # each with its text
        self._steering = trio.StrictFIFOLock()

    @property
    def busy(self) -> bool:
        return self.running or self.compacting

    def fail(self, kind: str, message: str) -> None:
        """Make the turn under way a failure, though no message of pi's will say so."""
        self._fault = Failure(kind, message)

    def raise_fault(self) -> None:
        fault = self._fault
        self._fault = None
        if fault:
            raise fault

    def observe(self, record: Json) -> None:
        match record:
            case {"type": "agent_start"}:
                self.running = True
                self._session.send(Began())
            case {"type": "compaction_start"}:
                self.compacting = True
                self._session.send(Began())
            case {"type": "message_end", "message": {"role": "assistant"} as answer}:
                self._last_answer = answer
            case {"type": "compaction_end"}:
                self.compacting = False
                if not self.running:
                    self._session.send(Ended(StopReason.END_TURN))
                self._changed.changed()
            case {"type": "agent_settled"}:
                outcome = self._outcome(record)
                self.latest = outcome
                self.running = False
                self.compacting = False
                self._last_answer = {}
                if self._outcomes is not None:
                    self._outcomes.append(outcome)
                    if self.turn and self.turn.accepted:
                        self._settled = (self.turn, self._outcome_of_all())
                self._session.send(Ended(outcome))
                self._changed.changed()

    def note_steps(self, count: int) -> None:
        self._steps = count
        self._earlier_steps = min(self._earlier_steps, count)
        self._changed.changed()

    def note_clean_exit(self) -> None:
        """Let the answer of a prompt stand if pi has exited on purpose after it, as an extension can ask it to."""
        if self._settled and not self.busy:
            turn, outcome = self._settled
            if not turn.cancelled:  # A prompt that has been answered counts as that too.
                self._session.send(Halted(outcome))

    @property
    def _has_work(self) -> bool:
        return self.busy or self._steps > self._earlier_steps

    def _outcome_of_all(self) -> Outcome:
        unusual = (each for each in self._outcomes or () if each is not StopReason.END_TURN)
        return next(unusual, StopReason.END_TURN)

    def _outcome(self, settled: Json) -> Outcome:
        fault = self._fault
        self._fault = None
        match settled, self._last_answer:
            case {"aborted": True}, _:
                return StopReason.CANCELLED
            case _ if fault:
                return fault
            case _, {"stopReason": "aborted"}:
                return StopReason.CANCELLED
            case _, {"stopReason": "length"}:
                return StopReason.MAX_TOKENS
            case _, {"stopReason": "error"}:
                return answer_failure(self._last_answer)
            case _ if not self._last_answer:
                return Failure("noAnswer", f"{self._title} ended its turn without an answer from the model.")
        return StopReason.END_TURN

    def sender_of(self, message: Json) -> Turn | None:
        """Return the prompt of ours that this user message is, if any. An extension can send them too."""
        if self._entering:
            turn = self._entering
            self._entering = None
            return turn
        text = text_in(message)
        steered = next((steer for steer in self._steers if steer[1] == text), None)
        if steered:
            self._steers.remove(steered)
        return steered[0] if steered else None

    async def idle(self) -> None:
        await self._changed.until(lambda: not self.busy)

    async def _all_runs_ended(self) -> None:
        """Wait for the end of a chain of runs, in which a hook begins the next as soon as one has settled."""
        checked = 0
        while self._has_work or checked < len(self._outcomes or ()):
            await self._changed.until(lambda: not self._has_work)
            checked = len(self._outcomes or ())
            await self._find_unannounced_run()

    async def _find_unannounced_run(self) -> None:
        await self._client.work("get_state", self._note_streaming)

    async def send(self, turn: Turn, fields: Json, *, is_command: bool) -> Outcome:
        """Send a prompt and wait for the end of all that it starts. Any run that ends unusually is its outcome."""
        try:
            data = await self._deliver(turn, fields, is_command=is_command)
            if _disposition(data) != "started":
                await self._find_unannounced_run()  # A command's handler may have started one.
            await self._all_runs_ended()
            await self._withdraw_steers()
            fault = self._fault
            self._fault = None
            return fault or self._outcome_of_all()
        finally:
            self._outcomes = None
            self._entering = None

    async def _deliver(self, turn: Turn, fields: Json, *, is_command: bool) -> Json:
        def acknowledged(data: Json) -> None:
            if not is_command:
                self._outcomes = []
                self._entering = turn if _disposition(data) != "handled" else None
                if _disposition(data) in ("started", "queued"):
                    self.running = True

        give_up = trio.current_time() + self._patience
        while True:
            if self.busy:
                await self.idle()
                give_up = trio.current_time() + self._patience
            self._outcomes = []
            self._fault = None
            self._earlier_steps = self._steps
            turn.deliver()
            if is_command:
                turn.accept(None)  # Its response comes only when its handler returns, after any dialogs.
            try:
                return await self._client.work("prompt", acknowledged, **fields)
            except Refused as refusal:
                turn.refuse()
                if _NO_LOGIN.search(refusal.message):
                    raise Failure("authRequired", refusal.message, code=AUTH_REQUIRED) from None
                if not _BUSY.search(refusal.message):
                    raise
                if trio.current_time() >= give_up:
                    message = f"{self._title} refused the prompt for {self._patience:g} s, and showed no work"
                    raise Failure(
                        "busy", f"{message}: {refusal.message}\n\nType /restart, and send it again."
                    ) from None
            await trio.sleep(BUSY_RETRY_SECONDS)

    def _note_streaming(self, state: Json) -> None:
        if lenient(State, state).is_streaming:
            self.running = True

    async def steer(self, turn: Turn, fields: Json) -> None:
        async with self._steering:
            if not self.running or self._outcomes is None:
                return
            turn.deliver()
            steer = (turn, fields["message"])
            self._steers.append(steer)
            try:
                data = await self._client.request("steer", **fields)
            except Refused:
                turn.refuse()
                self._steers.remove(steer)
            else:
                if _disposition(data) == "handled":
                    self._steers.remove(steer)
                    turn.accept(None)

    async def _withdraw_steers(self) -> None:
        """Take back the steering messages that pi has not used.

        pi keeps a steering message that came too late for its run, and would slip it into the next one.
        """
        async with self._steering:
            if self._steers:
                left = len(await self._client.listed(str, "clear_queue", "steering"))
                steers = self._steers
                self._steers = []
                for number, (turn, _) in enumerate(steers):
                    if number < len(steers) - left:
                        turn.accept(None)
                    else:
                        turn.refuse()

    async def abort(self) -> None:
        # An abort leaves queued messages in place, or runs them, so they go first.
        self._client.send({"type": "clear_queue"})
        await self._client.work("abort", None)
