"""Every thread as a row: the open ones, those of which we have a summary, and those that only an engine has stored."""

import os

from acptree.actors.durable.listing import by_prefix, live_threads
from acptree.cli.client.names import Named, all_names
from acptree.protocol.events import ThreadInfo
from acptree.protocol.jsonrpc.errors import NOT_FOUND, Failure
from acptree.protocol.jsonrpc.framing import Json, besides
from acptree.state.summaries import Summary, summaries
from acptree.state.thread_state import ThreadState
from acptree.state.worktrees import project_of, record_of
from acptree.supervision.paths import is_within

# What only the commands need of a row. `store` is the name under which the state folder has its engine.
PRIVATE = ("socket", "opened", "runtime", "guards", "store")
SHORTEST_STRICT_ID = 8
# Scripts may read `relayed`, which no thread has any more. An older acptree's rows lack the others.
_DEFAULTS: Json = {"relayed": False, "name": None, "outcome": None, "error": None, "files": None, "cost": None}


def stored_row(thread: ThreadInfo, engine: str, store: str) -> Json:
    row = {"id": thread.id, "state": "stored", "title": thread.title, "engine": engine, "project": thread.cwd}
    return {**_DEFAULTS, **row, "updated": thread.updated, "durable": False, "editors": 0, "store": store}


def summary_row(stored: ThreadState, summary: Summary) -> Json:
    row = stored_row(ThreadInfo(stored.id, summary.cwd, summary.title, summary.updated), summary.engine, stored.engine)
    return row | {"cost": summary.cost, "outcome": summary.outcome, "error": summary.error, "files": summary.files}


def state_of(row: Json) -> ThreadState:
    return ThreadState(row["store"], row["id"])


async def open_rows() -> list[Json]:
    return [{**_DEFAULTS, **row, "store": str(row.get("runtime")).partition("/")[0]} for row in await live_threads()]


async def stored_rows() -> list[Json]:
    from acptree.cli.threads import engines  # The list of open threads does not wait for the engines' code.
    from acptree.runtimes.registry import finders

    ours = {stored.id: summary_row(stored, summary) for stored, summary in summaries()}
    rows = []
    for name in filter(engines.is_installed, finders()):
        runtime = engines.runtime_of(name)
        assert runtime
        for thread in await engines.stored_by(name):
            row = stored_row(thread, name, runtime.name)
            known = besides(ours.pop(thread.id, {}), "engine", *(key for key in ("title", "updated") if row[key]))
            rows.append(row | known)
    for row in ours.values():
        runtime = engines.runtime_for(row["engine"])
        # Its user may have deleted it in the engine's own terminal.
        if not (runtime and runtime.conversations) or runtime.conversations.thread(row["id"]):
            rows.append(row)
    return rows


def for_people(rows: list[Json]) -> list[Json]:
    """Return rows with their names and their worktrees, and without what is private."""
    names = {each.thread: each.name for each in all_names()}
    shown = []
    for row in rows:
        record = record_of(row["project"]) if row["project"] else None
        is_there = record and os.path.isdir(record.path)
        worktree = {"path": record.path, "branch": record.branch} if record and is_there else None
        shown.append(besides(row, *PRIVATE) | {"name": names.get(row["id"]), "worktree": worktree})
    return shown


def is_in_project(row: Json, folder: str) -> bool:
    """Return whether a thread works in a folder or below it, or in a worktree of that."""
    places = (os.path.realpath(each) for each in (row["project"] or "", project_of(row["project"] or "")))
    top = os.path.realpath(folder)
    return bool(row["project"]) and any(is_within(each, top) for each in places)


def narrowed(rows: list[Json], since: float | None, project: str | None) -> list[Json]:
    recent = (row for row in rows if since is None or (row["updated"] or 0) >= since)
    return [row for row in recent if project is None or is_in_project(row, project)]


def _is_near(named: Named, here: str) -> bool:
    record = record_of(named.folder)
    project = record.top if record else named.project
    return is_within(here, project)


def _id_of_name(word: str, *, is_strict: bool) -> str | None:
    """Return the thread with this name. One of the project that we are in comes before one of another."""
    named = [each for each in all_names(word) if each.name == word]
    here = os.path.realpath(project_of(os.getcwd()))
    near = [each for each in named if _is_near(each, here)]
    if is_strict and named and not near:
        some = ", ".join(f"{each.thread} in {each.project}" for each in named[:5])
        message = f"No thread of this project has the name {word}. For one of another, give its id: {some}."
        raise Failure("notFound", message, code=NOT_FOUND)
    found = near or named
    # Agents to which work has been handed on can share a worktree, and with it a name.
    if len({each.folder for each in found}) == 1 and record_of(found[0].folder):
        return max(found, key=lambda each: each.written).thread
    if len(found) > 1:
        some = ", ".join(f"{each.thread} in {each.project}" for each in found[:5])
        raise Failure("ambiguous", f"{len(found)} threads have the name {word}. Give one's id: {some}.")
    return found[0].thread if found else None


async def find(word: str, open_ones: list[Json] | None = None, *, is_strict: bool = False) -> Json:
    """Return the row of the thread with this name, or whose id begins with it. Raises a Failure.

    With `is_strict`, a name that is mistyped or no longer in use does not come to mean some other thread.
    """
    prefix = _id_of_name(word, is_strict=is_strict) or word
    live = await open_rows() if open_ones is None else open_ones
    row = by_prefix(live, prefix)
    if row and row["id"] == prefix:
        return row
    known = {stored.id: summary_row(stored, summary) for stored, summary in summaries(prefix)} if prefix else {}
    row = by_prefix((known | {each["id"]: each for each in live}).values(), prefix)
    row = row or by_prefix(await stored_rows(), prefix)
    if row is None:
        advice = "`acptree threads --all` lists them."
        raise Failure("notFound", f"No thread has the name {word}, or an id that begins so. {advice}", code=NOT_FOUND)
    if is_strict and row["id"] != prefix and len(prefix) < SHORTEST_STRICT_ID:
        advice = f"If you mean {row['id']}, give at least {SHORTEST_STRICT_ID} characters of that id."
        raise Failure("notFound", f"No thread has the name {word}. {advice}", code=NOT_FOUND)
    return row
