"""What lasts for one process of pi: its parts, and the reading of its records."""

import logging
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
from acptree.protocol.trace.recorder import traced
from acptree.protocol.transport.lines import Lines
from acptree.runtimes.interface.failures import exit_failure
from acptree.runtimes.pi_rpc import diagnostics, dialogs, hook, messages
from acptree.runtimes.pi_rpc.client import PiClient
from acptree.runtimes.pi_rpc.content import text_in
from acptree.runtimes.pi_rpc.extension_ui import Answer, ExtensionUi
from acptree.runtimes.pi_rpc.hook_calls import HookCalls
from acptree.runtimes.pi_rpc.hook_services import HookServices
from acptree.runtimes.pi_rpc.long_output import LongOutput
from acptree.runtimes.pi_rpc.options import EngineOptions
from acptree.runtimes.pi_rpc.tools import Spilled
from acptree.runtimes.pi_rpc.translate import Translator, readable
from acptree.runtimes.pi_rpc.turn_tracker import TurnTracker
from acptree.supervision.actor import root_cause
from acptree.supervision.blocking import off_loop
from acptree.supervision.process.actor import ChildProcess

log = logging.getLogger(__name__)


@attrs.frozen
class Handlers:
    """The engine's part in reading a process. The first two come first, and return whether they have done all."""

    record: Callable[[Json], bool]
    report: Callable[[messages.Report], bool]  # of our extension
    dialog: Answer


