"""What git knows of a folder, asked in such a way that nothing of the repository is written or run.

The project's index already says which files are as git has them, and its objects have their contents. So a checkpoint
needs only a copy of that index, and the few files that differ from it. git is run on an empty repository of ours, with
no configuration: it reads the project's ignore rules, and finds no hook, filter or file monitor to start.
"""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import NamedTuple

from acptree.runtimes.checkpoints.versions import EXECUTABLE, FILE, LARGEST_FILE, LINK, Contents
from acptree.supervision.process.brief import brief

GIT_SECONDS = 60
# The settings of the project's that say how its files are to be looked at.
_COPIED = r"^core\.(excludesfile|filemode|ignorecase|symlinks|precomposeunicode)$"
_KINDS = {b"100644": FILE, b"100755": EXECUTABLE, b"120000": LINK}
# git has these in another form than the disk, or does not look at them.
_CONVERTED = ":(exclude,attr:!filter !ident !working-tree-encoding)"
_UNWATCHED = re.compile(rb"\0[a-zS] ([^\0]*)")
_INDEXED = re.compile(rb"(\d+) (\w+) 0\t([^\0]*)\0.*?size: (\d+)\tflags: \w+\n", re.DOTALL)


class GitFailed(Exception):
    pass


class NoRepository(GitFailed):
    """There is a .git on the way up, and it is not one."""


class Listing(NamedTuple):
    """Absolute paths."""

    differing: set[str]  # those for which the index cannot vouch: changed, deleted and untracked files
    folders: set[str]  # untracked ones
    repositories: set[str]  # submodules, and other repositories inside this one


def _run(commands: Sequence[Sequence[str]], cwd: str, env: Mapping[str, str], given: bytes = b"") -> list[bytes]:
    """The output of each, run side by side. A status of 1 means "nothing found" to the commands used here."""
    with ExitStack() as running:
        outputs = []
        for process in [running.enter_context(brief(command, cwd, env)) for command in commands]:
            try:
                output, complaint = process.communicate(given, GIT_SECONDS)
            except subprocess.TimeoutExpired:
                raise GitFailed(f"git took longer than {GIT_SECONDS} s") from None
            if process.returncode not in (0, 1):
                kind = NoRepository if b"not a git repository" in complaint else GitFailed
                raise kind(complaint.decode(errors="replace").strip()[-500:])
            outputs.append(output)
        return outputs


