"""What a thread's subagents do: stored as it happens, put back into the thread's history, and added to its cost.

It is stored as ACP v1 updates, for which a writer and a reader exist already.
"""

import logging
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import aclosing, suppress
from functools import cached_property
from pathlib import Path

import attrs
import trio

from acptree.actors.session.features.feature import Feature
from acptree.actors.session.thread import Thread
from acptree.protocol import events as ev
from acptree.protocol.acp.initialize import ClientCapabilities
from acptree.protocol.acp.parse import Parser
from acptree.protocol.acp.v1 import V1
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import MALFORMED, Json
from acptree.protocol.structure import lenient
from acptree.state.subagents import SubagentFiles
from acptree.supervision.blocking import off_loop

log = logging.getLogger(__name__)

WRITE_SECONDS = 0.5
FLUSH_SECONDS = 2
_STORE = ClientCapabilities(1, notices=True, compaction=True, terminal_key="terminal_output")


@attrs.define
class _Costs:
    total: float = 0.0
    latest: dict[str, float] = attrs.Factory(dict)  # the running total that each subagent last gave


class Transcripts(Feature):
    def __init__(self, thread: Thread) -> None:
        super().__init__(thread)
        self._usage: ev.Usage | None = None  # as the engine reported it, without the subagents' cost
        self._writers: dict[ev.Subagent, V1] = {}
        self._unwritten: dict[str, list[Json]] = {}
        self._writing = trio.StrictFIFOLock()

    @cached_property
    def _files(self) -> SubagentFiles:
        return SubagentFiles(self.thread.stored)

    @cached_property
    def _costs(self) -> _Costs:
        """The subagents' costs so far. A fork reads its source's, until it has been given a copy of the files."""
        return lenient(_Costs, SubagentFiles(self.thread.forked_from or self.thread.stored).costs())

    def event_passes(self, event: ev.Event) -> Sequence[ev.Event]:
        match event:
            case ev.Usage():
                self._usage = event
                return (self._with_cost(event),)
            case ev.FromSubagent(_, reported):
                self._record(event)
                if isinstance(reported, ev.Usage) and self._usage:
                    return (event, self._with_cost(self._usage))
        return (event,)

    def _with_cost(self, usage: ev.Usage) -> ev.Usage:
        if not self._costs.total:
            return usage
        return attrs.evolve(usage, cost=(usage.cost or 0) + self._costs.total)

    def _record(self, report: ev.FromSubagent) -> None:
        subagent = report.subagent
        event = report.event
        if isinstance(event, ev.Usage) and event.cost is not None:
            # The cost is a running total, but an agent that is started again may count from zero.
            before = self._costs.latest.get(subagent.id, 0)
            self._costs.latest[subagent.id] = event.cost
            self._costs.total += event.cost - before if event.cost >= before else event.cost
        if subagent.call is None:
            return
        if not self._unwritten:
            self.thread.actor.beside(self._flush_soon)
        records = self._unwritten.setdefault(subagent.call, [])
        if subagent not in self._writers:
            if not isinstance(event, ev.Running):
                return  # The cost of a cancelled task is reported after its end, and needs no record.
            self._writers[subagent] = V1(_STORE)
            records.append({"id": subagent.id, "title": subagent.title, "task": subagent.task})
        records += ({"id": subagent.id, "update": update} for update in self._writers[subagent].render(event))
        if isinstance(event, ev.Idle):
            del self._writers[subagent]
            ending = event.outcome or ev.StopReason.END_TURN
            how = {"error": ending.message} if isinstance(ending, Failure) else {"stop": ending.value}
            records.append({"id": subagent.id, **how})

    async def _flush_soon(self) -> None:
        await trio.sleep(WRITE_SECONDS)
        await self._flush()

    async def close(self) -> None:
        await self._flush()

    async def _flush(self) -> None:
        if not (self._unwritten or self._writing.locked()):
            return
        with trio.move_on_after(FLUSH_SECONDS, shield=True):
            async with self._writing:
                unwritten = self._unwritten
                self._unwritten = {}
                if unwritten:
                    await off_loop(self._write, unwritten, attrs.asdict(self._costs), abandon=True)

    def _write(self, unwritten: dict[str, list[Json]], costs: Json) -> None:
        try:
            for call_id, records in unwritten.items():
                self._files.add(call_id, records)
            self._files.keep_costs(costs)
        except OSError as error:
            log.warning("What a subagent did could not be stored, and will be missing after a load: %s", error)

    async def woven_into(self, history: AsyncGenerator[Iterable[ev.Event]]) -> AsyncGenerator[Iterable[ev.Event]]:
        """Yield the history, with the work of each tool call's subagents put in at that call."""
        await self._flush()
        logs = await off_loop(self._files.logs) if self._files.exist() else set()
        async with aclosing(history):
            async for batch in history:
                yield await self._with_subagents(batch, logs) if logs else batch

    async def _with_subagents(self, batch: Iterable[ev.Event], logs: set[Path]) -> list[ev.Event]:
        events: list[ev.Event] = []
        for event in batch:
            if isinstance(event, ev.ToolCall) and self._files.log_of(event.id) in logs:
                logs.remove(self._files.log_of(event.id))
                events.append(attrs.evolve(event, status=ev.ToolStatus.PENDING))
                events += await off_loop(list, _stored(event.id, self._files.read(event.id)))
            events.append(event)
        return events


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
