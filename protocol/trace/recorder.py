"""The record of both sides of the wire, for a bug report. Like the log, there is at most one per process."""

import logging
import os
import time
from functools import partial
from pathlib import Path
from typing import Any

from acptree.protocol.identity import VERSION
from acptree.protocol.jsonrpc.framing import BadFrame, decode, encode
from acptree.protocol.trace.redact import Redactor, map_texts
from acptree.protocol.transport.lines import Tap, Tapped, Transport

log = logging.getLogger(__name__)

# A full file replaces the one before it, so the newest messages are always kept, in twice this much at most.
FILE_BYTES = 16 << 20

# The fields in which text is streamed, and those that tell one stream from another.
_STREAMED = ("delta", "text", "data")
_STREAM_NAMES = ("sessionId", "sessionUpdate", "type", "kind", "toolCallId", "terminalId", "contentIndex")
MAX_STREAMS = 1000


class Trace:
    """A file of JSON lines that records the wire.

    After a header, each line has `time`, `link`, `out`, and `message` or else `text` for a frame that is not JSON.
    """

    def __init__(self, folder: Path, name: str) -> None:
        """Begin a trace in `folder`. Raises OSError if the file cannot be made."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path = folder / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.jsonl"
        self._redactor = Redactor(os.environ)
        self._links: dict[str, int] = {}
        self._stream_ends: dict[tuple[object, ...], str] = {}
        self._failed = False
        self._begin()

    def _begin(self) -> None:
        self._file = open(self.path, "wb", 0, opener=lambda path, flags: os.open(path, flags, 0o600))  # noqa: SIM115
        self._file.write(encode({"version": 1, "acptree": VERSION}) + b"\n")

    def watch(self, transport: Transport, name: str) -> Transport:
        return Tapped(transport, self.tap(name))

    def tap(self, name: str) -> Tap:
        count = self._links.get(name, 0) + 1
        self._links[name] = count
        return partial(self._record, name if count == 1 else f"{name} {count}")

    def _follow_streams(self, value: Any, stream: tuple[object, ...]) -> Any:
        """Return a copy of a message with the secrets taken out of its streamed text.

        A model repeats a secret a few characters at a time, so each piece is judged with the one before it.
        """
        if not isinstance(value, dict):
            return value
        stream += tuple(str(value[name]) for name in _STREAM_NAMES if name in value)
        copy = {}
        for key, inner in value.items():
            place = (*stream, key)
            if key in _STREAMED and isinstance(inner, str):
                before = self._stream_ends.pop(place, "")
                copy[key], self._stream_ends[place] = self._redactor.piece(before, inner)
                if len(self._stream_ends) > MAX_STREAMS:
                    del self._stream_ends[next(iter(self._stream_ends))]
            else:
                copy[key] = self._follow_streams(inner, place)
        return copy

    def _record(self, link: str, out: bool, frame: bytes) -> None:
        if self._failed:
            return
        try:
            message = self._follow_streams(self._redactor.without_fields(decode(frame)), (link, out))
            body = {"message": map_texts(self._redactor.text, message)}
        except BadFrame as error:
            # What cannot be parsed cannot be searched for secrets by key, so a would-be message is only described.
            unparsed = b'"' in frame
            body = {"text": f"[{error}]" if unparsed else self._redactor.text(frame.decode(errors="replace"))}
        line = encode({"time": round(time.time(), 4), "link": link, "out": out, **body}) + b"\n"
        try:
            if self._file.tell() + len(line) > FILE_BYTES:
                self._file.close()
                self.path.replace(self.path.with_suffix(".earlier.jsonl"))
                self._begin()
            if len(line) < FILE_BYTES:
                self._file.write(line)
        except OSError as error:
            self._failed = True
            log.warning("The trace ends here, since it cannot be written: %s", error)


active: Trace | None = None


def traced(transport: Transport, name: str) -> Transport:
    """Return `transport`, recorded if there is a trace. `name` says who is at its other end."""
    return active.watch(transport, name) if active else transport
