"""The files in which running adapters describe themselves.

A lock beside each, which the system drops when its adapter dies, tells a live file from a stale one.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from acptree.protocol.json_files import read_object
from acptree.protocol.jsonrpc.framing import Json
from acptree.state.files import make_private_folder, matching, state_folder


def _lock(file: Path) -> AbstractContextManager[object]:
    import filelock  # Not before `initialize` has been answered.

    return filelock.FileLock(file.with_suffix(".lock"), mode=0o600, blocking=False, thread_local=False)


def _remove(file: Path) -> None:
    for path in (file, file.with_suffix(".lock")):
        with suppress(OSError):
            path.unlink()


def _live_files() -> Iterator[Path]:
    for file in matching(state_folder() / "running", "*.json"):
        try:
            with _lock(file):
                pass
        except TimeoutError:
            yield file
        else:
            _remove(file)


def running() -> list[Json]:
    """Return the descriptions of this user's adapters, oldest first. Remove what dead adapters left behind."""
    trees: list[Json] = [read_object(str(file)) for file in _live_files()]
    return sorted((tree for tree in trees if tree.get("version") == 1), key=lambda tree: tree["started"])


@contextmanager
def own_file() -> Iterator[Path]:
    """Yield the path of a file that counts as live during the block, and is then removed. Raises OSError."""
    file = state_folder() / "running" / f"{os.getpid()}-{os.urandom(4).hex()}.json"
    make_private_folder(file.parent)
    list(_live_files())  # Going through them removes the stale ones.
    try:
        with _lock(file):
            yield file
    finally:
        _remove(file)
