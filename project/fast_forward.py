"""Moving the user's checkout forward to a commit, either wholly or not at all. All of it blocks."""

import os
import tempfile
from contextlib import suppress

from acptree.project.user_git import GitFailed, ended, git, listed, run_to_its_end


def fast_forward(top: str, commit: str, files: list[str]) -> None:
    """`files` are those that the commit changes, in which the user has no uncommitted work. Raises GitFailed."""
    stamps = {name: _stamp(top, name) for name in files}
    settings = ("-c", "merge.autoStash=false", "-c", "submodule.recurse=false")
    try:
        # A branch's `mergeOptions` can ask for a squash, which would commit nothing.
        run_to_its_end(top, *settings, "merge", "--quiet", "--ff-only", "--no-squash", "--no-overwrite-ignore", commit)
    except GitFailed as failure:
        # git stops where it is if a filter fails or a file cannot be written.
        written = [name for name in files if _stamp(top, name) != stamps[name]]
        if not written:
            raise
        with suppress(GitFailed):  # If only the branch could not be moved, the index has the commit already.
            git(top, "read-tree", "-i", "-m", commit, "HEAD")
        with suppress(GitFailed, OSError):
            _put_back(top, commit, written)
        left = sorted(uncommitted(top) & set(written))
        note = f"\ngit had begun to write, and these could not be put back: {', '.join(left)}" if left else ""
        raise GitFailed(f"{failure}{note}") from None


def uncommitted(top: str) -> set[str]:
    entries = listed(top, "--no-optional-locks", "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
    return {entry[3:] for entry in entries}


def _stamp(top: str, name: str) -> tuple[int, int] | None:
    """Return what changes when a file or a link is written, or None if there is neither."""
    path = os.path.join(top, name)
    if not (os.path.isfile(path) or os.path.islink(path)):
        return None
    status = os.lstat(path)
    return status.st_ino, status.st_ctime_ns


def _put_back(top: str, commit: str, written: list[str]) -> None:
    """Undo git's writing. A file that is not as the commit has it may be the user's, and stays."""
    there = [name for name in written if _stamp(top, name)]
    with tempfile.TemporaryDirectory() as scratch:
        index = {"GIT_INDEX_FILE": os.path.join(scratch, "index")}
        git(top, "update-index", "--add", "-z", "--stdin", given=ended(there), variables=index)
        differing = git(top, "diff-index", "-z", "--cached", "--name-only", commit, variables=index).split("\0")
    for name in set(there) - set(differing):
        os.unlink(os.path.join(top, name))
    missing = set(listed(top, "ls-files", "-z", "--deleted")) & set(written)
    git(top, "checkout-index", "--index", "-z", "--stdin", given=ended(missing))
