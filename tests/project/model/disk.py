"""The project in which a sequence plays. Every line of every file is a token that is written only once."""

import os
import re
import shutil
import stat
import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.support.projects import GIT_ENV, git, repository

TOKEN = re.compile(r"\b[uab]\d{4}\b")
TRACKED = ("a.txt", "b.txt", "c.txt", "src/d.txt")
NAMES = (*TRACKED, ".env", "draft.txt", "new.txt", "lib/d.txt", "src/e.txt", "deep/er/f.txt")
LONG_AGO = (1_600_000_000.5, 1_600_000_000.5)


class Entry(NamedTuple):
    kind: str
    mode: int
    data: bytes


def tokens_in(text):
    return TOKEN.findall(text.decode() if isinstance(text, bytes) else text)


def as_text(lines):
    return "".join(f"{line}\n" for line in lines)


def _first_text(number):
    return as_text(f"u9{number}{line:02}" for line in range(7))


def make_template(folder):
    """A repository with two branches, an ignored file and an untracked one, which each sequence copies."""
    folder.mkdir()
    git(folder, "init", "-q", "--template=", "--initial-branch=main")
    repository(folder, {name: _first_text(number) for number, name in enumerate(TRACKED)})
    shutil.rmtree(folder / ".git/hooks", ignore_errors=True)
    for name, value in {"user.name": "Tests", "user.email": "t@example.invalid", "maintenance.auto": "false"}.items():
        git(folder, "config", name, value)
    (folder / ".git/info").mkdir(exist_ok=True)
    (folder / ".git/info/exclude").write_text(".env\n")
    git(folder, "switch", "-qc", "other")
    (folder / "b.txt").write_text(_first_text(1).replace("u9103", "u9150"))
    git(folder, "mv", "c.txt", "src/e.txt")
    git(folder, "commit", "-qam", "Other")
    git(folder, "switch", "-q", "main")
    git(folder, "repack", "-adq")
    (folder / ".env").write_text(_first_text(5))
    (folder / ".env").chmod(0o600)
    (folder / "draft.txt").write_text(_first_text(6))
    for name in (*TRACKED, ".env", "draft.txt"):
        os.utime(folder / name, LONG_AGO)
    return folder


class Disk:
    """A file's name is relative to the project, or absolute if it is in the folder `outside`."""

    def __init__(self, template, project, outside):
        self.project = project
        self.outside = outside
        shutil.copytree(template, project, dirs_exist_ok=True)
        outside.mkdir()
        (outside / "report.txt").write_text(_first_text(7))
        os.utime(outside / "report.txt", LONG_AGO)

    def path(self, name):
        return Path(self.project, name)

    def tree(self):
        found = {}
        _gather(self.project, "", found)
        _gather(self.outside, f"{self.outside}/", found)
        return found

    def hard_links(self, tree):
        """For each file that has several names, all of them."""
        by_inode = {}
        for name, entry in tree.items():
            if entry.kind == "file":
                by_inode.setdefault(os.lstat(f"{self.path(name)}").st_ino, set()).add(name)
        return {name: names for names in by_inode.values() if len(names) > 1 for name in names}

    def branch(self):
        return self.path(".git/HEAD").read_text()

    def shell(self, line):
        """A command that fails is a move like any other."""
        quiet = subprocess.DEVNULL
        subprocess.run(["/bin/sh", "-c", line], cwd=self.project, env=GIT_ENV, stdout=quiet, stderr=quiet, stdin=quiet)

    def save(self, name, text, *, in_place=True):
        path = self.path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if in_place or not path.exists():
            path.write_text(text)
            return
        draft = path.with_name("saving")
        draft.write_text(text)
        shutil.copymode(path, draft)
        draft.replace(path)


def _gather(folder, prefix, found):
    with os.scandir(folder) as entries:
        for entry in entries:
            name = prefix + entry.name
            if name == ".git":
                continue
            mode = stat.S_IMODE(entry.stat(follow_symlinks=False).st_mode)
            if entry.is_symlink():
                found[name] = Entry("link", 0, os.fsencode(os.readlink(entry)))
            elif entry.is_dir():
                found[name] = Entry("folder", mode, b"")
                _gather(entry.path, f"{name}/", found)
            else:
                with open(entry, "rb") as file:
                    found[name] = Entry("file", mode, file.read())


def differing(one, other):
    return {name for name in one.keys() | other.keys() if one.get(name) != other.get(name)}


def places_of_lines(tree):
    """For each token, the files that have it."""
    found = {}
    for name, entry in tree.items():
        for token in tokens_in(entry.data) if entry.kind == "file" else ():
            found.setdefault(token, set()).add(name)
    return found
