"""What extensions show and ask over pi's UI channel."""

import logging
from collections.abc import Awaitable, Callable

import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import RpcError, as_failure
from acptree.protocol.jsonrpc.framing import MALFORMED, Json
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.text import from_terminal
from acptree.runtimes.interface.session import Session
from acptree.runtimes.pi_rpc import dialogs
from acptree.runtimes.pi_rpc.client import PiClient
from acptree.runtimes.pi_rpc.widgets import Widgets

log = logging.getLogger(__name__)

# Takes a request, and returns the fields of its response.
Answer = Callable[[Json], Awaitable[Json]]


class ExtensionUi:
    """The dialogs, notices and widgets of the extensions in one process."""

    def __init__(self, session: Session, client: PiClient, answer: Answer) -> None:
        self.in_command = False  # the prompt under way is an extension's command
        self.asked_too_early = False
        self._session = session
        self._client = client
        self._answer = answer
        self.widgets = Widgets(session.send, self.tell)
        self._open: dict[str, trio.CancelScope] = {}

    def on_request(self, request: Json, *, opened: bool) -> None:
        match request:
            case {"method": "cancel", "id": str(dialog)} if dialog in self._open:
                self._open[dialog].cancel()
            case {"method": method, "id": str()} if method in dialogs.METHODS and not opened:
                self.asked_too_early = True
                self._send(request, dialogs.CANCELLED)
            case {"method": method, "id": str()} if method in dialogs.METHODS:
                self.respond(request, self._answer)
            case {"method": "notify", "message": str(text), "notifyType": "warning" | "error" as severity}:
                self.tell(text, ev.Severity(severity))
            case {"method": "notify", "message": str(text)}:
                self.tell(text)
            case {"method": "setWidget", "widgetKey": str(key), "widgetLines": list(lines)}:
                self.widgets.draw(("widget", key), list(map(str, lines)))
            case {"method": "setWidget", "widgetKey": str(key)}:
                self.widgets.draw(("widget", key), [])
            case {"method": "setStatus", "statusKey": str(key)}:
                self.widgets.draw(("status", key), [str(request.get("statusText") or "")])
            case {"method": "set_editor_text", "text": str(text)} if self.in_command:
                self.tell(text)

    def tell(self, text: str, severity: ev.Severity = ev.Severity.INFO) -> None:
        """Show an extension's words.

        What an extension says during its command is that command's answer. At other times it is a notice.
        """
        text = from_terminal(text).strip()
        if text:
            self._session.send(ev.reply(text) if self.in_command else ev.Notice(text, severity))

    def respond(self, request: Json, answer: Answer) -> None:
        """Answer a dialog in the background, unless the engine withdraws it first."""
        scope = trio.CancelScope()
        self._open[request["id"]] = scope

        async def run() -> None:
            with scope:
                try:
                    self._send(request, await answer(request))
                except MALFORMED as error:
                    # The dialog has been read by now, so the fault is ours. It costs that dialog, or that tool call.
                    log.exception("Failed to answer a dialog from %s", self._client.title)
                    self._session.send(ev.Notice(as_failure(error).message, ev.Severity.ERROR))
                    self._send(request, dialogs.CANCELLED)
            self._open.pop(request["id"], None)

        self._session.actor.beside(run, RpcError, Disconnected)

    def _send(self, request: Json, fields: Json) -> None:
        self._client.send({"type": "extension_ui_response", "id": request["id"], **fields})
