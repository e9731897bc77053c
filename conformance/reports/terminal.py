"""The live view, and the account that follows it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from acptree.conformance.check import Level
from acptree.conformance.ledger import all_rules, coverage
from acptree.conformance.results import Outcome, Report, Result
from acptree.conformance.selection import Planned

HEADINGS = {Level.MUST: "Must", Level.SHOULD: "Should", Level.BEYOND: "Beyond the spec"}
FAILURE_STYLES = {Level.MUST: "bold red", Level.SHOULD: "yellow", Level.BEYOND: "cyan"}


def open_console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)


def show_plan(console: Console, plan: Sequence[Planned]) -> None:
    for check in {check.id: check for check, _ in plan}.values():
        levels = ", ".join(f"v{version} {level}" for version, level in check.levels.items())
        console.print(Text.assemble((f"{check.id:<34}", "bold"), (f"{levels:<22}", "dim"), check.rule), soft_wrap=True)


def show_coverage(console: Console) -> None:
    """Show the rules of the spec that bind an agent and have no check, and how many rules there are of each kind."""
    rules = all_rules()
    console.print("\nRules for an agent that no check can test", style="bold")
    for rule in (rule for rule in rules if rule.why):
        console.print(
            Text.assemble(rule.says, " ", (f"{rule.why} ({rule.places[0].partition('@')[0]})", "dim")), soft_wrap=True
        )
    table = Table("The spec's MUSTs and SHOULDs", "v1", "v2", box=None, header_style="bold", pad_edge=False)
    for row in coverage(rules):
        table.add_row(*map(str, row))
    console.line()
    console.print(table)


@contextmanager
def live(console: Console, total: int) -> Iterator[Callable[[Result], None]]:
    """Yield the function that shows each result as it comes. Skips are left for the end, where they are grouped."""
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=total)

        def show(result: Result) -> None:
            progress.advance(task)
            if result.outcome is not Outcome.SKIP:
                figure = "" if result.failed else f"  {result.detail}".rstrip()
                console.print(Text.assemble(_title(result), (figure, "dim")), soft_wrap=True)

        yield show


def _title(result: Result) -> Text:
    mark = ("FAIL", FAILURE_STYLES[result.level]) if result.failed else ("pass", "green")
    notes = f"  v{result.version} {result.level}"
    if result.failed and result.known:
        notes += ", known"
    return Text.assemble(mark, " ", (result.id, "bold" if result.failed else ""), (notes, "dim"))


def show_report(console: Console, report: Report) -> None:
    if not report.error:
        _show_skips(console, report)
    for level in reversed(Level):  # The gravest come last, so that they are still on the screen at the end.
        failures = [result for result in report.checks if result.failed and result.level is level]
        if failures:
            console.print(f"\n{HEADINGS[level]}: {len(failures)} failed", style=FAILURE_STYLES[level])
            for result in failures:
                _show_failure(console, result)
    mended = [result.name for result in report.checks if result.known and result.outcome is Outcome.PASS]
    if mended:
        console.print(f"\nIn the baseline, but passing now: {', '.join(mended)}")
    if report.versions:
        table = Table("", *HEADINGS.values(), box=None, header_style="bold")
        for version in report.versions:
            table.add_row(f"ACP v{version}", *(report.tally(version, level) for level in Level))
        console.line()
        console.print(table)
    style = "bold green" if report.verdict == "conformant" else "bold red"
    console.print(Text.assemble("\n", f"{report.agent}: ", (report.verdict, style), report.qualifier), soft_wrap=True)


def _show_failure(console: Console, result: Result) -> None:
    console.print(Text.assemble("\n", _title(result)))
    console.print(f"  {result.rule}", style="italic", soft_wrap=True)
    console.print(f"  {result.detail}", soft_wrap=True)
    for line in filter(None, (*result.wire, result.spec)):
        console.print(f"  {line}", style="dim", soft_wrap=True)


def _show_skips(console: Console, report: Report) -> None:
    reasons: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for result in report.checks:
        if result.outcome is Outcome.SKIP:
            reasons[result.detail][result.id] = None
    if reasons:
        console.print("\nSkipped", style="bold")
    for reason, ids in reasons.items():
        names = ", ".join(ids) if len(ids) <= 6 else f"{len(ids)} checks"
        console.print(Text.assemble("  ", reason, (f": {names}", "dim")), soft_wrap=True)
