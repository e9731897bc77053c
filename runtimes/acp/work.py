"""Following what one process of an ACP agent does beside its prompts. Version 1 knows no turn without a prompt."""

from collections.abc import Callable

from attrs import Factory, define

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.acp.habits import Activity, Habits
from acptree.runtimes.interface.session import Began, Ended, Report

LONGEST_ERROR = 2000


@define
class AgentWork:
    _title: str
    _habits: Habits
    _send: Callable[[Report], None]
    is_told_to_stop: bool = False
    _activity: Activity = Activity.IDLE
    _is_prompted: bool = False
    _has_own_turn: bool = False
    _error: str = ""  # what the agent has said since its work failed
    _commands: set[str] = Factory(set)  # the ids of those that are open

    def prompt_begins(self) -> None:
        self._is_prompted = True
        self.is_told_to_stop = False
        if self._activity is Activity.FAILED:
            self._activity = Activity.IDLE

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
        was_working = self._activity is Activity.WORKING
        self._activity = activity
        self._error = ""
        if activity is Activity.WORKING and not was_working:
            self._begin_own_turn()
        elif activity is not Activity.WORKING and self._has_own_turn:
            self._has_own_turn = False
            self._leave_commands_running()
            self._send(Ended(self._failure() or ev.StopReason.END_TURN))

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
            self.is_told_to_stop = False
            self._send(Began())
