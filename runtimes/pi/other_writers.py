"""Noticing what another pi has added to a thread's file. pi takes no lock, and never reads its file again."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from acptree.protocol.identity import NAME
from acptree.protocol.jsonrpc.errors import is_shortage
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.pi import session_files
from acptree.runtimes.pi_rpc.client import PiClient, Refused
from acptree.runtimes.pi_rpc.entries import ancestry, by_id
from acptree.supervision.blocking import off_loop

# The kinds of entry that change what the model has, and those that change which model it is or how it thinks.
CONVERSATION = ("message", "compaction")
CHOICES = ("model_change", "thinking_level_change")


class Additions(NamedTuple):
    entries: list[Json]
    diverged: bool = False  # They branch off before a message of ours, which following them would take from the model.


class OtherWriters:
    """The watch for other writers of a thread's file.

    It is made before the process reads the file, and lasts as long as that process.
    """

    def __init__(self, file: str | None) -> None:
        self._checked = _size(file) if file else 0

    def pass_over(self, span: range) -> None:
        """Take it as known that our own process has written these bytes."""
        if span.start <= self._checked:
            self._checked = max(self._checked, span.stop)

    async def look(self, file: str, client: PiClient) -> Additions:
        """Return what others have added that our process lacks.

        What it can take in is found until it has that. Anything else is found once.
        """
        try:
            size = await off_loop(_size, file, abandon=True)
            if size <= self._checked:
                return Additions([])
            tip = await _foreign_tip(await off_loop(_tree, file, self._checked), client)
            tree = await off_loop(_tree, file) if tip else {}
        except OSError as error:
            if is_shortage(error):
                return Additions([])  # The thread can work without, and the next prompt looks again.
            raise
        found = await _lacked(tree, tip, client)
        if found.diverged or not has_news(found.entries):
            self._checked = size
        return found


async def _lacked(tree: dict[str, Json], tip: str | None, client: PiClient) -> Additions:
    """Return the part of the branch to `tip` that the process does not have."""
    theirs = branch_to(tree, tip)
    for at in reversed(range(len(theirs) - 1)):
        with suppress(Refused):
            leaf = (await client.request("get_entries", since=theirs[at]["id"])).get("leafId")
            return Additions(theirs[at + 1 :], has_turns(without(branch_to(tree, leaf), theirs)))
    # One that does not reach the root would take every earlier turn from the model.
    return Additions(theirs, bool(theirs and theirs[0].get("parentId")))


async def _foreign_tip(added: dict[str, Json], client: PiClient) -> str | None:
    """Return the end of the newest branch that has news, and that the process has not written."""
    parents = {entry.get("parentId") for entry in added.values()}
    for tip in (key for key in reversed(added) if key not in parents):
        try:
            await client.request("get_entries", since=tip)
        except Refused as refusal:
            if refusal.message.startswith("Entry not found") and has_news(branch_to(added, tip)):
                return tip
    return None


def _tree(file: str, start: int = 0) -> dict[str, Json]:
    return by_id(list(session_files.entries(file, start)))


def branch_to(tree: dict[str, Json], tip: str | None) -> list[Json]:
    return ancestry(dict(tree), tip) if tip and tip in tree else []


def without(branch: list[Json], other: list[Json]) -> list[Json]:
    shared = {entry["id"] for entry in other}
    return [entry for entry in branch if entry["id"] not in shared]


def has_messages(entries: Iterable[Json]) -> bool:
    """Return whether the entries hold a message, or the summary that a compaction puts in the place of messages."""
    return any(entry.get("type") in CONVERSATION for entry in entries)


def has_news(entries: Iterable[Json]) -> bool:
    """Return whether the entries hold a message, or a choice of model or thinking level."""
    return any(entry.get("type") in CONVERSATION + CHOICES for entry in entries)


def has_turns(entries: Iterable[Json]) -> bool:
    """Return whether the entries hold a message, or the mark that /undo and /redo leave."""
    return any(has_messages([each]) or (each.get("customType") == NAME and "data" in each) for each in entries)


def _size(file: str) -> int:
    with suppress(FileNotFoundError):
        return os.path.getsize(file)
    return 0
