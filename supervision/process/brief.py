"""Programs of our own choosing that end by themselves in a moment, such as git's plumbing, and so need no keeper."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from acptree.supervision.process.spawn import keepers, spawning


@contextmanager
def brief(argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    """A process with all three pipes, in a session of its own. It is killed if it outlasts the block."""
    pipe = subprocess.PIPE
    with spawning:
        process = subprocess.Popen(argv, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
        # Or it would pass for an orphan, to be swept or reaped by another.
        keepers.add(process.pid)
    try:
        with process:
            try:
                yield process
            finally:
                _kill(process)
    finally:
        keepers.discard(process.pid)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """Kill its group too, since a wrapper script has children. Until it is reaped, that id can be no other's."""
    if sys.platform != "win32" and process.returncode is None:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
