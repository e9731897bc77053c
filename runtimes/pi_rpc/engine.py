"""What lasts for one thread of an engine that speaks pi's RPC. A subclass starts its process and stores its threads."""

import os
import re
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from typing import NoReturn

import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.text import title_from
from acptree.runtimes.interface.commands import Answer, OwnCommand
from acptree.runtimes.interface.delegation import Handover
from acptree.runtimes.interface.engine import Engine, Start
from acptree.runtimes.interface.files import CALLERS
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.session import Session
from acptree.runtimes.interface.turn import Turn
from acptree.runtimes.interface.workspace import Workspace
from acptree.runtimes.pi_rpc import calls, dialogs, slash, trust
from acptree.runtimes.pi_rpc.client import Refused
from acptree.runtimes.pi_rpc.content import to_prompt
from acptree.runtimes.pi_rpc.hook_calls import HookCalls
from acptree.runtimes.pi_rpc.launch import HOOK, PiConfig
from acptree.runtimes.pi_rpc.mcp_tools import McpTools
from acptree.runtimes.pi_rpc.process import PiProcess
from acptree.runtimes.pi_rpc.records import HookCall, State
from acptree.runtimes.pi_rpc.search_tools import search_tools
from acptree.runtimes.pi_rpc.tools import Tool
from acptree.runtimes.pi_rpc.translate import Translator
from acptree.state.claims import Claim
from acptree.supervision.blocking import off_loop
from acptree.supervision.process.actor import ChildProcess

USAGE_SECONDS = 1.0
# pi takes the lock of a pi that was killed for stale after 10 to 30 s.
LOCK_SECONDS = 35.0
LOCK_PAUSE_SECONDS = 0.3
_LOCKED = re.compile("ELOCKED|Lock file is already being held")


