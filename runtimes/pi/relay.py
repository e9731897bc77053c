"""The adapter's end of our extension, `relay.mjs`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from acptree.protocol.calls import Disconnected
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

    def hear(self, message: Json) -> None:
        engine = self._engine
        match message:
            case {"event": "before", "id": str(call)} if call in engine.translator.tools:
                engine.translator.tools[call].before = message.get("text", False)
            case {"event": "model"} if engine.ready:
                engine.in_background(engine.panel.refresh_options)
            case {"event": "session"}:
                self.session = message
                if engine.ready:
                    engine.tasks.start_soon(self._session_changed)

    async def _session_changed(self) -> None:
        # Not in the background: a session that another adapter is writing must end this process.
        with suppress(Disconnected):
            await self._engine.identify(await self._engine.link.request("get_state"))
            self._engine.in_background(self._engine.panel.refresh)

    async def answer(self, question: Json) -> Any:
        return self.settings() if question.get("event") == "settings" else None

    def settings(self) -> Json:
        settings: Json = {"blocked": blocked} if (blocked := self._engine.blocked_tools) else {}
        if listed := "".join(f"\n- {folder}" for folder in self._engine.workspace.extra_directories):
            settings["instructions"] = f"Besides the working directory, the user's workspace has these folders:{listed}"
        return settings

    async def update(self) -> None:
        """Have the extension fetch the settings."""
        # Where it is not loaded, its command would go to the model as text.
        if COMMAND in self._engine.panel.extension_commands:
            await self._engine.link.request("prompt", message=f"/{COMMAND}")
