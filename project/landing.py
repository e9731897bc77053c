"""Merging a worktree's work into the user's branch. All of it blocks.

The merge is worked out among git's objects, where it changes nothing. The user's checkout then takes one fast-forward,
which git refuses whole if it would touch their uncommitted work, and which a kill of ours does not cut short.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from acptree.project.fast_forward import fast_forward, uncommitted
from acptree.project.ignores import is_made_by_a_tool
from acptree.project.left_commits import branch_with
from acptree.project.user_git import GitFailed, answer, ended, git, listed, run_shown, run_to_its_end
from acptree.project.worktree_status import GITLINK, IGNORED, UNSEEN, UNTRACKED, submodules
from acptree.project.worktrees import Worktree, add_submodules, repository_lock

# By the file that git keeps for it, what can be under way in a checkout.
UNDER_WAY = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase, or a `git am`,",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
    "BISECT_START": "bisection",
}
BAD_USAGE = 129
DIFF_TREE = ("diff-tree", "-r", "--ignore-submodules=none")  # A `.gitmodules` can have git pass over a submodule.


class NotLanded(Exception):
    """The project is as it was. `files` are those that stand in the way."""

    def __init__(self, message: str, files: list[str] | None = None) -> None:
        super().__init__(message)
        self.files = files or []


class Merge(NamedTuple):
    branch: str
    before: str
    after: str


class Landed(NamedTuple):
    branch: str
    commit: str
    files: list[str]
    set_aside: Sequence[str] = ()  # what the worktree held besides, such as a changed `.env`
    set_aside_in: str | None = None
    branches_left: Sequence[str] = ()  # those with commits of the worktree's that were not landed
    not_removed: str | None = None  # why the worktree is still there


def whole_tree(worktree: Worktree) -> str:
    """Return the tree of all that the worktree holds now, less what a setup or a check has put there."""
    path = worktree.path
    by_command = worktree.changes_by_command()
    prepared = {**(worktree.record.prepared or {}), **{name: [letters, ""] for name, letters in by_command.items()}}
    made = tuple(os.path.join(name, "") for name, (letters, _) in prepared.items() if letters in (UNTRACKED, IGNORED))
    edited = [name for name, (letters, _) in prepared.items() if letters not in (UNTRACKED, IGNORED, UNSEEN)]
    changed = worktree.own_changes().keys() - by_command.keys() if edited else set()
    inner = tuple(f"{each}/" for each in submodules(path))
    as_prepared = [name for name in edited if name not in changed and not name.startswith(inner)]
    made += tuple(f"{name}/" for name in as_prepared)
    left_out = [f":(exclude,literal){name}" for name in as_prepared]
    sparse = ["--sparse"] if answer(path, "config", "--type=bool", "core.sparseCheckout") == "true" else []
    with tempfile.TemporaryDirectory() as scratch:
        index = {"GIT_INDEX_FILE": os.path.join(scratch, "index")}
        shutil.copy2(os.path.join(path, git(path, "rev-parse", "--git-path", "index")), index["GIT_INDEX_FILE"])
        git(path, "add", "--update", *sparse, "--", *left_out, variables=index)
        if as_prepared:  # The setup may have staged them.
            git(path, "--literal-pathspecs", "reset", "--quiet", "HEAD", "--", *as_prepared, variables=index)
        others = git(path, "ls-files", "-z", "--others", "--exclude-standard", variables=index).split("\0")[:-1]
        new = (name.rstrip("/") for name in others if not os.path.join(name, "").startswith(made))
        git(path, "update-index", "--add", "--replace", "-z", "--stdin", given=ended(new), variables=index)
        return git(path, "write-tree", variables=index)


def patch_range(worktree: Worktree) -> list[str] | None:
    """Return the two trees between which the thread's work lies, or None if it has none."""
    if worktree.exists:
        return [_fork_point(worktree), whole_tree(worktree)]
    if commits_only_on_branch(worktree):
        tip = f"refs/heads/{worktree.branch}"
        return [git(worktree.record.top, "merge-base", tip, "HEAD", worktree.record.base), tip]
    return worktree.record.landed and worktree.record.landed[-2:]


