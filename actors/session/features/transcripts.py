"""What a thread's subagents do: stored as it happens, put back into the thread's history, and added to its cost.

It is stored as ACP v1 updates, for which a writer and a reader exist already.
"""

import logging
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing, suppress

import attrs
import trio

from acptree.protocol import events as ev
from acptree.protocol.acp.initialize import ClientCapabilities
from acptree.protocol.acp.parse import Parser
from acptree.protocol.acp.v1 import V1
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import MALFORMED, Json
from acptree.protocol.structure import lenient
from acptree.state.subagents import SubagentFiles
from acptree.supervision.blocking import off_loop
from acptree.supervision.watched import Watched

log = logging.getLogger(__name__)

WRITE_SECONDS = 0.5
_STORE = ClientCapabilities(1, notices=True, compaction=True, terminal_key="terminal_output")


@attrs.define
class _Costs:
    total: float = 0.0
    latest: dict[str, float] = attrs.Factory(dict)  # the running total that each subagent last gave


class Transcripts:
    def __init__(self, files: SubagentFiles) -> None:
        self._files = files
        self._costs = lenient(_Costs, files.costs())
        self._writers: dict[ev.Subagent, V1] = {}
        self._unwritten: dict[str, list[Json]] = {}
        self._changes, self._writing = Watched(), trio.StrictFIFOLock()

    def with_cost(self, usage: ev.Usage) -> ev.Usage:
        return attrs.evolve(usage, cost=(usage.cost or 0) + self._costs.total) if self._costs.total else usage

    def record(self, report: ev.FromSubagent) -> None:
        subagent, event = report.subagent, report.event
        if isinstance(event, ev.Usage) and event.cost is not None:
            # An agent that is started again may count from nothing.
            before, self._costs.latest[subagent.id] = self._costs.latest.get(subagent.id, 0), event.cost
            self._costs.total += event.cost - before if event.cost >= before else event.cost
        if subagent.call is None:
            return
        records = self._unwritten.setdefault(subagent.call, [])
        self._changes.changed()
        if subagent not in self._writers:
            if not isinstance(event, ev.Running):
                return  # What a cancelled task has cost is told after its end.
            self._writers[subagent] = V1(_STORE)
            records.append({"id": subagent.id, "title": subagent.title, "task": subagent.task})
        records += ({"id": subagent.id, "update": update} for update in self._writers[subagent].render(event))
        if isinstance(event, ev.Idle):
            del self._writers[subagent]
            ending = event.outcome or ev.StopReason.END_TURN
            how = {"error": ending.message} if isinstance(ending, Failure) else {"stop": ending.value}
            records.append({"id": subagent.id, **how})

    async def run(self) -> None:
        try:
            while True:
                await self._changes.until(lambda: self._unwritten)
                await trio.sleep(WRITE_SECONDS)
                await self._flush()
        finally:
            await self._flush()

    async def _flush(self) -> None:
        with trio.CancelScope(shield=True):
            async with self._writing:
                unwritten, self._unwritten = self._unwritten, {}
                if unwritten:
                    await off_loop(self._write, unwritten, attrs.asdict(self._costs))

    def _write(self, unwritten: dict[str, list[Json]], costs: Json) -> None:
        try:
            for call_id, records in unwritten.items():
                self._files.add(call_id, records)
            self._files.keep_costs(costs)
        except OSError as error:
            log.warning("What a subagent did could not be stored, and will be missing after a load: %s", error)

    async def woven_into(self, history: AsyncGenerator[Iterable[ev.Event]]) -> AsyncGenerator[Iterable[ev.Event]]:
        """The history, in which each call is followed by the work of its subagents."""
        await self._flush()
        logs = await off_loop(self._files.logs)
        async with aclosing(history):
            async for batch in history:
                events: list[ev.Event] = []
                for event in batch:
                    if isinstance(event, ev.ToolCall) and (path := self._files.log_of(event.id)) in logs:
                        logs.remove(path)
                        events.append(attrs.evolve(event, status=ev.ToolStatus.PENDING))
                        events += await off_loop(list, _stored(event.id, self._files.read(event.id)))
                    events.append(event)
                yield events


def _stored(call_id: str, records: Iterable[Json]) -> Iterator[ev.FromSubagent]:
    known: dict[str, tuple[ev.Subagent, Parser]] = {}
    working: set[ev.Subagent] = set()
    for record in records:
        with suppress(*MALFORMED):
            if "title" in record:
                begun = ev.Subagent(str(record["id"]), str(record["title"]), call_id, str(record["task"]))
                known[begun.id] = begun, Parser()
                working.add(begun)
                yield ev.FromSubagent(begun, ev.Running())
                continue
            subagent, parser = known[record["id"]]
            if "update" in record:
                yield from (ev.FromSubagent(subagent, each) for each in parser.parse(record["update"]).meaning)
            else:
                ending = ev.StopReason(record["stop"]) if "stop" in record else Failure("stopped", str(record["error"]))
                working.discard(subagent)
                yield ev.FromSubagent(subagent, ev.Idle(ending))
    yield from (ev.FromSubagent(subagent, ev.Idle(ev.StopReason.CANCELLED)) for subagent in working)
