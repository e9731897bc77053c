"""What is stored of a thread so that it can be listed, shown and searched without its engine. All of it blocks."""

import enum
import os
from collections.abc import Collection, Iterator
from urllib.parse import unquote

import attrs

from acptree.protocol.conversation import Entry
from acptree.protocol.jsonrpc.framing import BadFrame, decode, encode
from acptree.protocol.structure import lenient
from acptree.state.files import make_private_folder, passing_over_unreadable, scan, state_folder
from acptree.state.thread_state import Kind, ThreadState

UNFINISHED = "acptree was ended before this turn did."


class Outcome(enum.StrEnum):
    FINISHED = "finished"
    FAILED = "failed"
    LIMIT = "limit"
    REFUSED = "refused"
    CANCELLED = "cancelled"


@attrs.define
class Summary:
    """While a turn runs, the stored one says that it has failed, which stays true if acptree is killed."""

    engine: str = ""  # as a list shows it
    cwd: str = ""
    title: str | None = None
    outcome: str | None = None  # of the last turn
    error: str | None = None
    cost: float | None = None
    files: int | None = None  # how many it has changed
    updated: float = 0
    # Whether its stored turns go back to its first.
    is_whole: bool = attrs.field(default=False, metadata={"json": "is_whole"})

    @classmethod
    def of(cls, stored: ThreadState) -> "Summary | None":
        record = stored.read(Kind.SUMMARY)
        return lenient(cls, record) if record else None


def summarised(prefix: str = "", without: Collection[str] = ()) -> Iterator[ThreadState]:
    """Yield the threads that have a summary and whose ids begin with `prefix`, but for those of some engines."""
    for engine in scan(state_folder()):
        for entry in () if engine.name in without else scan(Kind.SUMMARY.folder_of(engine.name)):
            thread_id = unquote(entry.name.removesuffix(Kind.SUMMARY.suffix))
            if entry.name.endswith(Kind.SUMMARY.suffix) and thread_id.startswith(prefix):
                yield ThreadState(engine.name, thread_id)


def summaries(prefix: str = "") -> Iterator[tuple[ThreadState, Summary]]:
    for stored in summarised(prefix):
        with passing_over_unreadable():
            summary = Summary.of(stored)
            if summary:
                yield stored, summary


def add_turn(stored: ThreadState, entries: list[Entry]) -> None:
    path = stored.path(Kind.TURNS)
    make_private_folder(path.parent)
    turn = [attrs.asdict(each, filter=lambda field, value: value != field.default) for each in entries]
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
        file.write(b"\n" + encode({"version": 1, "entries": turn}))  # A line that a kill cut short spoils no other.


def turn_in(line: bytes) -> list[Entry]:
    try:
        record = decode(line, "replace")
    except BadFrame:
        return []
    return list(lenient(tuple[Entry, ...], record.get("entries"))) if isinstance(record, dict) else []


def turns_of(stored: ThreadState) -> list[list[Entry]]:
    try:
        lines = stored.path(Kind.TURNS).read_bytes().split(b"\n")
    except FileNotFoundError:
        return []
    return list(filter(None, map(turn_in, lines)))
