"""An engine that speaks pi's RPC. A subclass says how its process starts and where its threads are."""

import logging
import os
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from typing import NoReturn

import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.text import title_from
from acptree.protocol.trace.recorder import traced
from acptree.protocol.transport.lines import Lines
from acptree.runtimes.interface import Engine, Host, Turn, Workspace, exit_failure
from acptree.runtimes.pi_rpc import diagnostics, slash
from acptree.runtimes.pi_rpc.client import PiClient, Refused
from acptree.runtimes.pi_rpc.content import to_prompt
from acptree.runtimes.pi_rpc.extension_ui import ExtensionUi
from acptree.runtimes.pi_rpc.hook import Hook
from acptree.runtimes.pi_rpc.launch import HOOK, PiConfig
from acptree.runtimes.pi_rpc.long_output import LongOutput
from acptree.runtimes.pi_rpc.mcp_tools import McpTools
from acptree.runtimes.pi_rpc.options import EngineOptions
from acptree.runtimes.pi_rpc.tools import Spilled
from acptree.runtimes.pi_rpc.translate import Translator
from acptree.runtimes.pi_rpc.turn_tracker import TurnTracker
from acptree.runtimes.prompt_text import slash_command
from acptree.supervision.actor import root_cause
from acptree.supervision.process.actor import ChildProcess

log = logging.getLogger(__name__)

USAGE_SECONDS = 1.0
# pi takes a lock on its settings for stale after 10 s.
LOCK_SECONDS = 12.0
LOCK_PAUSE_SECONDS = 0.3


