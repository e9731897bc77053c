"""Bytes to lines to JSON and back, within limits. No I/O."""

import json
import math
import re
from contextlib import suppress
from itertools import filterfalse, islice
from typing import Any

import msgspec.json

Json = dict[str, Any]

MAX_MESSAGE_BYTES = 64 << 20
MAX_DEPTH = 200

_TERMINAL_CODES = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|[]P_][^\x07\x1b]*(?:\x07|\x1b\\))|[\x00-\x08\x0b-\x1f]")

# What code raises when it reads JSON of a shape that it did not expect.
MALFORMED = (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError)


class BadFrame(ValueError):
    """A line that is not JSON, or is past a limit."""


class Oversized(bytes):
    """Stands for a line over the limit. It holds the start of that line, which may tell whose message it was."""


class LineSplitter:
    """Splits on LF alone, skips blank lines, and holds at most `limit` bytes of a line."""

    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self._limit = limit
        self._partial = bytearray()
        self._skipping = False

    def feed(self, data: bytes) -> list[bytes]:
        """The lines that `data` completes. An over-long line is reported as soon as it passes the limit."""
        *lines, rest = data.split(b"\n")
        if lines:
            if self._skipping:
                lines[0] = b""
            elif self._partial:
                lines[0] = b"".join((self._partial, lines[0]))
            self._partial.clear()
            self._skipping = False
        if not self._skipping:
            self._partial += rest
        limit = self._limit
        lines = list(filterfalse(bytes.isspace, filter(None, lines)))
        if lines and max(len(lines[0]), len(data)) > limit:
            lines = [line if len(line) <= limit else Oversized(line[:512]) for line in lines]
        if len(self._partial) > limit:
            lines.append(Oversized(self._partial[:512]))
            self._partial.clear()
            self._skipping = True
        return lines

    def finish(self) -> list[bytes]:
        """The last line of a stream that did not end with a newline."""
        return self.feed(b"\n")


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"the number {text:.40} is too large")
    return number


_decode = msgspec.json.Decoder().decode
_decode_text = json.JSONDecoder(parse_constant=_refuse_constant, parse_float=_finite).decode
_encode = msgspec.json.Encoder().encode
_encode_ascii = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def _parse(line: bytes, errors: str) -> Any:
    try:
        return _decode(line)
    except ValueError:
        # msgspec refuses half a surrogate pair, a byte-order mark and bad bytes. json takes those, or words the error.
        return _decode_text(line.decode(errors=errors).removeprefix("\ufeff"))


def decode(line: bytes, errors: str = "strict") -> Any:
    """Parse one line, or raise BadFrame with the cause. Half a surrogate pair is kept, so that it can be rejoined."""
    if type(line) is Oversized:
        raise BadFrame(f"the message is larger than the limit of {MAX_MESSAGE_BYTES >> 20} MiB")
    try:
        value = _parse(line, errors)
        if len(line) <= 2 * MAX_DEPTH or line.count(b"{") + line.count(b"[") <= MAX_DEPTH or not _too_deep(value):
            return value
    except UnicodeDecodeError as error:
        raise BadFrame(f"the message is not UTF-8 (at byte {error.start})") from None
    except ValueError as error:
        raise BadFrame(f"the message is not JSON ({error})") from None
    except RecursionError:
        pass
    raise BadFrame(f"the message is nested deeper than the limit of {MAX_DEPTH}")


def without_noise(line: bytes) -> bytes:
    """The object on a line that another writer shares, as when a bell or a progress bar ends in no newline.

    The line itself if it holds none.
    """
    # JSON has no raw control characters, so those can be taken out wherever they landed.
    quiet = _TERMINAL_CODES.sub(b"", line)
    for start in islice(re.finditer(rb'\{\s*"', quiet), 8):
        with suppress(BadFrame):
            decode(quiet[start.start() :])
            return quiet[start.start() :]
    return line


def _too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        members = (member for item in level for member in (item.values() if type(item) is dict else item))
        level = [member for member in members if type(member) in (dict, list)]
        if not level:
            return False
    return True


def encode(value: Any, *, ascii_only: bool = False) -> bytes:
    """One message as UTF-8, with no newline in it or after it. Half a surrogate pair becomes U+FFFD."""
    if ascii_only:
        return _encode_ascii(value).encode()
    try:
        data = _encode(value)
    except UnicodeEncodeError:
        data = whole_characters(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()
    if b"\xe2" not in data:
        return data
    # Raw, these two end the line for clients that read with Node's readline or Python's splitlines.
    return data.replace("\u2028".encode(), b"\\u2028").replace("\u2029".encode(), b"\\u2029")


def whole_characters(text: str) -> str:
    """Join the surrogate pairs in `text`, and replace the halves that have no partner."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def besides(members: Json, *names: str) -> Json:
    return {name: value for name, value in members.items() if name not in names}
