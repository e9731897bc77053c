"""Programs of our own choosing that end by themselves in a moment, such as git's plumbing, and so need no keeper."""

import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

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
                process.kill()
    finally:
        keepers.discard(process.pid)
