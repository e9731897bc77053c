"""What lasts for one thread of an engine that speaks pi's RPC, and how each of its processes begins and ends."""

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import NoReturn

import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.runtimes.interface.engine import Engine, Start
from acptree.runtimes.interface.failures import last_output
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.session import Session
from acptree.runtimes.interface.workspace import Workspace
from acptree.runtimes.pi_rpc import dialogs, messages, missing_patches
from acptree.runtimes.pi_rpc.client import Refused
from acptree.runtimes.pi_rpc.hook_services import HookServices
from acptree.runtimes.pi_rpc.launch import HOOK, PiConfig
from acptree.runtimes.pi_rpc.mcp_tools import McpTools
from acptree.runtimes.pi_rpc.process import Handlers, PiProcess
from acptree.runtimes.pi_rpc.records import State
from acptree.runtimes.pi_rpc.start_notices import shortcomings
from acptree.runtimes.pi_rpc.translate import Translator
from acptree.state.notes import Notes
from acptree.supervision.blocking import off_loop
from acptree.supervision.process.actor import ChildProcess

# pi takes the lock of a pi that was killed for stale after 10 to 30 s.
LOCK_SECONDS = 35.0
LOCK_PAUSE_SECONDS = 0.3
_LOCKED = re.compile("ELOCKED|Lock file is already being held")

CUT_SHORT = (
    "{} did not exit in the time that it had, and was killed.\n"
    "If one of your extensions has an exit hook, such as one that saves a summary, that was cut short."
)
UNASKED = "An extension's exit hook had a question when nobody could answer any more, so it was dismissed: {}"
HOOK_FAILED = "An extension's exit hook failed: {}"
CRASHED = "{} failed while it was exiting, so an extension's exit hook may not have finished. It {}.{}"


