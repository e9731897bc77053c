"""A git worktree and branch for one thread: making it ready for work, and removing it. All of it blocks."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from acptree.project.left_commits import branch_with, left_commits
from acptree.project.user_git import GitFailed, answer, ended, git, listed, run_shown, run_to_its_end, run_with_hooks
from acptree.project.worktree_status import IGNORED, UNSEEN, UNTRACKED, status_of, submodules
from acptree.state.files import make_private_folder
from acptree.state.worktrees import Record, all_records, beside, record_of, worktrees_folder
from acptree.supervision.process.holds import is_held, take_hold

INCLUDE = ".worktreeinclude"


class SetupFailed(Exception):
    pass


def lock(path: Path) -> AbstractContextManager[object]:
    from filelock import FileLock

    make_private_folder(path.parent)
    return FileLock(path, mode=0o600)


def repository_lock(top: str, purpose: str) -> AbstractContextManager[object]:
    return lock(beside(f"repository-{hashlib.sha256(os.fsencode(top)).hexdigest()[:16]}", f".{purpose}.lock"))


class Worktree:
    """A worktree in the state folder, which may not be there at present. Its methods may raise GitFailed or OSError."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.path = record.path
        self.branch = record.branch
        self._hold: int | None = None

    @classmethod
    def holding(cls, folder: str) -> "Worktree | None":
        record = record_of(folder)
        return cls(record) if record else None

    @classmethod
    def planned(cls, project: str, name: str | None) -> "Worktree":
        """Return the worktree of this name for the repository that holds `project`. Nothing is made yet."""
        top = os.path.realpath(git(project, "rev-parse", "--show-toplevel"))
        git(project, "rev-parse", "--verify", "HEAD")
        name = name or os.urandom(4).hex()
        digest = hashlib.sha256(os.fsencode(f"{top}\0{name}")).hexdigest()[:8]
        readable = re.sub(r"[^\w.-]+", "-", f"{os.path.basename(top)}-{name}")[:60]
        path = str(worktrees_folder() / f"{readable}-{digest}")
        branch = f"acptree/{name}"
        # One that was made from another place has another path.
        taken_over = (each for each in all_records() if (each.top, each.branch) == (top, branch))
        return cls.holding(path) or cls(next(taken_over, Record(path, top, branch)))

    @property
    def exists(self) -> bool:
        return os.path.lexists(self.path)

    def folder_for(self, project: str) -> str:
        """Return the folder of the worktree that stands for one of the user's checkout."""
        return os.path.normpath(os.path.join(self.path, os.path.relpath(os.path.realpath(project), self.record.top)))

    def locked(self) -> AbstractContextManager[object]:
        """Keep every other acptree from making, landing or removing it, and take in what they have done."""
        return lock(beside(self.path, ".lock"))

    def reread(self) -> None:
        self.record = record_of(self.path) or self.record

    def save(self, **changes: object) -> None:
        self.record = self.record._replace(**changes)  # type: ignore[arg-type]
        self.record.save()

    # Who uses it

    def hold(self) -> None:
        """Keep it from being removed as untouched, until `release` or the end of this process."""
        make_private_folder(beside(self.path, ".hold").parent)
        self._hold = take_hold(beside(self.path, ".hold"))

    def release(self) -> None:
        if self._hold is not None:
            os.close(self._hold)
            self._hold = None

    @property
    def is_in_use(self) -> bool:
        return is_held(beside(self.path, ".hold"))

    # Making it

    def make_ready(self, setup: str | None, folder: str, say: Callable[[str], None]) -> bool:
        """Check it out unless it is there, and run `setup` in one of its folders. Return whether it is new."""
        with self.locked():
            self.reread()
            is_new = not self.exists
            if is_new:
                self._check_out()
            if self.record.prepared is None:
                self.save(prepared=self.status(), is_ready=False, work_before=None)
            self.recover(say)
            is_other_setup = setup not in (None, self.record.setup)
            if self.record.is_ready and is_other_setup:
                self._require_no_other_user()
            if not self.record.is_ready or is_other_setup:
                self._set_up(setup or self.record.setup, folder)
        return is_new

    def _require_no_other_user(self) -> None:
        """What an agent wrote during a setup would pass for the setup's, and go with the worktree."""
        self.release()
        is_shared = self.is_in_use
        self.hold()
        if is_shared:
            raise SetupFailed(
                "a new --setup cannot run while a thread has the worktree open (see `acptree threads close`)"
            )

    def _check_out(self) -> None:
        top = self.record.top
        make_private_folder(worktrees_folder())
        with repository_lock(top, "worktrees"):
            self.record = self.record._replace(repository=repository_of(top))
            tip = answer(top, "rev-parse", "--quiet", "--verify", f"refs/heads/{self.branch}")
            if tip and self.record.base:
                # Somebody has deleted the folder, and the branch may still have the thread's commits.
                self._require_branch_free()
                self.save(prepared=None)
                run_with_hooks(top, "worktree", "add", "--quiet", "--force", self.path, self.branch)
            elif tip:
                raise GitFailed(f"The branch {self.branch} exists, and is not acptree's. Choose another name.")
            else:
                git(top, "check-ref-format", "--branch", self.branch)
                self.save(base=git(top, "rev-parse", "HEAD"), prepared=None)
                run_with_hooks(
                    top, "worktree", "add", "--quiet", "--force", "-b", self.branch, self.path, self.record.base
                )

    def _require_branch_free(self) -> None:
        """Commits on a branch that is checked out twice would show as undone in the other checkout."""
        for entry in git(self.record.top, "worktree", "list", "--porcelain").split("\n\n"):
            first, *facts = entry.split("\n")
            place = first.removeprefix("worktree ")
            if f"branch refs/heads/{self.branch}" in facts and os.path.isdir(place):
                raise GitFailed(f"The branch {self.branch} is checked out in {place}. Switch to another there.")

    def _copy_included(self) -> None:
        """Copy in the files that git ignores and that the project's INCLUDE names."""
        top = self.record.top
        if not os.path.isfile(os.path.join(top, INCLUDE)):
            return
        named = listed(top, "ls-files", "-z", "--others", "--ignored", f"--exclude-from={INCLUDE}")
        ignored = ""
        try:
            ignored = git(top, "check-ignore", "-z", "--stdin", given=ended(named))
        except GitFailed as failure:
            if failure.status != 1:  # which says that none is
                raise
        for name in ignored.split("\0")[:-1]:
            source = Path(top, name)
            target = Path(self.path, name)
            if not os.path.lexists(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                if source.is_symlink():
                    target.symlink_to(self._leading_from_here(source))
                elif source.is_dir():
                    shutil.copytree(source, target, symlinks=True)
                else:
                    shutil.copy2(source, target)

    def _leading_from_here(self, link: Path) -> str:
        """Return the text for a link's copy, which leads into the worktree or else to the same place outside."""
        end = Path(os.path.normpath(link.parent / link.readlink()))
        return os.path.relpath(end, link.parent) if end.is_relative_to(self.record.top) else str(end)

    def _set_up(self, setup: str | None, folder: str) -> None:
        work = self.begin_command()
        try:
            if not self.record.is_ready:
                os.makedirs(folder, exist_ok=True)
                add_submodules(self.record.top, self.path)
                self._copy_included()
            status = run_shown(setup, folder) if setup else 0
        finally:
            # Also after a failure, so that what is done in the worktree afterwards is not taken for the setup's.
            made = {name: each for name, each in self.status().items() if name not in work}
            made |= {name: [UNTRACKED, ""] for name in self._added_to(work)}
            self.save(prepared={**(self.record.prepared or {}), **made}, work_before=None)
        if status:
            raise SetupFailed(f"--setup exited with {status}")
        self.save(setup=setup, is_ready=True)

    # A setup or a check, whose changes are not the job's work

    def begin_command(self) -> list[str]:
        """Note what is work so far, in a way that outlasts a kill, and return that."""
        work = list(self.own_changes())
        work += self._files_in_new_folders(work)
        self.save(work_before=work)
        return work

    def _files_in_new_folders(self, work: list[str]) -> list[str]:
        """Return the untracked files in the job's new folders, each of which is one entry of the status."""
        prepared = self.record.prepared or {}
        folders = tuple(name for name in work if name.endswith("/") and name not in prepared)
        files = listed(self.path, "ls-files", "-z", "--others", "--exclude-standard") if folders else []
        return [name for name in files if name.startswith(folders)]

    def _added_to(self, work: list[str]) -> set[str]:
        """Return the files that have come into the job's new folders since `begin_command`."""
        return set(self._files_in_new_folders(work)) - set(work) - set(self.record.prepared or {})

    def changes_by_command(self) -> dict[str, str]:
        """Return what would be landed and has changed since a command that is not accounted for began."""
        if self.record.work_before is None:
            return {}
        work = set(self.record.work_before)
        prepared = self.record.prepared or {}
        inner = tuple(f"{each}/" for each in submodules(self.path))  # A change in these stops a landing.
        return dict.fromkeys(sorted(self._added_to(self.record.work_before)), UNTRACKED) | {
            name: letters
            for name, letters in self.own_changes().items()
            if not (name in work or letters in (IGNORED, UNSEEN) or f"{name}/".startswith(inner))
            and not (letters == UNTRACKED and name in prepared)
        }

    def take_back_command(self) -> tuple[list[str], Path]:
        """Undo those changes, under its lock. Return them, and the folder that keeps them."""
        names = [name.rstrip("/") for name in self.changes_by_command()]
        place = self.place_to_keep()
        if names:
            self.set_aside(names, place)
            reset = ("reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", "HEAD")
            git(self.path, "--literal-pathspecs", *reset, given=ended(names))
            missing = set(listed(self.path, "ls-files", "-z", "--deleted")) & set(names)
            git(self.path, "checkout-index", "--index", "-z", "--stdin", given=ended(missing))
        if self.record.work_before is not None:
            self.save(work_before=None)
        return names, place

    def recover(self, say: Callable[[str], None]) -> None:
        """Take back what a command that was cut short has left. An edit by hand since then looks the same."""
        names, place = self.take_back_command()
        if names:
            say(
                "a --setup or a --check did not end. What has changed in the worktree since it began is taken back, "
                f"and kept in {place}: {', '.join(names)}"
            )

    def place_to_keep(self) -> Path:
        return beside(self.path, f"-{os.urandom(2).hex()}.kept")

    def set_aside(self, names: list[str], place: Path) -> None:
        for name in names:
            source = Path(self.path, name)
            if os.path.lexists(source):  # It has not gone with its folder.
                make_private_folder((place / name).parent)
                source.rename(place / name)

    # What is in it

    def status(self) -> dict[str, list[str]]:
        """Return all that differs from its last commit, ignored files too, as a record's `prepared` has it."""
        return dict(status_of(self.path))

    def own_changes(self) -> dict[str, str]:
        """Return the entries of the status that are not as they were made ready, each with its letters."""
        prepared = self.record.prepared or {}
        return {name: each[0] for name, each in self.status().items() if each != prepared.get(name)}

    def left_commits(self) -> list[str]:
        """Return the commits that were made in it and then left, on another branch or on none."""
        project = git(self.record.top, "rev-parse", "HEAD")
        own = answer(self.path, "rev-parse", "--quiet", "--verify", f"refs/heads/{self.branch}")
        return left_commits(self.path, project, *filter(None, [own]))

    def keep_left_commits(self) -> list[str]:
        """See that a branch has each of those, and return the branches."""
        branches = []
        for commit in self.left_commits():
            branch = branch_with(self.path, commit)
            if branch is None:
                branch = f"{self.branch}-{commit[:8]}"
                run_to_its_end(self.path, "branch", branch, commit)
            branches.append(branch)
        return list(dict.fromkeys(branches))

    @property
    def is_untouched(self) -> bool:
        """Whether removing it loses nothing. Any new file counts as work, even one that git ignores."""
        commits = git(self.path, "rev-parse", "HEAD", f"refs/heads/{self.branch}").split()
        return set(commits) == {self.record.base} and not self.own_changes() and not self.left_commits()

    # Removing it

    def remove_if_untouched(self) -> bool:
        """Remove the worktree and its branch, unless it has work or a user. Return whether it is gone."""
        self.release()
        with suppress(GitFailed, OSError), self.locked():  # Any doubt keeps it.
            self.reread()
            # A checkout that was cut short may have made only the branch.
            if self.record.base and not self.is_in_use and (not self.exists or self.is_untouched):
                self.remove(self.record.base)
        return not self.exists

    def remove(self, kept_in: str | None) -> bool:
        """Remove it whatever it holds, under its lock. Return whether its branch has gone too.

        With `kept_in`, the branch goes only if that commit has all of it.
        """
        top = self.record.top
        # Moved first, so that a kill cannot leave a worktree that seems to have deleted half the project.
        trash = beside(self.path, ".removed")
        _delete_folder(trash)
        with suppress(FileNotFoundError):
            os.rename(self.path, trash)
        try:
            with repository_lock(top, "worktrees"):
                with suppress(GitFailed):  # git may not know it.
                    run_to_its_end(top, "worktree", "remove", "--force", "--force", self.path)
                tip = answer(top, "rev-parse", "--quiet", "--verify", f"refs/heads/{self.branch}")
                if tip and kept_in and answer(top, "merge-base", "--is-ancestor", tip, kept_in) is None:
                    return False
                if tip:
                    run_to_its_end(top, "branch", "--quiet", "-D", self.branch)
                self.save(base="", prepared=None, work_before=None)
                return True
        finally:
            _delete_folder(trash)

    def forget(self) -> None:
        for suffix in (".json", ".hold", ".lock"):
            beside(self.path, suffix).unlink(missing_ok=True)


def repository_of(top: str) -> str:
    return os.path.realpath(os.path.join(top, git(top, "rev-parse", "--git-common-dir")))


def _delete_folder(top: Path) -> None:
    """Delete as much as can be, also of folders that are read-only, as Go leaves its modules."""
    shutil.rmtree(top, ignore_errors=True)
    for folder, _, _ in os.walk(top):
        with suppress(OSError):
            os.chmod(folder, 0o700)
    shutil.rmtree(top, ignore_errors=True)


def add_submodules(source: str, target: str) -> None:
    """Check out the submodules that the user has, from the user's own copies, which needs no network."""
    paths = [each for each in submodules(target) if os.path.exists(os.path.join(source, each, ".git"))]
    settings = listed(target, "config", "-z", "--file=.gitmodules", "--get-regexp", r"\.path$") if paths else []
    for setting, _, path in (each.partition("\n") for each in settings):
        if path in paths:
            own = os.path.join(source, path)
            name = setting.removesuffix(".path")
            if os.path.exists(os.path.join(target, path, ".git")):
                with suppress(GitFailed):  # If the user's copy lacks the commit, the update asks its origin.
                    git(os.path.join(target, path), "fetch", "--quiet", own, git(target, "rev-parse", f":0:{path}"))
            local = ("-c", "protocol.file.allow=always", "-c", f"{name}.url={own}", "-c", f"{name}.active=true")
            run_with_hooks(target, *local, "submodule", "--quiet", "update", "--checkout", "--", path)
            origin = answer(own, "config", "remote.origin.url")
            if origin:
                git(os.path.join(target, path), "config", "remote.origin.url", origin)
            add_submodules(own, os.path.join(target, path))
