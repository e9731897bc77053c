"""One ZCode thread: starting its process, and seeing each prompt through."""

import math
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import INTERNAL_ERROR, Failure, invalid_params
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.structure import lenient
from acptree.runtimes.interface.commands import OwnCommand
from acptree.runtimes.interface.engine import Engine, Start
from acptree.runtimes.interface.failures import exit_failure
from acptree.runtimes.interface.session import Began, Session
from acptree.runtimes.interface.turn import Turn
from acptree.runtimes.interface.workspace import Workspace
from acptree.runtimes.zcode import requests, translate
from acptree.runtimes.zcode.account.account import Account
from acptree.runtimes.zcode.client import BUSY, NO_MODEL, Refused
from acptree.runtimes.zcode.config import GUARDS, ZCodeConfig
from acptree.runtimes.zcode.guard import Guard
from acptree.runtimes.zcode.install.locate import providers_file
from acptree.runtimes.zcode.modes import BY_NATIVE_NAME, Permissions
from acptree.runtimes.zcode.process import ZCodeProcess
from acptree.runtimes.zcode.records import Answer, StoredMessage
from acptree.runtimes.zcode.servers import Servers, with_the_users
from acptree.runtimes.zcode.store import DATABASE, Binding
from acptree.runtimes.zcode.turn_tracker import Work, turn_failure
from acptree.state import writes
from acptree.supervision.blocking import off_loop
from acptree.supervision.process.spawn import Launch
from acptree.supervision.watched import Watched

BUSY_PAUSE_SECONDS = 0.1
BUSY_LIMIT_SECONDS = 30


PLAN = ev.Command("plan", "Switch to plan mode", "what to plan")
NAME = ev.Command("name", "Name this thread", "name")


