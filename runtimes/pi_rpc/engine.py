"""An engine that speaks pi's RPC: its settings and its turns. A subclass starts its process and stores its threads."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.text import title_from
from acptree.runtimes.interface.commands import Answer, OwnCommand
from acptree.runtimes.interface.turn import Turn
from acptree.runtimes.pi_rpc import slash
from acptree.runtimes.pi_rpc.content import to_prompt
from acptree.runtimes.pi_rpc.lifecycle import ProcessLifecycle

USAGE_SECONDS = 1.0


class PiRpcEngine(ProcessLifecycle):
    commands: Mapping[ev.Command, slash.Action] = slash.COMMANDS
    compact_argument = "customInstructions"

    async def catch_up(self) -> None:
        """Take in what others have added to the stored thread. This comes before anything is added to it."""

    async def check_stored(self) -> None:
        """See to it that the stored thread has what a turn has just added, or else tell the user."""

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
        await self.check_stored()
        await tracker.idle()  # A run that has begun meanwhile would otherwise belong to no turn.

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
            await self.mcp_tools.settled(hook_loaded=process.hook.loaded)
            if self.gate.guarded:
                await process.options.list_commands()  # A reload may have dropped our extension.
            await self.enforce_mode()  # A deny rule may have been stored since the last prompt.
            is_skill = typed is not None and process.options.sources.get(typed.name) == "skill"
            is_command = ui.in_command or (turn.command and not is_skill)
            if not (self.titled or is_command) and title_from(turn.text):
                self.name_by_prompt(title_from(turn.text))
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
