"""Opening a named pipe in a command's place, which waits until some process has opened its other end.

No signal interrupts a call that the holder has taken on. So a wait for a reader is a series of attempts, between which
the holder looks whether the caller has been signalled or killed.
"""

import errno
import os
import threading
import time
from contextlib import suppress

from acptree.supervision.sandbox import seccomp
from acptree.supervision.sandbox.caller import Caller

ATTEMPT_SECONDS = 0.005
# The kernel's ERESTARTSYS. It runs the signal's handler, and then repeats the call or fails it with EINTR.
INTERRUPTED = 512


def answer_when_open(call: seccomp.Call, path: str, flags: int) -> None:
    """Have another thread answer a call with the pipe at `path`."""
    handle = os.open(path, os.O_PATH)
    threading.Thread(target=_answer, args=(call, handle, flags), daemon=True).start()


def _answer(call: seccomp.Call, handle: int, flags: int) -> None:
    with suppress(OSError):
        try:
            call.give(_open(call, f"/proc/self/fd/{handle}", flags & ~os.O_NOFOLLOW), flags)
        except OSError as error:
            call.fail(error.errno or errno.EIO)
    os.close(handle)


def _open(call: seccomp.Call, path: str, flags: int) -> int:
    if flags & (os.O_ACCMODE | os.O_NONBLOCK) != os.O_WRONLY:
        return os.open(path, flags)
    while True:
        # For a caller that has gone, we would open and close the pipe, and its next reader would get nothing.
        call.require_waiting()
        try:
            descriptor = os.open(path, flags | os.O_NONBLOCK)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
        else:
            os.set_blocking(descriptor, True)
            return descriptor
        with Caller(call.pid) as caller:
            if caller.has_signal():
                raise OSError(INTERRUPTED, "")
        time.sleep(ATTEMPT_SECONDS)
