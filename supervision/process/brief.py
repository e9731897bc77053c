"""Programs of our own choosing that end by themselves in a moment, such as git's plumbing.

A keeper takes longer to start than most of them run. They start no daemons, so their tree is their process group.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import Any

from acptree.supervision.process.spawn import keepers, spawning

# This shell's input ends only if we die, and it then kills the group that it was given.
_KILL_AT_OUR_DEATH = ("/bin/sh", "-c", 'read -r line || kill -s KILL -- "-$0"')


@contextmanager
def brief(argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process with all three pipes. Its tree is killed if it outlasts the block, or this program."""
    pipe = subprocess.PIPE
    if sys.platform == "win32":
        from acptree.supervision.process.windows_job import Job

        job = Job()
        with closing(job), job.start(argv, cwd, env, (pipe, pipe, pipe)) as process, closing(job):
            yield process
    else:
        with _group(argv, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe) as process, _tie_to_us(process.pid):
            yield process


if sys.platform != "win32":

    def _tie_to_us(group: int) -> AbstractContextManager[object]:
        null = subprocess.DEVNULL
        return _group(
            [*_KILL_AT_OUR_DEATH, str(group)], cwd="/", env={}, stdin=subprocess.PIPE, stdout=null, stderr=null
        )

    @contextmanager
    def _group(argv: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
        """Start a process in a session of its own, and kill its group after the block."""
        with spawning:
            process = subprocess.Popen(argv, start_new_session=True, **options)
            # Unless it is listed, it would pass for an orphan, and be swept or reaped by other code.
            keepers.add(process.pid)
        try:
            with process:
                try:
                    yield process
                finally:
                    # Until the process is reaped, its id can be no other group's.
                    if process.returncode is None:
                        with suppress(OSError):
                            os.killpg(process.pid, signal.SIGKILL)
        finally:
            keepers.discard(process.pid)
