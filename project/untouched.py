"""Whether a file is as it was when a thread began, by git's commits or by the system's times.

A `write` may replace such a file although the model has not read it.
"""

import os
import stat
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice

from acptree.project import versions
from acptree.project.git import Git, GitFailed
from acptree.project.paths import folders_of, true_path
from acptree.project.repository import Repository, top_above, top_of
from acptree.project.seen import mark_of_bytes

MOST_FOLDERS = 200  # of those directly in one folder


def checked_out(git: Git, folders: Iterable[str]) -> dict[str, str]:
    """Return the commit of each repository that holds one of these folders, by its top folder."""
    commits = {}
    for top in {top_of(true_path(folder)) for folder in folders}:
        with suppress(GitFailed):
            commit = Repository(top).head(git).commit if top else None
            if top and commit:
                commits[top] = commit
    return commits


def is_committed(git: Git, commits: Mapping[str, str], path: str, mark: str) -> bool:
    """Return whether one of the commits that `checked_out` gave has this text at this path."""
    real = true_path(path)
    top = top_above(real)
    if top is None or top not in commits or "\n" in real:
        return False
    name = os.path.relpath(real, top).replace(os.sep, "/")
    with suppress(GitFailed):
        return mark in map(mark_of_bytes, Repository(top).objects(git, [f"{commits[top]}:{name}"]).values())
    return False


def folder_inodes(folders: Iterable[str]) -> dict[str, int]:
    """Return the inodes of these folders, of those above them and of those directly in them, by path."""
    paths: set[str] = set()
    for folder in folders:
        real = true_path(folder)
        paths |= {folder, real, *folders_of(folder), *folders_of(real)}
        with suppress(OSError), os.scandir(real) as entries:
            paths.update(islice((each.path for each in entries if each.is_dir(follow_symlinks=False)), MOST_FOLDERS))
    inodes = {}
    for path in paths:
        with suppress(OSError):
            inodes[path] = os.lstat(path).st_ino
    return inodes


def is_untouched(path: str, since: float, inodes: Mapping[str, int]) -> bool:
    """Return whether the system shows that a path has led to the same bytes ever since that moment.

    `inodes` is what `folder_inodes` gave before the model was shown any file.
    """
    if sys.platform == "win32":
        return False  # A file that is moved over another keeps all its times there.
    with suppress(OSError):
        return _is_older(os.stat(path), since) and all(_has_stayed(each, since, inodes) for each in _way_to(path))
    return False


def _way_to(path: str) -> set[str]:
    """Return every folder and link through which a path leads, and the file. It must have no circle of links."""
    way = {path, *folders_of(path)}
    for link in list(filter(os.path.islink, way)):
        way |= _way_to(os.path.join(true_path(os.path.dirname(link)), os.readlink(link)))
    return way


def _has_stayed(folder: str, since: float, inodes: Mapping[str, int]) -> bool:
    """Return whether a folder, or a link to one, is known to have been at its path ever since that moment."""
    status = os.lstat(folder)
    if _is_older(status, since):
        return True
    # A link's move always shows. A folder's makes its two times differ, but only until its entries next change.
    if not stat.S_ISDIR(status.st_mode) or status.st_ctime_ns != status.st_mtime_ns:
        return False
    if folder in inodes:
        return inodes[folder] == status.st_ino
    return _is_older(os.stat(os.path.dirname(folder)), since)  # A move changes the folder that it goes into.


def _is_older(status: os.stat_result, moment: float) -> bool:
    return status.st_ctime < moment - versions.clock_error(status)
