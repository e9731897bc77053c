"""Programs of our own choosing that end by themselves in a moment, such as git's plumbing.

A keeper takes longer to start than most of them run. They start no daemons, so their tree is their process group.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from acptree.supervision.process.spawn import keepers, spawning

# This shell reads the id of a group. Its input then ends only if we die, and it kills that group.
_KILL_AT_OUR_DEATH = ("/bin/sh", "-c", 'read -r group || exit; read -r line || kill -s KILL -- "-$group"')


@contextmanager
def brief(
    argv: Sequence[str], cwd: str, env: Mapping[str, str], output: int = subprocess.PIPE
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process with pipes, or with another `output`. Its tree is killed if it outlasts the block, or us."""
    pipe = subprocess.PIPE
    if sys.platform == "win32":
        from acptree.supervision.process.windows_job import Job

        job = Job()
        with closing(job), job.start(argv, cwd, env, (pipe, output, output)) as process, closing(job):
            yield process
    else:
        null = subprocess.DEVNULL
        # The shell starts first, since we could die in the time that this takes.
        with (
            _group(_KILL_AT_OUR_DEATH, cwd="/", env={}, stdin=pipe, stdout=null, stderr=null, bufsize=0) as shell,
            _group(argv, cwd=cwd, env=env, stdin=pipe, stdout=output, stderr=output) as process,
        ):
            assert shell.stdin
            shell.stdin.write(b"%d\n" % process.pid)
            yield process


if sys.platform != "win32":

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
