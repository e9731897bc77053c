"""Asking Atomic how its workflow runs stand, and to quit one."""

import logging
import math
from collections.abc import Callable

import trio

from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.atomic.replies import if_known
from acptree.runtimes.atomic.workflows.records import RunFacts
from acptree.runtimes.pi_rpc.client import PiClient

log = logging.getLogger(__name__)


class RunList:
    def __init__(self, client: PiClient, on_listed: Callable[[tuple[RunFacts, ...]], None]) -> None:
        self.offered = True  # until it is refused
        self.peeks: set[str] = set()  # the runs whose status we have asked for, and not the user
        self._client = client
        self._on_listed = on_listed
        self._looked = -math.inf

    async def look(self, run_id: str | None, *, unless_within: float = 0) -> None:
        """Ask Atomic how its runs stand. An Atomic without a run list is asked about one run alone."""
        try:
            if self.offered and trio.current_time() - self._looked >= unless_within:
                self._looked = trio.current_time()
                listing = await if_known(self._client.listed(RunFacts, "list_workflow_runs", "runs"))
                self.offered = listing is not None
                self._on_listed(listing or ())
            if run_id and not self.offered:
                await self.peek(run_id)
        except Failure as failure:
            log.info("Could not look at the workflow runs: %s", failure)

    async def peek(self, run_id: str) -> None:
        self.peeks.add(run_id)
        try:
            await self._client.request("prompt", message=f"/workflow status {run_id}")
        finally:
            self.peeks.discard(run_id)

    def send_quit(self, run_id: str) -> None:
        # Its response proves nothing: a quit that fails also says `success`.
        self._client.send({"type": "prompt", "message": f"/workflow quit {run_id}"})
