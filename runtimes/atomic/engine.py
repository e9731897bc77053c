"""One thread of Atomic: starting a process on it, replaying it, and keeping a message open for its workflow runs."""

import os
import re
import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from functools import partial

import attrs
import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, unknown_thread
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.text import title_from
from acptree.runtimes.atomic import questions
from acptree.runtimes.atomic.history import stored_entries
from acptree.runtimes.atomic.launch import AtomicConfig, extension_arguments
from acptree.runtimes.atomic.notes import Note, Notes
from acptree.runtimes.atomic.overlays import Overlays, needs_terminal
from acptree.runtimes.atomic.translate import AtomicTranslator
from acptree.runtimes.atomic.workflows import consent, slash
from acptree.runtimes.atomic.workflows.command import WORKFLOW_COMMANDS, WorkflowCommand
from acptree.runtimes.atomic.workflows.tracker import WorkflowTracker
from acptree.runtimes.interface import Host, Start, Turn, Workspace
from acptree.runtimes.pi_rpc.client import Refused, rows
from acptree.runtimes.pi_rpc.engine import PiRpcEngine
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.watched import Watched

NO_WORKFLOWS = "This Atomic has no workflows. Version 0.10 replaced them with skills: see /skill:workflow-files."
SLOW_START = "If Atomic needs longer to start, raise the limit with --start-timeout SECONDS."


