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
from acptree.protocol.jsonrpc.framing import MALFORMED, Json
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.structure import lenient
from acptree.protocol.text import title_from
from acptree.protocol.trace.redact import ServerSecrets, conceal, without
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.session import Session
from acptree.runtimes.interface.unasked import UnaskedCalls
from acptree.runtimes.interface.workspace import Workspace, same_folder
from acptree.runtimes.zcode import requests, translate
from acptree.runtimes.zcode.account.account import Account
from acptree.runtimes.zcode.client import NOT_LOADED, OPENING_SECONDS, Refused, ZCodeClient
from acptree.runtimes.zcode.guard import Guard
from acptree.runtimes.zcode.log import EngineLog
from acptree.runtimes.zcode.models import model_id
from acptree.runtimes.zcode.modes import Permissions
from acptree.runtimes.zcode.options import EngineOptions
from acptree.runtimes.zcode.questions import Questions
from acptree.runtimes.zcode.records import Answer, SessionUpdate, Settings, Snapshot
from acptree.runtimes.zcode.servers import Servers
from acptree.runtimes.zcode.store import DATABASE, Binding
from acptree.runtimes.zcode.turn_tracker import TurnTracker
from acptree.supervision.process.actor import ChildProcess

log = logging.getLogger(__name__)

T = TypeVar("T")


