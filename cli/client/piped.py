"""What is piped into `acptree run`, told apart from a pipe that it only inherited and that nobody writes to."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

PATIENCE_SECONDS = 2


class PipedInput:
    """Reads standard input in a thread, since Windows cannot wait for a pipe with a time limit."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._ended = threading.Event()
        self._given_up = False
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        with suppress(OSError):
            while sys.stdin and not sys.stdin.isatty():
                piece = os.read(0, 1 << 16)
                if not piece:
                    break
                self._pieces.append(piece)
                if self._given_up:
                    break
        self._ended.set()

    def wait(self, say: Callable[[str], None]) -> bytes:
        """All of the input, or nothing if it stays silent and no command before ours in a pipeline is writing it."""
        if not self._ended.wait(PATIENCE_SECONDS):
            if not (_in_pipeline() or self._pieces):
                self._given_up = True
                say(
                    f"standard input was silent for {PATIENCE_SECONDS} s, so the prompt goes without it. "
                    "To wait for it, give - as the prompt; to skip this wait, add </dev/null."
                )
                return b""
            say("waiting for the end of standard input.")
            self._ended.wait()
        return b"".join(self._pieces)

    @property
    def came_late(self) -> bool:
        return self._given_up and any(piece.strip() for piece in self._pieces)


def _in_pipeline() -> bool:
    """Whether the shell that started us, or our launcher, also started a command that writes our input."""
    if sys.platform == "win32":
        return False
    import psutil

    with suppress(OSError, psutil.Error):
        if sys.platform != "linux":
            # Nothing says who holds a pipe. But a pipeline that was typed is a group, led by its first command.
            leader = os.getpgrp()
            return leader != os.getpid() and psutil.Process(leader).ppid() == os.getppid()
        pipe = os.readlink("/proc/self/fd/0")
        member = psutil.Process()
        # A launcher such as `timeout` or `uv run` has the same input as we have.
        parent = member.parent()
        while parent and _open_as(parent.pid, 0) == pipe:
            member = parent
            parent = member.parent()
        # Some shells become the last command themselves.
        relatives = [*(parent.children() if parent else ()), *member.children()]
        return any(_open_as(each.pid, 1) == pipe for each in relatives)
    return False


def _open_as(pid: int, descriptor: int) -> str | None:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    return None
