"""What a confined command may read and write. Standard library only, since the holder imports it.

Every path here is absolute and real. Of two places that hold a path, the deeper one decides.
"""

import enum
import re
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

from acptree.supervision.paths import is_within

NOTHING = "(?!)"

# In a git folder, these say which programs git runs, or where it looks for files that do.
_GIT_SETTINGS = re.compile(r"(config(\.worktree)?|commondir|gitdir|hooks)(\.lock)?")
_PASSWORD = r"""(?ix:
      (?<=://) [^/\s:,"']* : [^/\s]+ @
    | (?:(?<=https://)|(?<=http://)) [^/\s:@]+ @
    | (?<=[?&;]) (?:password|pwd|(?:\w+_)?token) = [^&;\s"']+
    | (?<=anaconda\.org) /t/[\w-]+
)"""
_REF_FOLDERS = {("refs", "heads"), ("refs", "tags"), ("refs", "remotes")}


class Why(enum.Enum):
    """The reason for a refusal, worded to follow a path."""

    OUTSIDE = "is outside the folders that may be written"
    PROTECTED = "could make git, an editor or a shell run a program"
    DENIED = "is denied by a rule"
    HIDDEN = "may hold keys, or is denied by a rule"
    PINNED = "holds a protected path, and must stay where it is"
    LINKED = "has a second name, which may be outside the sandbox"
    SOCKET = "is a socket of a process outside the sandbox"


class Zone(enum.Enum):
    """Which names are protected in a folder."""

    PLAIN = enum.auto()
    GENERATED = enum.auto()
    GIT = enum.auto()
    REFS = enum.auto()


