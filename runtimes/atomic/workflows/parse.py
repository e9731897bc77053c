"""What Atomic's records say about its workflow runs. No I/O.

No one source is enough. Entries and notices can each be turned off, a quit leaves no entry, what the model does through
its tool leaves no notice, and a stage's question leaves neither.
"""

from collections.abc import Iterable

import attrs

from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.structure import lenient
from acptree.protocol.text import title_from
from acptree.runtimes.atomic.workflows.records import RunFacts, Waiting
from acptree.runtimes.atomic.workflows.run import RESUMABLE, RUNNING, STOPPED, Run, Stage

NOTICE = "workflows:lifecycle-notice"
SURFACE = "workflows:chat-surface"
INPUT_FORM = "workflows:input-form"


class RunParser:
    """The reader of workflow runs from Atomic's records. Each method returns the runs that it has changed."""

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
        match entry:
            case {"customType": "workflow.run.start", "data": {"runId": str()} as data}:
                run = self._start(lenient(RunFacts, data))
            case {"customType": kind, "data": {"runId": str(run_id)} as data} if run_id in self.runs:
                run = self.runs[run_id]
                if not _advance(run, kind, data):
                    return None
            case _:
                return None
        # A stopped run is drawn with all its stages, which must not happen again for each of them.
        return run if run.root.live or (run is run.root and "stageId" not in data) else None

    def _start(self, facts: RunFacts) -> Run:
        run = self._known(facts)
        parent = self.runs.get(facts.parent_run_id) or self.runs.get(facts.root_run_id)
        if parent and parent.root is not run.root:
            run.parent = parent
            parent.stages.setdefault(facts.parent_stage_id or run.id, Stage(run.name)).child = run
        # It announces again whatever it still has to ask.
        run.questions = {}
        run.prompts = set()
        return _resume(run)

    def _known(self, facts: RunFacts) -> Run:
        return self.runs.setdefault(facts.run_id, Run(facts.run_id, facts.workflow_name or facts.name or facts.run_id))

    def message(self, message: Json) -> Run | None:
        match message.get("customType"), message.get("details"):
            case kind, {"scope": "run", "runId": str(), "kind": str(event)} as notice if kind == NOTICE:
                status = "paused" if event == "quit" else event
                if status not in (*STOPPED, "started", "resumed"):
                    return None
                facts = lenient(RunFacts, notice)
                run = self._known(facts)
                if status in STOPPED:
                    _stop(run, status, facts)
                return _resume(run) if status == "resumed" and run.status != "completed" else run
            case kind, {"kind": "dispatch", "runId": str()} as card if kind == SURFACE:
                return self._known(lenient(RunFacts, card))
            case kind, {"kind": "detail", "detail": {"runId": str(key)} as detail} if kind == SURFACE:
                return self._detail(self.runs[key], lenient(RunFacts, detail)) if key in self.runs else None
        return None

    def _detail(self, run: Run, facts: RunFacts) -> Run | None:
        # A stage that is only a question has its text a moment before it is marked as waiting.
        asking = (each for each in facts.stages if each.status == "awaiting_input" or each.id in run.root.prompts)
        waiting = tuple(Waiting(stage.id, message=stage.question) for stage in asking)
        return next(iter(self.listed([attrs.evolve(facts, awaiting_input=waiting)])), None)

    def _tool_result(self, details: Json) -> Run | None:
        facts = lenient(RunFacts, details)
        run = self.runs.get(facts.run_id)
        match details:
            case {"action": "run" | "fork", "status": "running"} if facts.run_id:
                return self._known(facts)
            case _ if run is None:
                return None
            case {"action": "resume", "status": "ok" | "running"} if run.status in RESUMABLE:
                return _resume(run)
            case {"action": "quit" | "pause", "status": "paused"} if run.live:
                _stop(run, "paused", RunFacts())
            case {"action": "answer", "status": "ok"} | {"action": "send", "status": "ok", "delivery": "answer"}:
                _answered(run.root, facts.stage_id)
        return run

    def interrupt(self, *, but: set[str]) -> list[Run]:
        """Stop the runs that a process left unfinished, as the next process reports them."""
        left = [run for run in self.runs.values() if run.live and run is run.root and run.id not in but]
        for run in left:
            _stop(run, "paused", RunFacts())
        return left

    def listed(self, listing: Iterable[RunFacts]) -> list[Run]:
        """Take in the run list. It also has other threads' runs and may lag, so it never starts or resumes one."""
        asked: dict[Run, dict[str, str]] = {}
        for row in listing:
            run = self.runs.get(row.run_id)
            if run and run.root.live:
                questions = {each.stage_id or each.prompt_id: each.message for each in row.awaiting_input}
                asked.setdefault(run.root, {}).update(questions)
                if row.status in STOPPED:
                    _stop(run, row.status, row)
        for root, questions in asked.items():
            root.questions = {key: text for key, text in root.questions.items() if key in root.prompts} | questions
        return list(asked)


def _advance(run: Run, kind: object, data: Json) -> bool:
    """Apply an entry to a run, and return whether it was of a known kind.

    A stage's entries stay raw, since a replay can have thousands.
    """
    match kind, data:
        case "workflow.stage.start", {"stageId": str(key)}:
            run.stages[key] = Stage(str(data.get("name", "stage")))
            run.active[key] = run.stages[key]
            if str(data.get("replayKey")).startswith("prompt:"):
                run.root.prompts.add(key)
                run.root.questions.setdefault(key, "")
        case "workflow.stage.end", {"stageId": str(key), "status": status}:
            stage = run.stages.setdefault(key, Stage("stage"))
            stage.status = str(status)
            stage.detail = title_from(str(data.get("error") or ("" if stage.child else data.get("summary")) or ""))
            run.active.pop(key, None)
            _answered(run.root, key)
        case "workflow.run.end", _:
            facts = lenient(RunFacts, data)
            _stop(run, facts.status if facts.status in STOPPED else "failed", facts)
        case "workflow.run.blocked", _:
            _stop(run, "blocked", lenient(RunFacts, data))
        case _:
            return False
    return True


def _resume(run: Run) -> Run:
    run.status = RUNNING
    run.result = None
    run.error = None
    run.resumable = False
    return run


def _stop(run: Run, status: str, facts: RunFacts) -> None:
    run.status = status
    run.result = run.result if facts.result is None else facts.result
    run.error = str(facts.error or run.error or "") or None
    run.resumable = (run.resumable or status in RESUMABLE) if facts.resumable is None else facts.resumable
    run.questions = {key: text for key, text in run.questions.items() if key in run.prompts}


def _answered(root: Run, stage: str) -> None:
    root.questions.pop(stage, None)
    root.prompts.discard(stage)
