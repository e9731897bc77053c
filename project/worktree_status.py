"""All that a checkout holds besides its last commit, including what `git status` does not show. All of it blocks."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from acptree.project.left_commits import left_commits
from acptree.project.user_git import git, listed

GITLINK = "160000"
UNTRACKED = "??"
IGNORED = "!!"
UNSEEN = "--"  # Our own letters, for what git would neither show nor commit.
LARGEST_READ = 2**22  # bytes


def submodules(folder: str) -> list[str]:
    """Return the paths of a checkout's submodules."""
    if not os.path.exists(os.path.join(folder, ".gitmodules")):
        return []
    entries = (each.partition("\t") for each in listed(folder, "ls-files", "-z", "--stage"))
    return [name for about, _, name in entries if about.startswith(GITLINK)]


def status_of(top: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each path with two letters for its state, and a digest that changes when it does."""
    options = ("--no-renames", "--ignored=matching", "--untracked-files=normal", "--ignore-submodules=dirty")
    for entry in listed(top, "--no-optional-locks", "status", "--porcelain", "-z", *options):
        yield entry[3:], [entry[:2], _digest(os.path.join(top, entry[3:]))]
    for name in _unreadable_folders(top):
        yield name, [UNSEEN, ""]
    for entry in listed(top, "ls-files", "-z", "-v", "--stage"):
        about, _, name = entry.partition("\t")
        tag, mode, *_ = about.split()
        is_passed_over = tag.islower() or tag == "S"  # marked as assume-unchanged, or as skip-worktree
        if mode == GITLINK:
            for inner, state in _status_of_submodule(os.path.join(top, name)):
                yield f"{name}/{inner}", state
        elif is_passed_over and os.path.lexists(os.path.join(top, name)):
            yield name, [UNSEEN, _times_digest(os.path.join(top, name))]


def _status_of_submodule(folder: str) -> Iterator[tuple[str, list[str]]]:
    if os.path.exists(os.path.join(folder, ".git")):
        yield from status_of(folder)
        # Its repository goes with the worktree. Without a wildcard, git would take `refs/stash` for a folder.
        tips = ("--branches", "--glob=refs/stash*", *left_commits(folder))
        own_commit = git(folder, "rev-list", "-1", *tips, "--not", "--remotes")
        if own_commit:
            yield ".git", [UNSEEN, own_commit]
    elif os.path.isdir(folder):
        for name in os.listdir(folder):
            yield name, [UNSEEN, _times_digest(os.path.join(folder, name))]


def _unreadable_folders(top: str) -> list[str]:
    errors: list[OSError] = []
    for name in listed(top, "ls-files", "-z", "--others", "--directory", "--exclude-standard"):
        if name.endswith("/"):
            list(os.walk(os.path.join(top, name), onerror=errors.append))
    return [os.path.relpath(error.filename, top) for error in errors]


def _digest(path: str) -> str:
    """A file that has only been written again, as `git stash pop` does, keeps its digest."""
    with suppress(OSError):
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size <= LARGEST_READ:
            return hashlib.sha256(b"%d\0%s" % (status.st_mode, Path(path).read_bytes())).hexdigest()[:16]
    return _times_digest(path)


def _times_digest(top: str) -> str:
    below = (os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names)
    digest = hashlib.sha256()
    for path in sorted([*below] or [top]):
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.lstat(path)
            digest.update(os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns} {status.st_mode}\0"))
    return digest.hexdigest()[:16]
