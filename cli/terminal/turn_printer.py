"""One turn of an agent, shown in a terminal or printed for a script."""

import os
import select
import sys
from typing import Any

import trio

from acptree.actors.agent import Agent
from acptree.actors.root import root_actor, until_signal
from acptree.protocol.acp.client import permission_details, permission_outcome
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.protocol.jsonrpc.framing import Json, encode, whole_characters
from acptree.protocol.text import printable
from acptree.supervision.process.spawn import Spawned


class TextConsole:
    def __init__(self) -> None:
        self.reader_left = trio.CancelScope()
        self._titles: dict[str, str] = {}
        self._shown: set[str] = set()
        self._message: object = None
        self._line_open = False

    def write(self, data: bytes) -> None:
        try:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python fails again as it exits
            self.reader_left.cancel()

    def remark(self, text: object) -> None:
        self._end_line()
        print(printable(text), file=sys.stderr, flush=True)

    def _end_line(self) -> None:
        if self._line_open:
            self.write(b"\n")
            self._line_open = False

    def opened(self, session_id: str) -> None:
        """The id is shown last, where it is easy to find."""

    def update(self, update: Json) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)} | {"uri": str(text)}} if text:
                if update.get("messageId") != self._message:
                    self._end_line()
                self._message, self._line_open = update.get("messageId"), not text.endswith("\n")
                self.write((printable(text) if sys.stdout.isatty() else whole_characters(text)).encode())
            case {"sessionUpdate": "tool_call" | "tool_call_update", "toolCallId": str(call)}:
                title = self._titles[call] = update.get("title") or self._titles.get(call, "tool call")
                if update.get("status") in ("in_progress", "completed", "failed") and call not in self._shown:
                    self._shown.add(call)
                    self.remark(f"> {title}")
                if update.get("status") == "failed":
                    self.remark(f"! failed: {title}")
            case {"sessionUpdate": "notice", "title": str(title)}:
                self.remark(f"! {title} {update.get('description') or ''}".rstrip())

    def decided(self, request: Json, chosen: Json | None, *, asked: bool) -> None:
        if not asked:
            self.remark(f"! refused, since there is no terminal to ask on: {self.subject(request)}")

    def subject(self, request: Json) -> str:
        call = request["toolCall"]
        return str(call.get("title") or self._titles.get(call.get("toolCallId"), "a tool call"))

    def ended(self, session_id: str | None, outcome: str | RpcError) -> None:
        self._end_line()
        if outcome != "end_turn":
            self.remark(
                f"acptree run: {outcome if isinstance(outcome, RpcError) else f'the turn ended with {outcome}.'}"
            )
        if session_id:
            self.remark(f"session: {session_id}")


class JsonConsole(TextConsole):
    def _print(self, kind: str, **fields: Any) -> None:
        self.write(encode({"type": kind, **fields}) + b"\n")

    def opened(self, session_id: str) -> None:
        self._print("session", sessionId=session_id)

    def update(self, update: Json) -> None:
        self._print("update", update=update)

    def decided(self, request: Json, chosen: Json | None, *, asked: bool) -> None:
        self._print("permission", toolCall=request["toolCall"], optionId=chosen and chosen["optionId"], asked=asked)

    def ended(self, session_id: str | None, outcome: str | RpcError) -> None:
        if isinstance(outcome, RpcError):
            self._print("error", sessionId=session_id, error=outcome.to_json())
        else:
            self._print("end", sessionId=session_id, stopReason=outcome)


class Approver:
    """Asks on the terminal itself, which works also when the prompt came through standard input."""

    def __init__(self, console: TextConsole) -> None:
        self._console = console
        self._one_at_a_time = trio.Lock()

    async def __call__(self, request: Json) -> Json:
        options: list[Json] = request["options"]
        chosen = next((option for option in options if option["kind"] == "reject_once"), None)
        async with self._one_at_a_time:
            typed = await self._ask(request) if sys.stderr.isatty() else None
        if typed and typed.isdecimal() and 1 <= int(typed) <= len(options):
            chosen = options[int(typed) - 1]
        elif typed in ("y", "yes"):
            chosen = next((option for option in options if option["kind"] == "allow_once"), chosen)
        self._console.decided(request, chosen, asked=typed is not None)
        return permission_outcome(chosen)

    async def _ask(self, request: Json) -> str | None:
        try:
            terminal = await trio.open_file("CONIN$" if sys.platform == "win32" else "/dev/tty", "rb", buffering=0)
        except OSError:
            return None
        self._console.remark(f"? {self._console.subject(request)}")
        for detail in permission_details(request["toolCall"]):
            self._console.remark(detail)
        for number, option in enumerate(request["options"], 1):
            self._console.remark(f"  {number}. {option['name']}")
        print("Choose a number (Enter refuses): ", end="", file=sys.stderr, flush=True)
        with terminal.wrapped:
            # macOS's kqueue refuses a terminal. In short waits, so that a withdrawn question takes no later answer.
            while sys.platform != "win32" and not await trio.to_thread.run_sync(_has_input, terminal.fileno()):
                pass
            line = await trio.to_thread.run_sync(terminal.wrapped.read, 1024, abandon_on_cancel=True)
        return line.decode(errors="replace").strip().lower()


def _has_input(terminal: int) -> bool:
    return bool(select.select([terminal], [], [], 0.1)[0])


async def converse(name: str, program: Spawned, stored: str | None, prompt: str, console: TextConsole) -> int:
    session_id: str | None = None
    outcome: str | RpcError = "cancelled"

    def on_update(updated: str, update: Json) -> None:
        if updated == session_id:
            console.update(update)

    async def work() -> None:
        nonlocal session_id, outcome
        async with root_actor("run") as root:
            agent = Agent(root, name, program, on_update, {"session/request_permission": Approver(console)})
            try:
                with console.reader_left:
                    session_id = await agent.open(program.launch.cwd, stored)
                    console.opened(session_id)
                    outcome = await agent.turn(session_id, prompt)
            except RpcError as error:
                outcome = error
            finally:
                console.ended(session_id, outcome)

    number = await until_signal(work)
    return 128 + number if number else int(outcome != "end_turn")
