"""Following what one process of an ACP agent does beside its prompts. Version 1 knows no turn without a prompt."""

from collections.abc import Awaitable, Callable
from typing import Any

import trio
from attrs import Factory, define

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.acp.habits import Activity, Habits
from acptree.runtimes.acp.subagents import ChildSessions
from acptree.runtimes.interface.session import Began, Ended, Report
from acptree.supervision.watched import Watched

LONGEST_ERROR = 2000


@define
class AgentWork:
    """An agent is at work for as long as it says so of itself or of a subagent. No turn ends before that."""

    _title: str
    _habits: Habits
    _send: Callable[[Report], None]
    _beside: Callable[[Callable[[], Awaitable[None]]], object]
    _check_budget: Callable[[], Awaitable[None]]  # stops the turn if the agent has spent its budget
    children: ChildSessions = Factory(ChildSessions)
    is_told_to_stop: bool = False
    is_cut_short: bool = False  # and its budget has not been checked since
    _activity: Activity = Activity.IDLE
    _is_prompted: bool = False
    _has_own_turn: bool = False
    _error: str = ""  # what the agent has said since its work failed
    _commands: set[str] = Factory(set)  # the ids of those that are open
    _is_checking: bool = False
    _changes: Watched = Factory(Watched)

    @property
    def _is_working(self) -> bool:
        return self._activity is Activity.WORKING or self.children.are_working

    def prompt_begins(self) -> None:
        self._is_prompted = True
        self.is_cut_short = False
        self.is_told_to_stop = False
        if self._activity is Activity.FAILED:
            self._activity = Activity.IDLE

    async def finished(self, *, with_pauses: bool) -> None:
        """Wait for the work that goes on after a prompt's answer. `with_pauses` also waits for the agent to resume."""
        while True:
            await self._changes.until(lambda: not self._is_working)
            if self.is_cut_short:
                await self._check_budget()
                self.is_cut_short = False
                continue
            with trio.move_on_after(self._habits.pause_seconds if with_pauses else 0):
                await self._changes.until(lambda: self._is_working)
            if not self._is_working:
                return

    def prompt_ends(self) -> Failure | None:
        """Return the failure, if the agent's work has failed although it may call its turn a success."""
        self._is_prompted = False
        self._leave_commands_running()
        return self._failure()

    def _failure(self) -> Failure | None:
        if self._activity is not Activity.FAILED:
            return None
        return Failure("agentError", f"The turn of {self._title} ended in an error. {self._error}".strip())

    def _leave_commands_running(self) -> None:
        if self._habits.calls_outlive_turns:
            for call_id in self._commands:
                self._send(ev.ToolCall(call_id, background=True))
        self._commands = set()

    def changed(self, activity: Activity) -> None:
        if activity is Activity.CUT_SHORT:
            self.is_cut_short = True
        elif activity is not Activity.UNCHANGED:
            has_begun = activity is Activity.WORKING and self._activity is not Activity.WORKING
            self._activity = activity
            self._error = ""
            if has_begun:
                self._more_work()
            self._end_if_idle()

    def child_updated(self, session_id: Any, update: Json) -> None:
        """Show an update that is about a subagent, or that comes from one."""
        for report in self.children.read(session_id, update):
            if isinstance(report.event, ev.Running):
                self._more_work()
            elif self.children.are_working:
                self._begin_own_turn()  # A prompt that ends in an error does not wait for the subagents.
            self._send(report)
        self._end_if_idle()

    def _more_work(self) -> None:
        if self.is_told_to_stop and (self._is_prompted or self._has_own_turn):
            # This work has missed the cancel, which the session repeats when it hears of it.
            self.is_told_to_stop = False
            self._send(Began())
        self._begin_own_turn()

    def _end_if_idle(self) -> None:
        self._changes.changed()
        if not self._has_own_turn or self._is_working or self._is_checking:
            return
        if self.is_cut_short:
            self._is_checking = True
            self._beside(self._end_after_check)
            return
        self._has_own_turn = False
        self._leave_commands_running()
        self._send(Ended(self._failure() or ev.StopReason.END_TURN))

    async def _end_after_check(self) -> None:
        await self.finished(with_pauses=False)
        self._is_checking = False
        self._end_if_idle()

    def saw(self, event: ev.Event) -> None:
        """Take note of an event that is about to be shown."""
        match event:
            case ev.Chunk(ev.Role.AGENT, _, text) if self._activity is Activity.FAILED:
                self._error = (self._error + text)[:LONGEST_ERROR]
            case ev.ToolCall(status=status) if status and status.final:
                self._commands.discard(event.id)
            case ev.ToolCall(status=ev.ToolStatus.RUNNING, kind=ev.ToolKind.EXECUTE):
                self._commands.add(event.id)
        # An agent can go on working after it has answered a prompt, without having been idle in between.
        is_new_work = isinstance(event, ev.Chunk) or (isinstance(event, ev.ToolCall) and event.kind is not None)
        if is_new_work and self._activity is Activity.WORKING:
            self._begin_own_turn()

    def _begin_own_turn(self) -> None:
        if not (self._is_prompted or self._has_own_turn):
            self._has_own_turn = True
            self.is_cut_short = False
            self.is_told_to_stop = False
            self._send(Began())
