"""Fetching a thread's stored conversation, by the fullest command that this Atomic has."""

import json
from base64 import b64decode

from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.atomic.replies import if_known
from acptree.runtimes.pi_rpc.client import PiClient, rows
from acptree.runtimes.pi_rpc.entries import branch


async def stored_entries(client: PiClient) -> list[Json]:
    """Fetch the entries of the thread's branch.

    In 0.10 only the pages reach back past a compaction. Messages alone have no workflow stages either.
    """
    entries = await _paged(client) or rows(await if_known(client.request("get_entries")) or {}, "entries")
    if entries:
        return branch(entries)
    return [{"type": "message", "message": each} for each in rows(await client.request("get_messages"), "messages")]


async def _paged(client: PiClient) -> list[Json]:
    entries = []
    page = await if_known(client.request("get_history_page", fromSeq=1))
    while page:
        for item in rows(page, "items"):
            match item:
                case {"oversized": oversized} if oversized:
                    entries.append(await _oversized(client, item))
                case {"entry": dict(entry)}:
                    entries.append(entry)
        cursor = page.get("nextCursor")
        page = await client.request("get_history_page", cursor=cursor) if cursor else None
    return entries


async def _oversized(client: PiClient, reference: Json) -> Json:
    data = bytearray()
    chunk = {"nextOffset": 0}
    while chunk.get("nextOffset") is not None:
        chunk = await client.request("get_history_chunk", reference=reference, offset=chunk["nextOffset"])
        data += b64decode(str(chunk["data"]))
    entry: Json = json.loads(data)
    return entry
