"""Noticing what another pi has added to a thread's file. pi takes no lock, and never reads its file again."""

import os
from collections.abc import Iterable
from contextlib import suppress

from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.discovery.node import is_shortage
from acptree.runtimes.pi import session_files
from acptree.runtimes.pi_rpc.client import PiClient, Refused
from acptree.runtimes.pi_rpc.entries import ancestry, by_id
from acptree.supervision.blocking import off_loop


class OtherWriters:
    """Made before the process reads the file, and lasts as long as that process."""

    def __init__(self, file: str | None) -> None:
        self.checked = _size(file) if file else 0

    async def look(self, file: str, client: PiClient) -> tuple[list[Json], bool]:
        """The entries that our process lacks, and whether it has said more on a branch of its own."""
        if (size := _size(file)) <= self.checked:
            return [], False
        try:
            added = by_id(await off_loop(list, session_files.entries(file, self.checked)))
        except OSError as error:
            if is_shortage(error):
                return [], False  # The thread can work without, and the next prompt looks again.
            raise
        self.checked = size
        parents = {entry.get("parentId") for entry in added.values()}
        ours: set[str] = set()
        theirs: list[Json] = []
        for tip in (key for key in added if key not in parents):
            try:
                await client.request("get_entries", since=tip)
            except Refused as refusal:
                if refusal.message.startswith("Entry not found"):
                    theirs = ancestry(dict(added), tip)
            else:
                ours.update(entry["id"] for entry in ancestry(dict(added), tip))
        if not theirs:
            return [], False
        shared = {entry["id"] for entry in theirs}
        diverged = has_messages(added[key] for key in ours - shared)
        return await _unknown(theirs, client), diverged


async def _unknown(branch: list[Json], client: PiClient) -> list[Json]:
    """The end of `branch` that the process has not read or written."""
    for at in reversed(range(len(branch) - 1)):
        with suppress(Refused):
            await client.request("get_entries", since=branch[at]["id"])
            return branch[at + 1 :]
    return branch


def has_messages(entries: Iterable[Json]) -> bool:
    return any(entry.get("type") == "message" for entry in entries)


def _size(file: str) -> int:
    with suppress(FileNotFoundError):
        return os.path.getsize(file)
    return 0