class ProcessLifecycle(Engine):
    """The half of `PiRpcEngine` that holds the thread's claims and serves its processes, one after another."""

    translator_class = Translator
    redirects_files = True

    process: PiProcess  # the latest

    def __init__(
        self,
        session: Session,
        config: PiConfig,
        workspace: Workspace,
        thread_id: str | None,
        notes: Notes,
        *,
        fork_of: str | None = None,
        attended: bool = True,
    ) -> None:
        self.session = session
        self.config = config
        self.workspace = workspace
        self.thread_id = thread_id
        self.notes = notes
        self.title = config.package.title
        self.translator = self.translator_class(workspace.cwd)
        self.gate = session.gate(session.permission or Mode.FULL, thread_id or fork_of, attended=attended)
        self.titled = False
        self.ready = False  # whether a process takes prompts
        self.blocked_tools: dict[str, str] = {}  # each with the reason that the model is given
        self.mcp_tools = McpTools(session, config, lambda: self.workspace, self._update_hook, attended=attended)
        self._missing_patches: set[messages.Patch] = set()  # that the user has been told of
        self._dismissed: PiProcess | None = None  # one that has been told to exit
        # Where the conversation is now. An extension can move it away from the session that `thread_id` names.
        self._session_id = thread_id
        self._claims = {thread_id: notes.claim(thread_id)} if thread_id else {}

    # What a subclass does

    @abstractmethod
    async def spawn(self, config: PiConfig) -> ChildProcess: ...

    @abstractmethod
    async def prepare(self) -> None:
        """Do what comes first with a new process."""

    @abstractmethod
    def is_on(self, session_id: str, state: State, *, moved: bool) -> None:
        """Note the process's session, which has been claimed: at its start, and whenever it may have moved."""

    @abstractmethod
    async def stored_choices(self) -> Mapping[str, str]:
        """Return the options that the stored thread has chosen, if a new process may not have them."""

    async def before_stop(self) -> None:
        """Do what comes last with an idle process. The call is made in a cancelled task, so it must shield itself."""

    async def answer(self, dialog: Json) -> Json:
        return await dialogs.answer(self.session, dialog)

    # Starting a process

    async def run_process(self, start: Start, started: Callable[[], None]) -> NoReturn:
        """Serve a process, or another if the first could not reach our extension or met a lock."""
        give_up = trio.current_time() + LOCK_SECONDS
        if start is Start.NEW:
            self.session.actor.beside(partial(off_loop, self.notes.prune, abandon=True), OSError)
        while True:
            child = await self.spawn(self.config._replace(permission=self.gate.mode, guarded=self.gate.guarded))
            self.attach(child)
            # Nobody asks for a wake, so it gives a server that is down no further try.
            self.mcp_tools.start(trusted=True, retry=start is not Start.WAKE)
            try:
                await self.process.serve(partial(self._open, start, started))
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
                await self._give_up_process()
            await child.stop("it could not start")

    def attach(self, child: ChildProcess) -> None:
        services = HookServices(
            session=self.session,
            config=self.config,
            gate=self.gate,
            mcp_tools=self.mcp_tools,
            workspace=lambda: self.workspace,
            guards_subagents=lambda: self.process.hook.guards_every_session,
            blocked_tools=self.blocked_tools,
            redirects_files=self.redirects_files,
        )
        handlers = Handlers(self.on_record, self.on_report, self.answer)
        self.process = PiProcess(child, self.translator, services, handlers)
        self.translator.tools.clear()
        self.translator.gated = self.gate.guarded

    async def _open(self, start: Start, started: Callable[[], None]) -> None:
        await self.prepare()
        process = self.process
        state = await process.client.state()
        try:
            await process.options.refresh_commands()
            # By now standard error has been read too. Broken settings explain a missing model, so they come first.
            for warning in process.warnings.take(self.title):
                self.warn(f"{self.title} warns: {warning}")
            self._identify(state)
            if start is not Start.WAKE:  # After a sleep, the session puts back all that the thread had.
                await process.options.put_back(await self.stored_choices())
            await process.options.refresh_options(first=True)
            await process.options.refresh_usage()
        except Refused as refusal:
            advice = f"Update it with `npm install --global {self.config.package.npm_name}`."
            raise Failure("tooOld", f"This {self.title} is too old ({refusal}). {advice}") from None
        if state.session_name is not None:
            self.show_title(state.session_name)
        for warning in shortcomings(self.config, self.workspace, process.hook):
            self.warn(warning)
        self.mcp_tools.start(trusted=process.hook.session.trusted)
        self.mcp_tools.explain(hook_loaded=process.hook.loaded)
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
            message = f"{self.title} could not open {self.stored_as}, and began another session instead."
            raise Failure("damaged", message)
        if session_id not in self._claims:
            self._claims[session_id] = self.notes.claim(session_id)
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

    # Ending a process

    async def _give_up_process(self) -> None:
        process = self.process
        if not process.opened or process.child.exit:
            return
        self._dismissed = process
        if process.turn_tracker.busy:
            return
        # Whoever has cancelled the last turn does not want to wait.
        if process.turn_tracker.latest is not ev.StopReason.CANCELLED:
            process.child.exit_seconds = self.session.exit_seconds
        await self.before_stop()

    def _note_exit(self) -> None:
        """Look at how the last process exited, now that it has gone."""
        process = self._dismissed
        self._dismissed = None
        if process is None:
            return
        for question in dict.fromkeys(process.warnings.unasked):
            self.session.warn_late(UNASKED.format(question))
        for error in dict.fromkeys(process.warnings.failed):
            self.session.warn_late(HOOK_FAILED.format(error))
        child = process.child
        if child.was_cut_short:
            self.session.warn_late(CUT_SHORT.format(self.title))
        elif child.exit and child.exit.code:
            self.session.warn_late(CRASHED.format(self.title, child.exit, last_output(child)))

    async def before_restart(self, start: Start) -> None:
        self._note_exit()

    def release(self) -> None:
        self._note_exit()
        for claim in self._claims.values():
            claim.release()

    # Its records and our extension

    def on_record(self, record: Json) -> bool:
        """Act on a record before the process does. True if there is nothing more to do with it."""
        match record:
            case {"type": "session_info_changed", "name": str()}:
                self.titled = True
        return False

    def on_report(self, report: messages.Report) -> bool:
        """Act on a report of our extension before the process does. True if there is nothing more to do with it."""
        match report:
            case messages.SessionFacts() if self.ready:
                # A session that another adapter is writing must end this process, so that failure is not ignored.
                self.session.actor.beside(self._session_changed, Disconnected)
            case messages.PatchTried(name, installed=False) if name not in self._missing_patches:
                self._missing_patches.add(name)
                self.warn(missing_patches.explain(name, self.title))
        return False

    async def _session_changed(self) -> None:
        self._identify(await self.process.client.state())
        with suppress(RpcError):
            await self.process.options.refresh()

    async def _update_hook(self) -> None:
        if self.ready:
            await self.process.hook.update()

    def warn(self, text: str) -> None:
        self.session.send(ev.warning(text))

    def show_title(self, title: str) -> None:
        self.titled = True
        self.session.send(ev.Title(title))
