"""A thread's idempotency keys, kept so that a client's retry is not a second prompt, even after a restart."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import BadFrame, decode, encode
from acptree.state import writes
from acptree.state.files import flush_file, make_private_folder
from acptree.state.thread_state import Kind, ThreadState

UNCONFIRMED = ""


class IdempotencyKeys:
    """The log of a thread's keys, with one line for each change.

    The last line for a key is the one that holds. Only the thread's owner writes the log.
    """

    def __init__(self, stored: Callable[[], ThreadState]) -> None:
        self._stored = stored

    @cached_property
    def _path(self) -> Path:
        return self._stored().path(Kind.IDEMPOTENCY_KEYS)

    @cached_property
    def _known(self) -> dict[str, str | None]:
        known: dict[str, str | None] = {}
        with suppress(FileNotFoundError):
            for line in self._path.read_bytes().split(b"\n"):
                # A line cut short by a crash was never acted on.
                with suppress(BadFrame):
                    match decode(line):
                        case {"version": 1, "key": str(key), "messageId": str() | None as message_id}:
                            known[key] = message_id
        return known

    def message_id(self, key: str) -> str | None:
        """Return the id of the message that was sent with this key, or None if none was.

        Raises a Failure if a prompt was sent and it is not known what became of it.
        """
        if self._known.get(key) == UNCONFIRMED:
            message = "A prompt with this idempotencyKey was sent, and never confirmed. It is not sent again."
            raise Failure("unconfirmed", message, delivered=True)
        return self._known.get(key)

    async def sending(self, key: str) -> None:
        """Store that a prompt is about to be sent, in a way that survives a power cut. Raises OSError."""
        self._known[key] = UNCONFIRMED
        await writes.now(self._stored().id, partial(self._append, key, UNCONFIRMED))

    def settle(self, key: str, message_id: str | None) -> None:
        """Store which message the prompt became, or that it was surely not sent.

        If that fails, the key stays unconfirmed on disk, which errs on the side of not sending twice.
        """
        if self._known.get(key) != message_id:
            self._known[key] = message_id
            writes.soon(self._stored().id, partial(self._append, key, message_id))

    def _append(self, key: str, message_id: str | None) -> None:
        make_private_folder(self._path.parent)
        with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(b"\n" + encode({"version": 1, "key": key, "messageId": message_id}))
        if message_id == UNCONFIRMED:
            flush_file(self._path)
