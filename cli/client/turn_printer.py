"""One turn of an agent, shown in a terminal or printed for a script."""

import sys
from base64 import b64decode
from contextlib import suppress
from typing import Any

import trio

from acptree.actors.delegation.progress import Activity, details
from acptree.cli.client.output import Output
from acptree.cli.client.run_options import Result
from acptree.protocol import events as ev
from acptree.protocol.acp import parse, render
from acptree.protocol.conversation import OUTPUT_KEPT
from acptree.protocol.jsonrpc.framing import Json, encode, whole_characters
from acptree.protocol.text import printable

LINES_SHOWN = 10


class TextConsole:
    lists_files = False

    def __init__(self) -> None:
        self.output = Output()
        self._parser = parse.Parser()
        self._activity = Activity()
        self._message: object = None
        self._line_open = False
        self._edited: set[str] = set()
        self.explains_failures = False  # whether a failed command's status and last output are shown
        self._outputs: dict[str, str] = {}  # the end of each open command's

    def until_reader_leaves(self) -> trio.CancelScope:
        """A scope that is cancelled when whoever reads our output, such as `head`, has had enough."""
        scope = trio.CancelScope()
        token = trio.lowlevel.current_trio_token()

        def cancel() -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(scope.cancel)

        self.output.on_broken = cancel
        return scope

    def write(self, data: bytes) -> None:
        self.output.write(data)

    def remark(self, text: object) -> None:
        self.end_line()
        self.output.write_error(f"{printable(text)}\n")

    def warn(self, text: object) -> None:
        self.remark(f"acptree run: {text}")

    def end_line(self) -> None:
        if self._line_open:
            self.write(b"\n")
            self._line_open = False

    def opened(self, session_id: str) -> None:
        """Show the thread's id at the start. In text it is shown last instead, where it is easy to find."""

    def update(self, update: Json) -> None:
        for event in self._parser.parse(update).meaning:
            self._note(event)
            self._show(event)
            if self.explains_failures:
                self._explain(event)

    def _explain(self, event: ev.Event) -> None:
        match event:
            case ev.TerminalOutput(call_id, text):
                self._outputs[call_id] = (self._outputs.get(call_id, "") + text)[-OUTPUT_KEPT:]
            case ev.TerminalExit(call_id, code):
                lines = self._outputs.pop(call_id, "").strip("\n").split("\n")[-LINES_SHOWN:]
                if code:
                    self.remark("\n  ".join([f"! exit status {code}", *filter(None, lines)]))
            case ev.ToolCall(status=ev.ToolStatus.FAILED):  # Another agent has both in its card.
                lines = "\n".join(details(event)).strip("\n").split("\n")[-LINES_SHOWN:]
                for line in filter(None, lines):
                    self.remark(f"  {line}")

    def _note(self, event: ev.Event) -> None:
        if isinstance(event, ev.ToolCall):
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
        match card.input:
            case {ev.PATCH: str(encoded)}:
                patch = b64decode(encoded)
                self.end_line()
                self.write(
                    printable(patch.decode(errors="backslashreplace")).encode() if sys.stdout.isatty() else patch
                )

    def _show_activity(self, line: str) -> None:
        self.remark(line)

    def _say(self, message: str, text: str) -> None:
        if message != self._message:
            self.end_line()
        self._message = message
        self._line_open = not text.endswith("\n")
        self.write((printable(text) if sys.stdout.isatty() else whole_characters(text)).encode())

    def decided(self, call: ev.ToolCall, shown: Json, chosen: str | None, *, asked: bool, why: str | None) -> None:
        """Show an answer. `shown` is the call as ACP spells it, and `why` the reason for a refusal by no person."""
        if why:
            self.remark(f"! refused, since {why}: {call.title or 'a tool call'}")

    def whole(self, call: ev.ToolCall) -> ev.ToolCall:
        return self._activity.whole(call)

    def ended(self, result: Result) -> None:
        self.end_line()
        if result.stop_reason == "detached":
            self.write(f"{result.thread_id}\n".encode())
        elif result.error or result.stop_reason != "end_turn":
            self.warn(result.error or f"the turn ended with {result.stop_reason}.")
        if result.worktree:
            self.remark("worktree: {path}\nbranch: {branch}".format(**result.worktree))
        if result.thread_id and result.stop_reason != "detached":
            self._show_activity(f"session: {result.thread_id}")


class QuietConsole(TextConsole):
    """A console that prints only the agent's last message, and what went wrong."""

    def __init__(self) -> None:
        super().__init__()
        self._last: list[str] = []

    def _show_activity(self, line: str) -> None:
        """Leave the activity out."""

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
            self._message = message
            self._last = [text]

    def ended(self, result: Result) -> None:
        answer = "".join(self._last).strip("\n")
        if answer:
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
