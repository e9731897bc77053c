"""One thread of Atomic: starting a process on it, replaying it, and keeping a message open for its workflow runs."""

import json
import os
import re
import time
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import suppress
from functools import partial

import attrs
import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, RpcError, unknown_thread
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.text import title_from, without_escapes
from acptree.runtimes.atomic import questions
from acptree.runtimes.atomic.history import stored_entries
from acptree.runtimes.atomic.launch import EXTENSION, AtomicConfig
from acptree.runtimes.atomic.overlays import Overlays, needs_terminal
from acptree.runtimes.atomic.translate import TYPED, AtomicTranslator
from acptree.runtimes.atomic.workflows import consent, slash
from acptree.runtimes.atomic.workflows.command import WORKFLOW_COMMANDS, WorkflowCommand
from acptree.runtimes.atomic.workflows.tracker import WorkflowTracker
from acptree.runtimes.interface.engine import Start
from acptree.runtimes.interface.session import Session
from acptree.runtimes.interface.turn import Remark, Turn
from acptree.runtimes.interface.workspace import Workspace
from acptree.runtimes.pi_rpc import choices
from acptree.runtimes.pi_rpc.client import Refused
from acptree.runtimes.pi_rpc.engine import PiRpcEngine
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.runtimes.pi_rpc.messages import Beginning, OverlayOpened, Report, SubagentNews
from acptree.runtimes.pi_rpc.records import State
from acptree.state import writes
from acptree.state.notes import Note, Notes
from acptree.supervision.blocking import off_loop
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.watched import Watched

NO_WORKFLOWS = "This Atomic has no workflows. Version 0.10 replaced them with skills: see /skill:workflow-files."
SLOW_START = "If Atomic needs longer to start, raise the limit with --start-timeout SECONDS."
# The first concerns Atomic's own terminal, and the second is said with the run's id in its place.
_NOT_NEWS = re.compile(r"Workflow progress widget could not mount|Run \S+ quit and can be resumed")