def _names(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


class Repository:
    """One folder of a repository. `scratch` is a private folder that is this object's alone."""

    def __init__(self, git: str, folder: str, env: Mapping[str, str], scratch: str) -> None:
        self.folder, self._git, self._scratch = folder, git, scratch
        env = {name: value for name, value in env.items() if not name.startswith("GIT_") or "CONFIG" in name}
        env["LC_ALL"] = "C"
        asked = ("--show-toplevel", "--git-path", "index", "--git-path", "objects", "--git-path", "info")
        places, settings = _run(
            [[git, "rev-parse", "--show-object-format", *asked], [git, "config", "-z", "--get-regexp", _COPIED]],
            folder,
            env,
        )
        hashes, *paths = os.fsdecode(places).splitlines()
        if len(paths) != 4:
            raise GitFailed("its path has a line break in it")
        self._top, self._index, objects, self._info = (os.path.realpath(os.path.join(folder, path)) for path in paths)
        self._settings = [word for each in _names(settings) for word in ("-c", each.replace("\n", "=", 1))]
        self._env = {name: value for name, value in env.items() if not name.startswith("GIT_")} | {
            "GIT_DIR": scratch,
            "GIT_WORK_TREE": self._top,
            "GIT_OBJECT_DIRECTORY": objects,
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_OPTIONAL_LOCKS": "0",
        }
        for name in ("refs", "info"):
            os.makedirs(os.path.join(scratch, name), 0o700, exist_ok=True)
        config = f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {hashes}\n"
        for name, text in (("HEAD", "ref: refs/heads/none\n"), ("config", config)):
            with open(os.path.join(scratch, name), "w") as file:
                file.write(text)
        self._copied: object = ()
        self._unwatched: set[str] | None = None
        self._submodules: set[str] = set()

    def _ask(self, *commands: Sequence[str], given: bytes = b"", tree: str | None = None) -> list[bytes]:
        env = {**self._env, "GIT_WORK_TREE": tree} if tree else self._env
        return _run([[self._git, *self._settings, *each] for each in commands], tree or self.folder, env, given)

    def _absolute(self, names: Iterable[str]) -> set[str]:
        return {os.path.normpath(os.path.join(self.folder, name)) for name in names}

    def take_index(self) -> None:
        """From here on, files are held against the project's index as it is now, whatever is committed later."""
        for name in ("exclude", "attributes"):
            _copy(os.path.join(self._info, name), os.path.join(self._scratch, "info", name))
        now = None
        with suppress(FileNotFoundError):
            status = os.stat(self._index)
            now = (status.st_ino, status.st_mtime_ns, status.st_size)
        if now != self._copied:
            _copy(self._index, os.path.join(self._scratch, "index"))
            home = os.path.dirname(self._index)
            for shared in (name for name in os.listdir(home) if name.startswith("sharedindex.")):
                _copy(os.path.join(home, shared), os.path.join(self._scratch, shared))
            self._copied, self._unwatched = now, None

    def listing(self) -> Listing:
        others = ("ls-files", "-z", "--others", "--exclude-standard")
        changed = ("diff-files", "-z", "--name-only", "--relative", "--ignore-submodules=all", "--", ".")
        flagged = ("ls-files", "-z", "-v")
        untracked, differing, *flags = self._ask(
            (*others, "--directory"), changed, *([flagged] if self._unwatched is None else [])
        )
        if flags:
            self._read_flags(flags[0])
        names = _names(untracked)
        folders = [name for name in names if name.endswith("/")]
        # git does not list a folder that has taken the place of a file.
        replacing = [name for name in _names(differing) if os.path.isdir(os.path.join(self.folder, name))]
        if folders := folders + replacing:
            # Too many for a command line are rare, and the whole folder serves as well.
            inside = [f":(literal){name}" for name in folders] if len(folders) < 100 else []
            names = [
                *(name for name in names if not name.endswith("/")),
                *_names(self._ask((*others, "--", *inside))[0]),
            ]
        files = self._absolute([*_names(differing), *(name for name in names if not name.endswith("/"))])
        nested = self._absolute(name for name in names if name.endswith("/")) | self._submodules
        nested = {folder for folder in nested if os.path.lexists(os.path.join(folder, ".git"))}
        return Listing(files | (self._unwatched or set()), self._absolute(folders), nested)

    def _read_flags(self, flagged: bytes) -> None:
        self._unwatched = self._absolute(map(os.fsdecode, _UNWATCHED.findall(b"\0" + flagged)))
        attributes = (os.path.join(folder, ".gitattributes") for folder in self._above(self.folder))
        if b".gitattributes\0" in flagged or any(map(os.path.exists, [f"{self._info}/attributes", *attributes])):
            self._unwatched |= self._absolute(_names(self._ask(("ls-files", "-z", "--", ".", _CONVERTED))[0]))
        self._submodules = set()
        if os.path.exists(os.path.join(self._top, ".gitmodules")):
            [staged] = self._ask(("ls-files", "-z", "--stage"))
            links = re.findall(rb"\x00160000 [^\t]*\t([^\0]*)", b"\0" + staged)
            self._submodules = self._absolute(map(os.fsdecode, links))

    def _above(self, folder: str) -> Iterator[str]:
        """`folder`, and those above it that are in the repository."""
        yield folder
        while len(folder) > len(self._top):
            yield (folder := os.path.dirname(folder))

    @cached_property
    def ignores_all(self) -> bool:
        return self.folder != self._top and bool(self.ignored({os.path.join(self.folder, "any")}, {}))

    def indexed(self, paths: set[str]) -> Iterator[tuple[str, Contents | None]]:
        """Those of `paths` that the index has, each as it was on disk, or with None if git cannot say that."""
        named = [f":(literal){os.path.relpath(path, self.folder)}" for path in paths] if len(paths) < 100 else []
        [listed] = self._ask(("ls-files", "-z", "--stage", "--debug", "--", *named)) if paths else [b""]
        for batch in _batches(
            (path, _KINDS[mode], name, int(size))
            for mode, name, relative, size in _INDEXED.findall(listed)
            if mode in _KINDS and (path := self._absolute([os.fsdecode(relative)]).pop()) in paths
        ):
            yield from ((path, None) for path, _, _, size in batch if size > LARGEST_FILE)
            wanted = [entry for entry in batch if entry[3] <= LARGEST_FILE]
            [objects], at = self._ask(("cat-file", "--batch"), given=b"".join(each[2] + b"\n" for each in wanted)), 0
            for path, kind, _, size in wanted:
                header = objects[at : (at := objects.index(b"\n", at) + 1)].split()
                data = objects[at : (at := at + int(header[2]) + 1) - 1] if len(header) == 3 else None
                # git may have taken the CR off each line. The size on disk tells. A size of 0 only means "look again".
                forms = () if data is None else (data, data.replace(b"\n", b"\r\n"))
                yield path, next((Contents(kind, form) for form in forms if size in (0, len(form))), None)

    def ignored(self, paths: set[str], rules: Mapping[str, bytes | None]) -> set[str]:
        """Those of `paths` that would be ignored if these .gitignore files had these contents."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as tree:
            for folder in {above for path in paths for above in self._above(os.path.dirname(path))}:
                file, copy = (
                    os.path.join(top, os.path.relpath(folder, self._top), ".gitignore") for top in (self._top, tree)
                )
                os.makedirs(os.path.dirname(copy), exist_ok=True)
                if (file := os.path.normpath(file)) not in rules:
                    _copy(file, copy)
                elif text := rules[file]:
                    with open(copy, "wb") as output:
                        output.write(text)
            given = b"".join(b"./%b\0" % os.fsencode(os.path.relpath(path, self._top)) for path in paths)
            [found] = self._ask(("check-ignore", "-z", "--no-index", "--stdin"), given=given, tree=tree)
        return {os.path.normpath(os.path.join(self._top, name)) for name in _names(found)}


Entry = tuple[str, str, bytes, int]


def _batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """So that no more than a few large files are in memory at once."""
    batch: list[Entry] = []
    size = 0
    for entry in entries:
        batch.append(entry)
        if (size := size + entry[3]) > 4 * LARGEST_FILE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _copy(source: str, target: str) -> None:
    """With its time, by which git tells the entries of an index that it cannot trust."""
    try:
        shutil.copy2(source, target)
    except (FileNotFoundError, NotADirectoryError):
        with suppress(FileNotFoundError):
            os.unlink(target)
