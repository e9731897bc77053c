"""The delegates of one thread, which are actors below its engine."""

from argparse import ArgumentTypeError
from functools import partial

from acptree.actors.delegation import tool_call
from acptree.actors.delegation.agents import DEPTH, read_depth, roster_in
from acptree.actors.delegation.caller import Task
from acptree.actors.delegation.delegate import Delegates, Place
from acptree.actors.delegation.subagent import CallingThread
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.text import fenced
from acptree.runtimes.interface.delegation import Handover
from acptree.runtimes.interface.session import Session as EngineSession
from acptree.runtimes.interface.settings import BadSetting


class ThreadDelegates:
    """Implements `Delegation`."""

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
        thread = task.parent = CallingThread(self._session, handover, task)
        task.report.lists_calls = False
        self._working[thread] = task
        try:
            progress = partial(self._show, handover.call) if handover.call else None
            return await tool_call.run(delegates.carry_out, task, progress)
        finally:
            del self._working[thread]
            thread.end(task.outcome or ev.StopReason.CANCELLED)

    def _show(self, call_id: str, text: str) -> None:
        if text:
            self._session.send(ev.ToolCall(call_id, content=(fenced(text),)))

    def cancel(self, subagent_id: str) -> None:
        for thread, task in self._working.items():
            if self._delegates and thread.subagent.id == subagent_id:
                self._delegates.abandon(task)

    def command_killed(self, program: int, verdict: Failure) -> None:
        if self._delegates:
            self._delegates.command_killed(program, verdict)

    async def confine(self) -> None:
        if self._delegates:
            await self._delegates.confine()
