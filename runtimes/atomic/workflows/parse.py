"""What Atomic's records say about its workflow runs. No I/O.

No one source is enough. Entries and notices can each be turned off, a quit leaves no entry, what the model does through
its tool leaves no notice, and a stage's question leaves neither.
"""

from collections.abc import Iterator
from typing import Any

from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.text import title_from
from acptree.runtimes.atomic.workflows.run import RESUMABLE, RUNNING, STOPPED, Run, Stage
from acptree.runtimes.pi_rpc.client import rows

NOTICE = "workflows:lifecycle-notice"
SURFACE = "workflows:chat-surface"


class RunParser:
    """Each method returns the runs that it has changed."""

    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}

    def observe(self, record: Json) -> list[Run]:
        run = None
        match record:
            case {"type": "entry_appended", "entry": dict(entry)}:
                run = self.entry(entry)
            case {"type": "message_end", "message": {"role": "custom"} as message}:
                run = self.message(message)
            case {"type": "tool_execution_end", "toolName": "workflow", "result": {"details": dict(details)}}:
                run = self._tool_result(details)
        return [run.root] if run else []

    def entry(self, entry: Json) -> Run | None:
        kind, data = entry.get("customType"), entry.get("data")
        if not (isinstance(data, dict) and isinstance(data.get("runId"), str)):
            return None
        run = self._start(data) if kind == "workflow.run.start" else self.runs.get(data["runId"])
        if run is None:
            return None
        match kind, data.get("stageId"):
            case "workflow.stage.start", str(key):
                run.stages[key] = run.active[key] = Stage(str(data.get("name", "stage")))
                if str(data.get("replayKey")).startswith("prompt:"):
                    run.root.prompts.add(key)
                    run.root.questions.setdefault(key, "")
            case "workflow.stage.end", str(key):
                stage = run.stages.setdefault(key, Stage("stage"))
                stage.status = str(data.get("status"))
                stage.detail = title_from(str(data.get("error") or ("" if stage.child else data.get("summary")) or ""))
                run.active.pop(key, None)
                _answered(run.root, key)
            case "workflow.run.end", _:
                _stop(run, data["status"] if data.get("status") in STOPPED else "failed", data)
            case "workflow.run.blocked", _:
                _stop(run, "blocked", data)
            case kind, _ if kind != "workflow.run.start":
                return None
        # A stopped run is drawn with all its stages, which must not happen again for each of them.
        return run if run.root.live or (run is run.root and "stageId" not in data) else None

    def _start(self, data: Json) -> Run:
        run = self._known(data["runId"], data.get("name"))
        parent = self.runs.get(data.get("parentRunId", "")) or self.runs.get(data.get("rootRunId", ""))
        if parent and parent.root is not run.root:
            run.parent = parent
            parent.stages.setdefault(str(data.get("parentStageId", run.id)), Stage(run.name)).child = run
        # It announces again whatever it still has to ask.
        run.questions, run.prompts = {}, set()
        return _resume(run)

    def _known(self, run_id: str, name: object) -> Run:
        return self.runs.setdefault(run_id, Run(run_id, str(name or run_id)))

    def message(self, message: Json) -> Run | None:
        details: Any = message.get("details")
        match message.get("customType"), details:
            case kind, {"scope": "run", "runId": str(run_id), "kind": str(event)} as notice if kind == NOTICE:
                status = "paused" if event == "quit" else event
                if status not in (*STOPPED, "started", "resumed"):
                    return None
                run = self._known(run_id, notice.get("workflowName"))
                if status in STOPPED:
                    _stop(run, status, notice)
                return _resume(run) if status == "resumed" and run.status != "completed" else run
            case kind, {"kind": "dispatch", "runId": str(run_id)} as card if kind == SURFACE:
                return self._known(run_id, card.get("workflowName"))
            case kind, {"kind": "detail", "detail": dict(detail)} if kind == SURFACE:
                # A stage that is only a question has its text a moment before it is marked as waiting.
                known = self.runs.get(str(detail.get("runId")))
                prompts = known.root.prompts if known else set()
                waiting = [
                    {"stageId": stage.get("id"), "message": _question_in(stage)}
                    for stage in rows(detail, "stages")
                    if stage.get("status") == "awaiting_input" or str(stage.get("id")) in prompts
                ]
                return next(iter(self.listed([{**detail, "awaitingInput": waiting}])), None)
        return None

    def _tool_result(self, details: Json) -> Run | None:
        run = self.runs.get(str(details.get("runId")))
        match details:
            case {"action": "run" | "fork", "status": "running", "runId": str(run_id)} if run_id:
                return self._known(run_id, details.get("name"))
            case _ if run is None:
                return None
            case {"action": "resume", "status": "ok" | "running"} if run.status in RESUMABLE:
                return _resume(run)
            case {"action": "quit" | "pause", "status": "paused"} if run.live:
                _stop(run, "paused", {})
            case {"action": "answer", "status": "ok"} | {"action": "send", "status": "ok", "delivery": "answer"}:
                _answered(run.root, str(details.get("stageId")))
        return run

    def interrupt(self, *, but: set[str]) -> list[Run]:
        """Stop the runs that a process left unfinished, as the next process reports them."""
        left = [run for run in self.runs.values() if run.live and run is run.root and run.id not in but]
        for run in left:
            _stop(run, "paused", {})
        return left

    def listed(self, listing: list[Json]) -> list[Run]:
        """Take in the run list. It also has other threads' runs and may lag, so it never starts or resumes one."""
        asked: dict[Run, dict[str, str]] = {}
        for row in listing:
            run = self.runs.get(str(row.get("runId")))
            if run and run.root.live:
                asked.setdefault(run.root, {}).update(_questions(row))
                if row.get("status") in STOPPED:
                    _stop(run, row["status"], row)
        for root, questions in asked.items():
            root.questions = {key: text for key, text in root.questions.items() if key in root.prompts} | questions
        return list(asked)


def _resume(run: Run) -> Run:
    run.status, run.result, run.error, run.resumable = RUNNING, None, None, False
    return run


def _stop(run: Run, status: str, facts: Json) -> None:
    run.status = status
    run.result = facts.get("result", run.result)
    run.error = str(facts.get("error") or run.error or "") or None
    run.resumable = facts.get("resumable", run.resumable or status in RESUMABLE) is True
    run.questions = {key: text for key, text in run.questions.items() if key in run.prompts}


def _answered(root: Run, stage: str) -> None:
    root.questions.pop(stage, None)
    root.prompts.discard(stage)


def _questions(row: Json) -> Iterator[tuple[str, str]]:
    for each in rows(row, "awaitingInput"):
        yield str(each.get("stageId") or each.get("promptId")), str(each.get("message") or "")


def _question_in(stage: Any) -> str:
    match stage:
        case {"pendingPrompt": {"message": str(text)}}:
            return text
        case {"inputRequest": {"questions": list(questions)}}:
            return "\n".join(
                f"{each['question']} ({', '.join(option['label'] for option in each['options'])})" for each in questions
            )
        case {"promptFootprint": {"message": str(text)}}:
            return text
    return ""
