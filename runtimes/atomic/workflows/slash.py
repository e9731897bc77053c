"""`/workflow-runs` and `/workflow-run`: Atomic's saved runs."""

from datetime import datetime

from acptree.protocol.events import Command
from acptree.protocol.jsonrpc.errors import Failure, invalid_params
from acptree.protocol.structure import lenient
from acptree.protocol.text import title_from
from acptree.runtimes.atomic.replies import if_known
from acptree.runtimes.atomic.workflows.records import RunFacts
from acptree.runtimes.atomic.workflows.run import STOPPED, Run, Stage, shown
from acptree.runtimes.pi_rpc.slash import Action, Context

STATUSES = sorted({*STOPPED, "pending", "running", "awaiting_input", "suspended"})
LISTED_RUNS = 50
NOT_REPORTED = "This Atomic cannot report saved runs. Try /workflow status."


def _facts(run: RunFacts) -> list[str]:
    """Return the lines that only some runs have."""
    known = {"label": run.label, "identity": run.identity, "summary": run.summary, "exitReason": run.exit_reason}
    for name, time in (("started", run.started_at), ("summary as of", run.summarized_through)):
        known[name] = time is not None and f"{datetime.fromtimestamp(time / 1000):%Y-%m-%d %H:%M}"
    known["asks"] = " ".join(each.message for each in run.awaiting_input)
    return [f"{name}: {' '.join(str(value).split())}" for name, value in known.items() if value]


async def list_runs(context: Context, status: str) -> str:
    if status and status.lower() not in STATUSES:
        raise invalid_params(f"{status!r:.100} is not a status. Choose from: {', '.join(STATUSES)}")
    wanted = {"status": status.lower()} if status else {}
    runs = await if_known(context.process.client.listed(RunFacts, "list_workflow_runs", "runs", **wanted))
    if runs is None:
        raise Failure("unsupported", NOT_REPORTED)
    if not runs:
        return f"This project has no workflow runs{f' that are {status.lower()}' if status else ''}."
    lines = []
    for run in sorted(runs, key=lambda run: run.started_at or 0, reverse=True)[:LISTED_RUNS]:
        lines.append(f"{run.run_id}  {title_from(run.name)}  {run.status}")
        lines += [f"    {fact}" for fact in _facts(run)]
    older = f"\n\n{len(runs) - LISTED_RUNS} older runs are left out." if len(runs) > LISTED_RUNS else ""
    return shown("\n".join(lines)) + older


async def show_run(context: Context, run_id: str) -> str:
    if len(run_id.split()) != 1:
        raise invalid_params("/workflow-run needs one run id. /workflow-runs lists them.")
    data = await if_known(context.process.client.request("get_workflow_run_summary", runId=run_id))
    if data is None:
        raise Failure("unsupported", NOT_REPORTED)
    if not data:
        raise invalid_params(f"There is no workflow run {run_id!r:.100}. /workflow-runs lists them.")
    saved = lenient(RunFacts, data)
    run = Run(saved.run_id, saved.name, status=saved.status)
    run.result = saved.result
    run.error = saved.error
    run.resumable = bool(saved.resumable)
    for number, stage in enumerate(saved.stages):
        run.stages[str(number)] = Stage(stage.name, stage.status, title_from(str(stage.error or stage.skipped_reason)))
    facts = "\n".join(_facts(saved))
    return "\n\n".join((run.title, *run.report(whole=True), *([shown(facts)] if facts else [])))


COMMANDS: dict[Command, Action] = {
    Command("workflow-runs", "List this project's recent workflow runs", "status"): list_runs,
    Command("workflow-run", "Show the saved summary of a workflow run", "run id"): show_run,
}
