"""The fake's workflows. They put on the wire what the recordings show, in the same order.

A workflow's name lists its stages, joined by `+`: `work`, `gate…` (waits for that file in the project), `prompt` (asks
through ctx.ui), `silent` (its model asks), `boom`, `block`, or a number of quick stages.
"""

import asyncio
import os
import uuid

QUESTION = "What is your name?"


class Run:
    def __init__(self, atomic, name):
        self.atomic = atomic
        self.name = name
        self.id = str(uuid.uuid4())
        self.status = "running"
        self.stages = []
        self.result = None
        self.question = None
        self.unpaused = asyncio.Event()
        self.unpaused.set()
        self.entry("run.start", name=name, inputs={})
        self.task = asyncio.ensure_future(self.run())

    def entry(self, kind, **data):
        if "no-entries" not in self.atomic.quirks:
            entry = {"type": "custom", "customType": f"workflow.{kind}", "data": {"runId": self.id, **data}}
            self.atomic.write("entry_appended", entry=self.atomic.session.add(entry))

    def notice(self, kind, **more):
        if "no-notices" not in self.atomic.quirks:
            details = {"kind": kind, "scope": "run", "runId": self.id, "workflowName": self.name, **more}
            fields = {"content": f"Workflow {kind}", "details": {**details, "status": self.status}}
            self.atomic.message("custom", customType="workflows:lifecycle-notice", display=True, **fields)
            hidden = "atomic:protected-streaming-reconciliation"
            self.atomic.tell_model("custom", customType=hidden, display=False, content=fields["content"])

    async def run(self):
        said = "done"
        for step in self.name.split("+"):
            for name in [f"step {number}" for number in range(int(step))] if step.isdecimal() else [step]:
                stage = {"id": str(uuid.uuid4()), "name": name, "status": "running"}
                self.stages.append(stage)
                key = "prompt:input:1" if name == "prompt" else f"stage:task:{name}:1"
                self.entry("stage.start", stageId=stage["id"], name=name, replayKey=key)
                await asyncio.sleep(float(os.environ.get("FAKE_STAGE_SECONDS", 0)))
                if name in ("prompt", "silent"):
                    self.question = asyncio.Future()
                    said = f"Hi {await self.question}"
                    self.question = None
                while name.startswith("gate") and not os.path.exists(name):
                    await asyncio.sleep(0.02)
                await self.unpaused.wait()
                if name in ("boom", "block"):
                    self.status = "failed" if name == "boom" else "blocked"
                    facts = {"error": "it *broke*", "resumable": True}
                    self.entry("run.end" if name == "boom" else "run.blocked", status=self.status, **facts)
                    return self.notice(self.status, **facts)
                stage["status"] = "completed"
                self.entry("stage.end", stageId=stage["id"], status="completed", summary="ok", replayKey=key)
        self.status = "completed"
        self.result = {"text": said}
        self.entry("run.end", status="completed", result=self.result)
        return self.notice("completed")

    def control(self, action):
        self.status = "running" if action == "resume" else "paused"
        if action == "resume":
            self.unpaused.set()
        else:
            self.unpaused.clear()

    def row(self):
        asked = [{"stageId": self.stages[-1]["id"], "message": QUESTION}] if self.question else []
        return {"runId": self.id, "name": self.name, "status": self.status, "startedAt": 1, "awaitingInput": asked}

    def summary(self):
        return {**self.row(), "stages": self.stages, "result": self.result}


class Workflows:
    def __init__(self, atomic):
        self.atomic = atomic
        self.runs = {}

    def launch(self, name):
        run = Run(self.atomic, name)
        self.runs[run.id] = run
        return run

    async def command(self, words):
        atomic = self.atomic
        match words:
            case ["quit", _] if "deaf" in atomic.quirks:
                await asyncio.Future()
            case ["quit" | "resume" as action, run_id]:
                self.runs[run_id].control(action)
                self.runs[run_id].notice("quit" if action == "quit" else "resumed", resumable=True)
                if action == "resume":
                    await asyncio.wait([self.runs[run_id].task])  # As recorded, the response can wait for the run.
            case ["needs-input", *flags] if "--no-picker" in flags and "always-form" not in atomic.quirks:
                atomic.notify('Workflow "needs-input" failed: required input "topic" not provided', "error")
            case ["needs-input", *_]:
                atomic.message("custom", customType="workflows:input-form", display=True, content="needs-input")
                await asyncio.Future()
            case [name, *_]:
                run = self.launch(name)
                run.notice("started")
                details = {"kind": "dispatch", "runId": run.id, "workflowName": name}
                atomic.message(
                    "custom", customType="workflows:chat-surface", display=True, content="╭╮", details=details
                )

    def tool(self, action, workflow=None, runId=None, text=None):
        """The model's own calls, which cause no notice."""
        run = self.launch(workflow) if action == "run" else self.runs[runId]
        details = {"action": action, "runId": run.id, "name": run.name, "status": "ok"}
        if action == "answer":
            run.question.set_result(text)
            return {**details, "stageId": run.stages[-1]["id"]}
        if action != "run":
            run.control(action)
        return {**details, "status": run.status}
