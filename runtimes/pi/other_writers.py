"""Noticing what another pi has added to a thread's file. pi takes no lock, and never reads its file again."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from acptree.protocol.jsonrpc.errors import is_shortage
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.pi import session_files
from acptree.runtimes.pi_rpc.client import PiClient, Refused
from acptree.runtimes.pi_rpc.entries import ancestry, by_id
from acptree.supervision.blocking import off_loop


class Additions(NamedTuple):
    entries: list[Json]
    diverged: bool = False  # They branch off before a message of ours, which following them would take from the model.


class OtherWriters:
    """The watch for other writers of a thread's file.

    It is made before the process reads the file, and lasts as long as that process.
    """

    def __init__(self, file: str | None) -> None:
        self._checked = _size(file) if file else 0

    async def look(self, file: str, client: PiClient) -> Additions:
        """Return the turns that have been added since the last look, and that our process lacks."""
        size = _size(file)
        if size <= self._checked:
            return Additions([])
        try:
            tip = await _foreign_tip(await off_loop(_tree, file, self._checked), client)
            tree = await off_loop(_tree, file) if tip else {}
        except OSError as error:
            if is_shortage(error):
                return Additions([])  # The thread can work without, and the next prompt looks again.
            raise
        self._checked = size
        theirs = _branch_to(tree, tip)
        for at in reversed(range(len(theirs) - 1)):
            with suppress(Refused):
                leaf = (await client.request("get_entries", since=theirs[at]["id"])).get("leafId")
                return Additions(theirs[at + 1 :], has_messages(_without(_branch_to(tree, leaf), theirs)))
        return Additions(theirs)


async def _foreign_tip(added: dict[str, Json], client: PiClient) -> str | None:
    """Return the end of the newest branch that has messages, and that the process has not written."""
    parents = {entry.get("parentId") for entry in added.values()}
    for tip in (key for key in reversed(added) if key not in parents):
        try:
            await client.request("get_entries", since=tip)
        except Refused as refusal:
            if refusal.message.startswith("Entry not found") and has_messages(_branch_to(added, tip)):
                return tip
    return None


def beyond(file: str, leaf: str) -> Additions:
    """Return what a process that opens the file would have, and one that had stopped at `leaf` had not. It blocks."""
    tree = _tree(file)
    ours = _branch_to(tree, leaf)
    theirs = _branch_to(tree, next(reversed(tree), None))
    return Additions(_without(theirs, ours), has_messages(_without(ours, theirs)))


def _tree(file: str, start: int = 0) -> dict[str, Json]:
    return by_id(list(session_files.entries(file, start)))


def _branch_to(tree: dict[str, Json], tip: str | None) -> list[Json]:
    return ancestry(dict(tree), tip) if tip and tip in tree else []


def _without(branch: list[Json], other: list[Json]) -> list[Json]:
    shared = {entry["id"] for entry in other}
    return [entry for entry in branch if entry["id"] not in shared]


def has_messages(entries: Iterable[Json]) -> bool:
    return any(entry.get("type") == "message" for entry in entries)


def _size(file: str) -> int:
    with suppress(FileNotFoundError):
        return os.path.getsize(file)
    return 0
