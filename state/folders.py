"""The additional folders that each thread was last opened with. An editor restores them from a list of threads."""

from functools import partial

import attrs

from acptree.protocol.events import ThreadInfo
from acptree.protocol.structure import lenient
from acptree.state import writes
from acptree.state.files import passing_over_unreadable
from acptree.state.thread_state import Kind, ThreadState


def keep_folders(stored: ThreadState, folders: tuple[str, ...]) -> None:
    writes.soon(stored.id, partial(stored.write, Kind.FOLDERS, {"folders": folders} if folders else None))


def with_folders(engine: str, threads: list[ThreadInfo]) -> list[ThreadInfo]:
    if not Kind.FOLDERS.folder_of(engine).exists():
        return threads
    return [_with_folders(ThreadState(engine, thread.id), thread) for thread in threads]


def _with_folders(stored: ThreadState, thread: ThreadInfo) -> ThreadInfo:
    folders = None
    with passing_over_unreadable():
        folders = stored.read(Kind.FOLDERS).get("folders")
    return attrs.evolve(thread, extra_directories=lenient(tuple[str, ...], folders)) if folders else thread
