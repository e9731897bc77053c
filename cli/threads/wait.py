"""`acptree threads wait`."""

import json
import math
import os
import sys

import trio

from acptree.cli.client import run_options as statuses
from acptree.cli.listing import one_line
from acptree.cli.threads import rows
from acptree.protocol.jsonrpc.framing import Json
from acptree.state import claims
from acptree.state.summaries import UNFINISHED, Outcome, Summary

POLL_SECONDS = 0.1
# Of several threads' statuses, the first of these is the command's.
WORST_FIRST = (statuses.FAILED, statuses.LIMIT, statuses.REFUSED, statuses.NORMAL)
_STATUSES = {Outcome.FINISHED: statuses.NORMAL, Outcome.LIMIT: statuses.LIMIT, Outcome.REFUSED: statuses.REFUSED}


def _unless_still_open(row: Json) -> Json:
    """A turn whose acptree does not answer, as after Ctrl-Z, is stored as unfinished, but it has not ended."""
    if row["state"] == "stored" and row["error"] == UNFINISHED:
        from acptree.cli.threads import engines  # Any other wait need not load the engines' code.

        runtime = engines.runtime_for(row["engine"])
        if runtime and claims.is_open(runtime.id_space, row["id"]):
            return row | {"state": "working", "outcome": None, "error": None}
    return row


async def _as_they_stand(wanted: list[Json]) -> list[Json]:
    live = {row["id"]: row for row in await rows.open_rows()}

    def stored(row: Json) -> Json:
        summary = Summary.of(rows.state_of(row))
        # An acptree that is too busy to answer, or is just closing the thread, has not stored how its turn ended.
        is_open = "socket" in row and os.path.exists(row["socket"])
        if is_open and summary and summary.error == UNFINISHED:
            return row
        return rows.summary_row(rows.state_of(row), summary) if summary else row | {"state": "stored"}

    return [live.get(row["id"]) or _unless_still_open(stored(row)) for row in wanted]


def _status(row: Json) -> int:
    if row["state"] == "waiting":
        return statuses.REFUSED
    if row["outcome"] is None:
        return statuses.FAILED if row["state"] == "down" else statuses.NORMAL
    return _STATUSES.get(row["outcome"], statuses.FAILED)


async def wait(words: list[str], seconds: float | None, *, as_json: bool) -> int:
    live = await rows.open_rows()
    found = [_unless_still_open(await rows.find(word, live)) for word in words]
    with trio.move_on_after(seconds or math.inf) as limit:
        while any(row["state"] == "working" for row in found) and all(row["state"] != "waiting" for row in found):
            await trio.sleep(POLL_SECONDS)
            found = await _as_they_stand(found)
    shown = rows.for_people(found)
    if as_json:
        print(json.dumps(shown))
    for row in () if as_json else shown:
        word = row["state"] if row["state"] in ("working", "waiting") else row["outcome"] or "no turn is on record"
        print(one_line(f"{row['name'] or row['id']}: {word}. {row['error'] or ''}"))
    if limit.cancelled_caught:
        print(f"acptree threads: not all had ended after {seconds:g} s, and they work on.", file=sys.stderr)
        return statuses.LIMIT
    return min((_status(row) for row in found if row["state"] != "working"), key=WORST_FIRST.index)
