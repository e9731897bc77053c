"""Following the file into which pi puts the whole output of a command."""

import codecs
import os
from collections.abc import Iterator

from acptree.runtimes.pi_rpc.tools import Spilled

CHUNK_BYTES = 1 << 16


class LongOutput:
    def __init__(self, start: Spilled) -> None:
        self._path = start.path
        self._offset = 0
        # The file is read from its start, since characters that stand for bad bytes cannot be counted back to bytes.
        self._skip = start.shown
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")

    def more(self, *, finished: bool) -> Iterator[str]:
        """Return what the file has gained. It stops at the present end, however fast the command goes on writing."""
        try:
            with open(self._path, "rb") as file:
                end = os.fstat(file.fileno()).st_size
                file.seek(self._offset)
                while data := file.read(max(0, min(CHUNK_BYTES, end - self._offset))):
                    self._offset += len(data)
                    text = self._decoder.decode(data)
                    skipped = min(self._skip, len(text))
                    self._skip -= skipped
                    text = text[skipped:]
                    if text:
                        yield text
        except OSError as error:
            # pi names the file a moment before it exists.
            if finished:
                yield f"\n[the rest of the output could not be read: {error}]\n"
        rest = self._decoder.decode(b"", final=True) if finished else ""
        if rest:
            yield rest
