"""What the journal asks of a git repository. Nothing of it is written."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from acptree.project import versions
from acptree.project.git import Git
from acptree.project.paths import folders_of

# How far back git is asked for the texts that a file has had.
_RECENT = ("", *(f"HEAD~{back}" for back in range(5)))
_RECENT_CHECKOUTS = 5
BRANCHES = "refs/heads/"
TAGS = "refs/tags/"
STAGED = "staged/"
_MOST_STAGED = 200
# What git keeps while a merge or the like is unfinished, and what a user sets up.
_OWN_STATE = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_START", "rebase-merge", "rebase-apply")
_COMMON_STATE = ("config", "hooks", "worktrees", os.path.join("info", "exclude"))
_STASH = "refs/stash"
_STAGED_ENTRY = re.compile(r"([^\0\t]*)[\0\t]([^\0]*)\0")
_TREE_ENTRY = re.compile(r"\d+ blob (\w+) +(\d+)\t([^\0]*)\0")


class Head(NamedTuple):
    branch: str | None  # None if the head is detached
    commit: str | None  # None before the first commit


class Committed:
    """The files of the commit that is checked out. git keeps those for as long as its history or its reflog does."""

    def __init__(self, top: str, listing: str) -> None:
        self._digests: set[str] = set()
        self._sized_paths: set[int] = set()
        inside = os.path.join(top, "")
        for entry in _TREE_ENTRY.finditer(listing.replace("/", os.sep)):
            self._digests.add(entry[1])
            self._sized_paths.add(hash((inside + entry[3], int(entry[2]))))

    def may_have(self, path: str, size: int) -> bool:
        return hash((path, size)) in self._sized_paths

    def has(self, digest: str) -> bool:
        return digest in self._digests


def is_repository(folder: str) -> bool:
    marker = os.path.join(folder, ".git")
    return os.path.isfile(marker) or os.path.isfile(os.path.join(marker, "HEAD"))


def top_above(path: str) -> str | None:
    """Return the top folder of the innermost repository that holds a path, or None if there is none."""
    return next(filter(is_repository, folders_of(path)), None)


def top_of(folder: str) -> str | None:
    """Return the folder itself if it is a repository, or else the top of the innermost one that holds it."""
    return folder if is_repository(folder) else top_above(folder)


class Repository:
    def __init__(self, top: str) -> None:
        self.top = top
        marker = os.path.join(top, ".git")
        # A submodule and a linked worktree have a file here, which says where their own folder is.
        own = _text(marker).removeprefix("gitdir:").strip() or ".git"
        self._own = os.path.realpath(os.path.join(top, own))
        common = _text(os.path.join(self._own, "commondir"))
        self._common = os.path.realpath(os.path.join(self._own, common))
        self._identity = self._identify()
        self._asked: tuple[object, Head] | None = None
        self._refs: tuple[object, dict[str, str]] | None = None
        self._staged: tuple[object, dict[str, str]] | None = None

    def _identify(self) -> object:
        with suppress(OSError):
            return os.stat(os.path.join(self._common, "objects")).st_ino
        return None

    @property
    def is_intact(self) -> bool:
        """Whether the repository still has the folder of objects that it had at first."""
        return self._identify() == self._identity

    @property
    def pruning_stamp(self) -> object:
        """A value that changes when git repacks or rewrites its reflog, as it does before it drops a commit's files."""
        reflog = None
        with suppress(OSError):
            reflog = os.stat(os.path.join(self._own, "logs", "HEAD")).st_ino
        return _stamp(os.path.join(self._common, "objects", "pack")), reflog

    @property
    def index_stamp(self) -> int | None:
        return _stamp(os.path.join(self._own, "index"))

    def head(self, git: Git) -> Head:
        """Read the head from git's files where they say it plainly, since that is asked around every call."""
        named = _text(os.path.join(self._own, "HEAD"))
        if named and not named.startswith("ref:"):
            return Head(None, named)
        reference = named.removeprefix("ref:").strip()
        commit = _text(os.path.join(self._common, reference))
        if re.fullmatch("[0-9a-f]+", commit):
            return Head(reference.removeprefix(BRANCHES), commit)
        tables = [os.path.join(folder, "reftable", "tables.list") for folder in (self._own, self._common)]
        state = (named, *map(_stamp, (os.path.join(self._common, "packed-refs"), *tables)))
        if self._asked is None or self._asked[0] != state:
            branch = os.fsdecode(git.ask(self.top, "symbolic-ref", "-q", "HEAD")).strip().removeprefix(BRANCHES)
            commit = git.ask(self.top, "rev-parse", "-q", "--verify", "HEAD").decode(errors="replace").strip()
            self._asked = (state, Head(branch or None, commit or None))
        return self._asked[1]

    @property
    def state_files(self) -> list[str]:
        """The files of git's own that say how it behaves, or what it is in the middle of."""
        own = (os.path.join(self._own, name) for name in _OWN_STATE)
        common = (os.path.join(self._common, name) for name in _COMMON_STATE)
        hooks: list[str] = []
        with suppress(OSError), os.scandir(os.path.join(self._common, "hooks")) as entries:
            hooks = [entry.path for entry in entries if not entry.name.endswith(".sample")]
        return [*own, *common, *hooks]

    def refs(self, git: Git) -> dict[str, str]:
        """Return what each branch, tag, entry of the stash and staged change holds, by a name for it."""
        return self._references(git) | self._staged_changes(git)

    def _staged_changes(self, git: Git) -> dict[str, str]:
        commit = self.head(git).commit
        state = (self.index_stamp, commit)
        if self._staged is None or self._staged[0] != state:
            question = ("diff-index", "--cached", "-z", commit, "--") if commit else ("ls-files", "--stage", "-z")
            listing = git.ask(self.top, *question)
            found = {STAGED + name: about for about, name in _STAGED_ENTRY.findall(os.fsdecode(listing))}
            if len(found) > _MOST_STAGED:
                found = {STAGED: versions.digest_of(listing)}
            self._staged = (state, found)
        return self._staged[1]

    def _references(self, git: Git) -> dict[str, str]:
        """Return the commit of each branch, tag and entry of the stash. git is asked only if its files have changed."""
        folders = [folder for kind in (BRANCHES, TAGS) for folder, _, _ in os.walk(os.path.join(self._common, kind))]
        files = [os.path.join(self._common, name) for name in ("packed-refs", "reftable/tables.list", f"logs/{_STASH}")]
        state = list(map(_stamp, (*folders, *files)))
        if self._refs is None or self._refs[0] != state:
            listing = git.ask(self.top, "for-each-ref", "--format=%(refname) %(objectname)", BRANCHES, TAGS, _STASH)
            found = dict(re.findall(r"(\S+) (\w+)\n", os.fsdecode(listing)))
            if found.pop(_STASH, None):
                stashed = git.ask(self.top, "rev-list", "--walk-reflogs", _STASH, "--").decode().split()
                found |= {f"{_STASH}/{commit}": commit for commit in stashed}
            self._refs = (state, found)
        return self._refs[1]

    def exclude_files(self, git: Git) -> list[str]:
        """Return the files of ignore rules that are not in the tree, strongest first."""
        chosen = os.fsdecode(git.ask(self.top, "config", "--path", "--get", "core.excludesFile")).strip()
        settings = git.env.get("XDG_CONFIG_HOME") or os.path.join(git.env.get("HOME", self.top), ".config")
        users = os.path.join(self.top, chosen) if chosen else os.path.join(settings, "git", "ignore")
        return [os.path.join(self._common, "info", "exclude"), users]

    def tracked(self, git: Git) -> Iterator[str]:
        return self._paths(git.ask(self.top, "ls-files", "-z"))

    def staged(self, git: Git) -> Iterator[str]:
        """Return the files that the index has in another version than the last commit."""
        if self.head(git).commit is None:
            return self.tracked(git)
        return self._paths(git.ask(self.top, "diff-index", "--cached", "--name-only", "-z", "HEAD", "--"))

    def _paths(self, listing: bytes) -> Iterator[str]:
        inside = os.path.join(self.top, "")
        return (inside + name for name in os.fsdecode(listing).replace("/", os.sep).split("\0")[:-1])

    def committed(self, git: Git) -> Committed:
        commit = self.head(git).commit
        listing = git.ask(self.top, "ls-tree", "-r", "-z", "-l", commit) if commit else b""
        return Committed(self.top, os.fsdecode(listing))

    def committed_digests(self, git: Git) -> set[bytes]:
        commit = self.head(git).commit
        listing = git.ask(self.top, "ls-tree", "-r", "-z", commit) if commit else b""
        return set(re.findall(rb"\0\d+ blob (\w+)", b"\0" + listing))

    def recent_texts(self, git: Git, path: str) -> list[bytes]:
        """Return what the index, the last commits and the last checkouts have at a path."""
        name = os.path.relpath(path, self.top).replace(os.sep, "/")
        if "\n" in name or self.head(git).commit is None:
            return []
        checkouts = git.ask(self.top, "rev-list", "--walk-reflogs", f"--max-count={_RECENT_CHECKOUTS}", "HEAD", "--")
        places = (*_RECENT, *checkouts.decode(errors="replace").split())
        return list(self.objects(git, (f"{place}:{name}" for place in places)).values())

    def objects(self, git: Git, names: Iterable[str]) -> dict[str, bytes]:
        """Return the bytes of those of the named files that git has, by their digests."""
        given = b"".join(os.fsencode(name) + b"\n" for name in names)
        place = (f"--git-dir={self._own}", "--work-tree=.")  # The work tree of a submodule may have been deleted.
        output = git.ask(os.path.dirname(self._own), *place, "cat-file", "--batch", given=given)
        found = {}
        answers = io.BytesIO(output)
        for header in answers:
            sized = re.fullmatch(rb"[0-9a-f]+ (\w+) (\d+)\n", header)
            if not sized:
                continue
            data = answers.read(int(sized[2]))
            if sized[1] == b"blob":
                found[versions.digest_of(data)] = data
        return found


def _text(path: str) -> str:
    """Return the text of one of git's small files, or an empty string if there is no such file."""
    with suppress(OSError), open(path, "rb") as file:
        return os.fsdecode(file.read(8192)).strip()
    return ""


def _stamp(path: str) -> int | None:
    with suppress(OSError):
        return versions.stamp_of(os.stat(path))
    return None