def commits_only_on_branch(worktree: Worktree) -> list[str]:
    """Return a line for each commit of the worktree's branch that neither it nor the project has checked out."""
    record = worktree.record
    tip = f"refs/heads/{worktree.branch}"
    if not (record.base and answer(record.top, "rev-parse", "--quiet", "--verify", tip)):
        return []
    others = ["HEAD", record.base, *(_parents(worktree) if worktree.exists else [])]
    lines = git(record.top, "rev-list", "--oneline", tip, "--not", *others, "--")
    return lines.splitlines()


def commits_on_no_branch(worktree: Worktree) -> list[str]:
    """Return a line for each commit that only the worktree's own history has."""
    return [_line_of(worktree, each) for each in worktree.left_commits() if not branch_with(worktree.path, each)]


def _line_of(worktree: Worktree, commit: str) -> str:
    return git(worktree.path, "rev-list", "--oneline", "-1", commit, "--")


def stashes(worktree: Worktree) -> list[str]:
    """Return the name of each stash that was made on the worktree's branch. They outlast it."""
    lines = git(worktree.record.top, "stash", "list", "--format=%gd %gs").splitlines()
    return [line.split()[0] for line in lines if f" on {worktree.branch}: ".lower() in line.lower()]


def left_out_by_git(worktree: Worktree) -> dict[str, str]:
    """Return the work that git has somewhere else than in the worktree's files, each with the reason."""
    found = dict.fromkeys(stashes(worktree), "it is stashed")
    if worktree.exists:
        for line in commits_only_on_branch(worktree):
            found[f"the commit {line}"] = f"only {worktree.branch} has it"
        for commit in worktree.left_commits():
            found[f"the commit {_line_of(worktree, commit)}"] = (
                f"it is on {branch_with(worktree.path, commit) or 'no branch'}"
            )
    return found


def _fork_point(worktree: Worktree) -> str:
    """Return the commit that the work is built on, which moves on if the agent merges the user's branch."""
    project = git(worktree.record.top, "rev-parse", "HEAD")
    return git(worktree.path, "merge-base", *_parents(worktree)[-1:], project, worktree.record.base)


def _parents(worktree: Worktree) -> list[str]:
    merging = answer(worktree.path, "rev-parse", "--quiet", "--verify", "MERGE_HEAD")
    return [git(worktree.path, "rev-parse", "HEAD"), *filter(None, [merging])]


def _commit(folder: str, tree: str, parents: list[str], message: str) -> str:
    signing = ["-S"] if answer(folder, "config", "--type=bool", "commit.gpgSign") == "true" else []
    return git(folder, "commit-tree", *signing, *(f"-p{each}" for each in parents), tree, given=message)


def _is_ancestor(folder: str, older: str, newer: str) -> bool:
    return answer(folder, "merge-base", "--is-ancestor", older, newer) is not None


def _work_as_commit(worktree: Worktree, message: str) -> str:
    unmerged = listed(worktree.path, "diff-files", "-z", "--name-only", "--diff-filter=U")
    if unmerged:
        raise NotLanded("The worktree has conflicts that are not resolved and committed", unmerged)
    _require_nothing_under_way(worktree.path, "Have the agent finish or abort that first.")
    tree = whole_tree(worktree)
    entries = listed(worktree.path, *DIFF_TREE, "-z", _fork_point(worktree), tree)
    moved = [name for about, name in zip(entries[::2], entries[1::2], strict=True) if about.split()[1] == GITLINK]
    inner = tuple(f"{path}/" for path in submodules(worktree.path))
    changes = worktree.own_changes() if inner else {}
    moved += [name for name, letters in changes.items() if name.startswith(inner) and letters != IGNORED]
    if moved:
        # Their commits and changes are in the worktree alone, and would go with it.
        raise NotLanded(
            f"Changes in a submodule or a nested repository must be merged by hand, from {worktree.path}", moved
        )
    head, committed = git(worktree.path, "rev-parse", "HEAD", "HEAD^{tree}").split()
    return head if tree == committed else _commit(worktree.path, tree, [head], message)


