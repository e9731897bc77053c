"""ZCode as a kind of engine: what it offers, what follows its failure, and its stored threads."""

import math
import re
from bisect import bisect_left

from acptree.protocol.acp.initialize import Features, Login
from acptree.protocol.events import ThreadInfo
from acptree.protocol.jsonrpc.errors import invalid_params
from acptree.runtimes.interface import PAGE_SIZE, Engine, Host, Runtime, Workspace
from acptree.runtimes.zcode.config import ZCodeConfig
from acptree.runtimes.zcode.engine import ZCodeEngine
from acptree.runtimes.zcode.store import Binding, delete_thread, stored_threads, threads_folder
from acptree.supervision.blocking import off_loop
from acptree.supervision.policy import Policy, Restart

POLICY = Policy(restart=Restart.ON_REQUEST, stop_seconds=5)

# No fork: ZCode's own puts the workspace's files back as they were.
FEATURES = Features(
    "ZCode",
    embedded_context=True,
    mcp_transports=frozenset({"stdio", "http", "sse"}),
    extra_directories=True,
    set_title=True,
    login=Login("zcode_desktop", "Use the sign-in of ZCode Desktop"),
)


class ZCodeRuntime(Runtime):
    name = "zcode"
    features = FEATURES
    policy = POLICY

    def __init__(self, config: ZCodeConfig) -> None:
        self._config = config
        self._folder = threads_folder(config.machine)
        # A project and its threads, as read for a first page. Reading again for each later one would be quadratic.
        self._listing: tuple[str | None, list[ThreadInfo]] | None = None

    async def create(self, host: Host, workspace: Workspace) -> Engine:
        return ZCodeEngine(host, self._config, Binding.create(self._folder, workspace.cwd), workspace)

    async def reopen(self, host: Host, thread_id: str, workspace: Workspace | None) -> Engine:
        binding = Binding.open(self._folder, thread_id, workspace)
        return ZCodeEngine(host, self._config, binding, workspace or Workspace(binding.saved["cwd"]))

    async def threads(self, cwd: str | None, cursor: str | None) -> tuple[list[ThreadInfo], str | None]:
        """The cursor is the place of the last row, so threads that come or go between pages shift nothing."""
        last = (math.inf, "")
        if cursor is not None:
            if not (place := re.fullmatch(r"([0-9]+\.[0-9]+):(bb-native-.+)", cursor)):
                raise invalid_params(f"{cursor!r:.100} is not a cursor from session/list.")
            last = (float(place[1]), place[2])
        if cursor is None or self._listing is None or self._listing[0] != cwd:
            self._listing = (cwd, await off_loop(stored_threads, self._folder, cwd))
        rows = self._listing[1]
        start = bisect_left(rows, True, key=lambda row: (row.updated or 0, row.id) < last)
        page = rows[start : start + PAGE_SIZE]
        return page, f"{page[-1].updated}:{page[-1].id}" if len(rows) > start + PAGE_SIZE else None

    async def delete(self, thread_id: str) -> None:
        await off_loop(delete_thread, self._folder, thread_id)
        self._listing = None

    async def rename(self, thread_id: str, title: str) -> bool:
        binding = Binding.open(self._folder, thread_id, None)
        try:
            binding.rename(title)
        finally:
            binding.release()
        return True
