"""`/workflow-runs` and `/workflow-run`: Atomic's saved runs."""

from datetime import datetime
from typing import Any

from acptree.protocol.events import Command
from acptree.protocol.jsonrpc.errors import Failure, invalid_params
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.text import title_from
from acptree.runtimes.atomic.replies import if_known
from acptree.runtimes.atomic.workflows.run import STOPPED, Run, Stage, shown
from acptree.runtimes.pi_rpc.client import rows
from acptree.runtimes.pi_rpc.engine import PiRpcEngine
from acptree.runtimes.pi_rpc.slash import Action

STATUSES = sorted({*STOPPED, "pending", "running", "awaiting_input", "suspended"})
LISTED_RUNS = 50


async def _ask(engine: PiRpcEngine, command: str, **fields: str) -> Json:
    data = await if_known(engine.link.request(command, **fields))
    if data is None:
        raise Failure("unsupported", "This Atomic cannot report saved runs. Try /workflow status.")
    return data


def _facts(run: Json) -> list[str]:
    """The lines that only some runs have."""
    known: dict[str, Any] = {name: run.get(name) for name in ("label", "identity", "summary", "exitReason")}
    for name, key in (("started", "startedAt"), ("summary as of", "summarizedThrough")):
        if isinstance(run.get(key), int | float):
            known[name] = f"{datetime.fromtimestamp(run[key] / 1000):%Y-%m-%d %H:%M}"
    known["asks"] = " ".join(str(each.get("message") or "") for each in rows(run, "awaitingInput"))
    return [f"{name}: {' '.join(str(value).split())}" for name, value in known.items() if value]


async def list_runs(engine: PiRpcEngine, status: str) -> str:
    if status and status.lower() not in STATUSES:
        raise invalid_params(f"{status!r:.100} is not a status. Choose from: {', '.join(STATUSES)}")
    runs = rows(await _ask(engine, "list_workflow_runs", **({"status": status.lower()} if status else {})), "runs")
    if not runs:
        return f"This project has no workflow runs{f' that are {status.lower()}' if status else ''}."
    runs.sort(key=lambda run: run["startedAt"] if isinstance(run.get("startedAt"), int | float) else 0, reverse=True)
    lines = []
    for run in runs[:LISTED_RUNS]:
        lines.append(f"{run.get('runId')}  {title_from(str(run.get('name')))}  {run.get('status')}")
        lines += [f"    {fact}" for fact in _facts(run)]
    older = f"\n\n{len(runs) - LISTED_RUNS} older runs are left out." if len(runs) > LISTED_RUNS else ""
    return shown("\n".join(lines)) + older


async def show_run(engine: PiRpcEngine, run_id: str) -> str:
    if len(run_id.split()) != 1:
        raise invalid_params("/workflow-run needs one run id. /workflow-runs lists them.")
    saved = await _ask(engine, "get_workflow_run_summary", runId=run_id)
    if not saved:
        raise invalid_params(f"There is no workflow run {run_id!r:.100}. /workflow-runs lists them.")
    run = Run(str(saved.get("runId")), str(saved.get("name")), status=str(saved.get("status")))
    run.result, run.error, run.resumable = saved.get("result"), saved.get("error"), saved.get("resumable") is True
    for number, stage in enumerate(rows(saved, "stages")):
        detail = title_from(str(stage.get("error") or stage.get("skippedReason") or ""))
        run.stages[str(number)] = Stage(str(stage.get("name")), str(stage.get("status")), detail)
    facts = "\n".join(_facts(saved))
    return "\n\n".join((run.title, *run.report(whole=True), *([shown(facts)] if facts else [])))


COMMANDS: dict[Command, Action] = {
    Command("workflow-runs", "List this project's recent workflow runs", "status"): list_runs,
    Command("workflow-run", "Show the saved summary of a workflow run", "run id"): show_run,
}
