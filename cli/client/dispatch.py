"""Finding the thread that a run is for, and having its turn taken wherever that thread is."""

from typing import TYPE_CHECKING

import trio

from acptree.actors.root import adapter, until_signal
from acptree.actors.session.config import SessionConfig
from acptree.actors.session.features.limits import COST, TIME
from acptree.actors.session.registry import Registry
from acptree.cli.client import order as statuses
from acptree.cli.client.here import UNASKED, OwnThread
from acptree.cli.client.order import Order, Result
from acptree.cli.client.turn_printer import Approver, TextConsole
from acptree.cli.commands.stdio import prepare
from acptree.protocol.jsonrpc.errors import NOT_FOUND, Failure, RpcError, as_failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.interface.runtime import Runtime
from acptree.supervision.process.spawn import Spawned

if TYPE_CHECKING:
    from acptree.cli.client.names import ThreadName

MISUSE = "misuse"


class Run:
    def __init__(self, order: Order, console: TextConsole) -> None:
        self.result = Result()
        self._order, self._console, self._approver = order, console, Approver(console, order.approve)
        self._name: ThreadName | None = None

    async def carry_out(self, runtime: Runtime, config: SessionConfig, early: Spawned | None) -> int:
        """Returns the exit status, once all that was started is gone."""

        async def work() -> None:
            async with adapter(runtime, config, early=early) as (_, sessions), trio.open_nursery() as preparing:
                preparing.start_soon(prepare)
                try:
                    with self._console.reader_left:
                        await self._take_turn(sessions)
                except (RpcError, OSError) as error:
                    self.result.error = error if isinstance(error, RpcError) else as_failure(error)

        number = await until_signal(work)
        return 128 + number if number else self._status()

    def _status(self) -> int:
        result, error = self.result, self.result.error
        kind = error.data.get("errorType") if error and isinstance(error.data, dict) else None
        if kind in (TIME, COST) or result.limited:
            return statuses.LIMIT
        if kind in (MISUSE, "ambiguous"):
            return statuses.MISUSE
        if error:
            return statuses.NO_THREAD if error.code == NOT_FOUND and not result.thread_id else statuses.FAILED
        # Some agents end the turn as cancelled when they are refused.
        if self._approver.refused and result.stop_reason in ("end_turn", "cancelled"):
            return statuses.REFUSED
        return statuses.NORMAL if result.stop_reason in ("end_turn", "detached") else statuses.FAILED

    async def _take_turn(self, sessions: Registry) -> None:
        stored = self._order.session
        if self._order.name:
            from acptree.cli.client.names import ThreadName

            self._name = ThreadName(self._order)
            stored = await self._name.take(self._console.warn)
        if stored:
            from acptree.cli.client.elsewhere import live

            if row := await live(stored):
                await self._join(row)
                return
            stored = stored if self._name else await self._whole_id(sessions.runtime, stored)
        begin = self._detach if self._order.detach else self._here
        try:
            await begin(sessions, stored)
        except RpcError as error:
            if not (self._name and stored and error.code == NOT_FOUND and not self.result.thread_id):
                raise
            self._console.warn(f"the thread named {self._order.name} is gone, so a new one takes that name.")
            await begin(sessions, None)

    async def _whole_id(self, runtime: Runtime, prefix: str) -> str:
        from acptree.actors.durable.client import by_prefix

        rows, cursor = list[Json](), None
        while True:
            page, cursor = await runtime.threads(self._order.cwd, cursor)
            rows += ({"id": each.id} for each in page)
            if cursor is None or {"id": prefix} in rows:
                return str((by_prefix(rows, prefix) or {"id": prefix})["id"])

    async def _here(self, sessions: Registry, stored: str | None) -> None:
        thread = OwnThread(sessions, self._order, self._console, self._approver)
        thread_id = self.result.thread_id = await thread.open(stored)
        try:
            if self._name:
                self._name.give(thread_id)
            await thread.prepare(new=stored is None)
            await thread.turn(self.result)
        finally:
            if not self._order.save:
                with trio.CancelScope(shield=True):
                    await thread.forget(thread_id)
                self.result.thread_id = None

    async def _join(self, row: Json) -> None:
        from acptree.cli.client.elsewhere import join

        order, name = self._order, self._name
        lost = (*order.settings, *["--max-time"] * bool(order.detach and order.seconds))
        if lost and not (name and name.has_our_settings(row["socket"])):
            message = f"Thread {row['id']} is open elsewhere with settings of its own, so {lost[0]} would not hold."
            raise Failure(MISUSE, f"{message} Leave that out, or run `acptree threads close {row['id']}`.")
        if name:
            name.release()
        self.result.thread_id = row["id"]
        await join(row, order, self._console, self._approver, self.result)
        if order.detach:
            self.result.stop_reason = "detached"

    async def _detach(self, sessions: Registry, stored: str | None) -> None:
        from acptree.cli.client.detached import start_detached
        from acptree.cli.client.elsewhere import live

        order = self._order
        if order.guarded and sessions.runtime.lobby:
            self._console.warn(UNASKED)
        title = order.name if stored is None and sessions.runtime.features.set_title else None
        place = (order.engine, order.arguments, order.cwd)
        thread_id = await start_detached(*place, order.prompt, stored, title, order.model)
        self.result.thread_id, self.result.stop_reason = thread_id, "detached"
        if self._name:
            self._name.give(thread_id, (await live(thread_id) or {}).get("socket"))
