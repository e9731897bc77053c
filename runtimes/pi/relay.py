"""The adapter's end of our extension, `relay.mjs`."""

from typing import TYPE_CHECKING, Any

import trio

from acptree.protocol import events as ev
from acptree.protocol.framing import Json

if TYPE_CHECKING:
    from acptree.runtimes.pi.dialect import Dialect

CHANNEL = "acptree"
COMMAND = f"{CHANNEL}-relay"


class Relay:
    """Lasts as long as one process."""

    def __init__(self, engine: "Dialect") -> None:
        self.session: Json = {}  # what the extension last said of the session
        self._engine = engine
        self._fetched: Json = {}  # the settings that the extension has
        self._calls: dict[str, trio.CancelScope] = {}
        self._updating = trio.StrictFIFOLock()

    @property
    def loaded(self) -> bool:
        return COMMAND in self._engine.panel.extension_commands

    def hear(self, message: Json) -> None:
        engine = self._engine
        match message:
            case {"event": "before", "id": str(call)} if call in engine.translator.tools:
                engine.translator.tools[call].before = message.get("text", False)
            case {"event": "cancel", "key": str(key)}:
                # This can be read in the same batch as its call, before that has begun.
                self._calls.setdefault(key, trio.CancelScope()).cancel()
            case {"event": "changed", "id": str(call), "name": str(name), "input": dict(arguments)}:
                self._changed(call, name, arguments)
            case _:
                engine.hear(message)

    def _changed(self, call: str, name: str, arguments: Json) -> None:
        """Show what really ran."""
        engine = self._engine
        tool, announced = engine.translator.called(call, name, arguments)
        if announced:
            engine.host.emit(ev.ToolCall(tool.id, title=tool.title(), input=arguments))
        engine.gate.report_change(tool)

    async def answer(self, question: Json) -> Any:
        match question:
            case {"event": "settings"}:
                self._fetched = self.settings()
                return self._fetched
            case {"event": "approve", "id": str(call), "name": str(name), "input": dict(arguments)}:
                return await self._approve(call, name, arguments, builtin=question.get("builtin") is True)
            case {"event": "call", "key": str(key), "id": str(call), "name": str(name), "input": dict(arguments)}:
                try:
                    with self._calls.setdefault(key, trio.CancelScope()):
                        return await self._engine.servers.call(call, name, arguments)
                finally:
                    del self._calls[key]
        return None

    async def _approve(self, call: str, name: str, arguments: Json, *, builtin: bool) -> Json:
        engine = self._engine
        tool, announced = engine.translator.called(call, name, arguments)
        if not announced:
            engine.host.emit(tool.describe(ev.ToolStatus.PENDING))
        reason = await engine.gate.judge(tool, builtin=builtin)
        if not announced:
            engine.host.emit(ev.ToolCall(tool.id, ev.ToolStatus.FAILED if reason else ev.ToolStatus.COMPLETED))
        elif not reason and call in engine.translator.tools:
            engine.host.emit(ev.ToolCall(tool.id, ev.ToolStatus.RUNNING))
        return {"allowed": reason is None, "reason": reason}

    def settings(self) -> Json:
        """Only what is set, so that a thread with nothing to tell the extension never has to."""
        engine = self._engine
        listed = "".join(f"\n- {folder}" for folder in engine.workspace.extra_directories)
        folders = listed and f"Besides the working directory, the user's workspace has these folders:{listed}"
        settings = {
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
                raise gate.missing()