def _require_nothing_under_way(folder: str, advice: str) -> None:
    own = git(folder, "rev-parse", "--absolute-git-dir")
    has_reftable = os.path.isdir(os.path.join(own, "reftable"))
    for name, what in UNDER_WAY.items():
        is_a_ref = has_reftable and name.endswith("_HEAD") and answer(folder, "rev-parse", "--quiet", "--verify", name)
        if is_a_ref or os.path.exists(os.path.join(own, name)):
            raise NotLanded(f"A {what} is under way in {folder}. {advice}")


def _current_branch(top: str) -> str:
    _require_nothing_under_way(top, "Finish that first.")
    branch = answer(top, "symbolic-ref", "--quiet", "--short", "HEAD")
    if branch is None:
        raise NotLanded(f"{top} is on no branch.")
    return branch


def plan(worktree: Worktree, message: str) -> Merge:
    """Work out the merge, and change nothing. Raises NotLanded or GitFailed."""
    top = worktree.record.top
    if not os.path.isdir(top):
        raise NotLanded(
            f"The repository is no longer at {top}. Run this in its new place, or in another of its checkouts."
        )
    branch = _current_branch(top)
    before = git(top, "rev-parse", "HEAD")
    work = _work_as_commit(worktree, message)
    base = worktree.record.base
    if _is_ancestor(top, base, work) and not _is_ancestor(top, base, before):
        raise NotLanded(
            f"The worktree is built on the commit {base[:12]}, which {branch} does not have, so other work would be "
            f"merged with it. Switch to the branch that it was made from, or have the agent rebase it onto {branch}."
        )
    if _is_ancestor(top, base, before) and not _is_ancestor(top, base, work):
        raise NotLanded(
            f"The worktree no longer has the commit {base[:12]}, from which it was made, and a merge would keep "
            f"whatever the agent has taken out of that. Have the agent put its work on top of {branch}."
        )
    if _is_ancestor(top, work, before):
        return Merge(branch, before, before)
    if _is_ancestor(top, before, work):
        return Merge(branch, before, work)
    try:
        tree = git(top, "merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", before, work).strip("\0")
    except GitFailed as failure:
        if failure.status == BAD_USAGE or "unknown rev --write-tree" in str(failure):
            raise NotLanded("Merging into a branch that has moved on needs git 2.38 or newer.") from None
        if failure.status != 1 or not failure.output:
            raise
        raise NotLanded(f"The work conflicts with {branch}", failure.output.split("\0")[1:-1]) from None
    if tree == git(top, "rev-parse", "HEAD^{tree}"):  # An earlier landing was killed before it could tidy up.
        return Merge(branch, before, before)
    return Merge(branch, before, _commit(top, tree, [before, work], f"Merge branch '{worktree.branch}'"))


def changed_files(folder: str, old: str, new: str) -> list[str]:
    return listed(folder, *DIFF_TREE, "-z", "--name-only", old, new)


def require_room(top: str, merge: Merge) -> None:
    """Raise NotLanded if the user has uncommitted work in a file that the merge changes."""
    in_the_way = sorted(uncommitted(top) & set(changed_files(top, merge.before, merge.after)))
    if in_the_way:
        raise NotLanded("You have uncommitted changes in files that the work changes too", in_the_way)


