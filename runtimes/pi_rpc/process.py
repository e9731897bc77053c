"""What lasts for one process of pi: its parts, and the reading of its records."""

import json
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import NoReturn

import attrs
import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.structure import lenient
from acptree.protocol.trace.recorder import traced
from acptree.protocol.transport.lines import Lines
from acptree.runtimes.interface.failures import exit_failure
from acptree.runtimes.interface.gate import Gate
from acptree.runtimes.interface.session import Session
from acptree.runtimes.pi_rpc import diagnostics, hook
from acptree.runtimes.pi_rpc.client import PiClient
from acptree.runtimes.pi_rpc.extension_ui import Answer, ExtensionUi
from acptree.runtimes.pi_rpc.hook_calls import HookCalls
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.runtimes.pi_rpc.long_output import LongOutput
from acptree.runtimes.pi_rpc.options import EngineOptions
from acptree.runtimes.pi_rpc.records import SessionFacts
from acptree.runtimes.pi_rpc.tools import Spilled
from acptree.runtimes.pi_rpc.translate import Translator
from acptree.runtimes.pi_rpc.turn_tracker import TurnTracker
from acptree.supervision.actor import root_cause
from acptree.supervision.blocking import off_loop
from acptree.supervision.process.actor import ChildProcess


class PiProcess:
    def __init__(
        self,
        child: ChildProcess,
        session: Session,
        config: PiConfig,
        translator: Translator,
        gate: Gate,
        hook_settings: Callable[[], Json],
        hook_calls: HookCalls,
        answer: Answer,
    ) -> None:
        title = config.package.title
        self.client = client = PiClient(traced(Lines(child.stdout, child.stdin), title), title, config.rpc_timeout)
        self.turn_tracker = TurnTracker(session, client, config.rpc_timeout)
        self.hook = hook.Hook(client, gate, hook_settings)
        self.options = EngineOptions(session.send, client, config, self.hook)
        self.extension_ui = ExtensionUi(session, client, answer)
        self.warnings = child.on_stderr = diagnostics.Warnings(child.on_stderr)
        self.opened = False  # whether it has got as far as taking prompts
        self.subagents = hook_calls.subagents
        self._child = child
        self._session = session
        self._package = config.package
        self._translator = translator
        self._hook_calls = hook_calls
        self._long_outputs: dict[str, LongOutput] = {}

    async def serve(self, begin: Callable[[], Awaitable[None]], take: Callable[[Json], bool]) -> NoReturn:
        """Read the process until it ends. `take` sees each record first, and says if that is the end of it.

        What our extension says comes as a record of the type `hook`.
        """

        async def beginning() -> None:
            with suppress(Disconnected):
                await begin()

        try:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(self.client.outbox.run)
                tasks.start_soon(beginning)
                await self.client.read(partial(self._receive, take), self._batch_done)
                tasks.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            failures, others = group.split(RpcError)
            raise root_cause(failures) if failures and not others else group from None
        title = self._package.title
        failure = await exit_failure(self._package.command, title, self._child, started=self.opened)
        if not self.opened and self.extension_ui.asked_too_early:
            raise failure.but(f"An extension opened a dialog while {title} was starting, which cannot be answered.")
        raise failure.but("" if self.opened else self.client.stray.decode(errors="replace"))

    def _receive(self, take: Callable[[Json], bool], record: Json) -> Awaitable[None] | None:
        if self._translator.take_delta(record):
            return None
        self._show(self._translator.flush())
        match record:
            case {"method": "setStatus", "statusKey": hook.CHANNEL, "statusText": str(text)}:
                record = {**json.loads(text), "type": "hook"}
        if take(record) or self._act_on(record):
            return None
        events = list(self._translator.record(record))
        if any(isinstance(event, Spilled) for event in events):
            return self._show_spilled(events)
        self._show(event for event in events if not isinstance(event, Spilled))
        self.turn_tracker.observe(record)
        return None

    def _act_on(self, record: Json) -> bool:
        """Act on a record, and return whether it is not to be shown."""
        match record:
            case {"type": "message_end", "message": {"role": "user"} as message}:
                turn = self.turn_tracker.sender_of(message)
                if turn:
                    turn.accept(name := self._translator.name(message))
                    self._show(self._translator.cursor(name))
                    return True
            case {"type": "turn_end"}:
                self._refresh(self.options.refresh_usage)
            case {"type": "compaction_start"}:
                self.turn_tracker.observe(record)  # first, so that it is shown inside a turn
            case {"type": "compaction_end", "result": dict(result)}:
                self.options.compacted(result)
                self._refresh(self.options.refresh_usage)
            case {"type": "thinking_level_changed" | "model_changed"} | {"type": "hook", "event": "model"}:
                self._refresh(self.options.refresh_options)
            case {"type": "hook"}:
                self._hear(record)
            case {"type": "extension_ui_request", "method": "input", "title": hook.CHANNEL, "placeholder": str()}:
                self.extension_ui.respond(record, self._answer_hook)
            case {"type": "extension_ui_request"}:
                self.extension_ui.on_request(record, opened=self.opened)
            case {"type": "extension_error", "event": "command", "error": error} if self.extension_ui.in_command:
                self.turn_tracker.fail("extension", f"The command failed: {error}")
            case {"type": "extension_error", "extensionPath": path, "event": event, "error": error}:
                self._session.send(ev.warning(f"The extension {path} failed on {event}.\n{error}"))
            case {"type": "oversized", "start": start, "reason": reason} if '"agent_end"' not in start[:40]:
                self._session.send(ev.warning(f"Skipped a message from {self._package.title}: {reason}."))
        return False

    def _refresh(self, refresh: Callable[[], Awaitable[None]]) -> None:
        if self.opened:
            self._session.actor.beside(refresh, RpcError, Disconnected)

    def _hear(self, message: Json) -> None:
        match message:
            case {"event": "session"}:
                self.hook.session = lenient(SessionFacts, message)
            case {"event": "gate", "everywhere": everywhere}:
                self.hook.guards_every_session = everywhere is True
            case {"event": "memory"}:
                self.hook.memory = message
            case {"event": "trusted"}:
                self.hook.session = attrs.evolve(self.hook.session, trusted=True)
            case {"event": "overlay"}:
                text = f"An extension opened a view that only {self._package.title}'s terminal can show"
                self.extension_ui.tell(f"{text}, so it was closed.", ev.Severity.WARNING)
            case _:
                self._hook_calls.hear(message)

    async def _answer_hook(self, request: Json) -> Json:
        question = json.loads(request["placeholder"])
        answer: Json | bool | None
        match question["event"]:
            case "settings":
                answer = self.hook.fetch()
            case "trust":
                answer = self.hook.consent
            case "spend":
                with suppress(RpcError):
                    await self.options.refresh_usage()
                answer = self._session.spending.may_spend()
            case "place":
                answer = {"place": self.hook.place}
            case _:
                answer = await self._hook_calls.answer(question, lambda: self._session.files)
        return {"value": json.dumps(answer)}

    async def _batch_done(self) -> None:
        self._show(self._translator.flush())
        self.extension_ui.widgets.flush(opened=self.opened)
        await self._session.pace()

    def _show(self, events: Iterable[ev.Event]) -> None:
        for event in events:
            self._session.send(event)

    async def _show_spilled(self, events: list[ev.Event | Spilled]) -> None:
        for event in events:
            if not isinstance(event, Spilled):
                self._session.send(event)
                continue
            output = self._long_outputs.pop(event.id, None) or LongOutput(event)
            more = partial(next, output.more(finished=event.finished), "")
            # A command can write far faster than an editor reads, and a user who cancels has had enough.
            while (text := await off_loop(more)) and not ((turn := self.turn_tracker.turn) and turn.cancelled):
                self._session.send(ev.TerminalOutput(event.id, text))
                await self._session.pace()
            if not event.finished:
                self._long_outputs[event.id] = output
