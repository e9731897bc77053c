"""Fetching a thread's stored conversation, by the fullest command that this Atomic has."""

import json
from base64 import b64decode

from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.atomic.replies import if_known
from acptree.runtimes.pi.session_files import branch
from acptree.runtimes.pi_rpc.client import PiClient, rows


async def stored_entries(link: PiClient) -> list[Json]:
    """In 0.10 only the pages reach back past a compaction. Messages alone have no workflow stages either."""
    entries = await _paged(link) or rows(await if_known(link.request("get_entries")) or {}, "entries")
    if entries:
        return branch(entries)
    return [{"type": "message", "message": each} for each in rows(await link.request("get_messages"), "messages")]


async def _paged(link: PiClient) -> list[Json]:
    entries = []
    page = await if_known(link.request("get_history_page", fromSeq=1))
    while page:
        for item in rows(page, "items"):
            entries.append(await _oversized(link, item) if item.get("oversized") else item.get("entry") or {})
        cursor = page.get("nextCursor")
        page = await link.request("get_history_page", cursor=cursor) if cursor else None
    return entries


async def _oversized(link: PiClient, reference: Json) -> Json:
    data, chunk = bytearray(), {"nextOffset": 0}
    while (offset := chunk.get("nextOffset")) is not None:
        chunk = await link.request("get_history_chunk", reference=reference, offset=offset)
        data += b64decode(str(chunk["data"]))
    entry: Json = json.loads(data)
    return entry
