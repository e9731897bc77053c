"""A git worktree and branch for one run. Standard library only."""

import os

from acptree.state.files import make_private_folder, state_folder
from acptree.supervision.process.brief import brief


class GitFailed(Exception):
    pass


def _git(folder: str, *arguments: str) -> str:
    # A hook that calls us has variables that would point git at the hook's own worktree.
    env = {
        name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    }
    try:
        with brief(["git", *arguments], folder, env) as process:
            output, complaint = process.communicate()
    except OSError as error:
        raise GitFailed(f"git could not be run: {error}") from None
    if process.returncode:
        raise GitFailed(complaint.decode(errors="replace").strip())
    return os.fsdecode(output).removesuffix("\n")


class Worktree:
    """A worktree in the state folder, made by `check_out` from the last commit. Making it may raise GitFailed."""

    def __init__(self, project: str) -> None:
        self._top = _git(project, "rev-parse", "--show-toplevel")
        name = os.urandom(4).hex()
        self._base = _git(project, "rev-parse", "--verify", "HEAD")
        self.leaves_out_changes = bool(_git(project, "--no-optional-locks", "status", "--porcelain"))
        home = state_folder() / "worktrees"
        make_private_folder(home)
        self.path = os.path.realpath(home / f"{os.path.basename(self._top)}-{name}")
        self.branch = f"acptree/{name}"
        self.cwd = os.path.normpath(os.path.join(self.path, _git(project, "rev-parse", "--show-prefix")))

    def check_out(self) -> None:
        _git(self._top, "worktree", "add", "--quiet", "-b", self.branch, self.path, self._base)
        os.makedirs(self.cwd, exist_ok=True)

    def remove_if_unchanged(self) -> bool:
        """Remove the worktree and its branch if nothing has changed, and return whether the worktree is gone.

        Any file that git ignores counts as a change, and so does any doubt.
        """
        try:
            if os.path.exists(self.path):  # A checkout that was cut short may have made only the branch.
                commits = _git(self.path, "rev-parse", "HEAD", self.branch).split()
                files = _git(self.path, "status", "--porcelain", "--ignored", "--untracked-files=normal")
                if files or set(commits) != {self._base}:
                    return False
                _git(self._top, "worktree", "remove", self.path)
            _git(self._top, "update-ref", "-d", f"refs/heads/{self.branch}", self._base)
        except GitFailed:
            return not os.path.exists(self.path)
        return True
