"""One turn of an agent, shown in a terminal or printed for a script."""

import os
import select
import sys
from typing import Any

import trio

from acptree.actors.delegation.progress import Activity, details
from acptree.cli.client.order import Result
from acptree.protocol import events as ev
from acptree.protocol.acp import parse, render
from acptree.protocol.diffs import named_patch
from acptree.protocol.jsonrpc.framing import Json, encode, whole_characters
from acptree.protocol.questions import Permission, Verdict
from acptree.protocol.text import printable


class TextConsole:
    lists_files = False

    def __init__(self) -> None:
        self.reader_left = trio.CancelScope()
        self._parser, self._activity = parse.Parser(), Activity()
        self._message: object = None
        self._line_open = False
        self.cost: float | None = None  # the thread's, as it was last reported
        self._edited: set[str] = set()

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

    def warn(self, text: object) -> None:
        self.remark(f"acptree run: {text}")

    def _end_line(self) -> None:
        if self._line_open:
            self.write(b"\n")
            self._line_open = False

    def opened(self, session_id: str) -> None:
        """The id is shown last, where it is easy to find."""

    def update(self, update: Json) -> None:
        for event in self._parser.parse(update).meaning:
            self._note(event)
            self._show(event)

    def _note(self, event: ev.Event) -> None:
        if isinstance(event, ev.Usage):
            self.cost = event.cost
        elif isinstance(event, ev.ToolCall):
            call = self._activity.whole(event)
            if call.status is ev.ToolStatus.COMPLETED and not call.id.startswith(ev.DIFF_CARD):
                self._edited.update(each.path for each in call.content or () if isinstance(each, ev.Diff))

    def _show(self, event: ev.Event) -> None:
        if isinstance(event, ev.ToolCall) and event.id.startswith(ev.DIFF_CARD):
            self._show_diff(event)
            return
        for line in self._activity.lines(event):
            self._show_activity(line)
        if isinstance(event, ev.Chunk) and event.role is ev.Role.AGENT and event.text:
            self._say(event.id, event.text)

    def _show_diff(self, card: ev.ToolCall) -> None:
        title = card.title or ""
        for diff in card.content or ():
            if isinstance(diff, ev.Diff):
                TextConsole._say(
                    self, card.id, named_patch(diff, title.removesuffix(ev.DELETED), deleted=title.endswith(ev.DELETED))
                )

    def _show_activity(self, line: str) -> None:
        self.remark(line)

    def _say(self, message: str, text: str) -> None:
        if message != self._message:
            self._end_line()
        self._message, self._line_open = message, not text.endswith("\n")
        self.write((printable(text) if sys.stdout.isatty() else whole_characters(text)).encode())

    def decided(self, call: ev.ToolCall, shown: Json, chosen: str | None, *, asked: bool, why: str | None) -> None:
        """`shown` is the call as ACP spells it, and `why` the reason for a refusal that no person made."""
        if why:
            self.remark(f"! refused, since {why}: {call.title or 'a tool call'}")

    def whole(self, call: ev.ToolCall) -> ev.ToolCall:
        return self._activity.whole(call)

    def ended(self, result: Result) -> None:
        self._end_line()
        if result.stop_reason == "detached":
            self.write(f"{result.thread_id}\n".encode())
        elif result.error or result.stop_reason != "end_turn":
            self.warn(result.error or f"the turn ended with {result.stop_reason}.")
        if result.worktree:
            self.remark("worktree: {path}\nbranch: {branch}".format(**result.worktree))
        if result.thread_id and result.stop_reason != "detached":
            self._show_activity(f"session: {result.thread_id}")


class QuietConsole(TextConsole):
    """Only the agent's last message, and what went wrong."""

    def __init__(self) -> None:
        super().__init__()
        self._last: list[str] = []

    def _show_activity(self, line: str) -> None:
        """Nothing."""

    def _show(self, event: ev.Event) -> None:
        super()._show(event)
        if isinstance(event, ev.Notice) and event.severity is not ev.Severity.INFO:
            self.warn(event.text)
        elif isinstance(event, ev.ToolCall):
            self._message = None  # Some agents give their messages no ids.

    def _say(self, message: str, text: str) -> None:
        if message == self._message:
            self._last.append(text)
        elif text.strip():
            self._message, self._last = message, [text]

    def ended(self, result: Result) -> None:
        if answer := "".join(self._last).strip("\n"):
            super()._say("", answer)
        super().ended(result)


class JsonConsole(TextConsole):
    lists_files = True

    def _print(self, kind: str, **fields: Any) -> None:
        self.write(encode({"type": kind, **fields}) + b"\n")

    def opened(self, session_id: str) -> None:
        self._print("session", sessionId=session_id)

    def update(self, update: Json) -> None:
        super().update(update)
        self._print("update", update=update)

    def _show(self, event: ev.Event) -> None:
        self._activity.lines(event)

    def decided(self, call: ev.ToolCall, shown: Json, chosen: str | None, *, asked: bool, why: str | None) -> None:
        self._print("permission", toolCall=shown, optionId=chosen, asked=asked)

    def ended(self, result: Result) -> None:
        ending = {"error": result.error.to_json()} if result.error else {"stopReason": result.stop_reason}
        facts = {"cost": result.cost, "tokens": result.tokens, "files": sorted({*result.files, *self._edited})}
        place = render.present(worktree=result.worktree)
        self._print("error" if result.error else "end", sessionId=result.thread_id, **ending, **facts, **place)


class Approver:
    """Answers by `--approve`, or else asks on the terminal itself, which works also when input is piped."""

    def __init__(self, console: TextConsole, approve: str | None) -> None:
        self.refused = False  # whether anything was, without a person
        self._console, self._approve = console, approve
        self._one_at_a_time = trio.Lock()

    async def decide(self, question: Permission, shown: Json) -> str | None:
        call = self._console.whole(question.tool)
        once, always, refusals = (
            [option.id for option in question.options if option.kind is kind]
            for kind in (Verdict.ALLOW_ONCE, Verdict.ALLOW_ALWAYS, Verdict.REJECT_ONCE)
        )
        chosen, typed, why = next(iter(refusals), None), None, None
        reads = self._approve == "reads" and call.kind in (ev.ToolKind.READ, ev.ToolKind.SEARCH)
        # Several ways to say yes are a question, and leave to act is no answer to one.
        if (self._approve == "all" or reads) and len(once or always) == 1:
            [chosen] = once or always
        elif self._approve == "none":
            why = "--approve is none"
        else:
            async with self._one_at_a_time:
                typed = await self._ask(Permission(call, question.options)) if sys.stderr.isatty() else None
            why = "there is no terminal to ask on" if typed is None else None
        if typed and typed.isdecimal() and 1 <= int(typed) <= len(question.options):
            chosen = question.options[int(typed) - 1].id
        elif typed in ("y", "yes") and once:
            chosen = once[0]
        self.refused |= why is not None
        self._console.decided(call, shown, chosen, asked=typed is not None, why=why)
        return chosen

    async def _ask(self, question: Permission) -> str | None:
        try:
            terminal = await trio.open_file("CONIN$" if sys.platform == "win32" else "/dev/tty", "rb", buffering=0)
        except OSError:
            return None
        self._console.remark(f"? {question.tool.title or 'a tool call'}")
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
