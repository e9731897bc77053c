"""The tool calls that our extension reports: those that wait for the gate, and those for the editor's MCP servers."""

from collections.abc import Callable

import attrs
import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.text import fenced, title_from
from acptree.runtimes.interface.workspace import same_folder
from acptree.runtimes.pi_rpc import file_calls, messages
from acptree.runtimes.pi_rpc.hook_services import HookServices
from acptree.runtimes.pi_rpc.messages import Approve, OtherSession, Verdict
from acptree.runtimes.pi_rpc.subagents import Subagents
from acptree.runtimes.pi_rpc.tools import Spilled, Tool
from acptree.runtimes.pi_rpc.translate import Translator, readable


class HookCalls:
    """The tool calls that our extension reports from one process."""

    def __init__(self, translator: Translator, services: HookServices) -> None:
        self._emit: Callable[[ev.Event], None] = services.session.send
        self.subagents = Subagents(self._emit, translator)
        self._translator = translator
        self._services = services
        self._waiting: dict[str, trio.CancelScope] = {}
        self._followed: dict[str, tuple[str, Tool]] = {}  # by key: allowed calls whose end only the extension reports

    def hear(self, report: messages.Report) -> None:
        match report:
            case messages.ToolStarted(call, name) if name in file_calls.ORDERED:
                self._services.session.files.started(call, file_calls.ORDERED[name])
            case messages.ToolReturned(call):
                self._services.session.files.returned(call)
            case messages.TextBefore():
                tool = self._open_call(report.id)
                if tool:
                    tool.before = report.text
            case messages.TextsAfter():
                tool = self._open_call(report.id)
                if tool:
                    for file in report.files:
                        tool.saw(file.path, file.before, file.after, builtin=report.builtin)
            case messages.CallEnded(key, result) if key in self._followed:
                _, tool = self._followed.pop(key)
                for event in readable(tool.finish, result):
                    if not isinstance(event, Spilled):
                        self._emit(event)
            case messages.CallAborted(key) if key in self._followed:
                _, tool = self._followed.pop(key)
                self._end(tool, ev.ToolStatus.CANCELLED)
            case messages.CallAborted(key):
                # This can be read in the same batch as its call, before that has begun.
                self._waiting.setdefault(key, trio.CancelScope()).cancel()

    def _open_call(self, call: str) -> Tool | None:
        found = self.subagents.caller_of(call)
        if found:
            return found[0].translator.tools[found[1]]
        return self._translator.tools.get(call) or dict(self._followed.values()).get(call)

    async def answer(self, question: messages.AboutCall) -> messages.Answer:
        """Answer a question about a call. The result is None if the extension withdraws the question."""
        try:
            with self._waiting.setdefault(question.key, trio.CancelScope()):
                match question:
                    case Approve():
                        return await self._approve(question)
                    case messages.Confined():
                        sandbox = self._services.gate.sandbox
                        return await sandbox.after(has_run=question.has_run) if sandbox else None
                    case messages.Delegate():
                        tool = self._open_call(question.id)
                        return await self._services.delegate(question, tool.id if tool else None)
                    case messages.CallServer():
                        return await self._call(question)
                assert isinstance(question, messages.FileQuestion)
                files = self._services.session.files
                return await file_calls.answer(files, self._translator, self._open_call, question)
        finally:
            self._waiting.pop(question.key, None)
        return None

    async def _call(self, call: messages.CallServer) -> Json:
        def progress(text: str) -> None:
            tool = self._translator.tools.get(call.id)
            if tool:
                self._emit(ev.ToolCall(tool.id, content=(fenced(text),)))

        return await self._services.mcp_tools.call(call.name, call.input, progress)

    async def _approve(self, call: Approve) -> Verdict:
        child, call_id = self.subagents.caller_of(call.id) or (None, call.id)
        translator = child.translator if child else self._translator
        emit = child.emit if child else self._emit
        tool, announced = translator.called(call_id, call.name, call.input)
        tool.shell = call.shell
        tool.typed = call.typed
        if not announced:
            return await self._approve_aside(call, tool)
        if child:
            tool.subagent = child.subagent
            _place(tool, call.session)
        # An extension may have rewritten the call since it was announced.
        emit(attrs.evolve(tool.describe(ev.ToolStatus.PENDING), terminal=None))
        reason = await self._services.judge(tool, call.builtin, lambda: None)
        if not reason and call_id in translator.tools:
            emit(ev.ToolCall(tool.id, ev.ToolStatus.RUNNING))
        return Verdict(reason is None, reason, confine=self._services.confinement(tool))

    async def _approve_aside(self, call: Approve, tool: Tool) -> Verdict:
        """Judge a call that is not in the RPC stream, such as a stage's. It is shown only if it asks or is refused."""
        shown = False

        def show() -> None:
            nonlocal shown
            if not shown:
                shown = True
                self._emit(attrs.evolve(tool.describe(ev.ToolStatus.PENDING), background=True))

        _place(tool, call.session)
        try:
            reason = await self._services.judge(tool, call.builtin, show)
        except trio.Cancelled:
            if shown:
                self._end(tool, ev.ToolStatus.CANCELLED)
            raise
        if reason:
            show()
            self._end(tool, ev.ToolStatus.FAILED, *filter(None, (tool.origin, reason)))
        elif shown:
            self._followed[call.key] = call.id, tool
            self._emit(ev.ToolCall(tool.id, ev.ToolStatus.RUNNING))
        follow = call.key in self._followed
        return Verdict(reason is None, reason, follow, self._services.confinement(tool))

    def _end(self, tool: Tool, status: ev.ToolStatus, *content: str) -> None:
        if tool.describe(status).terminal:
            self._emit(ev.TerminalExit(tool.id, None))
        self._emit(ev.ToolCall(tool.id, status, content=content or None))


def _place(tool: Tool, session: OtherSession | None) -> None:
    """Take in which other session makes a call. It may work in another folder, such as a worktree."""
    if session is None:
        return
    who = "A subagent" if session.stage is None else f"The workflow stage `{title_from(session.stage)}`"
    if same_folder(session.cwd, tool.cwd):
        tool.origin = f"{who} makes this call."
    else:
        tool.cwd = session.cwd
        tool.origin = f"{who} makes this call, in `{session.cwd}`."