class PiProcess:
    def __init__(self, child: ChildProcess, translator: Translator, services: HookServices, handlers: Handlers) -> None:
        session = services.session
        config = services.config
        title = config.package.title
        self.child = child
        self.client = PiClient(traced(Lines(child.stdout, child.stdin), title), title, config.rpc_timeout)
        self.turn_tracker = TurnTracker(session, self.client, config.rpc_timeout)
        self.hook = hook.Hook(self.client, services.gate, services.settings)
        self.options = EngineOptions(session.send, self.client, config, self.hook)
        self.extension_ui = ExtensionUi(session, self.client, handlers.dialog)
        self.warnings = diagnostics.Warnings(child.on_stderr)
        child.on_stderr = self.warnings
        self.opened = False  # whether it has got as far as taking prompts
        self._hook_calls = HookCalls(translator, services)
        self.subagents = self._hook_calls.subagents
        self._session = session
        self._package = config.package
        self._translator = translator
        self._handlers = handlers
        self._long_outputs: dict[str, LongOutput] = {}

    async def serve(self, begin: Callable[[], Awaitable[None]]) -> NoReturn:
        """Run `begin`, and read the process until it ends."""

        async def beginning() -> None:
            with suppress(Disconnected):
                await begin()

        try:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(self.client.outbox.run)
                tasks.start_soon(beginning)
                await self.client.read(self._receive, self._batch_done)
                tasks.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            failures, others = group.split(RpcError)
            raise root_cause(failures) if failures and not others else group from None
        title = self._package.title
        failure = await exit_failure(self._package.command, title, self.child, started=self.opened)
        if self.child.exit and self.child.exit.code == 0:
            self.turn_tracker.note_clean_exit()
        if not self.opened and self.extension_ui.asked_too_early:
            raise failure.but(f"An extension opened a dialog while {title} was starting, which cannot be answered.")
        raise failure.but("" if self.opened else self.client.stray.decode(errors="replace"))

    def _receive(self, record: Json) -> Awaitable[None] | None:
        if self._translator.take_delta(record):
            return None
        self._show(self._translator.flush())
        match record:
            case {"method": "setStatus", "statusKey": hook.CHANNEL, "statusText": str(text)}:
                self._hear(text)
                return None
        if self._handlers.record(record) or self._act_on(record):
            return None
        events = readable(self._translator.record, record)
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
                    name = self._translator.name(message)
                    turn.accept(name)
                    self._show(self._translator.cursor(name))
                    return True
            case {"type": "message_end", "message": {"toolName": "read", "toolCallId": str(call)} as message}:
                self._session.files.read_gave(call, text_in(message))
            case {"type": "turn_end"}:
                self._refresh(self.options.refresh_usage)
            case {"type": "compaction_start"}:
                self.turn_tracker.observe(record)  # first, so that it is shown inside a turn
            case {"type": "compaction_end", "result": dict(result)}:
                self.options.compacted(result)
                self._refresh(self.options.refresh_usage)
            case {"type": "thinking_level_changed" | "model_changed"}:
                self._refresh(self.options.refresh_options)
            case {"type": "extension_ui_request", "method": "input", "title": hook.CHANNEL, "id": str()}:
                self.extension_ui.respond(record, self._answer_hook)
            case {"type": "extension_ui_request"}:
                self.extension_ui.on_request(record, opened=self.opened)
            case {"type": "extension_error", "event": "command", "error": error} if self.extension_ui.in_command:
                self.turn_tracker.fail("extension", f"The command failed: {error}")
            case {"type": "extension_error", "extensionPath": path, "event": event, "error": error}:
                self._session.send(ev.warning(f"The extension {path} failed on {event}.\n{error}"))
            case {"type": "oversized", "start": str(start), "reason": reason} if '"agent_end"' not in start[:40]:
                self._session.send(ev.warning(f"Skipped a message from {self._package.title}: {reason}."))
        return False

    def _refresh(self, refresh: Callable[[], Awaitable[None]]) -> None:
        if self.opened:
            self._session.actor.beside(refresh, RpcError, Disconnected)

    def _hear(self, text: str) -> None:
        try:
            report = messages.read_report(text)
        except (ValueError, RecursionError) as error:
            log.warning("Skipped a report of acptree's extension: %s", error)
            return
        if self._handlers.report(report):
            return
        match report:
            case messages.SessionFacts():
                self.hook.session = report
            case messages.ModelsChanged():
                self._refresh(self.options.refresh_options)
            case messages.PatchTried(name, installed):
                self.hook.patches[name] = installed
            case messages.Steps(count):
                self.turn_tracker.note_steps(count)
            case messages.Memory():
                self.hook.memory = report
            case messages.TrustRecorded():
                self.hook.session = attrs.evolve(self.hook.session, trusted=True)
            case messages.ExtensionsDropped(errors):
                text = diagnostics.dropped_extensions(self._package.title, errors)
                if self.extension_ui.in_command:
                    self.turn_tracker.fail("extension", text)
                else:
                    self._session.send(ev.warning(text))
            case messages.OverlayOpened():
                words = f"An extension opened a view that only {self._package.title}'s terminal can show"
                self.extension_ui.tell(f"{words}, so it was closed.", ev.Severity.WARNING)
            case _:
                self._hook_calls.hear(report)

    async def _answer_hook(self, request: Json) -> Json:
        try:
            question = messages.read_question(str(request.get("placeholder")))
        except (ValueError, RecursionError) as error:
            log.warning("Refused a question of acptree's extension: %s", error)
            return dialogs.CANCELLED
        return {"value": messages.write_answer(await self._answer(question))}

    async def _answer(self, question: messages.Question) -> messages.Answer:
        match question:
            case messages.AboutCall():
                return await self._hook_calls.answer(question)
            case messages.AskSettings():
                return self.hook.fetch()
            case messages.AskTrust():
                return self.hook.trust_folder
            case messages.AskPlace():
                return self.hook.place
            case messages.AskSpend():
                with suppress(RpcError):
                    await self.options.refresh_usage()
                return self._session.spending.may_spend()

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
            while True:
                text = await off_loop(more)
                turn = self.turn_tracker.turn
                if not text or (turn and turn.cancelled):
                    break
                self._session.send(ev.TerminalOutput(event.id, text))
                await self._session.pace()
            if not event.finished:
                self._long_outputs[event.id] = output
