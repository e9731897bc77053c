"""The socket on loopback at which an agent's hook asks about a call.

Each connection carries one line of JSON with a `token` and an `event`, which has the fields of Claude Code's hooks. It
is answered by one line, which has null or a text for the model. Before a call, that is the reason for refusing it. A
hook that hangs up withdraws its call.
"""

import hmac
import json
import os
import shlex
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import trio

from acptree.protocol.events import ToolCall
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.transport.lines import Lines
from acptree.supervision.actor import Actor
from acptree.supervision.process.quota import HOOK_MARK

VARIABLE = "ACPTREE_HOOK"
# The hook before an unguarded agent's edits has its own, since that agent may have inherited the hook of a guard.
EDIT_VARIABLE = "ACPTREE_EDIT_HOOK"
# An agent runs a call whose hook has timed out, so the hook must outlast any question.
HOOK_SECONDS = 20 * 86400
SCRIPT = Path(__file__).with_name("hook_command.py").as_posix()
AFTER_A_CALL = ("PostToolUse", "PostToolUseFailure")
UNREADABLE = "This call could not be checked, so it was refused."


@attrs.frozen
class HookCall:
    """A tool call as an agent's hook reports it."""

    id: str
    tool: str
    input: Json
    cwd: str
    parent: str | None = None  # the call of which it is a part
    details: Json = attrs.Factory(dict)  # which only the agent's own levers understand
    has_run: bool = False
    has_failed: bool = False

    def folder_of(self, card: ToolCall) -> str:
        """Return where the call's paths start from. The card of a patch has no input to say where it is applied."""
        return self.cwd if card.input else os.path.join(self.cwd, str(self.input.get("workdir") or ""))


def command_hook(*, guards: bool = True) -> Json:
    """Return the entry for our hook in the settings of Claude Code or Codex. Only the exit status 2 stops a call."""
    variable = VARIABLE if guards else EDIT_VARIABLE
    command = shlex.join([Path(sys.executable).as_posix(), "-I", "-S", SCRIPT, variable, HOOK_MARK])
    on_failure = 2 if guards else 0
    return {"type": "command", "command": f"{command} || exit {on_failure}", "timeout": HOOK_SECONDS}


class EventServer:
    """Serves the events of one process, which finds it by `variable`. What `answer` returns is sent back as JSON."""

    def __init__(self, variable: str, answer: Callable[[Any], Awaitable[object]]) -> None:
        self._variable = variable
        self._answer_to = answer
        self._token = os.urandom(16).hex()

    async def listen(self, actor: Actor) -> dict[str, str]:
        """Listen for as long as the actor's life lasts, and return the variables by which a hook finds us."""
        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        actor.beside(partial(trio.serve_listeners, self._serve, [listener]))
        return {self._variable: f"{listener.socket.getsockname()[1]}:{self._token}"}

    async def _serve(self, stream: trio.SocketStream) -> None:
        lines = Lines(stream, stream)
        event = self._event_in(await lines.receive())
        if event is None:
            return
        async with trio.open_nursery() as answering:

            async def notice_hang_up() -> None:
                await lines.receive()
                answering.cancel_scope.cancel()

            answering.start_soon(notice_hang_up)
            answer = await self._answer_to(event)
            with suppress(trio.BrokenResourceError):
                await lines.send([json.dumps(answer).encode()])
            answering.cancel_scope.cancel()

    def _event_in(self, frames: list[bytes]) -> Any:
        """Return the event that a hook has sent, or None if the sender does not have the token."""
        with suppress(ValueError, IndexError, KeyError, TypeError, RecursionError):
            message = json.loads(frames[0])
            if hmac.compare_digest(message["token"], self._token):
                return message["event"]
        return None


class HookServer(EventServer):
    """Serves the hook of one process. `judge` returns the reason for a refusal, or a note on a call that has run."""

    def __init__(
        self,
        judge: Callable[[HookCall], Awaitable[str | None]],
        instructions: str | None = None,
        variable: str = VARIABLE,
    ) -> None:
        super().__init__(variable, self._answer)
        self.greeted = trio.Event()  # set once the hook has shown that it is installed
        self.guards = variable == VARIABLE
        self._judge = judge
        self._instructions = instructions

    async def _answer(self, event: Any) -> str | None:
        match event:
            case {"hook_event_name": "SessionStart"}:
                self.greeted.set()
                return self._instructions
            case {"tool_use_id": str(call_id), "tool_name": str(tool), "tool_input": given, "cwd": str(cwd)}:
                parent = event.get("parent_tool_use_id")
                arguments = given if isinstance(given, dict) else {"input": given}
                has_run = event.get("hook_event_name") in AFTER_A_CALL
                has_failed = event.get("hook_event_name") == "PostToolUseFailure"
                details = event.get("details") or {}
                call = HookCall(call_id, tool, arguments, cwd, parent and str(parent), details, has_run, has_failed)
                return await self._judge(call)
        return UNREADABLE if self.guards else None