class Policy(NamedTuple):
    workspace: tuple[str, ...] = ()  # These can be written, but for what is protected in them.
    git_folders: tuple[str, ...] = ()  # those of the workspace's repositories, wherever they are
    checkouts: tuple[str, ...] = ()  # the tops of those repositories
    granted: tuple[str, ...] = ()  # The user has opened these, so their own names are not judged.
    allowed_edits: str = NOTHING  # a regular expression for further paths that the user has opened
    allowed_within: tuple[str, ...] = ()  # the folders that hold those
    denied_edits: str = NOTHING
    in_use: tuple[str, ...] = ()  # places that are protected whatever their names, such as the target of a hook's link
    pinned: tuple[str, ...] = ()  # further places that must not be moved with a folder above them
    protected_name: str = NOTHING  # a regular expression for one name, in lower case
    generated_name: str = NOTHING  # likewise, for what tools make for themselves. Nothing in it is protected but git's.
    protected_globs: tuple[str, ...] = ()  # as much of the above as globs can say, for a back end that takes only those
    temporary: tuple[str, ...] = ()  # Anything goes in these, and none of it reaches the user's own files.
    caches: Mapping[str, str] = {}  # each with the variable that moves it
    sources: tuple[str, ...] = ()  # the user's own work inside a cache, which is treated as if there were no cache
    hidden: Collection[str] = ()
    shown: tuple[str, ...] = ()  # what can be read although a hidden folder holds it
    landmarks: tuple[str, ...] = ()  # files that must be seen to exist, even where they cannot be read
    stand_ins: Mapping[str, str] = {}  # the text that is read in the place of a hidden file
    secret_variable: str = NOTHING  # a regular expression for the start of `NAME=value`
    variables: Mapping[str, str] = {}  # to be set

    def hides(self, path: str) -> bool:
        hider = deepest(self.hidden, path)
        shower = deepest((*self.shown, *self.workspace, *self.git_folders, *self.temporary), path)
        return hider is not None and len(hider) >= len(shower or "")

    def against_write(self, path: str) -> Why | None:
        """Return why a file may not be made, changed or removed, or None if it may."""
        if re.fullmatch(self.denied_edits, path, re.IGNORECASE | re.DOTALL):
            return Why.DENIED
        if self.hides(path):
            return Why.HIDDEN
        if re.fullmatch(self.allowed_edits, path, re.DOTALL):
            return None
        if path.removesuffix(".lock") in self.granted:  # git writes a file under this name first.
            return None
        root = self._root_of(path)
        if root is None:
            return Why.OUTSIDE
        if root in self.temporary:
            return None
        used = deepest((each.lower() for each in self.in_use), path.lower())
        if used and not (root in self.granted and len(root) >= len(used)):
            return Why.PROTECTED
        return Why.PROTECTED if self._walk(root, path) is None else None

    def against_move(self, path: str) -> Why | None:
        """Return why a path may not be renamed, be replaced by a rename, or become a link."""
        outer = (*self.workspace, *self.git_folders, *self.temporary, *self.allowed_within, *self.outer_grants)
        fixed = (*outer, *self.hidden, *self.shown, *self.in_use, *self.pinned, *self.landmarks)
        prefix = f"{path.lower()}/"
        holds_one = path in outer or any(each.lower().startswith(prefix) for each in fixed)
        return self.against_write(path) or (Why.PINNED if holds_one else None)

    @property
    def opened(self) -> tuple[str, ...]:
        """The user's own places that can be written whole."""
        return (*self.workspace, *self.git_folders, *self.granted)

    @property
    def outer_grants(self) -> list[str]:
        """The granted places that the workspace does not hold."""
        return [each for each in self.granted if not deepest((*self.workspace, *self.git_folders), each)]

    def zone_of(self, folder: str) -> Zone | None:
        """Return the zone of what is in a folder, or None if that is protected."""
        root = self._root_of(folder)
        return Zone.GENERATED if root is None or root in self.temporary else self._walk(root, folder)

    def is_temporary(self, path: str) -> bool:
        return self._root_of(path) in self.temporary

    def _root_of(self, path: str) -> str | None:
        if deepest(self.sources, path):
            return deepest(self.opened, path)
        writable = (*self.opened, *self.temporary)
        root = deepest(writable, path)
        # A folder of the user's can be shown below the sandbox's own /tmp.
        is_only_shown = root in self.temporary and deepest((*writable, *self.shown), path) != root
        return None if is_only_shown else root

    def _walk(self, root: str, path: str) -> Zone | None:
        """Return the zone that the names from `root` down to `path` lead to, or None if one of them is protected."""
        names = path[len(root) :].lower().split("/")
        zone = Zone.GIT if root in self.git_folders and root not in self.granted else Zone.PLAIN
        for above, name in pairwise(["", *filter(None, names)]):
            if zone is Zone.REFS:
                break
            if zone is Zone.GIT:
                if _GIT_SETTINGS.fullmatch(name):
                    return None
                zone = Zone.REFS if (above, name) in _REF_FOLDERS else zone
            elif name == ".git":
                zone = Zone.GIT
            elif zone is Zone.PLAIN and re.fullmatch(self.generated_name, name):
                zone = Zone.GENERATED
            elif zone is Zone.PLAIN and re.fullmatch(self.protected_name, name):
                return None
        # Any folder with a `HEAD` can pass for a repository, with settings of its own.
        if names[-1] == ".git" or (path.endswith("/HEAD") and zone in (Zone.PLAIN, Zone.GENERATED)):
            return None
        return zone

    def environment(self, given: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that a command gets. An address keeps its host, and loses its password."""
        is_secret = re.compile(self.secret_variable, re.DOTALL).match
        kept = {name: without_passwords(value) for name, value in given.items() if not is_secret(f"{name}={value}")}
        return {**kept, **self.variables}


def without_passwords(text: str) -> str:
    return re.sub(_PASSWORD, "", text)


def deepest(folders: Iterable[str], path: str) -> str | None:
    """Return the deepest of these folders that is the path or holds it."""
    if isinstance(folders, frozenset | dict):  # There may be thousands.
        while path not in folders:
            if path in ("", "/"):
                return None
            path = path.rpartition("/")[0] or "/"
        return path
    return max((each for each in folders if path.startswith(each) and is_within(path, each)), key=len, default=None)
