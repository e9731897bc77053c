"""Where Atomic's tools and messages differ from pi's. No I/O."""

import os
import re

import attrs

from acptree.protocol import events as ev
from acptree.protocol.framing import Json
from acptree.protocol.text import fenced, title_from
from acptree.runtimes.atomic.board import NOTICE, SURFACE, Board
from acptree.runtimes.atomic.workflow import STOPPED, Run
from acptree.runtimes.pi.tools import Spilled, Tool
from acptree.runtimes.pi.translate import Output, Translator

INPUT_FORM = "workflows:input-form"
# What follows this in a prompt was added by us, for the model.
WAITING_NOTE = "\n\n[Waiting workflow] "

UNGUARDED = "The agents that this starts may edit files and run commands without asking."

_WORKFLOW_QUERIES = ("list", "inputs", "status")
_ON_THE_CARD = (*STOPPED, "started", "resumed", "quit")
_EDITED_FILE = re.compile(r"^\[(.+)#[0-9A-Fa-f]{4}\]\s*$", re.MULTILINE)
# Atomic's `read` fetches these from the network.
_WEB_ADDRESS = re.compile(r"\s*(https?:/|www\.)", re.IGNORECASE)


class AtomicTool(Tool):
    def _address(self) -> str | None:
        path = self.argument("path") if self.name == "read" else None
        return path if path and _WEB_ADDRESS.match(path) else None

    def paths(self) -> list[str]:
        if self._address():
            return []
        if self.name == "edit" and (script := self.argument("input")):
            return list(dict.fromkeys(map(self.absolute, _EDITED_FILE.findall(script))))
        return super().paths()

    def harmless(self, *, builtin: bool) -> bool:
        if self.name == "workflow":
            return self.argument("action") in _WORKFLOW_QUERIES
        if self._address():
            return False
        return super().harmless(builtin=builtin) or (builtin and self.name in ("search", "ask_user_question"))

    def written(self) -> list[str]:
        if self.name != "edit" or not (script := self.argument("input")):
            # After a colon comes an entry of an archive or a row of a database, so the file is another.
            return [path for path in super().written() if ":" not in os.path.splitdrive(path)[1]]
        files = _EDITED_FILE.findall(script)
        # A header in a form that we do not know could name any file.
        return files if len(files) == len(re.findall(r"^\s*\[", script, re.MULTILINE)) else []

    def preview(self) -> tuple[str | ev.Diff, ...]:
        if self.name == "edit" and (script := self.argument("input")):
            return (fenced(script),)
        return (*super().preview(), *((UNGUARDED,) if self.name in ("workflow", "subagent") else ()))

    def title(self) -> str:
        if self.name == "workflow":
            return title_from(" ".join(filter(None, (self.name, self.argument("action"), self.argument("workflow")))))
        return f"read {address}" if (address := self._address()) else super().title()


class AtomicTranslator(Translator):
    tool_class = AtomicTool

    def __init__(self, cwd: str) -> None:
        super().__init__(cwd)
        self._stored_runs = Board()
        self._stored_cards: dict[Run, str] = {}

    def card_id(self, run_id: str) -> str:
        """A tool call cannot be opened again, so a resumed run gets another."""
        return self._unique(f"workflow-run-{run_id}")

    def summary(self, compaction: Json) -> str | None:
        return super().summary({"summary": compaction.get("compactedText"), **compaction})

    def entry(self, entry: Json) -> Output:
        """A stored run is shown where it stopped."""
        message: Json = entry if entry.get("type") == "custom_message" else entry.get("message", {})
        if run := self._stored_runs.entry(entry) or self._stored_runs.message(message):
            if (run := run.root).live:
                self._stored_cards.pop(run, None)
            else:
                self._stored_cards[run] = self._stored_cards.get(run) or self.card_id(run.id)
                yield run.card(self._stored_cards[run])
        if message.get("role") == "compactionSummary":
            yield ev.Compaction(self.name(message), "completed", self.summary(message))
        else:
            yield from super().entry(entry)

    def unfinished_runs(self, live: set[str]) -> list[ev.Event]:
        """After a replay, the stored runs that never stopped and are not going on now."""
        return [run.card(self.card_id(run.id)) for run in self._stored_runs.interrupt(but=live)]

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
