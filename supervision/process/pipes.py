"""File descriptors as Trio streams: a child's pipes, and our own standard input and output."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress

import trio

from acptree.supervision.process.spawn import WIDE_PIPE, widen

READ_SIZE = WIDE_PIPE
# A writer that gets this far ahead would soon have to wait for us.
CROWDED = 1 << 15


class ThreadPipe(trio.abc.SendStream, trio.abc.ReceiveStream):
    """A blocking descriptor served by a daemon thread. A cancelled call leaves the stream unusable."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._closed = False
        self._busy = False
        self._thread = trio.CapacityLimiter(1)

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        return await trio.to_thread.run_sync(self._move, None, abandon_on_cancel=True, limiter=self._thread)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await trio.to_thread.run_sync(self._move, memoryview(data), abandon_on_cancel=True, limiter=self._thread)

    def _move(self, data: memoryview | None) -> bytes:
        if self._closed:
            raise trio.ClosedResourceError
        self._busy = True
        try:
            if data is None:
                return os.read(self._descriptor, READ_SIZE)
            while data:
                data = data[os.write(self._descriptor, data) :]
            return b""
        except OSError as error:
            raise trio.BrokenResourceError from error
        finally:
            self._busy = False
            if self._closed:
                self._release()

    def _release(self) -> None:
        descriptor = self._descriptor
        self._descriptor = -1
        with suppress(OSError):
            os.close(descriptor)

    def hang_up(self) -> None:
        """Do nothing: where children's pipes need threads, the end of the Job object closes them all."""

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        self._closed = True
        # On Windows, closing a descriptor waits for the call that is blocked on it.
        if not self._busy:
            self._release()


if sys.platform == "win32":
    PipeReader = PipeWriter = ThreadPipe
else:
    PipeWriter = trio.lowlevel.FdStream

    class PipeReader(trio.abc.ReceiveStream):
        """A pipe that can be told that its writer is gone, even though some grandchild still holds the other end."""

        def __init__(self, descriptor: int) -> None:
            os.set_blocking(descriptor, False)
            self.on_data: Callable[[], None] = lambda: None
            self._descriptor = descriptor
            self._hung_up = False
            self._wide = False

        def hang_up(self) -> None:
            """End the stream after what is already in the pipe."""
            self._hung_up = True
            if self._descriptor >= 0:
                trio.lowlevel.notify_closing(self._descriptor)

        async def receive_some(self, max_bytes: int | None = None) -> bytes:
            await trio.lowlevel.checkpoint()
            while self._descriptor >= 0:
                try:
                    data = os.read(self._descriptor, max_bytes or READ_SIZE)
                    if len(data) >= CROWDED and not self._wide:
                        self._wide = True
                        widen(self._descriptor)
                    self.on_data()
                    return data
                except BlockingIOError:
                    if self._hung_up:
                        break
                except OSError as error:
                    raise trio.BrokenResourceError from error
                with suppress(trio.ClosedResourceError):
                    await trio.lowlevel.wait_readable(self._descriptor)
            return b""

        async def aclose(self) -> None:
            self.hang_up()
            if self._descriptor >= 0:
                os.close(self._descriptor)
                self._descriptor = -1


def take_stdio() -> tuple[trio.abc.ReceiveStream, trio.abc.SendStream]:
    """Take our standard input and output for the protocol. From here on a stray `print` goes to standard error."""
    source = os.dup(0)
    sink = os.dup(1)
    # Making a descriptor non-blocking would do the same to a terminal, or to a standard error that shares it.
    shared = os.isatty(source) or os.isatty(sink) or os.path.sameopenfile(1, 2)
    with open(os.devnull, "rb") as null:
        os.dup2(null.fileno(), 0)
    os.dup2(2, 1)
    return (ThreadPipe(source), ThreadPipe(sink)) if shared else (PipeReader(source), PipeWriter(sink))
