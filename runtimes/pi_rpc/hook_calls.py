"""The tool calls that our extension reports: those that wait for the gate, and those for the editor's MCP servers."""

from collections.abc import Awaitable, Callable

import attrs
import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.structure import lenient
from acptree.protocol.text import fenced, title_from
from acptree.runtimes.interface.files import Files
from acptree.runtimes.interface.workspace import same_folder
from acptree.runtimes.pi_rpc import file_calls
from acptree.runtimes.pi_rpc.mcp_tools import McpTools
from acptree.runtimes.pi_rpc.records import HookCall
from acptree.runtimes.pi_rpc.subagents import Subagents
from acptree.runtimes.pi_rpc.tools import Spilled, Tool
from acptree.runtimes.pi_rpc.translate import Translator

UNROUTED = (
    "acptree cannot reach the file tools of this engine, so they work on the disk.\n"
    "The model does not see unsaved text, and the editor does not offer its edits for review."
)

# Takes a tool, whether it is pi's own, and what to do before the user is asked. Returns the reason for a refusal.
Judge = Callable[[Tool, bool, Callable[[], None]], Awaitable[str | None]]

# Takes a call of a delegation tool, and the id of its card.
Delegate = Callable[[HookCall, str | None], Awaitable[Json]]


class HookCalls:
    """The tool calls that our extension reports from one process."""

    def __init__(
        self, emit: Callable[[ev.Event], None], translator: Translator, judge: Judge, mcp: McpTools, delegate: Delegate
    ) -> None:
        self.subagents = Subagents(emit, translator)
        self._hand_over = delegate
        self._said_unrouted = False
        self._emit = emit
        self._translator = translator
        self._judge = judge
        self._mcp_tools = mcp
        self._waiting: dict[str, trio.CancelScope] = {}
        self._followed: dict[str, tuple[str, Tool]] = {}  # by key: allowed calls whose end only the extension reports

    def hear(self, message: Json) -> None:
        match message:
            case {"event": "before", "id": str(call)} if tool := self._open_call(call):
                tool.before = message.get("text", False)
            case {"event": "after", "id": str(call), "builtin": builtin} if tool := self._open_call(call):
                for file in message["files"]:
                    match file:
                        case {"path": str(path), "before": str() | None as old, "after": str() | None as new}:
                            tool.saw(path, old, new, builtin=builtin is True)
            case {"event": "unrouted"} if not self._said_unrouted:
                self._said_unrouted = True
                self._emit(ev.warning(UNROUTED))
            case {"event": "result", "key": str(key), "result": dict(result)} if key in self._followed:
                for event in self._followed.pop(key)[1].finish(result):
                    if not isinstance(event, Spilled):
                        self._emit(event)
            case {"event": "cancel", "key": str(key)} if key in self._followed:
                self._end(self._followed.pop(key)[1], ev.ToolStatus.CANCELLED)
            case {"event": "cancel", "key": str(key)}:
                # This can be read in the same batch as its call, before that has begun.
                self._waiting.setdefault(key, trio.CancelScope()).cancel()

    def _open_call(self, call: str) -> Tool | None:
        found = self.subagents.caller_of(call)
        if found:
            return found[0].translator.tools[found[1]]
        return self._translator.tools.get(call) or dict(self._followed.values()).get(call)

    async def answer(self, question: Json, files: Callable[[], Files]) -> Json | None:
        """Answer a question about a call. The result is None if the extension withdraws the question."""
        try:
            with self._waiting.setdefault(question["key"], trio.CancelScope()):
                if question["event"] in file_calls.EVENTS:
                    return await file_calls.answer(files(), self._translator, self._open_call, question)
                respond = {"approve": self._approve, "call": self._call, "delegate": self._delegate}[question["event"]]
                return await respond(lenient(HookCall, question))
        finally:
            self._waiting.pop(question["key"], None)
        return None

    async def _call(self, call: HookCall) -> Json:
        def progress(text: str) -> None:
            tool = self._translator.tools.get(call.id)
            if tool:
                self._emit(ev.ToolCall(tool.id, content=(fenced(text),)))

        return await self._mcp_tools.call(call.name, call.input, progress)

    async def _delegate(self, call: HookCall) -> Json:
        tool = self._open_call(call.id)
        return await self._hand_over(call, tool.id if tool else None)

    async def _approve(self, call: HookCall) -> Json:
        child, call_id = self.subagents.caller_of(call.id) or (None, call.id)
        translator, emit = (child.translator, child.emit) if child else (self._translator, self._emit)
        tool, announced = translator.called(call_id, call.name, call.input)
        if not announced:
            return await self._approve_aside(call, tool)
        if child:
            tool.subagent = child.subagent
            _place(tool, call.session)
        # An extension may have rewritten the call since it was announced.
        emit(attrs.evolve(tool.describe(ev.ToolStatus.PENDING), terminal=None))
        reason = await self._judge(tool, call.builtin, lambda: None)
        if not reason and call_id in translator.tools:
            emit(ev.ToolCall(tool.id, ev.ToolStatus.RUNNING))
        return {"allowed": reason is None, "reason": reason}

    async def _approve_aside(self, call: HookCall, tool: Tool) -> Json:
        """Judge a call that is not in the RPC stream, such as a stage's. It is shown only if it asks or is refused."""
        shown = False

        def show() -> None:
            nonlocal shown
            if not shown:
                shown = True
                self._emit(attrs.evolve(tool.describe(ev.ToolStatus.PENDING), background=True))

        _place(tool, call.session)
        try:
            reason = await self._judge(tool, call.builtin, show)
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
        return {"allowed": reason is None, "reason": reason, "follow": call.key in self._followed}

    def _end(self, tool: Tool, status: ev.ToolStatus, *content: str) -> None:
        if tool.describe(status).terminal:
            self._emit(ev.TerminalExit(tool.id, None))
        self._emit(ev.ToolCall(tool.id, status, content=content or None))


def _place(tool: Tool, session: object) -> None:
    """Take in which other session makes a call. It may work in another folder, such as a worktree."""
    match session:
        case {"cwd": str(cwd), "stage": str(stage)}:
            who = f"The workflow stage `{title_from(stage)}`"
        case {"cwd": str(cwd)}:
            who = "A subagent"
        case _:
            return
    where = "" if same_folder(cwd, tool.cwd) else f", in `{cwd}`"
    tool.cwd = cwd if where else tool.cwd
    tool.origin = f"{who} makes this call{where}."
