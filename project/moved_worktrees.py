"""Tying a job's worktree to another checkout, after its own has been moved or removed."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from acptree.project.user_git import GitFailed, git
from acptree.project.worktrees import Worktree, repository_of
from acptree.state.files import scan
from acptree.state.worktrees import Record, all_records, record_of, worktrees_folder


def take_over(folder: str, is_meant: Callable[[Record], bool], say: Callable[[str], None]) -> None:
    """If a job that a command means was made from a linked checkout that has gone, tie it to that of `folder`."""
    for record in all_records():
        if os.path.lexists(os.path.join(record.top, ".git")) or not is_meant(record):
            continue
        with suppress(GitFailed, OSError):
            top = os.path.realpath(git(folder, "rev-parse", "--show-toplevel"))
            if record_of(top) is None and repository_of(top) == record.repository:
                worktree = Worktree(record)
                with worktree.locked():
                    worktree.reread()
                    worktree.save(top=top)
                say(f"{record.top} has gone, so {record.branch} now belongs to {top}, and has its rules and settings.")


def follow_move(folder: str) -> None:
    """If the repository that holds `folder` has been moved, tie our worktrees to its new place."""
    for entry in scan(worktrees_folder()):
        with suppress(GitFailed, OSError):
            link = Path(entry, ".git")
            former = Path(entry, link.read_text(errors="surrogateescape").removeprefix("gitdir: ").rstrip("\n"))
            worktree = None if former.exists() else Worktree.holding(entry.path)
            if worktree is None:
                continue
            top = os.path.realpath(git(folder, "rev-parse", "--show-toplevel"))
            present = Path(top, git(top, "rev-parse", "--git-common-dir"), "worktrees", former.name)
            if Path(present, (present / "gitdir").read_text(errors="surrogateescape").rstrip("\n")).samefile(link):
                with worktree.locked():
                    worktree.reread()
                    worktree.save(top=top, repository=repository_of(top))
                    link.write_bytes(b"gitdir: %s\n" % os.fsencode(present))  # `git worktree repair` needs git 2.29.