class AtomicEngine(PiRpcEngine):
    compact_argument = "instructions"
    translator_class = AtomicTranslator
    translator: AtomicTranslator
    extensions_class = questions.AtomicExtensions

    workflows: WorkflowTracker  # lasts as long as one process

    def __init__(
        self,
        host: Host,
        settings: PiConfig,
        preferences: AtomicConfig,
        notes: Notes,
        workspace: Workspace,
        note: Note | None = None,
        *,
        loaded: bool = False,
    ) -> None:
        super().__init__(host, settings, workspace, note.id if note else None, attended=not preferences.headless)
        self.preferences = preferences
        self.blocked_tools = {questions.TOOL: questions.NOBODY_THERE} if preferences.headless else {}
        self.start_ended = trio.Event()  # set once the latest process is ready, or has failed
        self.released = False
        self._notes = notes
        # Where the conversation is now. An extension can move it away from the session that `thread_id` names.
        self._note = note
        self._claims = {note.id: notes.claim(note.id)} if note else {}
        self._restored = note is not None and not loaded
        self._offered: set[str] = set()
        self._overlays = Overlays()
        self._starts = Watched()

    # One process

    async def run(self, start: Start, *, task_status: trio.TaskStatus[None]) -> None:
        # Recovery can repeat work, so it is for the user to ask for, by loading the thread.
        recover, self._restored = start is Start.LOAD and not self._restored, False

        def started() -> None:
            self._starts.changed()
            self.start_ended.set()
            task_status.started()
            if recover and not self.gate.guarded:  # It can run a workflow's own code again, unasked.
                self.in_background(self._recover)

        if self.start_ended.is_set():
            self.start_ended = trio.Event()
        self.workflows = WorkflowTracker(self)
        try:
            await self.run_process(self._spawn, self._probe, started)
        except Failure as failure:
            if self._note and not self.ready and re.search("no session found", failure.message, re.IGNORECASE):
                raise unknown_thread(self._note.id) from None
            raise failure.but(self.workflows.lose()) from None
        finally:
            self.ready = False
            self.start_ended.set()

    async def _spawn(self) -> ChildProcess:
        arguments = (*extension_arguments(self.settings), *self._session_arguments())
        return self.host.spawn(self.settings.launch(self.workspace.cwd, *arguments))

    def _session_arguments(self) -> tuple[str, ...]:
        note = self._note
        if note and note.file and not os.path.exists(note.file):
            return ("--session-id", note.id)  # A session file is written only at the first prompt.
        return ("--session", note.id) if note else ()

    async def _probe(self) -> None:
        try:
            listed = await self.link.request("get_commands")
        except Failure as failure:
            raise failure.but(SLOW_START) if failure.kind == "rpcTimeout" else failure from None
        self._offered = {str(each.get("name")) for each in rows(listed, "commands")}
        self.commands = {**PiRpcEngine.commands, **(slash.COMMANDS if "workflow" in self._offered else {})}
        if not self.preferences.headless:
            with suppress(Refused):
                await self.link.request("set_extension_ui_capabilities", questionnaire=True)

    async def _recover(self) -> None:
        await self.link.work("start_pending_recovery", None, reason="resume")

    async def identify(self, state: Json) -> None:
        session_id, file, known = state.get("sessionId"), state.get("sessionFile"), self._note
        if not isinstance(session_id, str):
            raise Failure("protocol", "Atomic did not say which session it is on.")
        moved = known is not None and known.id != session_id
        if moved and not self.ready:
            raise Failure("damaged", f"Atomic could not open thread {self.thread_id}, and began another instead.")
        if session_id not in self._claims:
            self._claims[session_id] = self._notes.claim(session_id)
        self.thread_id = self.thread_id or session_id
        note = known if known and not moved else Note(session_id, self.workspace.cwd, updated=time.time())
        self._keep(attrs.evolve(note, file=file if isinstance(file, str) else None))
        if moved:
            self._warn(f"An extension moved this thread to another session.\nIt is saved as a thread, {session_id}.")
        if note.title and not state.get("sessionName"):
            self.show([ev.Title(note.title)])
        for fault in rows(state, "resourceErrors"):
            self._warn(f"Atomic could not load {fault.get('path')}.\n{fault.get('error')}")
        if state.get("modelFallbackMessage") and state.get("modelFallbackReason") != "no-models-available":
            self._warn(str(state["modelFallbackMessage"]))

    def _warn(self, text: str) -> None:
        self.host.emit(ev.Notice(text, ev.Severity.WARNING))

    def _keep(self, note: Note) -> None:
        self._note = note
        self._notes.write(note)

    def release(self) -> None:
        self.released = True
        self.start_ended.set()
        for claim in self._claims.values():
            claim.release()

    # Its records

    def on_record(self, record: Json) -> bool:
        if self.workflows.observe(record):
            return True
        match record:
            case {"type": "agent_start"} | {"method": "select" | "confirm" | "input" | "editor"}:
                self._overlays.went_on()
            case {"type": "session_info_changed", "name": str(title)} if self._note:
                self._keep(attrs.evolve(self._note, title=title))
            case {"type": "compaction_end", "result": {"stats": {"tokensAfter": tokens}} as result}:
                result["estimatedTokensAfter"] = tokens
            case {"type": "model_fallback_start", "reason": reason}:
                self._warn(f"The model failed, so Atomic is trying a fallback model.\n{reason}")
            case {"type": "agent_continue_error", "errorMessage": reason} if self.runs.running:
                self.runs.fail("provider", f"Atomic could not go on with its turn: {reason}")
            case {"type": "agent_continue_error", "errorMessage": reason}:
                self._warn(f"Atomic could not go on with its turn.\n{reason}")
            case {"type": "message_start", "message": {"role": "assistant"}} if self.turn and self.turn.delivered:
                self.turn.accept(None)  # A new process can leave out the start of its first turn.
        return super().on_record(record)

    def hear(self, message: Json) -> None:
        command = self.workflows.command
        if message.get("event") != "overlay":
            super().hear(message)
        # A run that starts or resumes would show its graph, and goes on without.
        elif self.extensions.in_command and not (command and command.starts_work):
            self._overlays.opened()
            super().hear(message)

    async def history(self) -> AsyncGenerator[Iterable[ev.Event]]:
        await self._starts.until(lambda: self.ready and self.host.actor.alive)
        replayer = AtomicTranslator(self.workspace.cwd)
        for events in replayer.replay(await stored_entries(self.link)):
            yield events
        yield replayer.unfinished_runs({follower.run.id for follower in self.workflows.live})
        self.translator.used_ids |= replayer.used_ids

    # Turns

    def name_by_prompt(self, title: str) -> None:
        super().name_by_prompt(title)
        self.link.send({"type": "set_session_name", "name": title})

    async def converse(self, turn: Turn, fields: Json) -> ev.Outcome:
        name, argument = turn.command or ("", "")
        if name not in self._offered and name in (*WORKFLOW_COMMANDS, *(each.name for each in slash.COMMANDS)):
            return Failure("unsupported", NO_WORKFLOWS)
        # Atomic takes a command also from a prompt with attachments, so it is read from the text that Atomic gets.
        typed = re.fullmatch(r"\s*/(\S+)\s*(.*)", fields["message"], re.DOTALL)
        if typed and typed[1] in self.panel.extension_commands:
            name, argument = typed.groups()
            if refusal := consent.refusal(self, name, argument):
                return refusal
        if self._note:
            self._keep(attrs.evolve(self._note, updated=time.time()))
        if self.extensions.in_command:
            outcome = await self._overlays.unless_stuck(name, partial(self._command, name, argument, turn, fields))
        else:
            note = "" if name else self.workflows.note_for_model()
            outcome = await super().converse(turn, {**fields, "message": fields["message"] + note})
        self.extensions.in_command, self.runs.latest = False, outcome
        await self.workflows.hold(turn)
        return self.runs.latest if outcome is ev.StopReason.END_TURN else outcome

    async def _command(self, name: str, argument: str, turn: Turn, fields: Json) -> ev.Outcome:
        if name not in WORKFLOW_COMMANDS:
            return await super().converse(turn, fields)
        command = WorkflowCommand(name, argument)
        if command.shows_graph:
            return needs_terminal(name)
        if command.launches and not self.titled:
            self.name_by_prompt(title_from(turn.text))
        return await self.workflows.carry_out(command, turn, fields)

    async def abort(self) -> None:
        if self.turn:
            self.workflows.quit(self.turn)
        await super().abort()
