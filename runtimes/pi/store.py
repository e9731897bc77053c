"""pi's threads: its own session files, and our notes on the threads that have no file yet. All of it blocks."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path

import attrs

from acptree.protocol.events import ThreadInfo
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.interface.pages import Listed, listed
from acptree.runtimes.interface.workspace import same_folder
from acptree.runtimes.pi import session_files
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.state.files import passing_over_unreadable
from acptree.state.notes import Note, Notes
from acptree.state.thread_state import Kind


class Store:
    """The stored threads of pi.

    pi writes a thread's file only at the first prompt. Until then its title is kept in our note.
    """

    def __init__(self, config: PiConfig) -> None:
        self._config = config
        # A list must look through the second, so it has only the unsaved threads that the user has named.
        self.notes = Notes("pi")
        self._named = Notes("pi", Kind.UNSAVED_TITLE)
        self.claim = self.notes.claim
        # A project can keep its threads in a folder of its own, and a delete or a rename names no project.
        self._listed_folders: set[str] = set()

    def remember(self, thread: Note) -> None:
        self.notes.write(thread)
        if thread.title and not thread.saved:
            self._named.write(thread)

    def find(self, thread_id: str, cwd: str | None) -> Note | None:
        """Return a thread by its id. Users can choose ids, so one in the project `cwd` comes before one elsewhere."""
        noted = self.notes.find(thread_id)
        if noted and noted.saved and (cwd is None or same_folder(noted.cwd, cwd)):
            found = session_files.header(noted.file)
            is_own = found.id == thread_id if found else session_files.lacks_only_header(noted.file)
            if not is_own:
                raise Failure(
                    "damaged", f"{noted.file} is not a session file of thread {thread_id}. It was left as it is."
                )
            return attrs.evolve(noted, title=None)
        matches = list(self._search(thread_id, cwd, by_name=True)) if cwd else []
        matches = matches or list(self._search(thread_id, None, by_name=True))
        if not (matches or noted):
            matches = list(self._search(thread_id, cwd, by_name=False))
        matches.sort(key=lambda thread: not (cwd and same_folder(thread.cwd, cwd)))
        return matches[0] if matches else noted

    def _search(self, thread_id: str, cwd: str | None, *, by_name: bool) -> Iterator[Note]:
        folders = set(session_files.folders(self._config, cwd)).union(() if cwd else self._listed_folders)
        for entry in session_files.sessions_in(sorted(folders)):
            if entry.name.endswith(f"_{thread_id}.jsonl") == by_name:
                found = None
                # A file that is not named after this thread is most likely another's, and must not hide the rest.
                with nullcontext() if by_name else passing_over_unreadable():
                    found = session_files.header(entry.path)
                if found and found.id == thread_id:
                    yield Note(thread_id, found.cwd, entry.path)

    def rename(self, thread: Note, title: str) -> Note:
        if thread.saved:
            session_files.append_name(thread.file, title)
            return thread
        thread = attrs.evolve(thread, title=title)
        self.remember(thread)
        return thread

    def delete(self, thread: Note) -> None:
        if thread.file:
            Path(thread.file).unlink(missing_ok=True)

    def threads(self, cwd: str | None) -> list[Listed]:
        """List the threads of one project, or of all. No session file is read until a page needs it."""
        in_project = cache(lambda folder: cwd is None or same_folder(folder, cwd))
        folders = session_files.folders(self._config, cwd)
        self._listed_folders.update(folders)
        found = []
        for entry in session_files.sessions_in(folders):
            with passing_over_unreadable():
                found.append(Listed(entry.stat().st_mtime, entry.name, partial(_describe, entry.path, in_project)))
        for note in self._named.all():
            with passing_over_unreadable():
                if note.saved:
                    self._named.delete(note.id)
                elif in_project(note.cwd):
                    found.append(listed(ThreadInfo(note.id, note.cwd, note.title, self._named.written(note.id))))
        return found


def _describe(path: str, in_project: Callable[[str], bool]) -> ThreadInfo | None:
    with passing_over_unreadable():
        row = session_files.header(path)
        if row and in_project(row.cwd):
            return attrs.evolve(row, title=session_files.title(path))
    return None