class ZCodeEngine(Engine):
    cost = GUARDS.cost

    def __init__(self, session: Session, config: ZCodeConfig, binding: Binding, workspace: Workspace) -> None:
        self.thread_id = binding.id
        self.workspace = workspace
        self.process: ZCodeProcess | None = None
        self._session = session
        self._config = config
        self._binding = binding
        self._permissions = Permissions(session.permission, config.native_mode)
        self._guard = Guard(session, session.gate(None, None), workspace.cwd)
        self._has_opened = False
        self._crashed = False
        self._state = Watched()

    async def run(self, start: Start, *, task_status: trio.TaskStatus[None]) -> None:
        config = self._config
        binding = self._binding
        cwd = self.workspace.cwd
        self._crashed = False
        mode = self._permissions.restored(binding.kept.mode)
        # A restart is never refused, or the user could not change the mode or the rules. Its prompts are instead.
        if not self._has_opened:
            if self._session.spending.budget is not None:
                self.cost.caveat("ZCode")
            await self._guard.require_start(mode)
            self._has_opened = True
        servers = Servers()
        if self.workspace.mcp_servers:
            servers = await off_loop(with_the_users, self.workspace, config.machine, abandon=True)
        install, runtime, env = await off_loop(config.locate, abandon=True)
        env |= {"ZCODE_SESSION_DB_PATH": str(binding.folder / DATABASE), "ZCODE_LOG_DIR": str(binding.folder / "logs")}
        argv = (runtime.executable, install.entry, "app-server", "--stdio", "--cwd", cwd, *config.arguments)
        child = self._session.spawn(Launch(argv, cwd, env, config.keep))
        process = ZCodeProcess(
            self._session, child, binding, Account(install), self._permissions, self._guard, memory=config.memory
        )
        try:
            async with trio.open_nursery() as nursery:
                await nursery.start(process.client.peer.run)
                with suppress(Disconnected):
                    await process.open(self.workspace, servers, mode)
                    if process.account.diagnostics and (process.account.unreached or not process.account.verified):
                        self._session.send(ev.Notice("\n".join(process.account.diagnostics), ev.Severity.WARNING))
                    self.process = process
                    self._state.changed()
                    task_status.started()
                await process.client.peer.ended.wait()
                self._crashed = True
                raise await exit_failure("zcode", "ZCode", child, started=self.process is process)
        finally:
            self.process = None
            self._state.changed()

    async def history(self) -> AsyncGenerator[Iterable[ev.Event]]:
        # Loading an open thread with other MCP servers replaces its process, perhaps under our request.
        lost: ZCodeProcess | None = None

        def settled() -> bool:
            return self.process not in (None, lost) or (lost is not None and self._crashed)

        snapshot = None
        while snapshot is None:
            await self._state.until(settled)
            if self.process is lost:
                raise Disconnected
            lost = self.running()
            with suppress(Disconnected):
                snapshot = await lost.read(history=True)
        translator = translate.Translator(self.workspace.cwd)
        messages = snapshot.messages if isinstance(snapshot.messages, list) else []
        for message in messages:
            yield translator.stored(lenient(StoredMessage, message))
        yield translator.ending()

    @property
    def own_commands(self) -> Sequence[OwnCommand]:
        return [
            OwnCommand(PLAN, self._plan, may_refuse=True, takes_mentions=True),
            OwnCommand(NAME, self._name, may_refuse=True),
        ]

    async def _name(self, turn: Turn) -> str:
        if not turn.argument:
            raise invalid_params("/name needs a name, as in: /name Fix the login page")
        await self.set_title(" ".join(turn.argument.split()))
        return "The thread has its new name."

    async def _plan(self, turn: Turn) -> str | None:
        """Switch to plan mode. Anything after the command is then sent as a prompt."""
        await self.set_option("mode", "plan")
        return "Plan mode is on: ZCode reads, and changes nothing." if turn.command and not turn.argument else None

    async def prompt(self, turn: Turn) -> ev.StopReason:
        process = self.running()
        sending = requests.input_for(turn)
        if sending.stored and process.options.model is None:
            raise self._no_model(process, "")
        await self._guard.require_mode(process.options.mode)
        work = Work(turn)
        process.turns.work = work
        try:
            answer = lenient(Answer, await process.retried(partial(self._send_when_free, process, work, sending)))
            work.acknowledged = True
            if sending.method == "session/goal" and not answer.started_turn:
                return self._reply(turn, answer.response or "Done.")
            # Now a stop can no longer overtake the prompt.
            self._session.send(Began())
            if sending.method == "session/compact":
                return await self._compaction(process, work)
            return await self._outcome(process, work)
        finally:
            process.turns.work = None

    async def steer(self, turn: Turn) -> None:
        process = self.running()
        if requests.slash_command(turn)[0]:
            return
        sending = requests.input_for(turn)
        work = process.turns.work
        # The engine takes only text this way, and only once the turn has begun.
        if not (work and work.running) or sending.attached:
            return
        command = requests.command("sendText", text=sending.params["content"], requestedDelivery="guide")
        turn.deliver()
        work.steers[command["commandId"]] = turn
        try:
            status = lenient(Answer, await process.call("v4/command", **command)).status
        except Refused as refusal:
            status = "failed" if refusal.remote == INTERNAL_ERROR else "rejected"
        if status != "accepted":
            if status in ("rejected", "stale", "noop"):
                turn.refuse()
            process.turns.settle_steer(work, turn)

    async def abort(self) -> None:
        self.running().stop()

    async def ping(self) -> None:
        # A refusal is a sign of life too.
        with suppress(Refused):
            await self.running().client.call("session/list", {"sessionIds": [self._binding.id]}, math.inf)

    async def set_option(self, option_id: str, value: str) -> None:
        process = self.running()
        mode = BY_NATIVE_NAME.get(value) if option_id == "mode" else None
        if mode and mode is not process.options.mode and mode in self._permissions.offered:
            await self._guard.require_mode(mode)
        await process.retried(partial(process.options.choose, option_id, value))

    async def set_title(self, title: str) -> None:
        await self._binding.rename(title)
        self._session.send(ev.Title(title))

    async def store_title(self, title: str) -> bool:
        await self._binding.rename(title)
        return True

    def release(self) -> None:
        self._binding.release()

    def running(self) -> ZCodeProcess:
        if self.process is None:
            raise Disconnected
        return self.process

    async def _send_when_free(self, process: ZCodeProcess, work: Work, sending: requests.Input) -> Any:
        patience = trio.current_time() + BUSY_LIMIT_SECONDS
        pause = BUSY_PAUSE_SECONDS
        while True:
            try:
                return await self._send(process, work, sending)
            except Refused as refusal:
                if refusal.remote == NO_MODEL:
                    raise self._no_model(process, refusal.message) from None
                if refusal.remote != BUSY:
                    raise
                if trio.current_time() > patience:
                    advice = f"It has said so for {BUSY_LIMIT_SECONDS} s. Type /restart, and send the prompt again."
                    raise refusal.but(advice) from None
            await trio.sleep(pause)
            pause = min(2 * pause, 1)

    async def _send(self, process: ZCodeProcess, work: Work, sending: requests.Input) -> Any:
        """Send an input.

        The attempt is on disk before the engine can know of it, and is taken back only if it surely never did.
        """
        await writes.done(self._binding.id)
        first = sending.stored and not self._binding.kept.attempted
        try:
            if first:
                await self._binding.save(inputSubmitted=True)
            # What was announced before this attempt concerns something else.
            work.release = None
            work.outcome = None
            work.turn.deliver()
            # No time limit but the turn's own: a prompt that we gave up on could still run, with nobody waiting.
            params = {"sessionId": self._binding.id, "inputId": work.input_id, **sending.params}
            return await process.client.call(sending.method, params, math.inf)
        except Refused as refusal:
            if refusal.remote != INTERNAL_ERROR:
                work.turn.refuse()
            raise
        finally:
            if first and not work.turn.delivered:
                self._binding.save_soon(inputSubmitted=False)

    async def _outcome(self, process: ZCodeProcess, work: Work) -> ev.StopReason:
        await process.turns.finished(work)
        outcome = work.verdict
        if outcome is None:
            # A failure before the turn began has no event, and at best a trace in the snapshot.
            outcome = turn_failure((await process.read()).last_error)
            outcome = outcome.but(f"ZCode's log is in {self._binding.folder / 'logs'}.")
            await process.turns.finished(work)
        outcome = process.turns.with_subagents(outcome)
        if isinstance(outcome, Failure):
            raise outcome
        return outcome

    async def _compaction(self, process: ZCodeProcess, work: Work) -> ev.StopReason:
        work.turn.accept(None)
        self._session.send(ev.Compaction(work.input_id, "in_progress"))
        try:
            reason = await self._outcome(process, work)
        except Failure as failure:
            self._session.send(ev.Compaction(work.input_id, "failed", failure.message))
            raise
        done = not (reason is ev.StopReason.CANCELLED or work.skipped)
        self._session.send(ev.Compaction(work.input_id, "completed" if done else "cancelled"))
        for event in translate.standing(await process.read()):
            self._session.send(event)
        await process.turns.finished(work)
        return reason

    def _reply(self, turn: Turn, words: str) -> ev.StopReason:
        turn.accept(None)
        self._session.send(ev.reply(words))
        return ev.StopReason.END_TURN

    def _no_model(self, process: ZCodeProcess, cause: str) -> Failure:
        current = process.options.current
        problem = f"The model {current.words} is unavailable." if current else "ZCode has no model."
        providers = providers_file(self._config.machine)
        advice = f"sign in to ZCode Desktop or add a provider to {providers}, and type /restart."
        advice = f"Choose another, or {advice}" if process.options.models else f"To get one, {advice}"
        return Failure("noModel", " ".join(filter(None, (problem, cause, *process.account.diagnostics, advice))))
