"""One workflow run, and the tool call that shows it. No I/O."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from attrs import define, field

from acptree.protocol import events as ev
from acptree.protocol.text import fenced, title_from, without_escapes

RUNNING = "running"
# The statuses in which a run does no more work. Atomic calls a run that was quit `paused`.
STOPPED = {
    **dict.fromkeys(("completed", "skipped"), ev.ToolStatus.COMPLETED),
    **dict.fromkeys(("failed", "blocked", "crashed"), ev.ToolStatus.FAILED),
    **dict.fromkeys(("paused", "cancelled", "killed"), ev.ToolStatus.CANCELLED),
}
RESUMABLE = ("paused", "blocked", "crashed")

# An update replaces a call's whole content, so a live one shows only a window. The last one has every stage.
WINDOW = 10
LIVE_LINES = 40
RESULT_LENGTH = 16_000


@define
class Stage:
    name: str
    status: str = RUNNING
    detail: str = ""
    child: "Run | None" = None


@define(eq=False)
class Run:
    id: str
    name: str
    parent: "Run | None" = None
    status: str = RUNNING
    stages: dict[str, Stage] = field(factory=dict)
    active: dict[str, Stage] = field(factory=dict)
    result: Any = None
    error: str | None = None
    resumable: bool = False
    # These two are kept on the root, by stage. A question's text is empty until Atomic has been asked for it.
    questions: dict[str, str] = field(factory=dict)
    prompts: set[str] = field(factory=set)  # the stages that are nothing but a question, and say when it is answered

    @property
    def root(self) -> "Run":
        return self.parent.root if self.parent else self

    @property
    def live(self) -> bool:
        return self.status not in STOPPED

    @property
    def title(self) -> str:
        return f"Workflow {title_from(self.name)}"

    @property
    def question(self) -> str:
        return "\n\n".join(filter(None, self.questions.values()))

    @property
    def how_to_resume(self) -> str:
        return f"Resume it with `/workflow resume {self.id}`."

    @property
    def state(self) -> str:
        return "waiting for your answer" if self.live and self.questions else self.status

    def card(self, call_id: str) -> ev.ToolCall:
        status = STOPPED.get(self.status, ev.ToolStatus.PAUSED if self.questions else ev.ToolStatus.RUNNING)
        # ACP v1 has neither of these statuses.
        title = self.title + (f": {self.state}" if status in (ev.ToolStatus.PAUSED, ev.ToolStatus.CANCELLED) else "")
        content = self.report(whole=not self.live)
        return ev.ToolCall(call_id, status, title, "workflow", ev.ToolKind.OTHER, content, background=True)

    def report(self, *, whole: bool) -> tuple[str, ...]:
        stages = "\n".join(islice(self._lines(whole=whole), None if whole else LIVE_LINES))
        return (
            f"Run `{self.id}`: {self.state}. {self.how_to_resume if self.resumable else ''}".strip(),
            *([shown(self.question)] if self.live and self.question else []),
            *([fenced(without_escapes(stages))] if stages else []),
            *(shown(str(text)) for text in (self.error, self._result_text()) if text),
        )

    def _lines(self, *, whole: bool) -> Iterator[str]:
        stages = self.stages
        if not whole:
            latest = dict(reversed(list(islice(reversed(stages.items()), WINDOW))))
            stages = dict(islice(((key, s) for key, s in self.active.items() if key not in latest), WINDOW)) | latest
            left_out = len(self.stages) - len(stages)
            if left_out:
                yield f"… {left_out} more stages"
        for key, stage in stages.items():
            status = stage.status
            if status == RUNNING:
                status = "stopped" if not self.root.live else "waiting" if key in self.root.questions else status
            yield f"{status:<9} {title_from(stage.name)}" + (f": {stage.detail}" if stage.detail else "")
            if stage.child and (whole or key in self.active):
                yield from (f"    {line}" for line in stage.child._lines(whole=whole))

    def _result_text(self) -> str:
        match self.result:
            case {"text": str(text), **others} if not others:
                return text
            case str(text):
                return text
        return json.dumps(self.result, indent=2, ensure_ascii=False) if self.result not in (None, {}) else ""


def shown(text: str) -> str:
    """Escape text from a workflow, so that it is not read as Markdown."""
    return fenced(without_escapes(text if len(text) <= RESULT_LENGTH else f"{text[:RESULT_LENGTH]}\n[cut short]"))
