"""The worktree of a run: a new one for `--worktree`, or that of the thread which it continues."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from acptree.cli.client.moved_jobs import follow
from acptree.cli.client.run_options import FAILED, RunOptions
from acptree.cli.parser import Parser
from acptree.project.user_git import GitFailed, git
from acptree.project.worktrees import SetupFailed, Worktree
from acptree.runtimes.interface.settings import Options
from acptree.state.worktrees import project_of


def _folder_of_name(asked: RunOptions) -> str | None:
    """Return the folder of the thread with the run's name. One in a worktree is found from all of its repository."""
    from acptree.cli.client.names import ThreadName, all_names

    folder = ThreadName(asked).folder
    if folder:
        return folder
    for named in all_names():
        worktree = Worktree.holding(named.folder) if named.name == asked.name else None
        with suppress(GitFailed):  # The run is in no repository.
            if worktree and Worktree.planned(project_of(asked.cwd), asked.name).path == worktree.path:
                named.follow_project(asked.agent)
                folder = folder or ThreadName(asked._replace(cwd=named.folder)).folder  # if its agent is the same
    return folder


def earlier_folder(asked: RunOptions, say: Callable[[str], None]) -> str | None:
    """Return the folder of the thread that the run continues, as far as that is stored."""
    follow(asked.cwd, asked.name, asked.session, say)
    if asked.name:
        return _folder_of_name(asked)
    if asked.session:
        from acptree.state.summaries import summaries

        folders = {summary.cwd for _, summary in summaries(asked.session)}
        return folders.pop() if len(folders) == 1 else None
    return None


def choose(parser: Parser, options: Options, asked: RunOptions, earlier: str | None) -> tuple[Worktree, str] | None:
    """Return the run's worktree, which may have to be made, and its folder there. None if it works in the project."""
    worktree = Worktree.holding(earlier) if earlier else None
    if earlier and worktree:
        if options.source("setup") == "file" and worktree.record.setup and worktree.record.is_ready:
            options.setup = None  # The job keeps its own.
        places = (earlier, os.path.join(worktree.record.top, os.path.relpath(earlier, worktree.path)))
        is_elsewhere = asked.is_cwd_given and os.path.realpath(asked.cwd) not in map(os.path.realpath, places)
        return None if is_elsewhere and asked.session else (worktree, earlier)
    if not options.worktree:
        if options.setup:
            parser.error("--setup goes with --worktree.")
        return None
    if earlier:
        parser.error(f"the thread {asked.name} works in the project itself, so --worktree would not hold.")
    try:
        worktree = Worktree.planned(asked.cwd, asked.name)
    except (GitFailed, OSError) as error:
        parser.error(f"--worktree needs a git repository with a commit: {error}")
    return worktree, worktree.folder_for(asked.cwd)


@contextmanager
def made_ready(
    parser: Parser, worktree: Worktree, folder: str, setup: str | None, say: Callable[[str], None]
) -> Iterator[None]:
    """Make a worktree for a run that a block prepares. If that fails or is interrupted, remove it or else name it."""
    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        try:
            worktree.hold()
            is_new = worktree.make_ready(setup, folder, say)
            if is_new and git(worktree.record.top, "--no-optional-locks", "status", "--porcelain"):
                say("the worktree starts from the last commit, without your uncommitted changes.")
        except SetupFailed as error:
            parser.exit(FAILED, f"{parser.prog}: {error}, so the prompt was not sent.\n")
        except (GitFailed, OSError) as error:
            parser.error(f"--worktree could not be checked out: {error}")
        yield
    except BaseException:
        if not worktree.remove_if_untouched():
            say(f"the worktree {worktree.path} and its branch {worktree.branch} are left.")
        raise
