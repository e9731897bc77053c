"""What extensions show and ask over pi's UI channel. Our own extension's messages go to the relay."""

import json
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.framing import MALFORMED, Json
from acptree.protocol.text import from_terminal
from acptree.runtimes.pi_rpc import dialogs
from acptree.runtimes.pi_rpc.hook import CHANNEL

if TYPE_CHECKING:
    from acptree.runtimes.pi_rpc.engine import PiRpcEngine

log = logging.getLogger(__name__)


class ExtensionUi:
    """Lasts as long as one process."""

    dialog_methods: tuple[str, ...] = dialogs.METHODS

    def __init__(self, engine: "PiRpcEngine") -> None:
        self.engine = engine
        self.in_command = False  # the prompt under way is an extension's command
        self.asked_too_early = False
        self._open: dict[object, trio.CancelScope] = {}

    def on_request(self, request: Json) -> None:
        match request:
            case {"method": "setStatus", "statusKey": key, "statusText": str(text)} if key == CHANNEL:
                self.engine.relay.hear(json.loads(text))
            case {"method": "input", "title": title, "placeholder": str(text)} if title == CHANNEL:
                self._respond(request, lambda: self._answer_relay(text))
            case {"method": "cancel"} if request.get("id") in self._open:
                self._open[request["id"]].cancel()
            case {"method": method} if method in self.dialog_methods and not self.engine.ready:
                self.asked_too_early = True
                self._send(request, dialogs.CANCELLED)
            case {"method": method} if method in self.dialog_methods:
                self._respond(request, lambda: self.answer(request))
            case {"method": "notify", "message": str(text)}:
                named = (each for each in ev.Severity if each.value == request.get("notifyType"))
                self.tell(text, next(named, ev.Severity.INFO))
            case {"method": "setWidget", "widgetLines": list(lines)} if self.in_command:
                self.tell("\n".join(lines))
            case {"method": "set_editor_text", "text": str(text)} if self.in_command:
                self.tell(text)

    def on_error(self, error: Json) -> None:
        if self.in_command and error.get("event") == "command":
            self.engine.runs.fail("extension", f"The command failed: {error.get('error')}")
        else:
            text = f"The extension {error.get('extensionPath')} failed on {error.get('event')}.\n{error.get('error')}"
            self.engine.host.emit(ev.Notice(text, ev.Severity.WARNING))

    def tell(self, text: str, severity: ev.Severity = ev.Severity.INFO) -> None:
        """What an extension says during its command is that command's answer. At other times it is a notice."""
        if text := from_terminal(text).strip():
            self.engine.host.emit(ev.reply(text) if self.in_command else ev.Notice(text, severity))

    async def answer(self, request: Json) -> Json:
        return await dialogs.answer(self.engine.host, request)

    async def _answer_relay(self, text: str) -> Json:
        return {"value": json.dumps(await self.engine.relay.answer(json.loads(text)))}

    def _respond(self, request: Json, answer: Callable[[], Awaitable[Json]]) -> None:
        """Answer a dialog in the background, unless the engine withdraws it first."""
        scope = self._open[request["id"]] = trio.CancelScope()

        async def run() -> None:
            with scope:
                try:
                    self._send(request, await answer())
                except MALFORMED:
                    log.exception("Could not use a dialog from %s", self.engine.title)
                    self._send(request, dialogs.CANCELLED)
            self._open.pop(request["id"], None)

        self.engine.in_background(run)

    def _send(self, request: Json, fields: Json) -> None:
        self.engine.link.send({"type": "extension_ui_response", "id": request["id"], **fields})
