"""One turn of an agent, shown in a terminal or printed for a script."""

import os
import select
import sys
from typing import Any

import trio

from acptree.actors.delegation.progress import Activity, details
from acptree.actors.root import root_actor, until_signal
from acptree.protocol import events as ev
from acptree.protocol.acp import parse, render
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.protocol.jsonrpc.framing import Json, encode, whole_characters
from acptree.protocol.questions import Permission, Verdict
from acptree.protocol.text import printable
from acptree.runtimes.acp.process import AgentProcess, Services
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Spawned


class TextConsole:
    def __init__(self) -> None:
        self.reader_left = trio.CancelScope()
        self._parser, self._activity = parse.Parser(), Activity()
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
        for event in self._parser.parse(update).meaning:
            for line in self._activity.lines(event):
                self.remark(line)
            if isinstance(event, ev.Chunk) and event.role is ev.Role.AGENT and (text := event.text):
                if event.id != self._message:
                    self._end_line()
                self._message, self._line_open = event.id, not text.endswith("\n")
                self.write((printable(text) if sys.stdout.isatty() else whole_characters(text)).encode())

    def decided(self, request: Json, chosen: str | None, *, asked: bool) -> None:
        if not asked:
            self.remark(f"! refused, since there is no terminal to ask on: {self.subject(parse.permission(request))}")

    def subject(self, question: Permission) -> str:
        return self._activity.whole(question.tool).title or "a tool call"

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

    def decided(self, request: Json, chosen: str | None, *, asked: bool) -> None:
        self._print("permission", toolCall=request["toolCall"], optionId=chosen, asked=asked)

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
        question = parse.permission(request)
        by_kind = {option.kind: option.id for option in reversed(question.options)}
        chosen = by_kind.get(Verdict.REJECT_ONCE)
        async with self._one_at_a_time:
            typed = await self._ask(question) if sys.stderr.isatty() else None
        if typed and typed.isdecimal() and 1 <= int(typed) <= len(question.options):
            chosen = question.options[int(typed) - 1].id
        elif typed in ("y", "yes"):
            chosen = by_kind.get(Verdict.ALLOW_ONCE, chosen)
        self._console.decided(request, chosen, asked=typed is not None)
        return render.permission_outcome(chosen)

    async def _ask(self, question: Permission) -> str | None:
        try:
            terminal = await trio.open_file("CONIN$" if sys.platform == "win32" else "/dev/tty", "rb", buffering=0)
        except OSError:
            return None
        self._console.remark(f"? {self._console.subject(question)}")
        for detail in details(question.tool):
            self._console.remark(detail)
        for number, option in enumerate(question.options, 1):
            self._console.remark(f"  {number}. {option.name}")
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

    def on_update(method: str, params: Any) -> None:
        match method, params:
            case "session/update", {"sessionId": str(updated), "update": dict(update)} if updated == session_id:
                console.update(update)

    async def work() -> None:
        nonlocal session_id, outcome
        async with root_actor("run") as root:
            client = Services({"session/request_permission": Approver(console)}, on_update)
            agent = AgentProcess(root, name, ChildProcess(root, name, program, kind="agent"), client)
            try:
                with console.reader_left:
                    await agent.initialize({"session": {"notices": {}}})
                    session_id, _ = await agent.open(program.launch.cwd, stored)
                    console.opened(session_id)
                    outcome = await agent.turn(session_id, prompt)
            except RpcError as error:
                outcome = error
            finally:
                console.ended(session_id, outcome)

    number = await until_signal(work)
    return 128 + number if number else int(outcome != "end_turn")
