"""A session as its engine sees it, and the engine as a child of that session."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import trio

from acptree.actors.session import inputs as on
from acptree.actors.session.config import SessionContext
from acptree.actors.session.features import permissions
from acptree.actors.session.features.files.host import FilesHost
from acptree.actors.session.oversight import Oversight
from acptree.actors.session.questions import Questions
from acptree.actors.session.slash import SlashCommands
from acptree.actors.session.startup import Startup
from acptree.actors.session.subscribers import Subscribers
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, RpcError, as_failure
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.questions import Form, Permission
from acptree.runtimes.interface.bridge import Bridge
from acptree.runtimes.interface.delegation import Delegation
from acptree.runtimes.interface.engine import Engine, Start
from acptree.runtimes.interface.files import Files
from acptree.runtimes.interface.gate import Gate
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.session import Client
from acptree.runtimes.interface.turn import Turn
from acptree.state.claims import Tenure
from acptree.state.subagents import SubagentFiles
from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.policy import Restart
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch, Spawned

if TYPE_CHECKING:
    from acptree.actors.session.features.transcripts import Transcripts


class EngineHost:
    """Implements `Host`. What an engine says after the end of its process is dropped here."""

    engine: Engine
    actor: Actor  # the engine's, from `start` on

    def __init__(
        self,
        session: Actor,
        context: SessionContext,
        subscribers: Subscribers,
        report: Callable[[on.Input], None],
        ask: Callable[[Permission | Form], Awaitable[Any]],
        pace: Callable[[], Awaitable[None]],
        questions: Questions,
    ) -> None:
        self.files_host = FilesHost(session, context, subscribers, lambda: self.engine, questions)
        self.oversight = Oversight(
            session, context.config, subscribers, lambda: self.engine, lambda failure: report(on.Halted(failure))
        )
        self.spending = self.oversight.limits
        self.tenure = Tenure(context.runtime.id_space)
        self.ever_ready = False
        self._session, self._context, self._subscribers = session, context, subscribers
        self._report, self._ask, self._pace = report, ask, pace
        self._start: Start | None = None  # why the next process is started
        self._process: ChildProcess | None = None
        further, title = self.files_host.commands | self.oversight.commands, context.runtime.features.title
        self._commands = SlashCommands(title, lambda: self.engine, self.set_option, subscribers, further)
        self._options = ev.Options(())  # the engine's own
        self._permissions: permissions.Permissions | None = None
        self._delegation: Delegation | None = None
        self._transcripts: Transcripts | None = None  # once the thread is known to have had subagents
        self._usage: ev.Usage | None = None  # the engine's own
        self._startup = Startup(subscribers.snapshot)

    # What the session does with its engine

    @property
    def thread_id(self) -> str:
        return self._session.name

    def start(self, why: Start) -> None:
        runtime, self._start = self._context.runtime, why
        spec = ChildSpec("engine", runtime.name, self._run, runtime.policy, self._failed, (RpcError, OSError))
        self.actor = self._session.start(spec)

    def restart(self, why: Start) -> None:
        self._start = why
        self.actor.restart()

    def sleep(self) -> None:
        self._start = Start.WAKE
        self.actor.pause()

    def stop(self, reason: str) -> None:
        if self._start:
            self.actor.cancel(reason)

    def kill(self, failure: Failure) -> None:
        if self._process:
            self._process.kill()
        self.actor.fail(failure)

    async def prompt(self, turn: Turn, engine_done: Callable[[], None]) -> ev.StopReason:
        """Run a turn. `engine_done` is called as soon as the engine's own part in it is over."""
        if await self._commands.run(turn):
            return ev.StopReason.END_TURN
        async with self.oversight.watching(turn), self.files_host.recording(turn) as of_files:
            remarks = [*of_files, *self.oversight.remarks()]
            if turn.command_with_mentions or turn.text.startswith("/"):
                remarks = []  # A command would take them for its arguments.
            try:
                return await self.engine.prompt(turn.with_remarks(*(each.text for each in remarks)))
            finally:
                engine_done()
                for remark in remarks if turn.delivered else ():
                    remark.told()

    async def set_option(self, option_id: str, value: str) -> None:
        if self._permissions and option_id == permissions.OPTION:
            await self._permissions.choose(Mode(value), self.engine.enforce_mode)
            self.emit(self._options)
            if self._delegation:
                await self._delegation.confine()
        else:
            await self.engine.set_option(option_id, value)

    def cancel_subagent(self, subagent_id: str) -> None:
        if self._delegation:
            self._delegation.cancel(subagent_id)

    def history(self) -> AsyncGenerator[Iterable[ev.Event]]:
        history = self.engine.history()
        return self._transcripts.woven_into(history) if self._transcripts else history

    def _subagent_files(self) -> SubagentFiles:
        return SubagentFiles(self._context.runtime.name, self.engine.thread_id or self.thread_id)

    def _kept_transcripts(self) -> "Transcripts":
        if self._transcripts is None:
            from acptree.actors.session.features.transcripts import Transcripts

            self._transcripts = Transcripts(self._subagent_files())
            self._session.beside(self._transcripts.run)
        return self._transcripts

    async def _run(self, actor: Actor) -> None:
        assert self._start is not None
        why, self._start, self._process, self._delegation = self._start, Start.RESTART, None, None
        if why is Start.WAKE:
            await self.engine.before_wake()
        self._startup.begin(quietly=why is Start.WAKE)
        async with trio.open_nursery() as running:
            await running.start(self.engine.run, why)
            with suppress(Disconnected):
                for event in await self._startup.finish(self.set_option):
                    self._subscribers.emit(event)
                self._commands.show_menu()
                actor.ready()
                self.ever_ready = True
                self._if_alive(on.Ready())

    def _failed(self, error: BaseException) -> None:
        failure, title, actor = as_failure(error), self._context.runtime.features.title, self.actor
        self._session.failure = failure.message
        if self.ever_ready and actor.policy.restart is not Restart.NEVER:
            limit = actor.policy.give_up if actor.gave_up else None
            gave_up = f"It failed to start {limit.failures} times in {limit.seconds:g} s. " if limit else ""
            by_hand = f"{gave_up}Type /restart to start {title} again on this thread."
            failure = failure.but(f"Your next message starts {title} again." if actor.wakes else by_hand)
        self._report(on.Exited(failure, actor.wakes))

    # What the engine asks for

    @property
    def has_forms(self) -> bool:
        controller = self._subscribers.controller
        return controller is not None and controller.has_forms

    @property
    def controller(self) -> Client | None:
        return self._subscribers.controller

    @property
    def files(self) -> Files:
        return self.files_host.files

    def spawn(self, launch: Launch | Spawned) -> ChildProcess:
        process = self._process = self._context.spawn(self.actor, self._context.runtime.name, launch)
        self.tenure.cover(process)
        return process

    def adopt(self, launch: Launch) -> ChildProcess | None:
        spawned = self._context.prestart.take(launch)
        return self.spawn(spawned) if spawned else None

    def writes(self, thread_id: str) -> None:
        self.tenure.add(thread_id, self._process)
        if self._permissions:
            self._permissions.keep_for(thread_id)
        if self._subagent_files().exist():
            self._kept_transcripts()

    def gate(self, widest: Mode, stored_as: str | None, *, attended: bool = True) -> Gate:
        permit, rules = self.permit if attended else None, self.oversight.rules
        self._permissions = permissions.Permissions(self._context.runtime.name, widest, stored_as, permit, rules)
        return self._permissions

    def bridge(self) -> Bridge:
        from acptree.actors.mcp_bridge.actor import McpBridge

        return McpBridge(self._session, self._subscribers.emit, self.fill)

    def delegation(self) -> Delegation:
        if self._context.delegation is None:
            raise Failure("unsupported", "This thread cannot hand tasks to other agents.")
        self._delegation = self._delegation or self._context.delegation(self)
        return self._delegation

    def emit(self, event: ev.Event) -> None:
        if self._start and not self.actor.alive:
            return
        if type(event) is ev.Chunk:
            self._subscribers.emit(event)
            return
        match event:
            case ev.Commands():
                self._commands.engines = event
                self._commands.show_menu()
            case ev.Options():
                self._show_options(event)
            case ev.Usage():
                self._usage = event
                self._subscribers.emit(self._transcripts.with_cost(event) if self._transcripts else event)
            case ev.FromSubagent():
                self._kept_transcripts().record(event)
                self._subscribers.emit(event)
                if isinstance(event.event, ev.Usage) and self._usage:
                    self.emit(self._usage)
            case ev.Notice() if not self._startup.shows(event):
                pass
            case _:
                self._emit_and_observe(event)
        self.oversight.observe(event)
        if isinstance(event, ev.Title) or (type(event) is ev.Relayed and ev.Title in map(type, event.meaning)):
            self._session.touch()

    def _show_options(self, options: ev.Options) -> None:
        if gate := self._permissions:
            self._options = options
            if gate.guarded or self.engine.can_enforce_mode:
                options = ev.Options((*options.options, gate.option()))
        if self._startup.shows(options):
            self._subscribers.emit(options)
            self._commands.show_menu()

    def _emit_and_observe(self, event: ev.Event) -> None:
        meant = event.meaning if isinstance(event, ev.Relayed) else (event,)
        open_calls = self._subscribers.snapshot.open_calls
        calls = [(each, open_calls.get(each.id)) for each in meant if isinstance(each, ev.ToolCall)]
        self._subscribers.emit(event)
        for call, before in calls:
            self.files_host.observe(call, before)

    def pace(self) -> Awaitable[None]:
        return self._pace()

    def outdated(self) -> None:
        self._if_alive(on.Outdated())

    def began(self) -> None:
        self._if_alive(on.Began())

    def ended(self, outcome: ev.Outcome) -> None:
        self._if_alive(on.Ended(outcome))

    def _if_alive(self, event: on.Input) -> None:
        if self.actor.alive:
            self._report(event)

    async def permit(self, question: Permission) -> str | None:
        # An engine without a gate has approvals of its own, and the rules answer what it asks.
        asking = self._ask(question) if self._permissions else self.oversight.answer(question, self._ask)
        answer: str | None = await asking
        return answer

    async def fill(self, question: Form) -> dict[str, Any] | None:
        answers: dict[str, Any] | None = await self._ask(question)
        return answers
