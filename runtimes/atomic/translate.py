"""Where Atomic's tools and messages differ from pi's. No I/O."""

import re

import attrs

from acptree.protocol import events as ev
from acptree.protocol.framing import Json
from acptree.protocol.text import title_from
from acptree.runtimes.atomic.board import NOTICE, SURFACE, Board
from acptree.runtimes.atomic.workflow import STOPPED
from acptree.runtimes.pi.tools import Spilled, Tool
from acptree.runtimes.pi.translate import Output, Translator

INPUT_FORM = "workflows:input-form"
# What follows this in a prompt was added by us, for the model.
WAITING_NOTE = "\n\n[Waiting workflow] "

_ON_THE_CARD = (*STOPPED, "started", "resumed", "quit")
_EDITED_FILE = re.compile(r"^\[(.+)#[0-9A-Fa-f]{4}\]\s*$", re.MULTILINE)


class AtomicTool(Tool):
    def paths(self) -> list[str]:
        if self.name == "edit" and (script := self.argument("input")):
            return list(dict.fromkeys(map(self.absolute, _EDITED_FILE.findall(script))))
        return super().paths()

    def title(self) -> str:
        if self.name == "workflow":
            return title_from(" ".join(filter(None, (self.name, self.argument("action"), self.argument("workflow")))))
        return super().title()


class AtomicTranslator(Translator):
    tool_class = AtomicTool

    def card_id(self, run_id: str) -> str:
        """A tool call cannot be opened again, so a resumed run gets another."""
        return self._unique(f"workflow-run-{run_id}")

    def summary(self, compaction: Json) -> str | None:
        return super().summary({"summary": compaction.get("compactedText"), **compaction})

    def entry(self, entry: Json) -> Output:
        """Stored messages hold no stages, so a run is replayed as the notice of its end describes it."""
        message: Json = entry.get("message", {})
        match message:
            case {"role": "custom"} if (run := Board().message(message)) and not run.live:
                yield attrs.evolve(run.card(self.card_id(run.id)), background=None)
            case {"role": "compactionSummary"}:
                yield ev.Compaction(self.name(message), "completed", self.summary(message))
            case _:
                yield from super().entry(entry)

    def message(self, message: Json) -> Output:
        match message.get("customType"), message.get("details"):
            case kind, {"scope": "run", "kind": event} if kind == NOTICE and event in _ON_THE_CARD:
                pass
            case kind, {"kind": "dispatch"} if kind == SURFACE:
                pass
            case kind, _ if kind != INPUT_FORM:
                yield from map(_without_note, super().message(message))


def _without_note(event: ev.Event | Spilled) -> ev.Event | Spilled:
    if isinstance(event, ev.Message) and event.role is ev.Role.USER:
        typed = (block.partition(WAITING_NOTE)[0] if isinstance(block, str) else block for block in event.content)
        return attrs.evolve(event, content=tuple(typed))
    return event