class AtomicEngine(PiRpcEngine):
    compact_argument = "instructions"
    translator_class = AtomicTranslator
    redirects_files = False
    helpers = (os.path.join("intercom", "broker", "broker."),)
    translator: AtomicTranslator

    workflows: WorkflowTracker  # lasts as long as one process

    def __init__(
        self,
        session: Session,
        config: PiConfig,
        atomic_config: AtomicConfig,
        notes: Notes,
        workspace: Workspace,
        note: Note | None = None,
        *,
        loaded: bool = False,
    ) -> None:
        super().__init__(
            session, config, workspace, note.id if note else None, notes, attended=not atomic_config.headless
        )
        self._atomic_config = atomic_config
        self.blocked_tools = {questions.TOOL: questions.NOBODY_THERE} if atomic_config.headless else {}
        self.start_ended = trio.Event()  # set once the latest process is ready, or has failed
        self.released = False
        self._note = note  # where the conversation is now
        self._restored = note is not None and not loaded
        self._overlays = Overlays()
        self._cut_short = False  # its last answer hit the token limit
        self._may_continue = False  # Atomic has settled at the token limit, and has had no message since
        self._starts = Watched()
        self._subagent_errors: list[str] | None = None  # while a command such as `/run` is under way

    # One process

    async def run(self, start: Start, *, task_status: trio.TaskStatus[None]) -> None:
        # Recovery can repeat work, so it is for the user to ask for, by loading the thread.
        recover = start is Start.LOAD and not self._restored
        self._restored = False

        def started() -> None:
            self._starts.changed()
            self.start_ended.set()
            task_status.started()
            if recover and not self.gate.guarded:  # It can run a workflow's own code again, unasked.
                work = partial(self.process.client.work, "start_pending_recovery", None, reason="resume")
                self.session.actor.beside(work, RpcError, Disconnected)

        if self.start_ended.is_set():
            self.start_ended = trio.Event()
        try:
            await self.run_process(start, started)
        except Failure as failure:
            if self.start_ended.is_set():
                raise failure.but(self.workflows.lose()) from None
            if self._note and re.search("no session found", failure.message, re.IGNORECASE):
                raise unknown_thread(self._note.id) from None
            raise
        finally:
            self.start_ended.set()

    async def spawn(self, config: PiConfig) -> ChildProcess:
        extension = ("-e", EXTENSION) if config.extension else ()
        arguments = (*extension, *self._session_arguments())
        # Finding Atomic may mean asking Node for its version.
        return self.session.spawn(await off_loop(config.launch, self.workspace.cwd, *arguments, abandon=True))

    def attach(self, child: ChildProcess) -> None:
        super().attach(child)
        client = self.process.client
        tracker = self.process.turn_tracker
        self.workflows = WorkflowTracker(self.session, client, tracker, self._atomic_config, self.translator.card_id)

    def _session_arguments(self) -> tuple[str, ...]:
        note = self._note
        if note and note.file and not os.path.exists(note.file):
            return ("--session-id", note.id)  # A session file is written only at the first prompt.
        return ("--session", note.id) if note else ()

    async def prepare(self) -> None:
        try:
            self._offered = {each.name for each in await self.process.options.list_commands()}
        except Failure as failure:
            raise failure.but(SLOW_START) if failure.kind == "rpcTimeout" else failure from None
        self.commands = {**PiRpcEngine.commands, **(slash.COMMANDS if "workflow" in self._offered else {})}
        if not self._atomic_config.headless:
            with suppress(Refused):
                await self.process.client.request("set_extension_ui_capabilities", questionnaire=True)

    def is_on(self, session_id: str, state: State, *, moved: bool) -> None:
        note = self._note
        if note is None or moved:
            note = Note(session_id, self.workspace.cwd, updated=time.time(), unused=not moved)
        self._keep(attrs.evolve(note, file=state.session_file or ""))
        if note.title and not state.session_name:
            self.show_title(note.title)
        for fault in state.resource_errors:
            self.warn(f"Atomic could not load {fault.path}.\n{fault.error}")
        if state.model_fallback_message and state.model_fallback_reason != "no-models-available":
            self.warn(state.model_fallback_message)

    async def stored_choices(self) -> Mapping[str, str]:
        if not choices.are_overridden(self.config) or (self._note and self._note.unused):
            return {}
        return choices.chosen(await stored_entries(self.process.client))

    def _keep(self, note: Note) -> None:
        self._note = note
        writes.soon(note.id, lambda: self.notes.write(note))

    def release(self) -> None:
        self.released = True
        self.start_ended.set()
        super().release()

    # Its records

    def _settle_continuation(self, record: Json) -> None:
        """End a run that Atomic leaves open.

        After a second answer in a row that hit the token limit, 0.9.15 settles, goes on, and never settles again.
        """
        tracker = self.process.turn_tracker
        match record:
            case {"type": "message_end", "message": {"role": "assistant", "stopReason": reason}}:
                self._cut_short = reason == "length"
            case {"type": "agent_settled"}:
                self._may_continue = self._cut_short
            case {"type": "message_start", "message": {"role": "user" | "custom"}}:
                self._may_continue = False
            case {"type": "agent_end"} if self._may_continue and tracker.running:
                tracker.observe({"type": "agent_settled"})

    def on_record(self, record: Json) -> bool:
        self._settle_continuation(record)
        if self.workflows.observe(record):
            return True
        tracker = self.process.turn_tracker
        command = self.workflows.command
        match record:
            case {"method": "notify", "notifyType": "error", "message": str(text)} if command:
                # `/workflow` reports its failures only like this, and then responds with `success`.
                command.fail(without_escapes(text).strip())
                return True
            case {"method": "notify", "notifyType": "error", "message": str(text)} if self._subagent_errors is not None:
                self._subagent_errors.append(without_escapes(text).strip())
                return True
            case {"method": "notify", "message": str(text)} if _NOT_NEWS.match(text):
                return True
            case {"type": "agent_start"} | {"method": "select" | "confirm" | "input" | "editor"}:
                self._overlays.went_on()
            case {"type": "session_info_changed", "name": str(title)} if self._note:
                self._keep(attrs.evolve(self._note, title=title))
            case {"type": "model_fallback_start", "reason": reason}:
                self.warn(f"The model failed, so Atomic is trying a fallback model.\n{reason}")
            case {"type": "agent_continue_error", "errorMessage": reason} if tracker.running:
                tracker.fail("provider", f"Atomic could not go on with its turn: {reason}")
            case {"type": "agent_continue_error", "errorMessage": reason}:
                self.warn(f"Atomic could not go on with its turn.\n{reason}")
            case {"type": "message_start", "message": {"role": "assistant"}} if tracker.turn and tracker.turn.delivered:
                tracker.turn.accept(None)  # A new process can leave out the start of its first turn.
        return super().on_record(record)

    def on_report(self, report: Report) -> bool:
        match report:
            case SubagentNews(begins=Beginning() as beginning):
                self.process.subagents.begin(report.id, beginning, self._card_of(beginning))
                return True
            case SubagentNews():
                self.process.subagents.hear(report)
                return True
            case OverlayOpened():
                command = self.workflows.command
                # A run that starts or resumes would show its graph, and goes on without.
                if not self.process.extension_ui.in_command or (command and command.starts_work):
                    return True
                self._overlays.opened()
        return super().on_report(report)

    def _card_of(self, child: Beginning) -> str | None:
        """Return the card of the call that a subagent works for.

        Atomic does not say which call a subagent works for, so among several its task decides.
        """
        if child.run:
            return self.workflows.card_of(child.run)
        calls = [tool for tool in self.translator.tools.values() if tool.starts_subagents]
        with_task = [tool for tool in calls if tool.argument("task")]
        fitting = [tool for tool in with_task if tool.given("task") in child.task]
        return next((tool.id for tool in fitting + calls), None)

    async def answer(self, dialog: Json) -> Json:
        if self._atomic_config.headless:
            return questions.dismiss(self.session, dialog)
        if dialog["method"] != "questionnaire":
            return await super().answer(dialog)
        calls = [tool.id for tool in self.translator.tools.values() if tool.name == questions.TOOL]
        return await questions.answer(self.session, dialog, calls)

    async def history(self) -> AsyncGenerator[Iterable[ev.Event]]:
        await self._starts.until(lambda: self.ready and self.session.actor.alive)
        replayer = AtomicTranslator(self.workspace.cwd)
        for events in replayer.replay(await stored_entries(self.process.client)):
            yield events
        yield replayer.unfinished_runs({each.run.id for each in self.workflows.live})
        self.translator.used_ids |= replayer.used_ids
        self.translator.todos = replayer.todos

    # Turns

    def name_by_prompt(self, title: str) -> None:
        super().name_by_prompt(title)
        self.process.client.send({"type": "set_session_name", "name": title})

    def remarks(self) -> list[Remark]:
        return list(self.workflows.remarks())

    async def converse(self, turn: Turn, fields: Json) -> ev.Outcome:
        process = self.process
        (name, argument) = turn.command or ("", "")
        if name not in self._offered and name in (*WORKFLOW_COMMANDS, *(each.name for each in slash.COMMANDS)):
            return Failure("unsupported", NO_WORKFLOWS)
        # Atomic takes a command also from a prompt with attachments, so it is read from the text that Atomic gets.
        typed = re.fullmatch(r"\s*/(\S+)\s*(.*)", fields["message"], re.DOTALL)
        if typed and process.options.sources.get(typed[1]) == "extension":
            name, argument = typed.groups()
            refusal = consent.refusal(name, argument, self.gate.mode, process.hook.guards_every_session)
            if refusal:
                return refusal
        if self._note:
            self._keep(attrs.evolve(self._note, updated=time.time(), unused=False))
        if process.extension_ui.in_command:
            outcome = await self._overlays.unless_stuck(name, partial(self._command, name, argument, turn, fields))
        else:
            outcome = await super().converse(turn, fields)
        process.extension_ui.in_command = False
        process.turn_tracker.latest = outcome
        await self.workflows.hold(turn)
        if outcome is not ev.StopReason.END_TURN:
            return outcome
        return (turn.is_of_a_run and self.workflows.failure_of(turn)) or process.turn_tracker.latest

    async def _command(self, name: str, argument: str, turn: Turn, fields: Json) -> ev.Outcome:
        if name in consent.SUBAGENT_COMMANDS:
            return await self._run_subagents(turn, fields)
        if name not in WORKFLOW_COMMANDS:
            return await super().converse(turn, fields)
        command = WorkflowCommand(name, argument)
        if command.shows_graph:
            return needs_terminal(name)
        if command.launches and not self.titled:
            self.name_by_prompt(title_from(turn.text))
        if self.process.hook.loaded:
            # Atomic does not store a command, so a load would show its answer alone.
            typed = json.dumps({"id": turn.id, "text": turn.text})
            await self.process.client.request("prompt", message=f"/{TYPED} {typed}")
        return await self.workflows.carry_out(command, turn, fields)

    async def _run_subagents(self, turn: Turn, fields: Json) -> ev.Outcome:
        """Send a command such as `/run`, which reports its failure only in a notice."""
        errors: list[str] = []
        self._subagent_errors = errors
        try:
            outcome = await super().converse(turn, fields)
        finally:
            self._subagent_errors = None
        return Failure("subagent", "\n".join(errors)) if errors else outcome

    async def abort(self) -> None:
        turn = self.process.turn_tracker.turn
        if turn:
            self.workflows.quit(turn)
        await super().abort()
