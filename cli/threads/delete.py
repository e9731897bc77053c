"""`acptree threads delete`."""

import sys

import trio

from acptree.actors.connection.actor import POLICY, Connection
from acptree.actors.root import adapter
from acptree.actors.session.config import SessionConfig
from acptree.actors.session.registry import delete_state
from acptree.cli.client import links, steering
from acptree.cli.client.kept_by_agent import kept_after_delete, still_kept
from acptree.cli.client.names import all_names
from acptree.cli.client.terminal import View
from acptree.cli.threads import engines, rows
from acptree.cli.threads.changes import close_all_in
from acptree.project import landing
from acptree.project.user_git import GitFailed
from acptree.project.worktrees import Worktree
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.text import printable
from acptree.protocol.transport.lines import Transport
from acptree.state.summaries import summaries
from acptree.supervision.actor import ChildSpec

MOST_NAMED = 20
AGENT_SECONDS = 60


def _own_worktree(row: Json) -> Worktree | None:
    """Return the thread's worktree, unless another thread works in it too."""
    worktree = Worktree.holding(row["project"])
    others = (summary.cwd for stored, summary in summaries() if stored.id != row["id"])
    is_shared = worktree and any(rows.is_in_project({"project": cwd}, worktree.path) for cwd in others)
    return None if is_shared else worktree


def _not_landed(worktree: Worktree | None) -> list[str]:
    if worktree is None:
        return []
    try:
        commits = [f"the commit {line}" for line in landing.commits_only_on_branch(worktree)]
        if not worktree.exists:
            return commits
        commits += [f"the commit {line}" for line in landing.commits_on_no_branch(worktree)]
        start, tree = landing.patch_range(worktree) or []
        return [*commits, *landing.changed_files(worktree.path, start, tree), *landing.leftovers(worktree, tree)]
    except GitFailed:
        return [f"all of {worktree.path}, which git cannot read"]


def _confirm(row: Json, lost: list[str], *, yes: bool) -> bool:
    if lost:
        more = [f"and {len(lost) - MOST_NAMED} more"] if len(lost) > MOST_NAMED else []
        lines = ["This work has not been landed, and goes with the thread:", *lost[:MOST_NAMED], *more]
        print(printable("\n  ".join(lines)), file=sys.stderr)
    if yes:
        return True
    if not sys.stdin.isatty():
        raise Failure("question", "Nothing was deleted. Run this again with --yes to delete the thread.")
    print(printable(f"Delete {row['title'] or row['id']} for good? [y/N] "), end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


async def _delete_in_engine(row: Json) -> str | None:
    """Have a thread deleted as an editor would. Return what its agent keeps of it, if anything."""
    engine = row["engine"]
    in_doubt = f"{engine} may still have the conversation in its own history, since"
    runtime = engines.runtime_for(engine)
    if runtime is None:
        return f"{in_doubt} acptree cannot start it to ask."
    async with adapter(runtime, SessionConfig()) as (root, sessions):
        await sessions.delete(row["id"])
        if not runtime.speaks_acp:
            return None

        def serve(transport: Transport) -> None:
            root.start(
                ChildSpec("terminal", "of this command", Connection(transport, sessions, local=True).run, POLICY)
            )

        # With no approval it is greeted as an editor, for which the agent is started.
        with trio.move_on_after(AGENT_SECONDS):
            try:
                async with links.in_this_process(serve, View(), None) as terminal:
                    if terminal.capabilities.get("sessionCapabilities", {}).get("delete") is None:
                        return still_kept(engine, row["id"], "it offers acptree no way to delete one")
                    terminal.thread_id = row["id"]
                    await terminal.call("session/delete")
                    return kept_after_delete(engine, row["id"])
            except RpcError as error:
                return f"{in_doubt} asking it to delete that failed: {error}"
    return f"{in_doubt} it did not answer within {AGENT_SECONDS} s."


async def _close(row: Json, worktree: Worktree | None) -> None:
    if row["state"] != "stored":
        await steering.close(row)
    if worktree:
        await close_all_in(worktree, "delete")


def _close_if_confirmed(row: Json, worktree: Worktree | None, *, yes: bool) -> bool:
    named = _not_landed(worktree)
    if not _confirm(row, named, yes=yes):
        return False
    trio.run(_close, row, worktree)
    # The agent may have worked on while the question was open.
    newer = sorted(set(_not_landed(worktree)) - set(named))
    return not newer or _confirm(row, newer, yes=yes)


def delete(row: Json, *, yes: bool) -> int:
    worktree = _own_worktree(row)
    if not _close_if_confirmed(row, worktree, yes=yes):
        print("Nothing was deleted.", file=sys.stderr)
        return 1
    kept = trio.run(_delete_in_engine, row)
    if worktree:
        try:
            with worktree.locked():
                worktree.reread()
                if worktree.record.base:
                    worktree.remove(None)
        except GitFailed as error:
            print(printable(f"acptree threads: its branch {worktree.branch} is left: {error}"), file=sys.stderr)
        worktree.forget()
    delete_state(rows.state_of(row))
    for named in all_names():
        if named.thread == row["id"]:
            named.file.unlink(missing_ok=True)
    print(printable(f"Deleted {row['id']}."))
    shared = Worktree.holding(row["project"]) if worktree is None else None
    if shared and shared.exists:
        print(printable(f"acptree threads: {shared.path} is left, since another thread has it too."), file=sys.stderr)
    if kept:
        print(printable(f"acptree threads: {kept}"), file=sys.stderr)
    return 0