class PiRpcEngine(Engine):
    commands: Mapping[ev.Command, slash.Action] = slash.COMMANDS
    compact_argument = "customInstructions"
    translator_class = Translator
    redirects_files = True

    process: PiProcess  # the latest

    def __init__(
        self,
        session: Session,
        config: PiConfig,
        workspace: Workspace,
        thread_id: str | None,
        claim: Callable[[str], Claim],
        *,
        fork_of: str | None = None,
        attended: bool = True,
    ) -> None:
        self.session = session
        self.config = config
        self.workspace = workspace
        self.thread_id = thread_id
        self.title = config.package.title
        self.translator = self.translator_class(workspace.cwd)
        self.gate = session.gate(config.permission, thread_id or fork_of, attended=attended)
        self.titled = False
        self.ready = False  # whether a process takes prompts
        self.blocked_tools: dict[str, str] = {}  # each with the reason that the model is given
        self._mcp_tools = McpTools(session, config, lambda: self.workspace, self._update_hook, attended=attended)
        # Where the conversation is now. An extension can move it away from the session that `thread_id` names.
        self._session_id = thread_id
        self._claim = claim
        self._claims = {thread_id: claim(thread_id)} if thread_id else {}

    # What a subclass does

    @abstractmethod
    async def spawn(self, config: PiConfig) -> ChildProcess: ...

    @abstractmethod
    async def prepare(self) -> None:
        """Do what comes first with a new process."""

    @abstractmethod
    def is_on(self, session_id: str, state: State, *, moved: bool) -> None:
        """Note the process's session, which has been claimed: at its start, and whenever it may have moved."""

    async def catch_up(self) -> None:
        """Take in what others have added to the stored thread. This comes before anything is added to it."""

    async def answer(self, dialog: Json) -> Json:
        return await dialogs.answer(self.session, dialog)

    # Starting a process

    async def run_process(self, start: Start, started: Callable[[], None]) -> NoReturn:
        """Serve a process, or another if the first could not reach our extension or met a lock."""
        give_up = trio.current_time() + LOCK_SECONDS
        while True:
            child = await self.spawn(self.config._replace(permission=self.gate.mode, guarded=self.gate.guarded))
            self.attach(child)
            # Nobody asks for a wake, so it gives a server that is down no further try.
            self._mcp_tools.start(trusted=True, retry=start is not Start.WAKE)
            try:
                await self.process.serve(partial(self._open, started), self.on_record)
            except Failure as failure:
                if self.process.opened:
                    raise
                said = f"{failure.message}\n{failure.data.get('stderr')}"
                if self.config.extension and f"does not exist: {HOOK}" in said:
                    if self.gate.guarded:
                        raise self.process.hook.missing().but(f"It cannot see {HOOK}, as in a container.") from None
                    self.config = self.config._replace(extension=False)
                elif ("locked" in failure.data or _LOCKED.search(said)) and trio.current_time() < give_up:
                    await trio.sleep(LOCK_PAUSE_SECONDS)
                else:
                    raise
            finally:
                self.ready = False
            await child.stop("it could not start")

    def attach(self, child: ChildProcess) -> None:
        session = self.session
        translator = self.translator
        settings = partial(self._hook_settings, cache(partial(search_tools, self.config, self.workspace.cwd)))
        hook_calls = HookCalls(session.send, translator, self._judge, self._mcp_tools, self._delegate)
        self.process = PiProcess(child, session, self.config, translator, self.gate, settings, hook_calls, self.answer)
        translator.tools.clear()
        translator.gated = self.gate.guarded

    async def _open(self, started: Callable[[], None]) -> None:
        await self.prepare()
        process = self.process
        package = self.config.package
        state = await process.client.state()
        try:
            await process.options.refresh_commands()
            # By now standard error has been read too. Broken settings explain a missing model, so they come first.
            for warning in process.warnings.take(self.title):
                self.warn(f"{self.title} warns: {warning}")
            self._identify(state)
            await process.options.refresh_options(first=True)
            await process.options.refresh_usage()
        except Refused as refusal:
            advice = f"Update it with `npm install --global {package.npm_name}`."
            raise Failure("tooOld", f"This {self.title} is too old ({refusal}). {advice}") from None
        if state.session_name is not None:
            self.show_title(state.session_name)
        if not process.hook.session.trusted:
            self.warn(trust.warning(self.config, self.workspace.cwd))
        if not self.config.extension:
            self.warn(
                f"{self.title} cannot see acptree's extension, as when it runs in a container.\nPermission modes, "
                f"the editor's MCP servers and additional folders, /reload and the old text of files are unavailable. "
                f"To have them, make {os.path.dirname(HOOK)} visible to it at that same path."
            )
        if self.workspace.system_prompt and not process.hook.loaded:
            raise Failure("unsupported", f"{self.title} has not loaded acptree's extension, which systemPrompt needs.")
        self._mcp_tools.start(trusted=process.hook.session.trusted)
        self._mcp_tools.explain(hook_loaded=process.hook.loaded)
        await process.hook.update()
        self.ready = True
        process.opened = True
        self.announces_calls = process.hook.loaded
        started()

    def _identify(self, state: State) -> None:
        session_id = state.session_id
        if not session_id:
            raise Failure("protocol", f"{self.title} did not say which session it is on.")
        moved = self._session_id not in (None, session_id)
        if moved and not self.ready:
            raise Failure(
                "damaged", f"{self.title} could not open {self.stored_as}, and began another session instead."
            )
        if session_id not in self._claims:
            self._claims[session_id] = self._claim(session_id)
        self._session_id = session_id
        self.thread_id = self.thread_id or session_id
        self.is_on(session_id, state, moved=moved)
        if moved:
            saved = f"It is saved as a thread of its own, {session_id}."
            self.warn(f"An extension moved this thread to another session.\n{saved}")
        self.session.writes(session_id)

    @property
    def stored_as(self) -> str:
        return f"thread {self._session_id}"

    @property
    def own_paths(self) -> tuple[str, ...]:
        return (self.config.agent_folder,)

    def release(self) -> None:
        for claim in self._claims.values():
            claim.release()

    # Its records and our extension

    def on_record(self, record: Json) -> bool:
        """Act on a record before the process does. True if there is nothing more to do with it."""
        match record:
            case {"type": "session_info_changed", "name": str()}:
                self.titled = True
            case {"type": "hook", "event": "session"} if self.ready:
                # A session that another adapter is writing must end this process, so that failure is not ignored.
                self.session.actor.beside(self._session_changed, Disconnected)
        return False

    async def _session_changed(self) -> None:
        self._identify(await self.process.client.state())
        with suppress(RpcError):
            await self.process.options.refresh()

    def _hook_settings(self, searching: Callable[[], list[str]]) -> Json:
        listed = "".join(f"\n- {folder}" for folder in self.workspace.extra_directories)
        folders = listed and f"Besides the working directory, the user's workspace has these folders:{listed}"
        prompt = self.workspace.system_prompt
        added = prompt.text if prompt and not prompt.replaces else ""
        return {
            "activate": self.gate.mode is not Mode.FULL and searching(),
            "metered": self.session.spending.budget is not None,
            "blocked": self.blocked_tools,
            "tools": self._mcp_tools.tools,
            "instructions": "\n\n".join(filter(None, (folders, self._mcp_tools.instructions, added))),
            "systemPrompt": prompt and prompt.replaces and prompt.text,
        }

    async def _update_hook(self) -> None:
        if self.ready:
            await self.process.hook.update()

    async def _judge(self, tool: Tool, builtin: bool, before_asking: Callable[[], None]) -> str | None:
        everywhere = self.process.hook.guards_every_session
        edits = builtin and self.redirects_files and tool.name in ("edit", "write")
        unsaved = {path: await self.session.files.unsaved(path) for path in (tool.paths() if edits else ())}
        call = calls.describe(tool, self.workspace, self.config, unsaved, builtin=builtin, guards_subagents=everywhere)
        return await self.gate.judge(call, before_asking)

    async def _delegate(self, call: HookCall, card: str | None) -> Json:
        config = self.config
        env = (await off_loop(config.program, abandon=True)).environment(config.machine)
        env = {**env, CALLERS: f"{env.get(CALLERS, '')} {self.session.files.author}".strip()}
        handover = Handover(call.name, call.input, card, self.gate, self.workspace.cwd, env, config.keep)
        return await self.session.delegation().call(handover)

    def warn(self, text: str) -> None:
        self.session.send(ev.warning(text))

    def show_title(self, title: str) -> None:
        self.titled = True
        self.session.send(ev.Title(title))

    # Settings

    async def set_option(self, option_id: str, value: str) -> None:
        await self.catch_up()
        await self.process.options.choose(option_id, value)

    async def refresh_options(self) -> None:
        await self.process.options.refresh_options()

    @property
    def can_enforce_mode(self) -> bool:
        return self.process.hook.loaded

    async def enforce_mode(self) -> None:
        await self.process.hook.update()
        self.translator.gated = self.gate.guarded

    async def set_title(self, title: str) -> None:
        await self.catch_up()
        await self.process.client.request("set_session_name", name=title)
        self.show_title(title)

    # Turns

    @property
    def own_commands(self) -> Sequence[OwnCommand]:
        own = [
            OwnCommand(command, partial(self._run, action), may_refuse=True)
            for command, action in self.commands.items()
        ]
        for name in slash.TERMINAL_ONLY.keys() - self.process.options.sources.keys():
            advise = partial(self._run, slash.terminal_only(name))
            own.append(OwnCommand(ev.Command(name, ""), advise, may_refuse=True, takes_mentions=True, listed=False))
        return own

    async def _run(self, action: slash.Action, turn: Turn) -> Answer:
        async with self._tracking(turn):
            await self.catch_up()
            await self.process.turn_tracker.idle()
            turn.deliver()
            turn.accept(None)
            thread = (self.thread_id, self.workspace.cwd, self.compact_argument, self.set_title)
            return await action(slash.Context(self.session, self.process, self.config, *thread), turn.argument)

    @asynccontextmanager
    async def _tracking(self, turn: Turn) -> AsyncIterator[None]:
        """Have what the process does in a block count as this turn's, and wait at its end until that is idle."""
        tracker = self.process.turn_tracker
        ui = self.process.extension_ui
        tracker.turn = turn
        try:
            yield
        finally:
            ui.widgets.turn_ends()
            ui.in_command = False
            try:
                await tracker.idle()
            finally:
                tracker.turn = None

    async def prompt(self, turn: Turn) -> ev.StopReason:
        process = self.process
        ui = process.extension_ui
        typed = turn.typed
        async with self._tracking(turn):
            ui.in_command = typed is not None and process.options.sources.get(typed.name) == "extension"
            if ui.in_command:
                ui.widgets.command_begins()
                for notice in turn.left_behind():
                    self.session.send(notice)
            await self.catch_up()
            await self._mcp_tools.settled(hook_loaded=process.hook.loaded)
            if self.gate.guarded:
                await process.options.list_commands()  # A reload may have dropped our extension.
            await process.hook.update()
            title = "" if self.titled or turn.command or ui.in_command else title_from(turn.text)
            if title:
                self.name_by_prompt(title)
            if not ui.in_command:
                process.hook.holds_remark = False
            outcome = await self._converse_in_span(turn, typed.name if typed and ui.in_command else None)
            with trio.move_on_after(USAGE_SECONDS), suppress(RpcError):
                await process.options.refresh_usage()
        if isinstance(outcome, Failure):
            raise outcome
        return outcome

    async def _converse_in_span(self, turn: Turn, command: str | None) -> ev.Outcome:
        """Send a prompt. An extension's command can change files with no tool call, so it has a span of its own."""
        fields = to_prompt(turn.content, self.process.options.sources)
        if command is None or not self.announces_calls:
            return await self.converse(turn, fields)
        async with self.session.files.command(f"/{command}"):
            return await self.converse(turn, fields)

    async def converse(self, turn: Turn, fields: Json) -> ev.Outcome:
        return await self.process.turn_tracker.send(turn, fields, is_command=self.process.extension_ui.in_command)

    def name_by_prompt(self, title: str) -> None:
        self.show_title(title)

    async def steer(self, turn: Turn) -> None:
        if not (turn.typed and turn.typed.name in self.process.options.sources):
            await self.process.turn_tracker.steer(turn, to_prompt(turn.content, {}))

    async def abort(self) -> None:
        await self.process.turn_tracker.abort()

    async def remark(self, text: str) -> bool:
        return self.ready and await self.process.hook.remark(text)

    async def ping(self) -> None:
        await self.process.client.work("get_state", None)
