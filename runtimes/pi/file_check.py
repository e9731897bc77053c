"""Checking that a thread's file holds what its process holds, and writing what it lacks from that process's memory.

The file is whole if it has the session's header, and every entry from the process's leaf back to the root. After a
turn, only what has been added since the last check is read.
"""

import enum
import os
from typing import NamedTuple

from attrs import frozen

from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.structure import lenient
from acptree.runtimes.pi import repair, session_files
from acptree.runtimes.pi.other_writers import branch_to
from acptree.runtimes.pi_rpc.client import PiClient, Refused
from acptree.runtimes.pi_rpc.records import Entries
from acptree.supervision.blocking import off_loop

TAIL_BYTES = 256


class Stamp(NamedTuple):
    """The facts by which a change of a file is noticed without reading it."""

    inode: int
    size: int
    changed: int


def stamp_of(path: str) -> Stamp | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns)


@frozen
class Seen:
    """A file as it was at one moment."""

    stamp: Stamp
    tail: bytes  # A file that is made again can get its old inode, so these bytes tell whether it has only grown.
    header: Json | None


def look(path: str) -> Seen | None:
    """Return how a file is now, or None if there is none. It blocks."""
    stamp = stamp_of(path)
    if stamp is None:
        return None
    return Seen(stamp, _bytes_before(path, stamp.size), session_files.parsed(session_files.first_line(path)))


def _bytes_before(path: str, end: int) -> bytes:
    with open(path, "rb") as file:
        start = file.seek(max(0, end - TAIL_BYTES))
        return file.read(end - start)


class Finding(enum.Enum):
    WHOLE = enum.auto()
    DELETED = enum.auto()  # and now written again
    DAMAGED = enum.auto()  # and now mended


class FileCheck:
    """The check of one session's file. `seen` and `leaf` are from the last time that it was whole."""

    def __init__(self, path: str, header: Json, seen: Seen | None = None, leaf: str | None = None) -> None:
        self.path = path
        self.seen = seen
        self.leaf = leaf
        self.own_span: range | None = None  # the bytes that the last check read, if the process wrote them all
        self.is_missed = False  # whether the process has failed to find the file, which we may never have seen
        self._header = header  # to write, if the file's own has never been seen

    async def is_due(self) -> bool:
        stamp = await off_loop(stamp_of, self.path, abandon=True)
        return self.is_missed or stamp != (self.seen and self.seen.stamp)

    async def run(self, client: PiClient, *, everything: bool = False) -> Finding:
        """Check the file of an idle process. Raises OSError or a Failure if it cannot be checked or mended."""
        self.own_span = None
        now, start, tree = await off_loop(self._read, everything)
        if now:
            self.is_missed = False
        elif self.seen is None and not self.is_missed:
            return Finding.WHOLE  # pi writes it at the first prompt.
        has_header = now is not None and self._is_own(now.header)
        leaf = await self._ask_leaf(client, tree) if has_header else None
        branch = branch_to(tree, leaf)
        reaches = branch[0].get("parentId") if branch else leaf
        if now and has_header and (leaf is None or reaches == (self.leaf if start else None)):
            self.seen = now
            self.leaf = leaf or self.leaf
            if len(branch) == len(tree):
                self.own_span = range(start, now.stamp.size)
            return Finding.WHOLE
        if start:  # The process may have gone back to an entry in the part that was not read.
            return await self.run(client, everything=True)
        lacked = await self._restore(client)
        if not lacked:
            return Finding.WHOLE
        return Finding.DAMAGED if now else Finding.DELETED

    def _is_own(self, header: Json | None) -> bool:
        return header is not None and header.get("type") == "session" and header.get("id") == self._header["id"]

    def _read(self, everything: bool) -> tuple[Seen | None, int, repair.Tree]:
        """Return how the file is, from where it had to be read, and the links of the entries from there on."""
        now = look(self.path)
        if now is None:
            return None, 0, {}
        if now.tail and not now.tail.endswith(b"\n"):
            session_files.append(self.path, [])  # Or pi's next entry would be glued to half a line.
            now = look(self.path) or now
        start = 0
        before = self.seen
        if before and not everything and before.stamp.inode == now.stamp.inode:
            has_grown = before.stamp.size < now.stamp.size
            if has_grown and _bytes_before(self.path, before.stamp.size) == before.tail:
                start = before.stamp.size
        return now, start, session_files.links(self.path, start)

    async def _ask_leaf(self, client: PiClient, tree: repair.Tree) -> str | None:
        """Return the process's leaf. Asking for what follows an entry that it has keeps the answer short."""
        parents = {str(link.get("parentId")) for link in tree.values()}
        tips = [key for key in reversed(tree) if key not in parents]
        for since in filter(None, (*tips, self.leaf)):
            try:
                return lenient(Entries, await client.request("get_entries", since=since)).leaf_id
            except Refused:
                continue  # Another pi wrote that one.
        return lenient(Entries, await client.request("get_entries")).leaf_id

    async def _restore(self, client: PiClient) -> bool:
        held = lenient(Entries, await client.request("get_entries"))
        lacked = False
        if held.leaf_id:
            header = self.seen.header if self.seen and self._is_own(self.seen.header) else None
            lacked = await off_loop(repair.restore, self.path, header or self._header, list(held.entries), held.leaf_id)
        self.seen = await off_loop(look, self.path)
        self.leaf = held.leaf_id
        self.is_missed = False
        return lacked
