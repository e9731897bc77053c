"""Noticing that acptree's own files have been replaced or deleted under a running process.

A process imports some of its modules late, and hands JavaScript files to each engine that it starts. After an upgrade
it would get those of another version, and after an uninstall none. What is running goes on, and whatever needs a file
fails with one message that says what to do.
"""

import os
import sys

from acptree.protocol import identity
from acptree.protocol.jsonrpc.errors import Failure

_FOLDER = os.path.dirname(os.path.dirname(identity.__file__))


def _stamp() -> tuple[int, int] | None:
    """What tells this install from the next. Time alone would not do: every archive gives its files the same one."""
    try:
        file = os.stat(identity.__file__)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return file.st_mtime_ns, file.st_ino


_AT_START = _stamp()


def require_own_files() -> None:
    """Raise a Failure unless acptree's files are still those with which this process has started."""
    if _stamp() != _AT_START:
        raise Failure(
            "replaced",
            f"acptree's files in {_FOLDER} were replaced or deleted while it was running, as by an upgrade. "
            "Restart the agent in your editor, and load the thread again.",
        )


class _ImportGuard:
    """A finder of modules that finds none, and only checks before each of ours is imported."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name.startswith("acptree."):
            require_own_files()


def guard_imports() -> None:
    """Have each later import of one of our modules raise that Failure, and never load another version's code."""
    if _ImportGuard not in sys.meta_path:
        sys.meta_path.insert(0, _ImportGuard)
