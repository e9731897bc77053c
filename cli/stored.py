"""The stored threads of the installed engines, as rows of `acptree threads`."""

import logging
from contextlib import suppress
from functools import partial

from acptree.cli.commands import stdio
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.spec import Place, Serving
from acptree.runtimes.registry import finders
from acptree.supervision.actor import supervising
from acptree.supervision.process.actor import ChildProcess

log = logging.getLogger(__name__)


async def stored_threads() -> list[Json]:
    """The stored threads of every project, for each engine with its default settings."""
    rows: list[Json] = []
    for name, finder in finders().items():
        with suppress(Failure):  # It is not installed.
            finder.find(Machine(), Place())
            rows += await _of_engine(name)
    return rows


async def _of_engine(name: str) -> list[Json]:
    wanted = stdio.configure(name, [])[2]
    assert isinstance(wanted, Serving)
    runtime = wanted.runtime()
    rows = list[Json]()
    cursor = None
    async with supervising("acptree", name) as root:
        runtime.spawn = partial(ChildProcess, root)
        try:
            while True:
                page, cursor = await runtime.threads(None, cursor)
                for each in page:
                    row = {"id": each.id, "state": "stored", "title": each.title, "engine": name, "project": each.cwd}
                    rows.append(row | {"cost": None, "updated": each.updated, "durable": False, "editors": 0})
                if cursor is None:
                    break
        except (RpcError, OSError) as error:
            log.warning("The stored threads of %s are left out: %s", name, error)
    return rows
