"""Where a session meets its rules, its jobs and its limits."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from acptree.actors.session import thread_rules as rules
from acptree.actors.session.config import SessionConfig
from acptree.actors.session.features import jobs, limits
from acptree.actors.session.remark import Remark
from acptree.actors.session.slash import Action
from acptree.actors.session.subscribers import Subscribers
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.questions import Permission
from acptree.runtimes.interface.engine import Engine
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.turn import Turn
from acptree.supervision.actor import Actor


class Oversight:
    def __init__(
        self,
        session: Actor,
        config: SessionConfig,
        subscribers: Subscribers,
        engine: Callable[[], Engine],
        halt: Callable[[Failure], None],
    ) -> None:
        self.jobs = jobs.Jobs(session, subscribers)
        self.limits = limits.ThreadLimits(session, subscribers, halt, self._tell)
        self.rules = rules.ThreadRules(config.allow, config.deny, lambda: engine().workspace.cwd, subscribers.emit)
        self.commands: dict[ev.Command, Action] = {jobs.COMMAND: self.jobs.run, rules.COMMAND: self.rules.run}
        if config.limits.cost:
            self.commands[limits.BUDGET] = self.limits.run
        self._delegated, self._subscribers, self._engine = config.delegated, subscribers, engine
        self._untold: list[str] = []

    def remarks(self) -> list[Remark]:
        return [Remark(text, partial(self._untold.remove, text)) for text in self._untold]

    @asynccontextmanager
    async def watching(self, turn: Turn) -> AsyncIterator[None]:
        """For the block in which the engine runs a turn. Raises if the thread cannot afford one."""
        if failure := self.limits.overspent:
            raise failure
        try:
            yield
        except RpcError:
            await self.jobs.turn_ends()
            raise
        await self.jobs.turn_ends()
        if not turn.command:
            self.limits.prompt_ends()

    def observe(self, event: ev.Event) -> None:
        """Take note of what the engine has emitted."""
        match event:
            case ev.Relayed(_, meaning):
                for each in meaning:
                    self.observe(each)
            case ev.ToolCall():
                self.jobs.tool_ran = not self._delegated
                self.limits.may_spend()
            # A turn that ends with the answer which passes the limit has lost nothing. After a tool comes another call.
            case ev.Usage() if self._subscribers.snapshot.open_calls:
                self.limits.may_spend()

    async def answer(self, question: Permission, permit: rules.Permit) -> str | None:
        """A request of an agent that has approvals of its own."""
        if self._delegated:
            return await permit(question)
        snapshot = self._subscribers.snapshot
        card = snapshot.open_calls.get(question.tool.id, question.tool).changed_by(question.tool)
        planning = any(each.category == "mode" and each.value == Mode.PLAN.value for each in snapshot.options.options)
        return await self.rules.answer(question, card, permit, planning=planning)

    async def _tell(self, text: str) -> None:
        told = False
        try:
            with suppress(RpcError, Disconnected):
                told = await self._engine().remark(text)
        finally:
            self._untold += [] if told else [text]
