"""git as the user would run it, with their settings and hooks. Standard library only."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence

from acptree.state.worktrees import worktrees_folder
from acptree.supervision.process.brief import brief


class GitFailed(Exception):
    """The message is git's own reason."""

    def __init__(self, message: str, status: int = -1, output: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.output = output


def environment() -> dict[str, str]:
    # A hook that calls us has variables that would point git at the hook's own worktree.
    pointers = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_PREFIX")
    env = {name: value for name, value in os.environ.items() if name not in pointers}
    # In a worktree that has lost its `.git`, git must not find a repository of the home folder instead.
    ceilings = filter(None, (str(worktrees_folder()), env.get("GIT_CEILING_DIRECTORIES")))
    return {**env, "GIT_CEILING_DIRECTORIES": os.pathsep.join(ceilings)}


def git(folder: str, *arguments: str, given: str = "", variables: Mapping[str, str] = {}) -> str:
    """Return what git prints, less its last newline. Raises GitFailed."""
    try:
        with brief(["git", *arguments], folder, {**environment(), **variables}) as process:
            output, complaint = process.communicate(os.fsencode(given))
    except OSError as error:
        raise GitFailed(f"git could not be run in {folder}: {error}") from None
    text = os.fsdecode(output)
    if process.returncode:
        raise GitFailed(_reason(complaint, arguments, process.returncode), process.returncode, text)
    return text.removesuffix("\n")


def run_with_hooks(folder: str, *arguments: str) -> None:
    """Run git for its effect. It has no pipe, which a job that a hook leaves running would keep open."""

    def run(output: int) -> int:
        with brief(["git", *arguments], folder, environment(), output=output) as process:
            process.communicate()
        return process.returncode

    _for_effect(run, arguments)


def run_to_its_end(folder: str, *arguments: str) -> None:
    """Run git so that it finishes even if we are killed, for a step that must not leave half its work, or a lock."""

    def run(output: int) -> int:
        null = subprocess.DEVNULL
        argv = ["git", *arguments]
        return subprocess.Popen(
            argv, stdin=null, stdout=output, stderr=output, cwd=folder, env=environment(), start_new_session=True
        ).wait()

    _for_effect(run, arguments)


def _for_effect(run: Callable[[int], int], arguments: Sequence[str]) -> None:
    """Give `run` a file for git's output, and raise GitFailed unless it returns the status 0."""
    import tempfile

    with tempfile.TemporaryFile() as said:
        status = run(said.fileno())
        said.seek(0)
        if status:
            raise GitFailed(_reason(said.read(), arguments, status), status)


def _reason(complaint: bytes, arguments: Sequence[str], status: int) -> str:
    verb = next(word for word in arguments if not word.startswith("-") and "=" not in word)
    return complaint.decode(errors="replace").strip() or f"`git {verb}` exited with {status}."


def answer(folder: str, *arguments: str) -> str | None:
    """Return what a git command prints, or None if it says no, as some do with the status 1."""
    try:
        return git(folder, *arguments)
    except GitFailed as failure:
        if failure.status != 1:
            raise
    return None


def listed(folder: str, *arguments: str) -> list[str]:
    """Return the entries of a command that has `-z`."""
    return git(folder, *arguments).split("\0")[:-1]


def ended(names: Iterable[str]) -> str:
    """Return the input for a command that has `-z --stdin`."""
    return "".join(f"{name}\0" for name in names)


def shell_words(command: str) -> list[str]:
    """Return the command line that runs a command of the user's, with both its outputs on one pipe."""
    if sys.platform == "win32":
        return [os.environ.get("COMSPEC", "cmd.exe"), "/d", "/c", command, "<NUL", "2>&1"]
    return ["/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh", "-c", f"exec </dev/null 2>&1\n{command}"]


def run_shown(command: str, folder: str) -> int:
    """Run a command of the user's with its output on our standard error, and return its exit status.

    Whatever it leaves running in its group is ended with it.
    """
    with brief(shell_words(command), folder, environment(), output=sys.stderr.fileno()) as process:
        if sys.platform != "win32":
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # Unreaped, it keeps the id of its group.
        else:
            process.wait()
    return process.returncode
