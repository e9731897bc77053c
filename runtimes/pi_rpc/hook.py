"""The adapter's end of our extension, `hook.mjs`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import attrs
import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.text import title_from
from acptree.runtimes.gate import Call
from acptree.runtimes.interface import same_folder
from acptree.runtimes.pi_rpc.calls import describe
from acptree.runtimes.pi_rpc.client import rows
from acptree.runtimes.pi_rpc.search_tools import search_tools
from acptree.runtimes.pi_rpc.tools import Spilled, Tool

if TYPE_CHECKING:
    from acptree.runtimes.pi_rpc.engine import PiRpcEngine

CHANNEL = "acptree"
COMMAND = f"{CHANNEL}-relay"


class Hook:
    """Lasts as long as one process."""

    def __init__(self, engine: "PiRpcEngine") -> None:
        self.session: Json = {}  # what the extension last said of the session
        self.guards_every_session = False  # even one that has not loaded the extension, as a subagent's may not
        self._engine = engine
        self._fetched: Json = {}  # the settings that the extension has
        self._calls: dict[str, trio.CancelScope] = {}
        self._followed: dict[str, tuple[str, Tool]] = {}  # by key: allowed calls whose end only the extension reports
        self._updating = trio.StrictFIFOLock()

    @property
    def loaded(self) -> bool:
        return COMMAND in self._engine.panel.extension_commands

    def hear(self, message: Json) -> None:
        engine = self._engine
        match message:
            case {"event": "before", "id": str(call)} if tool := self._open_call(call):
                tool.before = message.get("text", False)
            case {"event": "after", "id": str(call)} if tool := self._open_call(call):
                for file in rows(message, "files"):
                    match file:
                        case {"path": str(path), "before": str() | None as old, "after": str() | None as new}:
                            tool.saw(path, old, new, builtin=message.get("builtin") is True)
            case {"event": "result", "key": str(key), "result": dict(result)} if key in self._followed:
                events = self._followed.pop(key)[1].finish(result, failed=False)
                engine.show(event for event in events if not isinstance(event, Spilled))
            case {"event": "cancel", "key": str(key)} if key in self._followed:
                self._end(self._followed.pop(key)[1], ev.ToolStatus.CANCELLED)
            case {"event": "cancel", "key": str(key)}:
                # This can be read in the same batch as its call, before that has begun.
                self._calls.setdefault(key, trio.CancelScope()).cancel()
            case {"event": "gate"}:
                self.guards_every_session = message.get("everywhere") is True
            case _:
                engine.hear(message)

    def _open_call(self, call: str) -> Tool | None:
        return self._engine.translator.tools.get(call) or dict(self._followed.values()).get(call)

    async def answer(self, question: Json) -> Any:
        match question:
            case {"event": "settings"}:
                self._fetched = self.settings()
                return self._fetched
            case {"event": "approve", "key": str(key), "id": str(call), "name": str(name), "input": dict(arguments)}:
                tool, announced = self._engine.translator.called(call, name, arguments)
                builtin = question.get("builtin") is True
                with self._withdrawable(key):
                    if announced:
                        return await self._approve(call, tool, builtin=builtin)
                    _place(tool, question.get("from"))
                    return await self._approve_aside(key, call, tool, builtin=builtin)
            case {"event": "call", "key": str(key), "id": str(call), "name": str(name), "input": dict(arguments)}:
                with self._withdrawable(key):
                    return await self._engine.servers.call(call, name, arguments)
        return None

    @contextmanager
    def _withdrawable(self, key: str) -> Iterator[None]:
        try:
            with self._calls.setdefault(key, trio.CancelScope()):
                yield
        finally:
            self._calls.pop(key, None)

    async def _approve(self, call: str, tool: Tool, *, builtin: bool) -> Json:
        engine = self._engine
        # An extension may have rewritten the call since it was announced.
        engine.host.emit(attrs.evolve(tool.describe(ev.ToolStatus.PENDING), terminal=None))
        reason = await engine.gate.judge(self._call(tool, builtin=builtin))
        if not reason and call in engine.translator.tools:
            engine.host.emit(ev.ToolCall(tool.id, ev.ToolStatus.RUNNING))
        return {"allowed": reason is None, "reason": reason}

    async def _approve_aside(self, key: str, call: str, tool: Tool, *, builtin: bool) -> Json:
        """A call that is not in the RPC stream, such as a stage's. It is shown only if it asks or is refused."""
        engine, shown = self._engine, False

        def show() -> None:
            nonlocal shown
            if not shown:
                shown = True
                engine.host.emit(attrs.evolve(tool.describe(ev.ToolStatus.PENDING), background=True))

        try:
            reason = await engine.gate.judge(self._call(tool, builtin=builtin), show)
        except trio.Cancelled:
            if shown and not engine.tasks.cancel_scope.cancel_called:
                self._end(tool, ev.ToolStatus.CANCELLED)
            raise
        if reason:
            show()
            self._end(tool, ev.ToolStatus.FAILED, *filter(None, (tool.origin, reason)))
        elif shown:
            self._followed[key] = call, tool
            engine.host.emit(ev.ToolCall(tool.id, ev.ToolStatus.RUNNING))
        return {"allowed": reason is None, "reason": reason, "follow": key in self._followed}

    def _end(self, tool: Tool, status: ev.ToolStatus, *content: str) -> None:
        if tool.describe(status).terminal:
            self._engine.host.emit(ev.TerminalExit(tool.id, None))
        self._engine.host.emit(ev.ToolCall(tool.id, status, content=content or None))

    @cached_property
    def _search_tools(self) -> list[str]:
        return search_tools(self._engine.settings, self._engine.workspace.cwd)

    def settings(self) -> Json:
        """Only what is set, so that a thread with nothing to tell the extension never has to."""
        engine = self._engine
        listed = "".join(f"\n- {folder}" for folder in engine.workspace.extra_directories)
        folders = listed and f"Besides the working directory, the user's workspace has these folders:{listed}"
        settings = {
            "activate": engine.gate.guarded and self._search_tools,
            "blocked": engine.blocked_tools,
            "gate": engine.gate.guarded,
            "tools": engine.servers.tools,
            "instructions": f"{folders}\n\n{engine.servers.instructions}".strip(),
        }
        return {name: value for name, value in settings.items() if value}

    async def update(self) -> None:
        """Have the extension fetch the settings if they have changed. Raises if that leaves a needed gate open."""
        gate = self._engine.gate
        async with self._updating:
            # Where it is not loaded, its command would go to the model as text.
            if self.loaded and self._fetched != self.settings():
                await self._engine.link.request("prompt", message=f"/{COMMAND}")
            if gate.guarded and not (self.loaded and self._fetched.get("gate")):
                raise self.missing()

    def missing(self) -> Failure:
        title = self._engine.title
        return Failure(
            "gateMissing",
            f"{title} has not loaded acptree's extension, so `{self._engine.gate.mode.value}` mode cannot be enforced. "
            f"Update {title} or reinstall acptree, and open the thread again.",
        )

    def _call(self, tool: Tool, *, builtin: bool) -> Call:
        workspace, config = self._engine.workspace, self._engine.settings
        return describe(tool, workspace, config, builtin=builtin, guards_subagents=self.guards_every_session)


def _place(tool: Tool, session: object) -> None:
    """Take in which other session makes a call. It may work in another folder, such as a worktree."""
    match session:
        case {"cwd": str(cwd), **rest}:
            stage = rest.get("stage")
            who = f"The workflow stage `{title_from(stage)}`" if isinstance(stage, str) else "A subagent"
            where = "" if same_folder(cwd, tool.cwd) else f", in `{cwd}`"
            tool.cwd, tool.origin = cwd if where else tool.cwd, f"{who} makes this call{where}."