class ZCodeProcess:
    def __init__(
        self,
        session: Session,
        child: ChildProcess,
        binding: Binding,
        account: Account,
        permissions: Permissions,
        guard: Guard,
        *,
        memory: bool,
    ) -> None:
        cwd = child.spawned.launch.cwd
        self.account = account
        unasked = UnaskedCalls(session, "ZCode")
        self._translator = translate.Translator(cwd, partial(guard.has_started, unasked=unasked))
        self._questions = Questions(session, guard, cwd, self._translator.subagents.owner)
        self.client = ZCodeClient(child, account, self._questions, self._notified, memory=memory)
        self.client.peer.pace = self._batch_done
        self.options = EngineOptions(self.client, binding.id, permissions, self._options_changed)
        self.turns = TurnTracker(session, self._translator.subagents, unasked, self.stop)
        self.cwd = cwd
        self._session = session
        self._child = child
        self._binding = binding
        self._workspace = Workspace(cwd)
        self._servers = Servers()
        self._server_secrets = ServerSecrets(())
        self._log = EngineLog(binding.folder / "logs")
        self._ready = False

    async def call(self, method: str, **params: Any) -> Any:
        return await self.client.call(method, {"sessionId": self._binding.id, **params})

    async def open(self, workspace: Workspace, servers: Servers, mode: Mode) -> None:
        self._workspace = workspace
        self._servers = servers
        secrets = ServerSecrets(servers.named)
        self._server_secrets = secrets
        self._child.conceal = lambda output: conceal(output, self.account.secrets() + secrets.private)
        # These are replaced in raw JSON, where a number or a piece of syntax could be something else.
        self.client.server_keys = [key for key in secrets.keys if re.fullmatch(r"(?=.*[A-Za-z])[^\"\\]{8,}", key)]
        self._show(map(ev.warning, servers.warnings))
        overlay = await self.account.overlay()
        if overlay:
            await self.client.call("provider/updateAccountConfig", overlay, OPENING_SECONDS)
        await self._load(mode)
        # An overlay that the engine does not like is acknowledged all the same.
        listed = {model.ref.provider for model in self.options.models.values()}
        if any(provider.id not in listed for provider in self.account.verified.values()):
            self.account.diagnostics.append(
                "ZCode was told of the account's plans, and does not list all their models."
            )

    async def retried(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do `work`, and do it once more if the engine refused it for having unloaded an idle session."""
        try:
            return await work()
        except Refused as refusal:
            if refusal.remote != NOT_LOADED:
                raise
        # Half loaded, the session would run turns unheard, or in a mode that nobody chose.
        with trio.CancelScope(shield=True):
            try:
                await self._load(self.options.mode)
            except Failure:
                self._child.kill()
                raise
        return await work()

    async def read(self, *, history: bool = False) -> Snapshot:
        params = {"sessionId": self._binding.id, "messageLimit": None if history else 1}
        return lenient(Snapshot, await self.retried(partial(self.client.call, "session/read", params, OPENING_SECONDS)))

    def stop(self) -> None:
        """Stop the turn, and the subagents in the background, which no stop of a turn reaches.

        Both kinds of stop are sent: the old one misses turns that the engine began, and an old engine lacks the new.
        """
        self._beside(partial(self.call, "v4/command", **requests.command("stop")))
        self._beside(partial(self.call, "session/stop"))
        for task_id in self._translator.subagents.in_background:
            self._beside(partial(self.call, "session/cancelBackgroundTask", taskId=task_id))
        self.turns.poke()

    async def _load(self, mode: Mode) -> None:
        binding = self._binding
        self._ready = False
        snapshot = lenient(Snapshot, await self._create_or_resume())
        if snapshot.session_id != binding.id:
            raise Failure("protocol", f"ZCode was asked for session {binding.id}, and opened another.")
        remembered = binding.kept.model
        await self.options.open(snapshot.settings, mode, remembered)
        now = self.options.current
        if remembered and now and model_id(now) != model_id(remembered):
            change = f"This thread's model, {remembered.words}, is unavailable. It now uses {now.words}."
            self._session.send(ev.Notice(change, ev.Severity.WARNING))
        elif now and binding.kept.attempted and not (remembered or snapshot.settings.model):
            self._session.send(ev.warning(f"This thread's model is unavailable. It now uses {now.words}."))
        await self.call("session/subscribe", deliveryKind="desktop-continuous")
        await binding.save(ready=True, preferences=self.options.preferences)
        self._ready = True
        self._options_changed()
        self._show((translate.commands(snapshot), *translate.standing(snapshot)))
        self._retitle(snapshot.title if binding.kept.attempted else "")

    async def _create_or_resume(self) -> Any:
        binding = self._binding
        params: Json = {"sessionId": binding.id, **requests.opening(self._workspace, self._servers)}
        if binding.saved["ready"]:
            listing = await self.client.call("session/list", {"sessionIds": [binding.id]}, OPENING_SECONDS)
            for stored in lenient(Answer, listing).sessions:
                if stored.session_id == binding.id:
                    # The engine compares paths as text, and the editor may have come by another link this time.
                    if stored.path and same_folder(stored.path, self.cwd):
                        self.client.cwd = stored.path
                    params["workspace"] = self.client.workspace
                    return await self.client.call("session/resume", params, OPENING_SECONDS)
            if binding.kept.attempted:
                message = (
                    f"A prompt was sent to this thread, yet {binding.folder / DATABASE} holds no history of it. "
                    "Nothing was sent again. Check what the prompt may have done, and start a new thread."
                )
                raise Failure("historyMissing", message, sessionId=binding.id)
        # The engine stores a session only at its first input. Until then it is simply made again.
        params |= {"workspace": self.client.workspace, "mode": "build", "persistence": "immediate"}
        return await self.client.call("session/create", {**params, "titleGenerationEnabled": False}, OPENING_SECONDS)

    def _notified(self, method: str, params: Any) -> None:
        """Act on a notification. The peer would log a bug of ours and go on, with the turn in an unknown state."""
        try:
            self._act_on(method, params)
        except OSError as error:
            self._session.send(ev.warning(f"Could not store a change of this thread: {error}"))
        except Exception as error:
            self._session.actor.fail(error)

    def _act_on(self, method: str, params: Any) -> None:
        if method == "session/event" and type(params) is dict and params.get("sessionId") == self._binding.id:
            if not self._translator.take_delta(params):
                self._on_event(params)
            return
        match method, params:
            case "state.updated", {"sessionId": self._binding.id}:
                self.turns.on_state(str(params.get("reason")))
                self.options.follow(lenient(Settings, params.get("patch")))
            case "process/mcpTelemetry", {
                "sessionId": self._binding.id,
                "kind": "session_startup",
                "failedCount": int(n),
            } if n > 0:
                self._report_servers(n)
            case "startup/storageState", {"phase": "failed"}:
                log.error("ZCode cannot open %s: %s", self._binding.folder / DATABASE, params.get("errorCode"))

    def _report_servers(self, failed: int) -> None:
        """Tell the user of the MCP servers that failed.

        The engine only counts them, and `mcp/list` would start each server a second time to learn which failed.
        """
        hidden = self.account.secrets() + self._server_secrets.private
        notices = [
            f"The MCP server {name} could not be started.\n{without(filter(None, hidden), cause)[:1500]}\n"
            for name, cause in self._log.failed_servers().items()
        ]
        names = ", ".join(server.name for server in self._workspace.mcp_servers)
        if names and not notices:
            notices = [
                f"ZCode could not connect to {failed} of its MCP servers.\n"
                f"That counts the editor's ({names}) and ZCode's own. Its log is in {self._log.folder}. "
            ]
        self._show(ev.Notice(f"{notice}/restart tries again.", ev.Severity.WARNING) for notice in notices)

    def _on_event(self, event: Json) -> None:
        self._show(self._translator.flush())
        kind = str(event.get("type"))
        payload = event.get("payload")
        try:
            events = list(self._translator.live(kind, payload, event.get("turnId")))
        except MALFORMED as error:
            log.warning("Skipped an event of ZCode that could not be read (%r): %.100r", error, kind)
            events = []
        self._show(events)
        self.turns.on_event(kind, payload)
        match kind, payload:
            case "turn.completed" | "turn.failed", _:
                self._questions.turn_ended()
                self._translator.forget_turn()
            case "permission.resolved", {"toolCallId": str(tool_id)}:
                self._questions.resolved(tool_id)
            case "session.updated", {"agentId": str(agent_id), "status": str(status)} if status != "running":
                self._questions.subagent_ended(agent_id)
            case "session.titleUpdated", {"title": str(title)}:
                self._retitle(title)
            case "session.updated", {"mode": _, "previousMode": _}:
                if self.options.follow_mode(lenient(SessionUpdate, payload)):
                    self._beside(self._undo_mode)

    async def _batch_done(self) -> None:
        self._show(self._translator.flush())
        await self._session.pace()

    def _show(self, events: Iterable[ev.Event]) -> None:
        for event in events:
            self._session.send(event)

    async def _undo_mode(self) -> None:
        try:
            await self.options.reassert()
        except Failure as failure:
            # It must not go on with more freedom than the user gave it.
            self._session.send(ev.Notice(f"{failure.message} It was stopped.", ev.Severity.ERROR))
            self._child.kill()

    def _options_changed(self) -> None:
        if self._ready:
            self._translator.window = self.options.model.window if self.options.model else 0
            self._session.send(self.options.pickers)
            self._binding.save_soon(preferences=self.options.preferences)

    def _retitle(self, title: str) -> None:
        """Show a title. It is kept in the binding too, so that listing threads starts no engine."""
        title = self._binding.kept.name or title_from(title)
        if title:
            self._session.send(ev.Title(title))
            self._binding.save_soon(title=title)

    def _beside(self, work: Callable[[], Awaitable[Any]]) -> None:
        async def run() -> None:
            with suppress(Failure, Disconnected):
                await work()

        self.client.peer.beside(run)
