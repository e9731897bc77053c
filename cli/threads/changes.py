"""`acptree threads diff` and `land`."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import trio

from acptree.actors.session.features.undo.diff_cards import diff_cards
from acptree.actors.session.features.until import is_from_a_check
from acptree.cli.client import steering
from acptree.cli.threads import reading, rows
from acptree.project import journal, landing
from acptree.project.git import Git
from acptree.project.paths import true_path
from acptree.project.places import Places
from acptree.project.scope import Scope
from acptree.project.tidy import FORGOTTEN
from acptree.project.undo import Undoer, Work
from acptree.project.user_git import GitFailed, git
from acptree.project.worktrees import Worktree
from acptree.protocol.conversation import Who
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.text import printable, title_from
from acptree.runtimes.discovery.node import Machine, chosen_program
from acptree.state.files import state_folder
from acptree.supervision.paths import is_within

LEAVING_SECONDS = 5  # for which a closed thread may still hold its worktree


def _say(text: str) -> None:
    print(printable(f"acptree threads: {text}"), file=sys.stderr)


def diff(row: Json, *, as_json: bool) -> int:
    worktree = Worktree.holding(row["project"])
    try:
        patch, left_out = _patch_of_worktree(worktree) if worktree else _patch_from_journal(row)
        if worktree:
            left_out |= _elsewhere(row, worktree)
    except (GitFailed, *journal.FAILURES) as error:
        raise Failure("checkpoint", f"The changes could not be read: {error}") from None
    if as_json:
        print(json.dumps({"id": row["id"], "patch": patch, "leftOut": left_out}))
    else:
        sys.stdout.buffer.write(os.fsencode(printable(patch) if sys.stdout.isatty() else patch))
    for name, why in left_out.items():
        _say(f"not in the patch: {name} ({why}).")
    if not (patch or left_out):
        _say("no change of this thread's is on record.")
    return 0


def _patch_of_worktree(worktree: Worktree) -> tuple[str, dict[str, str]]:
    """Return the newest work, and what else the thread has changed, with the reason why it is not shown."""
    ends = landing.patch_range(worktree)
    if not ends:
        return "", {}
    patch = git(worktree.record.top, *landing.DIFF_TREE, "--patch", "--binary", "--find-renames", *ends)
    left_out: dict[str, str] = {}
    if worktree.exists:
        left_out |= dict.fromkeys(landing.leftovers(worktree, ends[1]), "it would be set aside, and not landed")
    earlier = [commit[:12] for commit in (worktree.record.landed or [])[1::2] if commit != ends[1]]
    if earlier:
        left_out["its earlier work"] = f"landed as {', '.join(earlier)}"
    return patch and f"{patch}\n", left_out


def _elsewhere(row: Json, worktree: Worktree) -> dict[str, str]:
    """Return the thread's work that is not in its worktree's files, each with the reason."""
    found = landing.left_out_by_git(worktree)
    if Places(state_folder()).database.exists():
        with _journal_of(row) as (_, work):
            outside = (each.path for each in work.changes if not is_within(each.path, worktree.path))
            found |= dict.fromkeys(outside, "it was changed outside the worktree")
    return found


@contextmanager
def _journal_of(row: Json) -> Iterator[tuple[Undoer, Work]]:
    """Open a thread's journal, and give with it the changes that have not been undone."""
    places = Places(state_folder())
    machine = Machine()
    project = true_path(row["project"])
    scope = Scope.of([project], machine.home, [str(state_folder())])
    runner = Git(chosen_program("git", machine), machine.env, places.journal)
    with closing(journal.Journal(places, rows.state_of(row).journal_name, scope, runner)) as opened:
        undoer = Undoer(opened)
        yield undoer, undoer.work_of([turn for turn in undoer.turns() if turn.undo is None and not turn.undone])


def _patch_from_journal(row: Json) -> tuple[str, dict[str, str]]:
    """Return the changes that have not been undone, and what cannot be shown of them, with the reason."""
    if not Places(state_folder()).database.exists():
        return "", {}
    project = true_path(row["project"])
    with _journal_of(row) as (undoer, work):
        shown = diff_cards(undoer, work.changes, os.path.basename, project, is_limited=False)
        left_out = shown.unshown | dict.fromkeys(work.unkept, "not kept")
        if undoer.fact(FORGOTTEN):
            left_out["its earliest turns"] = "no longer kept"
    return os.fsdecode(b"".join(shown.patches)), left_out