class PiRpcEngine(Engine):
    commands: Mapping[ev.Command, slash.Action] = slash.COMMANDS
    compact_argument = "customInstructions"
    translator_class = Translator
    extensions_class = ExtensionUi

    # These last as long as one process.
    link: PiClient
    runs: TurnTracker
    extensions: ExtensionUi
    relay: Hook
    panel: EngineOptions
    tasks: trio.Nursery

    def __init__(
        self,
        host: Host,
        settings: PiConfig,
        workspace: Workspace,
        thread_id: str | None,
        *,
        fork_of: str | None = None,
        attended: bool = True,
    ) -> None:
        self.host = host
        self.settings = settings
        self.workspace = workspace
        self.thread_id = thread_id
        self.title = settings.package.title
        self.translator = self.translator_class(workspace.cwd)
        self.gate = host.gate(settings.permission, thread_id or fork_of, attended=attended)
        self._take_mode()
        self.servers = McpTools(self)
        self.attended = attended  # whether there is anybody to ask
        self.titled = False
        self.ready = False
        self.turn: Turn | None = None
        self.blocked_tools: dict[str, str] = {}  # each with the reason that the model is given
        self._spills: dict[str, LongOutput] = {}

    def _take_mode(self) -> None:
        self.settings, self.translator.gated = self.settings._replace(permission=self.gate.mode), self.gate.guarded

    # One process

    async def run_process(
        self,
        start: Callable[[], Awaitable[ChildProcess]],
        prepare: Callable[[], Awaitable[None]],
        started: Callable[[], None],
    ) -> NoReturn:
        """Like `serve`, and starts another process if the first could not reach our extension or its settings."""
        give_up = trio.current_time() + LOCK_SECONDS
        while True:
            self.ready = False
            child = await start()
            try:
                await self.serve(child, prepare, started)
            except Failure as failure:
                if self.ready:
                    raise
                if self.settings.extension and f"does not exist: {HOOK}" in failure.data.get("stderr", ""):
                    if self.gate.guarded:
                        raise self.relay.missing().but(f"It cannot see {HOOK}, as in a container.") from None
                    self.settings = self.settings._replace(extension=False)
                elif failure.data.get("locked") and trio.current_time() < give_up:
                    await trio.sleep(LOCK_PAUSE_SECONDS)
                else:
                    raise
            await child.stop("it could not start")

    async def serve(
        self, child: ChildProcess, prepare: Callable[[], Awaitable[None]], started: Callable[[], None]
    ) -> NoReturn:
        """Read `child` until it ends. `prepare` runs first, to put it on the right thread."""
        wire = traced(Lines(child.stdout, child.stdin), self.title)
        self.link = PiClient(wire, self.title, self.settings.rpc_timeout)
        self.runs = TurnTracker(self.host, self.link, self.title, self.settings.rpc_timeout)
        self.extensions, self.relay, self.panel = self.extensions_class(self), Hook(self), EngineOptions(self)
        self.ready, self._spills = False, {}
        self.translator.tools.clear()
        self._warnings, log_stderr = diagnostics.Warnings(), child.on_stderr

        def on_stderr(lines: bytes) -> None:
            log_stderr(lines)
            self._warnings.read(lines)

        child.on_stderr = on_stderr
        self.servers.start(trusted=True, retry=True)

        async def begin() -> None:
            with suppress(Disconnected):
                await prepare()
                await self._open()
                started()

        try:
            async with trio.open_nursery() as self.tasks:
                self.tasks.start_soon(self.link.outbox.run)
                self.tasks.start_soon(begin)
                try:
                    await self.link.read(self._receive, self._batch_done)
                finally:
                    self.tasks.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            failures, others = group.split(RpcError)
            raise root_cause(failures) if failures and not others else group from None
        failure = await exit_failure(self.settings.package.command, self.title, child, started=self.ready)
        if not self.ready and self.extensions.asked_too_early:
            raise failure.but(
                f"An extension opened a dialog while {self.title} was starting, which cannot be answered."
            )
        raise failure.but("" if self.ready else self.link.stray.decode(errors="replace"))

    async def _open(self) -> None:
        state = await self.link.request("get_state")
        try:
            await self.panel.refresh_commands()
            # By now standard error has been read too. Broken settings explain a missing model, so they come first.
            for warning in self._warnings.take(self.title):
                self.warn(f"{self.title} warns: {warning}")
            await self._identify(state)
            await self.panel.refresh_options()
            await self.panel.refresh_usage()
        except Refused as refusal:
            update = f"npm install --global {self.settings.package.npm_name}"
            message = f"This {self.title} is too old ({refusal}). Update it with `{update}`."
            raise Failure("tooOld", message) from None
        if isinstance(name := state.get("sessionName"), str):
            self.show([ev.Title(name)])
        if self.relay.session.get("trusted") is False:
            skipped = (
                f"{self.title} skipped this project's settings, extensions, skills and prompts: it is not trusted."
            )
            advice = f"run `{self.settings.package.command}` in this folder and type /trust, then /restart here"
            self.host.emit(ev.Notice(f"{skipped}\nTo load them, {advice}.", ev.Severity.WARNING))
        if not self.settings.extension:
            self.warn(
                f"{self.title} cannot see acptree's extension, as when it runs in a container.\nPermission modes, "
                f"the editor's MCP servers and additional folders, /reload and the old text of files are unavailable. "
                f"To have them, make {os.path.dirname(HOOK)} visible to it at that same path."
            )
        self.servers.start(trusted=self.relay.session.get("trusted") is not False)
        self.servers.explain()
        await self.relay.update()
        self.ready = True

    async def _identify(self, state: Json) -> None:
        await self.identify(state)
        self.host.writes(str(state["sessionId"]))

    async def catch_up(self) -> None:
        """Before anything is added to the stored thread, take in what others have added to it."""

    def warn(self, text: str) -> None:
        self.host.emit(ev.Notice(text, ev.Severity.WARNING))

    @abstractmethod
    async def identify(self, state: Json) -> None:
        """Check or learn which session the process is on: at its start, and whenever an extension may have moved it."""

    def in_background(self, work: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            try:
                await work()
            except (RpcError, Disconnected) as error:
                log.info("%s: %r", self.title, error)

        if not self.tasks.cancel_scope.cancel_called:
            self.tasks.start_soon(run)

    # Its records

    def _receive(self, record: Json) -> Awaitable[None] | None:
        if self.translator.take_delta(record):
            return None
        self.show(self.translator.flush())
        if self.on_record(record):
            return None
        events = list(self.translator.record(record))
        if any(isinstance(event, Spilled) for event in events):
            return self._show_spilled(events)
        self.show(event for event in events if not isinstance(event, Spilled))
        self.runs.observe(record)
        return None

    async def _batch_done(self) -> None:
        self.show(self.translator.flush())
        await self.host.pace()

    def show(self, events: Iterable[ev.Event]) -> None:
        for event in events:
            self.titled |= isinstance(event, ev.Title)
            self.host.emit(event)

    async def _show_spilled(self, events: list[ev.Event | Spilled]) -> None:
        for event in events:
            if not isinstance(event, Spilled):
                self.host.emit(event)
                continue
            spill = self._spills.pop(event.id, None) or LongOutput(event)
            for text in spill.more(finished=event.finished):
                if self.turn and self.turn.cancelled:
                    break  # A command can write far faster than an editor reads, and the user has had enough.
                self.host.emit(ev.TerminalOutput(event.id, text))
                await self.host.pace()
                await trio.lowlevel.checkpoint()
            if not event.finished:
                self._spills[event.id] = spill

    def on_record(self, record: Json) -> bool:
        """Act on a record. True if there is nothing more to do with it."""
        match record:
            case {"type": "extension_ui_request"}:
                self.extensions.on_request(record)
            case {"type": "message_end", "message": {"role": "user"} as message}:
                if turn := self.runs.sender_of(message):
                    turn.accept(self.translator.name(message))
                    return True
            case {"type": "turn_end"}:
                self.in_background(self.panel.refresh_usage)
            case {"type": "compaction_start"}:
                self.runs.observe(record)  # first, so that it is shown inside a turn
            case {"type": "compaction_end", "result": dict(result)}:
                self.panel.estimate = result.get("estimatedTokensAfter")
                self.in_background(self.panel.refresh_usage)
            case {"type": "thinking_level_changed" | "model_changed"} if self.ready:
                self.in_background(self.panel.refresh_options)
            case {"type": "extension_error"}:
                self.extensions.on_error(record)
            case {"type": "oversized", "start": start} if '"agent_end"' not in start[:40]:
                self.host.emit(
                    ev.Notice(f"Skipped a message from {self.title}: {record['reason']}.", ev.Severity.WARNING)
                )
        return False

    def hear(self, message: Json) -> None:
        """What our extension says of the session."""
        match message:
            case {"event": "model"} if self.ready:
                self.in_background(self.panel.refresh_options)
            case {"event": "overlay"}:
                text = f"An extension opened a view that only {self.title}'s terminal can show, so it was closed."
                self.extensions.tell(text, ev.Severity.WARNING)
            case {"event": "session"}:
                self.relay.session = message
                if self.ready:
                    self.tasks.start_soon(self._session_changed)

    async def _session_changed(self) -> None:
        # Not in the background: a session that another adapter is writing must end this process.
        with suppress(Disconnected):
            await self._identify(await self.link.request("get_state"))
            self.in_background(self.panel.refresh)

    # Settings

    async def set_option(self, option_id: str, value: str) -> None:
        await self.catch_up()
        await self.panel.choose(option_id, value)

    async def refresh_options(self) -> None:
        await self.panel.refresh_options()

    async def ping(self) -> None:
        await self.link.work("get_state", None)

    @property
    def can_enforce_mode(self) -> bool:
        return self.relay.loaded

    async def enforce_mode(self) -> None:
        await self.relay.update()
        self._take_mode()

    async def set_title(self, title: str) -> None:
        await self.catch_up()
        await self.link.request("set_session_name", name=title)
        self.show([ev.Title(title)])

    # Turns

    async def prompt(self, turn: Turn) -> ev.StopReason:
        name, argument = turn.command or ("", "")
        action = next((action for command, action in self.commands.items() if command.name == name), None)
        typed = slash_command(turn.content)
        source = self.panel.sources.get(typed.name) if typed else None
        advice = slash.terminal_only(self, typed.name) if typed and not source else None
        self.turn, self.extensions.in_command = turn, source == "extension" and not action
        try:
            if action or advice or self.extensions.in_command:
                for notice in turn.left_behind():
                    self.host.emit(notice)
            await self.catch_up()
            if action or advice:
                await self.runs.idle()
                turn.deliver()
                turn.accept(None)
                answer = await action(self, argument) if action else advice or ""
                self.host.emit(ev.reply(answer) if isinstance(answer, str) else ev.reply(*answer))
                return ev.StopReason.END_TURN
            await self._equip()
            if not (self.titled or name or self.extensions.in_command) and (title := title_from(turn.text)):
                self.name_by_prompt(title)
            outcome = await self.converse(turn, to_prompt(turn.content, self.panel.sources))
            with trio.move_on_after(USAGE_SECONDS), suppress(RpcError):
                await self.panel.refresh_usage()
        finally:
            self.extensions.in_command = False
            try:
                await self.runs.idle()
            finally:
                self.turn = None
        if isinstance(outcome, Failure):
            raise outcome
        return outcome

    async def _equip(self) -> None:
        """See that the extension is as this turn needs it."""
        await self.servers.settled()
        if self.gate.guarded:
            await self.panel.list_commands()  # A reload may have dropped it.
        await self.relay.update()

    async def converse(self, turn: Turn, fields: Json) -> ev.Outcome:
        return await self.runs.send(turn, fields, is_command=self.extensions.in_command)

    def name_by_prompt(self, title: str) -> None:
        self.show([ev.Title(title)])

    async def steer(self, turn: Turn) -> None:
        typed = slash_command(turn.content)
        if not (typed and typed.name in self.panel.sources):
            await self.runs.steer(turn, to_prompt(turn.content, {}))

    async def abort(self) -> None:
        await self.runs.abort()
