"""The delegates of one thread, which are actors below its engine."""

from argparse import ArgumentTypeError
from functools import partial
from typing import Any

from acptree.actors.delegation import tool_call
from acptree.actors.delegation.agents import DEPTH, read_depth, roster_in
from acptree.actors.delegation.caller import Task
from acptree.actors.delegation.delegate import Delegates, Place
from acptree.actors.delegation.subagent import CallingThread
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Form, Permission
from acptree.protocol.text import fenced
from acptree.runtimes.interface.delegation import Handover, Kill
from acptree.runtimes.interface.session import Session as EngineSession
from acptree.runtimes.interface.settings import BadSetting


class ThreadDelegates:
    """Implements `Delegation` and `Recipient`."""

    def __init__(self, session: EngineSession) -> None:
        self._session = session
        self._delegates: Delegates | None = None
        self._working: dict[CallingThread, Task] = {}

    async def call(self, handover: Handover) -> Json:
        try:
            entry = roster_in(handover.env).get(handover.tool)
            depth = read_depth(handover.env.get(DEPTH, "").strip() or "0") + 1
        except (ArgumentTypeError, BadSetting) as error:
            return tool_call.result(str(error), failed=True)
        if entry is None:
            return tool_call.result(f"No agent is set up under the name {handover.tool}.", failed=True)
        arguments = tool_call.read_arguments(handover.arguments)
        if not arguments:
            return tool_call.result(tool_call.BAD_ARGUMENTS, failed=True)
        place = Place(handover.cwd, {**handover.env, DEPTH: str(depth)}, handover.keep, depth)
        delegates = self._delegates = self._delegates or Delegates(self._session.actor, place)
        task = Task(entry, *arguments, person=None)
        thread = CallingThread(self, handover.gate, task, handover.cwd, handover.call)
        task.report.lists_calls = False
        self._working[thread] = task
        try:
            progress = partial(self._show, handover.call) if handover.call else None
            with thread:
                return await tool_call.run(delegates.carry_out, task, progress)
        finally:
            del self._working[thread]

    @property
    def money_left(self) -> float | None:
        return self._session.spending.left

    def send(self, event: ev.Event) -> None:
        self._session.send(event)

    async def fill(self, question: Form) -> dict[str, Any] | None:
        return await self._session.fill(question)

    async def permit(self, question: Permission) -> str | None:
        return await self._session.permit(question)

    def _show(self, call_id: str, text: str) -> None:
        if text:
            self._session.send(ev.ToolCall(call_id, content=(fenced(text),)))

    def cancel(self, subagent_id: str) -> None:
        for thread, task in self._working.items():
            if self._delegates and thread.subagent.id == subagent_id:
                self._delegates.abandon(task)

    def command_killed(self, kill: Kill) -> bool:
        return self._delegates is not None and self._delegates.command_killed(kill)

    @property
    def at_work_on_own_budget(self) -> str | None:
        return self._delegates.at_work_on_own_budget if self._delegates else None

    async def confine(self) -> None:
        if self._delegates:
            await self._delegates.confine()
