"""The list of threads."""

import argparse
import json
import time

import trio
from rich.live import Live
from rich.table import Table
from rich.text import Text

from acptree.cli import listing
from acptree.cli.client.screen import console
from acptree.cli.threads import rows as catalogue
from acptree.protocol.jsonrpc.framing import Json
from acptree.state.worktrees import project_of

ORDER = ("waiting", "working", "down", "idle", "asleep", "stored")
OUTCOME_STYLES = {"failed": "red", "limit": "yellow", "refused": "yellow"}
WATCH_SECONDS = 1


def table(rows: list[Json], *, has_stored: bool) -> Table | str:
    if not rows:
        return "There is no such thread." if has_stored else "No thread is open. `--all` also lists the stored ones."
    costs = [row["cost"] for row in rows if row["cost"]]
    caption = f"These have cost ${sum(costs):.2f} in all." if len(costs) > 1 else None
    drawn = Table(box=None, pad_edge=False, header_style="dim", caption=caption, caption_justify="left")
    short = listing.short_ids([row["id"] for row in rows])
    drawn.add_column("ID", no_wrap=True, min_width=max(map(len, short.values())))
    drawn.add_column("NAME", no_wrap=True)
    drawn.add_column("TITLE", max_width=60)
    for name in ("ENGINE", "PROJECT", "STATE", "OUTCOME"):
        drawn.add_column(name, no_wrap=name != "PROJECT")
    for name in ("FILES", "COST", "AGE"):
        drawn.add_column(name, no_wrap=True, justify="right")
    for row in rows:
        project = listing.short_path(project_of(row["project"]) if row["project"] else "")
        words = (short[row["id"]], row["name"] or "", row["title"] or "", row["engine"], project)
        drawn.add_row(
            *(Text(listing.one_line(each), no_wrap=True, overflow="ellipsis") for each in words),
            Text(row["state"], listing.STYLES.get(row["state"], "")),
            Text(row["outcome"] or "", OUTCOME_STYLES.get(row["outcome"], "")),
            str(row["files"] or ""),
            f"${row['cost']:.2f}" if row["cost"] else "",
            listing.age(time.time() - row["updated"]) if row["updated"] else "",
        )
    return drawn


async def show(options: argparse.Namespace) -> int:
    has_stored = options.all or options.since is not None or options.project is not None
    stored = await catalogue.stored_rows() if has_stored else []

    async def rows() -> list[Json]:
        live = await catalogue.open_rows()
        open_ids = {row["id"] for row in live}
        found = live + [row for row in stored if row["id"] not in open_ids]
        found = catalogue.narrowed(found, options.since, options.project)
        return sorted(catalogue.for_people(found), key=lambda row: (ORDER.index(row["state"]), -(row["updated"] or 0)))

    screen = console()
    if options.watch and screen.is_terminal and not options.json:
        with Live(console=screen, auto_refresh=False) as live:
            while True:
                live.update(table(await rows(), has_stored=has_stored), refresh=True)
                await trio.sleep(WATCH_SECONDS)
    while True:
        if options.json:
            print(json.dumps(await rows()), flush=True)
        else:
            screen.print(table(await rows(), has_stored=has_stored))
        if not options.watch:
            return 0
        await trio.sleep(WATCH_SECONDS)