async def close_all_in(worktree: Worktree, verb: str) -> None:
    """Close the threads that have a worktree open. Raises a Failure, and closes none, if one is at work."""
    using = [row for row in await rows.open_rows() if rows.is_in_project(row, worktree.path)]
    for row in using:
        if row["state"] in ("working", "waiting"):
            advice = f"Wait for it with `acptree threads wait`, or cancel its turn, and then {verb} it."
            raise Failure("busy", f"Thread {row['id']} is still {row['state']}. {advice}")
    for row in using:
        await steering.close(row)
    with trio.move_on_after(LEAVING_SECONDS if using else 0):
        while worktree.is_in_use:
            await trio.sleep(0.02)


def _finish_removal(worktree: Worktree) -> str:
    """Remove what a kill has left of a worktree that has gone, and return what has become of its work."""
    try:
        with worktree.locked():
            worktree.reread()
            is_left = worktree.record.base and not worktree.exists
            if is_left and not worktree.remove(git(worktree.record.top, "rev-parse", "HEAD")):
                return f"Its branch {worktree.branch} has commits that are not landed. Merge that with git."
    except GitFailed as error:
        return str(error)
    return "Its work has been landed." if worktree.record.landed else "It had no changes, or they were deleted with it."


def _commit_message(row: Json, worktree: Worktree) -> str:
    """Return the thread's title, unless that is only the job's name or is about work that has been landed already."""
    is_further_work = bool(worktree.record.landed)
    if row["title"] and f"acptree/{row['title']}" != worktree.branch and not is_further_work:
        return str(row["title"])
    prompts = [each.text.strip() for each in reading.conversation(row) if each.who is Who.USER]
    tasks = [each for each in prompts if not (each.startswith("/") or is_from_a_check(each))]
    if not tasks:
        return f"Work of {worktree.branch}"
    return title_from(tasks[-1 if is_further_work else 0].partition("\n")[0])


def land(row: Json, check: str | None, *, as_json: bool) -> int:
    worktree = Worktree.holding(row["project"])
    if worktree is None:
        raise Failure("misuse", f"This thread works in {row['project']} itself, so its changes are there already.")
    if not worktree.exists:
        _name_work_elsewhere(row, worktree)
        raise Failure("misuse", f"This thread has no worktree any more. {_finish_removal(worktree)}")
    message = _commit_message(row, worktree)
    try:
        if row["state"] in ("idle", "asleep", "down"):  # What cannot be landed leaves the thread open.
            landing.require_room(worktree.record.top, landing.plan(worktree, message))
        trio.run(close_all_in, worktree, "land")
        if not worktree.exists:
            _say("the thread had changed nothing in its worktree, which has been removed.")
            _name_work_elsewhere(row, worktree)
            return 0
        landed = landing.land(worktree, message, check, row["project"], _say)
    except (landing.NotLanded, GitFailed, OSError) as error:
        files = error.files if isinstance(error, landing.NotLanded) else []
        if as_json:
            print(json.dumps({"id": row["id"], "landed": False, "error": str(error), "files": files}))
        _say("\n  ".join([f"nothing was landed. {error}{':' if files else ''}", *files]))
        return 1
    _report(row, landed, as_json=as_json)
    _name_work_elsewhere(row, worktree)
    return 0


def _name_work_elsewhere(row: Json, worktree: Worktree) -> None:
    with suppress(GitFailed, *journal.FAILURES):
        for name, why in _elsewhere(row, worktree).items():
            _say(f"not landed: {name} ({why}).")


def _report(row: Json, landed: landing.Landed, *, as_json: bool) -> None:
    if as_json:
        facts = {"branch": landed.branch, "commit": landed.commit, "files": landed.files, "keptIn": landed.set_aside_in}
        print(json.dumps({"id": row["id"], "landed": True, **facts}))
    elif landed.files:
        files = "1 file" if len(landed.files) == 1 else f"{len(landed.files)} files"
        print(printable(f"Landed {files} on {landed.branch}, as {landed.commit[:12]}."))
    else:
        print(printable(f"{landed.branch} has all of this work already."))
    if landed.set_aside:
        _say("\n  ".join([f"these were not landed, and are kept in {landed.set_aside_in}:", *landed.set_aside]))
    for branch in landed.branches_left:
        _say(f"the branch {branch} is left, since it has commits that were not landed.")
    if landed.not_removed:
        _say(landed.not_removed)