def land(worktree: Worktree, message: str, check: str | None, folder: str, say: Callable[[str], None]) -> Landed:
    """Land a worktree that nobody is using. `check` must pass in its `folder`. Raises NotLanded or GitFailed."""
    top = worktree.record.top
    with repository_lock(top, "landing"), worktree.locked():
        worktree.reread()
        if worktree.is_in_use or not worktree.exists:
            raise NotLanded(f"Another command is using {worktree.path}, or has just removed it.")
        worktree.recover(say)
        merge = plan(worktree, message)
        require_room(top, merge)
        landed_tree = whole_tree(worktree)
        try:
            if check:
                _check(worktree, merge, landed_tree, check, folder)
            if (_current_branch(top), git(top, "rev-parse", "HEAD")) != (merge.branch, merge.before):
                raise NotLanded(f"{merge.branch} has changed meanwhile. Run this again.")
            files = changed_files(top, merge.before, merge.after)
            if merge.after != merge.before:
                _move_project(worktree, merge, files)
        except BaseException:
            # Now, so that they are not mixed with what the user goes on to edit there.
            by_check, place = worktree.take_back_command()
            if by_check:
                say(f"what changed during the check is taken back, and kept in {place}: {', '.join(by_check)}")
            raise
        landed = Landed(merge.branch, merge.after, files)
        try:
            others = leftovers(worktree, merge.after if check else landed_tree)
            if others:
                place = worktree.place_to_keep()
                landed = landed._replace(set_aside=others, set_aside_in=str(place))
                worktree.set_aside(others, place)
            landed = landed._replace(branches_left=worktree.keep_left_commits())
            if not worktree.remove(merge.after):
                return landed._replace(branches_left=[worktree.branch, *landed.branches_left])
        except (GitFailed, OSError) as error:
            return landed._replace(not_removed=f"{worktree.path} could not be cleared away: {error}")
        return landed


def _move_project(worktree: Worktree, merge: Merge, files: list[str]) -> None:
    earlier = worktree.record.landed
    worktree.save(landed=[*(earlier or []), merge.before, merge.after])  # First, since git outlives a kill of ours.
    try:
        fast_forward(worktree.record.top, merge.after, files)
    except GitFailed:
        worktree.save(landed=earlier)
        raise


def _check(worktree: Worktree, merge: Merge, tree: str, command: str, folder: str) -> None:
    """Run a check on the merged result, in the worktree, since that has what the check needs."""
    path = worktree.path
    written = changed_files(path, tree, merge.after)
    in_the_way = [name for name in leftovers(worktree, tree) if any(_replaces(path, each, name) for each in written)]
    if in_the_way:
        raise NotLanded(f"The merged result would replace files in {path} that git does not have", in_the_way)
    # From now on the worktree has the project's commits, which must not pass for its own if the project drops them.
    worktree.save(base=merge.before)
    # Only the files in which the result differs are written, so what made the worktree ready stays.
    git(path, "read-tree", "--reset", tree)
    answer(path, "update-index", "-q", "--refresh")
    run_to_its_end(path, "read-tree", "-m", "-u", tree, merge.after)
    run_to_its_end(path, "update-ref", "HEAD", merge.after)
    if set(written) & set(submodules(path)):
        add_submodules(worktree.record.top, path)
    worktree.begin_command()
    status = run_shown(command, folder)
    if status:
        raise NotLanded(f"The check exited with {status}. The merged result is in {path}, where the agent can go on.")


def _replaces(top: str, written: str, name: str) -> bool:
    """Return whether writing one path would replace another, or something in it."""
    is_nested = Path(written).is_relative_to(name) or Path(name).is_relative_to(written)
    return is_nested and os.path.lexists(os.path.join(top, written))


def leftovers(worktree: Worktree, landed: str) -> list[str]:
    """Return what the worktree has besides what was landed, and that no tool would make again."""
    in_tree = set(listed(worktree.path, "ls-tree", "-z", "-r", "-t", "--name-only", landed))
    differing = changed_files(worktree.path, landed, whole_tree(worktree))
    changes = worktree.own_changes()
    others = (name for name, letters in changes.items() if letters == UNSEEN or name.rstrip("/") not in in_tree)
    names = (name.rstrip("/") for name in (*others, *differing, *worktree.changes_by_command()))
    there = (name for name in dict.fromkeys(names) if os.path.lexists(os.path.join(worktree.path, name)))
    return [name for name in there if not is_made_by_a_tool(worktree.path, name, in_tree)]
