"""Warnings that arise as a process ends, when no editor is listening."""

import logging
from contextlib import suppress

from acptree.state.thread_state import Kind, ThreadState

log = logging.getLogger(__name__)


class LateNotices:
    """Each warning goes to standard error at once, and is kept for the thread's next start, in whichever adapter."""

    def __init__(self, engine: str) -> None:
        self._engine = engine
        self._kept: list[str] = []  # also here, since the disk may be what has failed

    def add(self, thread_id: str, text: str) -> None:
        log.warning("%s", " ".join(text.split()))
        self._kept.append(text)
        with suppress(OSError):
            ThreadState(self._engine, thread_id).write(Kind.LATE_NOTICES, {"texts": self._kept})

    def take(self, thread_id: str) -> list[str]:
        stored = ThreadState(self._engine, thread_id)
        texts = self._kept
        self._kept = []
        with suppress(OSError):
            match stored.read(Kind.LATE_NOTICES):
                case {"texts": list(earlier)}:
                    texts = [*map(str, earlier), *texts]
                    stored.write(Kind.LATE_NOTICES, None)
        return list(dict.fromkeys(texts))
