"""Where Atomic's messages differ from pi's. No I/O."""

import attrs

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.atomic.tools import AtomicTool
from acptree.runtimes.atomic.workflows import parse
from acptree.runtimes.atomic.workflows.run import STOPPED, Run
from acptree.runtimes.pi_rpc.tools import Spilled
from acptree.runtimes.pi_rpc.translate import Output, Translator

# What follows this in a prompt was added by us, for the model.
WAITING_NOTE = "[Waiting workflow] "
# The command of our extension's that stores a `/workflow` command of the user's, and the type of that entry.
TYPED = "acptree-typed"

_ON_THE_CARD = (*STOPPED, "started", "resumed", "quit")


class AtomicTranslator(Translator):
    tool_class = AtomicTool
    has_cursors = False

    def __init__(self, cwd: str) -> None:
        super().__init__(cwd)
        self._stored_runs = parse.RunParser()
        self._stored_cards: dict[Run, str] = {}
        self._status_is_wanted = False  # whether the last stored command is the user's request for a run's status

    def card_id(self, run_id: str) -> str:
        """Return a new id for a run's card. A tool call cannot be opened again, so a resumed run gets another."""
        return self._unique(f"workflow-run-{run_id}")

    def entry(self, entry: Json) -> Output:
        """Translate one stored entry. A stored run is shown where it stopped."""
        message: Json = entry if entry.get("type") == "custom_message" else entry.get("message", {})
        run = self._stored_runs.entry(entry) or self._stored_runs.message(message)
        if run:
            run = run.root
            if run.live:
                self._stored_cards.pop(run, None)
            else:
                self._stored_cards[run] = self._stored_cards.get(run) or self.card_id(run.id)
                yield run.card(self._stored_cards[run])
        match entry, message:
            case {"customType": kind, "data": {"id": str(message_id), "text": str(text)}}, _ if kind == TYPED:
                self._status_is_wanted = text.split()[1:2] == ["status"]
                yield ev.Message(ev.Role.USER, message_id, (text,))
            case _, {"customType": parse.SURFACE, "details": {"kind": "detail"}}:
                # Any other is the answer to a poll of ours.
                if self._status_is_wanted:
                    yield from super().entry(entry)
                self._status_is_wanted = False
            case _, {"role": "compactionSummary"}:
                yield ev.Compaction(self.name(message), "completed", self.summary(message))
            case _:
                yield from super().entry(entry)

    def unfinished_runs(self, live: set[str]) -> list[ev.Event]:
        """Return the cards of the stored runs that never stopped and are not going on now. Call this after a replay."""
        return [run.card(self.card_id(run.id)) for run in self._stored_runs.interrupt(but=live)]

    def message(self, message: Json) -> Output:
        match message:
            case {"customType": parse.NOTICE, "details": {"scope": "run", "kind": event}} if event in _ON_THE_CARD:
                pass
            case {"customType": parse.SURFACE, "details": {"kind": "dispatch"}} | {"customType": parse.INPUT_FORM}:
                pass
            case _:
                yield from map(_without_note, super().message(message))


def _without_note(event: ev.Event | Spilled) -> ev.Event | Spilled:
    if isinstance(event, ev.Message) and event.role is ev.Role.USER:
        typed = (
            block.partition(f"\n\n{WAITING_NOTE}")[0] if isinstance(block, str) else block for block in event.content
        )
        return attrs.evolve(event, content=tuple(typed))
    return event
