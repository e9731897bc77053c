"""Which texts a thread's `write` may replace. Nothing here depends on who has made a change.

A text may be replaced if the model has read all of it or has written it, or if git had it at that path before the
model was shown anything. The model's own edits of such a text leave it one. So may a file that nobody has touched since
the thread's first prompt, unless the model has read just a part of it.
"""

import hashlib
import json
import logging
import os
import stat
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from acptree.project import versions
from acptree.project.git import Git, GitFailed
from acptree.project.paths import folders_of, true_path
from acptree.project.repository import Repository, top_above, top_of
from acptree.project.text_files import plain
from acptree.protocol.json_files import read_object
from acptree.protocol.jsonrpc.framing import Json
from acptree.state.files import write_private

log = logging.getLogger(__name__)

MOST_FILES = 2_000
MOST_FOLDERS = 200  # of those directly in one folder


def mark_of(text: str) -> str:
    """Return a short string that stands for a text, however an editor spells it."""
    return hashlib.sha256(plain(text).encode(errors="surrogatepass")).hexdigest()[:24]


EMPTY = mark_of("")


def on_disk(path: str) -> tuple[str | None, str]:
    """Return a file's mark, and its text as a read shows it.

    The mark is None if there is no file to lose. One that is too large or unreadable has its stamp, and no text.
    """
    try:
        real = os.path.realpath(path)
        status = os.stat(real)
    except (OSError, ValueError):
        return None, ""
    if not stat.S_ISREG(status.st_mode):
        return None, ""
    data = versions.read(real, status)
    if data is None:
        return str(versions.stamp_of(status)), ""
    return _mark_of_bytes(data), data.decode(errors="replace")


def mark_on_disk(path: str) -> str | None:
    mark, _ = on_disk(path)
    return mark


def _mark_of_bytes(data: bytes) -> str:
    return mark_of(data.decode(errors="surrogateescape"))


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
        return mark in map(_mark_of_bytes, Repository(top).objects(git, [f"{commits[top]}:{name}"]).values())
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


class Seen:
    """The marks of the files that a thread has read or written.

    `file` gives the place where they are stored, which is read when first needed.
    """

    def __init__(self, file: Callable[[], Path]) -> None:
        self._file = file
        self.is_changed = False  # whether there is anything new to save
        self._saving = threading.Lock()
        # By path: the mark of a read whose result the model has yet to get, and the calls that it made with that read.
        self._unreceived: dict[str, tuple[str, Collection[str]]] = {}
        # By path: the mark of what edits have made of a text that the model has not read, and the mark of that text.
        self._edited: dict[str, tuple[str, str]] = {}

    @cached_property
    def _stored(self) -> Json:
        stored = read_object(str(self._file()))
        return stored if stored.get("version") == 1 and isinstance(stored.get("files"), dict) else {"files": {}}

    @cached_property
    def _begun(self) -> dict[str, tuple[str, int]]:
        """By path: the mark of a text that is being read in parts, and how many of its first lines have been shown."""
        paths = self._stored.get("readInPart")
        return dict.fromkeys(map(str, paths), ("", 0)) if isinstance(paths, list) else {}

    @property
    def _marks(self) -> dict[str, str | None]:
        marks: dict[str, str | None] = self._stored["files"]
        return marks

    @property
    def first_commits(self) -> dict[str, str] | None:
        """What was checked out before the model was shown any file, or None if that has yet to be noted."""
        commits = self._stored.get("firstCommits")
        return commits if isinstance(commits, dict) else None

    @property
    def first_prompt(self) -> float:
        """A moment before which the model had been shown no file."""
        moment = self._stored.get("firstPrompt")
        return moment if isinstance(moment, float) else 0

    @property
    def first_folders(self) -> dict[str, int]:
        """The inodes that some folders had before the model was shown any file."""
        inodes = self._stored.get("firstFolders")
        return inodes if isinstance(inodes, dict) else {}

    def has_read_a_part(self, path: str) -> bool:
        return os.path.realpath(path) in self._begun

    def note(self, path: str, mark: str | None) -> None:
        real = os.path.realpath(path)
        self._unreceived.pop(real, None)
        self._marks.pop(real, None)
        self._marks[real] = mark
        self.is_changed = True

    def note_edit(self, path: str, before: str | None, after: str) -> None:
        """Note an edit. It keeps what the model has not seen, so it makes no text known that was not."""
        if before in (None, EMPTY) or self.knows(path, before):
            self.note(path, after)
        elif before:
            self._edited[os.path.realpath(path)] = (after, self.before_edits(path, before))

    def before_edits(self, path: str, mark: str) -> str:
        """Return the mark of the text from which the thread's edits alone have made this one."""
        latest, first = self._edited.get(os.path.realpath(path), (mark, mark))
        return first if latest == mark else mark

    def note_read(self, path: str, mark: str, shown: range, total: int, open_calls: Collection[str]) -> None:
        """Note a read of some of a text's `total` lines. The text is known once reads have shown all of them in order.

        That does not count for the `open_calls`, which the model made before it had the result.
        """
        real = os.path.realpath(path)
        begun_mark, count = self._begun.pop(real, (mark, 0))
        if begun_mark != mark:
            count = 0
        if shown.start <= count:
            count = max(count, shown.stop)
        if count >= total:
            self._unreceived[real] = (mark, open_calls)
        else:
            self._begun[real] = (mark, count)
            self.is_changed = True

    def take_in_reads(self, call: str | None) -> None:
        """Count the reads whose results the model had when it made this call. None stands for any later call."""
        for path, (mark, open_calls) in list(self._unreceived.items()):
            if call not in open_calls:
                self.note(path, mark)

    def drop_unreceived_reads(self) -> None:
        """Forget the reads whose results the model is not known to have got."""
        self._unreceived.clear()
        self._begun = {path: (mark, 0) for path, (mark, _) in self._begun.items()}

    def forget_files(self) -> None:
        self._marks.clear()
        self._unreceived.clear()
        self._begun.clear()
        self._edited.clear()
        self.is_changed = True

    def note_beginning(self, first_prompt: float, commits: dict[str, str], inodes: dict[str, int]) -> None:
        self._stored["firstPrompt"] = first_prompt
        self._stored["firstCommits"] = commits
        self._stored["firstFolders"] = inodes
        self.is_changed = True

    def knows(self, path: str, mark: str | None) -> bool:
        """Return whether this is the text that the model last read whole, or wrote, at a path."""
        return mark is not None and self._marks.get(os.path.realpath(path)) == mark

    def has_changed(self, path: str, mark: str | None) -> bool:
        """Return whether a file has changed since the thread saw it.

        It has not if the thread never saw it, nor if it has gone and there is nothing to lose.
        """
        return mark is not None and self._marks.get(os.path.realpath(path), mark) != mark

    def save(self) -> None:
        """Store the latest marks.

        This is meant for a worker thread, and a note made meanwhile goes with the next save.
        """
        with self._saving:
            self.is_changed = False
            marks = list(self._marks.copy().items())
            latest = dict(marks[-MOST_FILES:])
            stored = {
                "version": 1,
                "files": latest,
                "readInPart": list(self._begun),
                "firstCommits": self.first_commits,
                "firstFolders": self.first_folders,
                "firstPrompt": self.first_prompt,
            }
            try:
                write_private(self._file(), json.dumps(stored).encode())
            except OSError as error:
                log.warning("Could not store which files the thread has read: %s", error)
