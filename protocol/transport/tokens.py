"""Reading a flood of tokens cheaply: they are taken in batches, and neighbours are joined before they are parsed."""

import math
import sys
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from operator import itemgetter, methodcaller

import trio

from acptree.protocol.jsonrpc.framing import BadFrame, decode
from acptree.protocol.transport.lines import Transport

# While tokens come faster than this, they are read in batches. A lone one is never delayed.
BUSY_GAP = 0.001
# Elsewhere a pipe cannot be widened, and the writer would wait for us.
BATCH_SECONDS, FULL_BATCH = (0.008, 800) if sys.platform == "linux" else (0.003, 200)

# Gives what precedes and what follows the text of a token in its frame, or None for any other frame.
AroundText = Callable[[bytes], tuple[bytes, bytes] | None]


class InBatches:
    """A transport that pauses for more of a flood of tokens. That also delays whatever follows the tokens."""

    def __init__(self, transport: Transport, around_text: AroundText) -> None:
        self.send = transport.send
        self._transport = transport
        self._around_text = around_text
        self._batch = 0  # the number of frames in the last batch, if it began and ended with a token
        self._asked_at = -math.inf

    async def receive(self) -> list[bytes]:
        now = trio.current_time()
        is_busy = 1 < self._batch < FULL_BATCH or (self._batch and now - self._asked_at < BUSY_GAP)
        self._asked_at = now
        if is_busy:
            await trio.sleep(BATCH_SECONDS)
        frames = await self._transport.receive()
        has_tokens = frames and self._around_text(frames[0]) and self._around_text(frames[-1])
        self._batch = len(frames) if has_tokens else 0
        return frames


class JoinedTokens:
    """A transport that receives neighbouring frames as one, if they differ only in the text of their tokens."""

    def __init__(self, transport: Transport, around_text: AroundText) -> None:
        self.send = transport.send
        self._transport = transport
        self._around_text = around_text

    async def receive(self) -> list[bytes]:
        return list(joined(await self._transport.receive(), self._around_text))


def joined(frames: list[bytes], around_text: AroundText) -> Iterator[bytes]:
    at = 0
    while at < len(frames):
        around = around_text(frames[at]) if at + 1 < len(frames) else None
        if around is None:
            yield frames[at]
            at += 1
            continue
        head, tail = around
        with_head = takewhile(methodcaller("startswith", head), islice(frames, at, None))
        group = list(takewhile(methodcaller("endswith", tail), with_head)) or [frames[at]]
        at += len(group)
        yield from _as_one(group, head, tail) if len(group) > 1 else group


def _as_one(group: list[bytes], head: bytes, tail: bytes) -> list[bytes]:
    """Return a group as one frame, or as it is if that would lose anything."""
    texts = list(map(itemgetter(slice(len(head), -len(tail))), group))
    try:
        strings = decode(b'["%b"]' % b'","'.join(texts))
    except BadFrame:
        return group  # A frame is damaged, or has more than a text between its head and its tail.
    return [head + b"".join(texts) + tail] if len(strings) == len(texts) else group
