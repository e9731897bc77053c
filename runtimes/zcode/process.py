"""One engine process, and the one session that it has loaded."""

import logging
import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.text import title_from
from acptree.protocol.trace.redact import ServerSecrets, conceal, without
from acptree.runtimes.interface import Host, Workspace, same_folder
from acptree.runtimes.permission_modes import Mode
from acptree.runtimes.zcode import requests, translate
from acptree.runtimes.zcode.account.account import Account
from acptree.runtimes.zcode.client import NOT_LOADED, OPENING_SECONDS, Refused, ZCodeClient
from acptree.runtimes.zcode.log import EngineLog
from acptree.runtimes.zcode.loose import dig, items, number, text
from acptree.runtimes.zcode.models import Selection
from acptree.runtimes.zcode.modes import Permissions
from acptree.runtimes.zcode.options import EngineOptions
from acptree.runtimes.zcode.questions import Dialogs
from acptree.runtimes.zcode.store import DATABASE, Binding
from acptree.runtimes.zcode.turn_tracker import TurnTracker
from acptree.supervision.process.actor import ChildProcess

log = logging.getLogger(__name__)

T = TypeVar("T")


class ZCodeProcess:
    def __init__(
        self,
        host: Host,
        child: ChildProcess,
        binding: Binding,
        account: Account,
        permissions: Permissions,
        *,
        memory: bool,
    ) -> None:
        cwd = child.spawned.launch.cwd
        self.account = account
        self._dialogs = Dialogs(host, cwd)
        self.link = ZCodeClient(child, account, self._dialogs, self._notified, memory=memory)
        self.link.peer.pace = self._batch_done
        self.settings = EngineOptions(self.link, binding.id, permissions, self._settings_changed)
        self.turns = TurnTracker(host, self.stop)
        self.cwd = cwd
        self._host = host
        self._child = child
        self._binding = binding
        self._translator = translate.Translator(cwd)
        self._workspace = Workspace(cwd)
        self._server_secrets = ServerSecrets(())
        self._log = EngineLog(binding.folder / "logs")
        self._ready = False

    async def call(self, method: str, **params: Any) -> Any:
        return await self.link.call(method, {"sessionId": self._binding.id, **params})

    async def open(self, workspace: Workspace, mode: Mode) -> None:
        self._workspace = workspace
        servers = self._server_secrets = ServerSecrets(workspace.mcp_servers)
        self._child.conceal = lambda output: conceal(output, self.account.secrets() + servers.private)
        # These are replaced in raw JSON, where a number or a piece of syntax could be something else.
        self.link.server_keys = [key for key in servers.keys if re.fullmatch(r"(?=.*[A-Za-z])[^\"\\]{8,}", key)]
        if overlay := await self.account.overlay():
            await self.link.call("provider/updateAccountConfig", overlay, OPENING_SECONDS)
        await self._load(mode)
        # An overlay that the engine does not like is acknowledged all the same.
        listed = {model.ref.provider for model in self.settings.models.values()}
        if any(provider.id not in listed for provider in self.account.verified.values()):
            self.account.diagnostics.append(
                "ZCode was told of the account's plans, and does not list all their models."
            )

    async def retried(self, work: Callable[[], Awaitable[T]]) -> T:
        """`work`, done once more if the engine refused it for having unloaded an idle session."""
        try:
            return await work()
        except Refused as refusal:
            if refusal.remote != NOT_LOADED:
                raise
        # Half loaded, the session would run turns unheard, or in a mode that nobody chose.
        with trio.CancelScope(shield=True):
            try:
                await self._load(self.settings.mode)
            except Failure:
                self._child.kill()
                raise
        return await work()

    async def read(self, *, history: bool = False) -> Any:
        params = {"sessionId": self._binding.id, "messageLimit": None if history else 1}
        return await self.retried(partial(self.link.call, "session/read", params, OPENING_SECONDS))

    def stop(self) -> None:
        """Send both kinds of stop: the old one misses turns that the engine began, and an old engine lacks the new."""
        self._beside(partial(self.call, "v4/command", **requests.command("stop")))
        self._beside(partial(self.call, "session/stop"))
        self.turns.poke()

    async def _load(self, mode: Mode) -> None:
        binding = self._binding
        self._ready = False
        snapshot = await self._create_or_resume()
        if dig(snapshot, "session", "sessionId") != binding.id:
            raise Failure("protocol", f"ZCode was asked for session {binding.id}, and opened another.")
        remembered = Selection.parse(dig(binding.saved, "preferences", "model"))
        await self.settings.open(snapshot, mode, remembered)
        if remembered and (now := self.settings.current) and now.id != remembered.id:
            change = f"This thread's model, {remembered.words}, is unavailable. It now uses {now.words}."
            self._host.emit(ev.Notice(change, ev.Severity.WARNING))
        await self.call("session/subscribe", deliveryKind="desktop-continuous")
        binding.save(ready=True, preferences=self.settings.preferences)
        self._ready = True
        self._settings_changed()
        self._show((translate.commands(snapshot), *translate.standing(snapshot)))
        self._retitle(text(snapshot, "session", "title") if binding.attempted else "")

    async def _create_or_resume(self) -> Any:
        binding = self._binding
        params: Json = {"sessionId": binding.id, **requests.opening(self._workspace)}
        if binding.saved["ready"]:
            listing = await self.link.call("session/list", {"sessionIds": [binding.id]}, OPENING_SECONDS)
            for stored in items(listing, "sessions"):
                if stored.get("sessionId") == binding.id:
                    # The engine compares paths as text, and the editor may have come by another link this time.
                    if (spelled := text(stored, "workspace", "workspacePath")) and same_folder(spelled, self.cwd):
                        self.link.cwd = spelled
                    params["workspace"] = self.link.workspace
                    return await self.link.call("session/resume", params, OPENING_SECONDS)
            if binding.attempted:
                message = (
                    f"A prompt was sent to this thread, yet {binding.folder / DATABASE} holds no history of it. "
                    "Nothing was sent again. Check what the prompt may have done, and start a new thread."
                )
                raise Failure("historyMissing", message, sessionId=binding.id)
        # The engine stores a session only at its first input. Until then it is simply made again.
        params |= {"workspace": self.link.workspace, "mode": "build", "persistence": "immediate"}
        return await self.link.call("session/create", {**params, "titleGenerationEnabled": False}, OPENING_SECONDS)

    def _notified(self, method: str, params: Any) -> None:
        if not isinstance(params, dict) or params.get("sessionId") != self._binding.id:
            if method == "startup/storageState" and dig(params, "phase") == "failed":
                log.error("ZCode cannot open %s: %s", self._binding.folder / DATABASE, params.get("errorCode"))
        elif method == "session/event":
            if not self._translator.take_delta(params):
                self._on_event(params)
        elif method == "state.updated":
            self.turns.on_state(text(params, "reason"))
            self.settings.follow(params.get("patch"))
        elif method == "process/mcpTelemetry" and params.get("kind") == "session_startup":
            self._mcp_started(params)

    def _mcp_started(self, counts: Json) -> None:
        """The engine only counts here, and `mcp/list` would start each server a second time to learn which failed."""
        if not (failed := number(counts, "failedCount")):
            return
        hidden = self.account.secrets() + self._server_secrets.private
        notices = [
            f"The MCP server {name} could not be started.\n{without(filter(None, hidden), cause)[:1500]}\n"
            for name, cause in self._log.failed_servers().items()
        ]
        if not notices and (names := ", ".join(server.name for server in self._workspace.mcp_servers)):
            notices = [
                f"ZCode could not connect to {failed:.0f} of its MCP servers.\n"
                f"That counts the editor's ({names}) and ZCode's own. Its log is in {self._log.folder}. "
            ]
        self._show(ev.Notice(f"{notice}/restart tries again.", ev.Severity.WARNING) for notice in notices)

    def _on_event(self, event: Json) -> None:
        self._show(self._translator.flush())
        self._show(self._translator.live(event))
        kind, payload = event.get("type"), event.get("payload")
        self.turns.on_event(kind, payload)
        match kind, payload:
            case "turn.completed" | "turn.failed", _:
                self._dialogs.turn_ended()
                self._translator.forget_turn()
            case "permission.resolved", {"toolCallId": str(tool_id)}:
                self._dialogs.resolved(tool_id)
            case "session.titleUpdated", {"title": str(title)}:
                self._retitle(title)
            case "session.updated", {"mode": _, "previousMode": _} if self.settings.follow_mode(payload):
                self._beside(self._undo_mode)

    async def _batch_done(self) -> None:
        self._show(self._translator.flush())
        await self._host.pace()

    def _show(self, events: Iterable[ev.Event]) -> None:
        for event in events:
            self._host.emit(event)

    async def _undo_mode(self) -> None:
        try:
            await self.settings.reassert()
        except Failure as failure:
            # It must not go on with more freedom than the user gave it.
            self._host.emit(ev.Notice(f"{failure.message} It was stopped.", ev.Severity.ERROR))
            self._child.kill()

    def _settings_changed(self) -> None:
        if self._ready:
            self._translator.window = self.settings.model.window if self.settings.model else 0
            self._host.emit(self.settings.options)
            self._binding.save(preferences=self.settings.preferences)

    def _retitle(self, title: str) -> None:
        """Kept in the binding too, so that listing threads starts no engine."""
        if title := self._binding.name or title_from(title):
            self._host.emit(ev.Title(title))
            self._binding.save(title=title)

    def _beside(self, work: Callable[[], Awaitable[Any]]) -> None:
        async def run() -> None:
            with suppress(Failure, Disconnected):
                await work()

        self.link.peer.beside(run)
